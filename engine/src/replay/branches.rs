//! A gate with any number of branches.
//!
//! The choice is recorded by its label before the branch runs, so work is never moved to another.

use std::fmt;
use std::ops::RangeInclusive;

use futures_util::future::BoxFuture;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::limits::check_id;
use super::{Branch, Decision, Error, Gate, RecordKind};
use crate::JobError;

const FALLBACK: &str = "fallback";

type Body<'a, T> = Box<dyn FnOnce(Branch) -> BoxFuture<'a, Result<T, JobError>> + Send + 'a>;

/// The branches of a [`Gate`]. The first that matches runs, in the order of their declaration.
#[must_use = "no branch runs until `run` is awaited"]
pub struct Branches<'a, T> {
    gate: Gate<'a>,
    arms: Vec<Arm<'a, T>>,
}

struct Arm<'a, T> {
    label: String,
    test: Test<'a>,
    body: Body<'a, T>,
}

enum Test<'a> {
    Versions(RangeInclusive<i32>),
    Predicate(Box<dyn Fn(&Decision) -> bool + Send + 'a>),
    Fallback,
}

impl<'a> Gate<'a> {
    /// Begins a list of branches. The lowest version must be at least 1.
    pub fn branches<T>(self) -> Branches<'a, T> {
        let arms = Vec::new();
        Branches { gate: self, arms }
    }
}

impl<'a, T: Serialize + DeserializeOwned + Send> Branches<'a, T> {
    /// A branch for one version, labelled like `v2`.
    pub fn version<Fut>(self, version: i32, body: impl FnOnce(Branch) -> Fut + Send + 'a) -> Self
    where
        Fut: Future<Output = Result<T, JobError>> + Send + 'a,
    {
        self.range(version..=version, body)
    }

    /// A branch for several versions, labelled like `v2..=v4`. Keep the range while any work is in it.
    pub fn range<Fut>(
        self,
        versions: RangeInclusive<i32>,
        body: impl FnOnce(Branch) -> Fut + Send + 'a,
    ) -> Self
    where
        Fut: Future<Output = Result<T, JobError>> + Send + 'a,
    {
        let label = match versions.clone().into_inner() {
            (first, last) if first == last => format!("v{first}"),
            (first, last) => format!("v{first}..=v{last}"),
        };
        self.arm(label, Test::Versions(versions), body)
    }

    /// A branch for the decisions that pass `test`. Keep its label while any work is in it.
    pub fn when<Fut>(
        self,
        label: &str,
        test: impl Fn(&Decision) -> bool + Send + 'a,
        body: impl FnOnce(Branch) -> Fut + Send + 'a,
    ) -> Self
    where
        Fut: Future<Output = Result<T, JobError>> + Send + 'a,
    {
        self.arm(
            label.trim().to_owned(),
            Test::Predicate(Box::new(test)),
            body,
        )
    }

    /// The branch that runs if no other matches, labelled `fallback`.
    pub fn fallback<Fut>(self, body: impl FnOnce(Branch) -> Fut + Send + 'a) -> Self
    where
        Fut: Future<Output = Result<T, JobError>> + Send + 'a,
    {
        self.arm(FALLBACK.to_owned(), Test::Fallback, body)
    }

    /// Chooses a branch, and [runs](Gate::run) it.
    ///
    /// Fails with [`Error::VERSION_CONFLICT`] if none matches, and with [`Error::REPLAY`] if the one
    /// that was chosen before is gone.
    pub async fn run(self) -> Result<T, Error> {
        self.check().map_err(|error| self.gate.fail(error))?;
        let Self { gate, arms } = self;
        gate.run(|branch| async move {
            let body = choose(arms, &branch).await?;
            body(branch).await
        })
        .await
    }

    fn arm<Fut>(
        mut self,
        label: String,
        test: Test<'a>,
        body: impl FnOnce(Branch) -> Fut + Send + 'a,
    ) -> Self
    where
        Fut: Future<Output = Result<T, JobError>> + Send + 'a,
    {
        let body: Body<'a, T> = Box::new(|branch| Box::pin(body(branch)));
        self.arms.push(Arm { label, test, body });
        self
    }

    fn check(&self) -> Result<(), Error> {
        let Gate { min, max, .. } = self.gate;
        if min < 1 {
            let problem = format!("the lowest version is {min}, and branches need at least 1");
            return Err(Error::invalid(problem));
        }
        for (index, Arm { label, test, .. }) in self.arms.iter().enumerate() {
            check_id("a branch's label", label)?;
            let problem = match test {
                Test::Versions(all) if all.is_empty() || *all.start() < min || *all.end() > max => {
                    format!("must have at least one version, and only those from {min} to {max}")
                }
                _ if self.arms[..index].iter().any(|arm| arm.label == *label) => {
                    "is declared twice; keep one".to_owned()
                }
                _ => continue,
            };
            return Err(Error::invalid(format!("the branch `{label}` {problem}")));
        }
        Ok(())
    }
}

async fn choose<'a, T>(mut arms: Vec<Arm<'a, T>>, branch: &Branch) -> Result<Body<'a, T>, Error> {
    let (scope, key) = (&branch.scope, format!("{}::branch", branch.change));
    let record = match scope.get(&key, RecordKind::Branch).await? {
        Some(record) => record,
        None => {
            let label = first_match(&arms, branch)?.as_bytes();
            let record = scope.record(RecordKind::Branch, branch.version, label);
            match scope.try_add(&key, &record).await? {
                true => record,
                false => scope.winner(&key, RecordKind::Branch).await?,
            }
        }
    };
    let label = String::from_utf8_lossy(&record.payload);
    let chosen = arms.iter().position(|arm| arm.label == label);
    let lost = || {
        Error::misfit(format!(
            "the branch `{label}` was chosen, and no longer exists"
        ))
    };
    Ok(arms.swap_remove(chosen.ok_or_else(lost)?).body)
}

fn first_match<'s, T>(arms: &'s [Arm<'_, T>], decision: &Decision) -> Result<&'s str, Error> {
    let matches = |arm: &&Arm<'_, T>| match &arm.test {
        Test::Versions(versions) => versions.contains(&decision.version),
        Test::Predicate(test) => test(decision),
        Test::Fallback => false,
    };
    let fallback = || arms.iter().find(|arm| matches!(arm.test, Test::Fallback));
    let arm = arms.iter().find(matches).or_else(fallback).ok_or_else(|| {
        let version = decision.version;
        let problem = format!("no branch takes version {version}; add one, or a fallback");
        Error::new(Error::VERSION_CONFLICT, problem).parking()
    })?;
    Ok(&arm.label)
}

impl<T> fmt::Debug for Branches<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let labels = self.arms.iter().map(|arm| &arm.label);
        f.debug_list().entries(labels).finish()
    }
}

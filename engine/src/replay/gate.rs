//! Keeping a piece of work on the version of the code that it began with.

use std::fmt;

use futures_util::FutureExt;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tracing::field::{Empty, display};
use tracing::{Instrument, Span};

use super::decision::facts;
use super::limits::check_id;
use super::{Branch, Decision, Error, Failures, Record, RecordKind, Scope, Step};
use crate::JobError;
use crate::job::catch;

type Initial<'a> = Box<dyn FnOnce(&str, i32, i32) -> i32 + Send + 'a>;

/// One change to the code, and the versions of it that this program supports.
#[must_use = "a gate decides nothing until it is required or run"]
pub struct Gate<'a> {
    pub(super) scope: Scope,
    change: String,
    pub(super) min: i32,
    pub(super) max: i32,
    initial: Option<Initial<'a>>,
    upgraded_from: i32,
    tag: Option<String>,
    failures: Failures,
}

impl Scope {
    /// The gate of one change, for code that supports the versions from `min` to `max`. The id is
    /// trimmed, and may not contain `::`.
    pub fn gate<'a>(&self, change: &str, min: i32, max: i32) -> Gate<'a> {
        Gate {
            scope: self.clone(),
            change: change.trim().to_owned(),
            min,
            max,
            initial: None,
            upgraded_from: max,
            tag: None,
            failures: Failures::default(),
        }
    }
}

impl<'a> Gate<'a> {
    /// Chooses the version of work that has none yet, from the change's id and the two bounds. By
    /// default it is `max`.
    pub fn initial(mut self, choose: impl FnOnce(&str, i32, i32) -> i32 + Send + 'a) -> Self {
        self.initial = Some(Box::new(choose));
        self
    }

    /// Sets the first version that [`Self::either`] takes as upgraded. By default it is `max`.
    pub fn upgraded_from(mut self, version: i32) -> Self {
        self.upgraded_from = version;
        self
    }

    /// [Names the type](Step::tag) of the branches' value.
    pub fn tag(mut self, tag: impl Into<String>) -> Self {
        self.tag = Some(tag.into());
        self
    }

    /// Sets which failures of the branch are recorded, and of those of its steps that do not say.
    pub fn failures(mut self, failures: Failures) -> Self {
        self.failures = failures;
        self
    }

    /// Gives the recorded version, or else records one.
    ///
    /// Fails with [`Error::VERSION_CONFLICT`] if the version is out of bounds, or if another caller
    /// recorded one at the same moment. Calling again then gives that caller's.
    pub async fn require(mut self) -> Result<Decision, Error> {
        self.decide(false).await
    }

    /// Decides the version, and runs `branch` as the step `{change}::v{version}`. Once that is
    /// recorded, no part of the branch runs again.
    ///
    /// # Cancel safety
    ///
    /// As for [`Scope::step`]. The version, and the steps that the branch finished, stay recorded.
    pub async fn run<T, Fut>(
        mut self,
        branch: impl FnOnce(Branch) -> Fut + Send,
    ) -> Result<T, Error>
    where
        T: Serialize + DeserializeOwned + Send,
        Fut: Future<Output = Result<T, JobError>> + Send,
    {
        let span = tracing::info_span!(
            "deterministic.workflow.execute",
            change_id = self.change,
            version = Empty,
            is_new = Empty,
            recorded_at = Empty,
            effect_id = Empty,
            replayed = Empty,
            error.code = Empty,
        );
        let work = async {
            let decision = self.decide(true).await?;
            describe(&span, &decision);
            let step = Step {
                tag: self.tag,
                failures: Some(self.failures),
                decision: Some(decision.clone()),
                ..Step::new(format!("{}::v{}", decision.change, decision.version))
            };
            span.record("effect_id", &step.id);
            let context = Branch {
                scope: self.scope.clone(),
                decision,
                failures: self.failures,
            };
            let captured = self
                .scope
                .capture_in(span.clone(), step, |capture| async move {
                    let outcome = capture.run(false, async { branch(context).await });
                    capture.keep(outcome.await).await
                });
            captured.await
        };
        // Its type is erased, as a step's is, so that gates can nest.
        let outcome = work.instrument(span.clone()).boxed().await;
        outcome.inspect_err(|error| _ = span.record("error.code", error.code()))
    }

    /// [Runs](Self::run) `upgraded` from the [first upgraded version](Self::upgraded_from) on, and
    /// `legacy` below it.
    pub async fn either<T, New, Old>(
        self,
        upgraded: impl FnOnce(Branch) -> New + Send,
        legacy: impl FnOnce(Branch) -> Old + Send,
    ) -> Result<T, Error>
    where
        T: Serialize + DeserializeOwned + Send,
        New: Future<Output = Result<T, JobError>> + Send,
        Old: Future<Output = Result<T, JobError>> + Send,
    {
        let first = self.upgraded_from;
        self.run(|branch| async move {
            match branch.version >= first {
                true => upgraded(branch).await,
                false => legacy(branch).await,
            }
        })
        .await
    }

    pub(super) fn fail(&self, error: Error) -> Error {
        (self.scope).report(error.about(facts(&self.change, (self.min, self.max))))
    }

    async fn decide(&mut self, follow_winner: bool) -> Result<Decision, Error> {
        let span = tracing::info_span!(
            "deterministic.version_gate.require",
            change_id = self.change,
            version = Empty,
            is_new = Empty,
            recorded_at = Empty,
            replayed = Empty,
            error.code = Empty,
        );
        let scope = self.scope.clone();
        let marker = scope.track(async {
            let step = Step::new(format!("{}::version", self.change)).failures(Failures::None);
            let marker = self.marker(follow_winner).await;
            scope.note_end(&step, marker.as_ref().err()).await;
            marker
        });
        let marker = marker.instrument(span.clone()).await;
        let (record, is_new) = marker.map_err(|error| {
            span.record("error.code", error.code());
            self.fail(error)
        })?;
        let decision = Decision {
            change: self.change.clone(),
            version: record.version,
            is_new,
            recorded_at: record.recorded_at,
            bounds: (self.min, self.max),
        };
        describe(&span, &decision);
        span.record("replayed", !is_new);
        Ok(decision)
    }

    /// The marker, and whether this call wrote it.
    async fn marker(&mut self, follow_winner: bool) -> Result<(Record, bool), Error> {
        self.check()?;
        let Self {
            scope,
            change,
            initial,
            ..
        } = self;
        let (key, min, max) = (format!("{change}::version"), self.min, self.max);
        let conflict = |version: i32, problem: String| {
            let message = format!("version {version} {problem}");
            Error::new(Error::VERSION_CONFLICT, message).with("version", version)
        };
        let mut found = scope.get(&key, RecordKind::Version).await?;
        if found.is_none() {
            let (initial, change) = (initial.take(), change.as_str());
            let choose = async move { Ok(initial.map_or(max, |choose| choose(change, min, max))) };
            let version = catch(choose).await.map_err(Error::returned)?;
            if !(min..=max).contains(&version) {
                let problem = format!("cannot be the initial one; choose from {min} to {max}");
                return Err(conflict(version, problem));
            }
            let record = scope.record(RecordKind::Version, version, &[]);
            if scope.try_add(&key, &record).await? {
                return Ok((record, true));
            }
            if follow_winner {
                found = scope.get(&key, RecordKind::Version).await?;
            }
            if found.is_none() {
                let problem = "lost to another caller's; call again to follow that one";
                return Err(conflict(version, problem.to_owned()));
            }
        }
        let record = found.expect("every other case has returned");
        if (min..=max).contains(&record.version) {
            return Ok((record, false));
        }
        let problem = format!(
            "is recorded, and this code supports {min} to {max}; run code that supports it"
        );
        let error = conflict(record.version, problem);
        // Newer code exists if the version is too high, and in a rolling upgrade a retry finds it.
        Err(if record.version < min {
            error.parking()
        } else {
            error
        })
    }

    fn check(&self) -> Result<(), Error> {
        check_id("a change's id", &self.change)?;
        let (min, max, first) = (self.min, self.max, self.upgraded_from);
        let problem = if self.change.contains("::") {
            "a change's id may not contain `::`".to_owned()
        } else if min > max {
            format!("the lowest version, {min}, is above the highest, {max}")
        } else if !(min..=max).contains(&first) {
            format!("the first upgraded version is {first}, and must be from {min} to {max}")
        } else {
            return self.scope.check_usable();
        };
        Err(Error::invalid(problem))
    }
}

fn describe(span: &Span, decision: &Decision) {
    span.record("version", decision.version);
    span.record("is_new", decision.is_new);
    span.record("recorded_at", display(decision.recorded_at));
}

impl fmt::Debug for Gate<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut gate = f.debug_struct("Gate");
        gate.field("change", &self.change).finish_non_exhaustive()
    }
}

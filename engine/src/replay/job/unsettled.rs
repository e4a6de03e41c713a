//! Failures that a worker has seen, and that have no record.
//!
//! A worker that returns such a failure has its step tried again. One that begins another step
//! instead may be acting on it, so the failure is recorded first, and stands from then on. If it
//! cannot be recorded, since it says nothing about the effect, the other step does not begin.
//!
//! A failure is deferred until the steps under way beside it have finished. A branch that comes to
//! its next step meanwhile waits there, so that `try_join!` drops it. If a branch outlives the
//! failure, as under `join!`, its next step cannot be told from a reaction. So the attempt ends with
//! the failure, and notes `{step}::joined`. With that note, a later attempt lets the branches run on
//! while it defers the step's failure.

use std::collections::{HashMap, HashSet};

use parking_lot::Mutex;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::replay::turn::Turns;
use crate::replay::{Error, Record};

/// Those of one attempt.
#[derive(Default)]
pub(crate) struct Unsettled(Mutex<State>);

#[derive(Default)]
struct State {
    /// Oldest first.
    failures: Vec<Failure>,
    deferred: Vec<Deferred>,
    /// The steps that have no record, and have not come to an end.
    live: HashSet<String>,
    /// How often the worker has dropped each step.
    drops: HashMap<String, u64>,
}

#[derive(Clone)]
pub(crate) struct Failure {
    pub(crate) step: String,
    /// The steps around it. The outcome of any of them takes its place.
    within: Vec<String>,
    /// The steps of other branches that have outlived it.
    pub(crate) beside: HashSet<String>,
    pub(crate) error: Error,
    /// An error that says nothing about the effect has none.
    pub(crate) record: Option<Record>,
    pub(crate) abandoned: bool,
}

/// A failure that the worker has not been given yet.
struct Deferred {
    within: Vec<String>,
    /// Whether the branches beside it are known to outlive it.
    joined: bool,
    delivered: CancellationToken,
}

pub(crate) fn joined_id(step: &str) -> String {
    format!("{step}::joined")
}

impl Unsettled {
    /// Forgets the failures of `step` and of the steps within it, since it has come to a new end.
    /// Says whether there were any.
    pub(crate) fn forget(&self, step: &str) -> bool {
        let failures = &mut self.0.lock().failures;
        let before = failures.len();
        failures.retain(|failure| {
            failure.step != step && failure.within.iter().all(|outer| outer != step)
        });
        failures.len() < before
    }

    /// Fires on the delivery of a deferred failure that a new step among `turns` must wait for. The steps
    /// inside another effect need not, since the failure waits for that effect.
    pub(crate) fn ahead(&self, turns: &Turns) -> Option<CancellationToken> {
        let deferred = &mut self.0.lock().deferred;
        deferred.retain(|failure| !failure.delivered.is_cancelled());
        if deferred.is_empty() || deferred.iter().any(|failure| failure.joined) {
            return None;
        }
        let around = turns.enclosing();
        let beside = |failure: &&Deferred| around.iter().all(|it| failure.within.contains(it));
        Some(deferred.iter().find(beside)?.delivered.clone())
    }

    /// Notes that `step` has no record, and has begun or waits to.
    pub(crate) fn begin(&self, step: &str) {
        self.0.lock().live.insert(step.to_owned());
    }

    /// Notes that `step` has its outcome.
    pub(crate) fn end(&self, step: &str) {
        self.0.lock().live.remove(step);
    }

    pub(crate) fn drops(&self, step: &str) -> u64 {
        self.0.lock().drops.get(step).copied().unwrap_or(0)
    }

    /// Notes that the worker has dropped `step`, and gives how often it has.
    pub(crate) fn count_drop(&self, step: &str) -> u64 {
        let mut state = self.0.lock();
        state.live.remove(step);
        for failure in &mut state.failures {
            failure.beside.remove(step);
        }
        let drops = state.drops.entry(step.to_owned()).or_default();
        *drops += 1;
        *drops
    }

    /// Notes a failure that the worker is given once what this returns is dropped.
    pub(crate) fn defer(&self, within: Vec<String>, joined: bool) -> DropGuard {
        let delivered = CancellationToken::new();
        self.0.lock().deferred.push(Deferred {
            within,
            joined,
            delivered: delivered.clone(),
        });
        delivered.drop_guard()
    }

    /// Notes a failure that the worker is about to see.
    pub(crate) fn fail(
        &self,
        step: &str,
        within: Vec<String>,
        error: Error,
        record: Option<Record>,
    ) {
        let mut state = self.0.lock();
        let others = state.live.iter().filter(|live| !within.contains(live));
        let beside = others.cloned().collect();
        state.failures.push(Failure {
            step: step.to_owned(),
            within,
            beside,
            error,
            record,
            abandoned: false,
        });
    }

    /// The oldest failure that must stand before the worker goes on. If it is only trying a failed
    /// step `again`, it may yet come back to the steps that it dropped.
    pub(crate) fn due(&self, again: bool) -> Option<Failure> {
        let is_due = |failure: &&Failure| !(again && failure.abandoned);
        self.0.lock().failures.iter().find(is_due).cloned()
    }

    /// Notes that the failure of `step` stands.
    pub(crate) fn settled(&self, step: &str) {
        self.0.lock().failures.retain(|other| other.step != step);
    }

    /// Takes the dropping of `step` for a failure.
    pub(crate) fn abandon(&self, step: &str, within: Vec<String>, error: Error, record: Record) {
        self.forget(step);
        self.0.lock().failures.push(Failure {
            step: step.to_owned(),
            within,
            beside: HashSet::new(),
            error,
            record: Some(record),
            abandoned: true,
        });
    }
}

//! Failures that a worker has seen, and that have no record.
//!
//! A worker that returns such a failure has its step tried again. One that begins another step
//! instead may be acting on it, so the failure is recorded first, and stands from then on. If it
//! cannot be recorded, since it says nothing about the effect, the other step does not begin.
//!
//! A failure is held back until the steps under way beside it have finished. A branch that comes to
//! its next step meanwhile waits there, so that `try_join!` drops it. If a branch outlives the
//! failure, as under `join!`, its next step cannot be told from a reaction. So the attempt ends with
//! the failure, and notes `{step}::joined`. With that note, a later attempt lets the branches run on
//! while it holds the step's failure.

use std::collections::{HashMap, HashSet};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::{Error, Failures, Record, RecordKind, Scope, Step, payload, turn};
use crate::job::JobErrorKind;
use crate::workflow::JobStore;

/// Those of one attempt.
#[derive(Default)]
pub(crate) struct Unsettled(Mutex<State>);

#[derive(Default)]
struct State {
    /// Oldest first.
    failures: Vec<Failure>,
    held: Vec<Held>,
    /// The steps that have no record, and have not come to an end.
    live: HashSet<String>,
    /// How often the worker has dropped each step.
    drops: HashMap<String, u64>,
}

#[derive(Clone)]
struct Failure {
    step: String,
    /// The steps around it. The outcome of any of them takes its place.
    within: Vec<String>,
    /// The steps of other branches that have outlived it.
    beside: HashSet<String>,
    error: Error,
    /// An error that says nothing about the effect has none.
    record: Option<Record>,
    abandoned: bool,
}

/// A failure that the worker has not been given yet.
struct Held {
    within: Vec<String>,
    /// Whether the branches beside it are known to outlive it.
    joined: bool,
    delivered: CancellationToken,
}

fn joined_id(step: &str) -> String {
    format!("{step}::joined")
}

impl Unsettled {
    /// Forgets the failures of `step` and of the steps within it, since it has come to a new end.
    /// Says whether there were any.
    pub(super) fn forget(&self, step: &str) -> bool {
        let failures = &mut self.0.lock().failures;
        let before = failures.len();
        failures.retain(|failure| {
            failure.step != step && failure.within.iter().all(|outer| outer != step)
        });
        failures.len() < before
    }

    /// Fires on the delivery of a held failure that a new step of `scope` must wait for. The steps
    /// inside another effect need not, since the failure waits for that effect.
    pub(super) fn ahead(&self, scope: &Scope) -> Option<CancellationToken> {
        let held = &mut self.0.lock().held;
        held.retain(|held| !held.delivered.is_cancelled());
        if held.is_empty() || held.iter().any(|held| held.joined) {
            return None;
        }
        let around = turn::enclosing(scope);
        let beside = |held: &&Held| around.iter().all(|outer| held.within.contains(outer));
        held.iter().find(beside).map(|held| held.delivered.clone())
    }

    /// Notes that `step` has no record, and has begun or waits to.
    pub(super) fn begin(&self, step: &str) {
        self.0.lock().live.insert(step.to_owned());
    }

    /// Notes that `step` has its outcome.
    pub(super) fn end(&self, step: &str) {
        self.0.lock().live.remove(step);
    }

    pub(super) fn drops(&self, step: &str) -> u64 {
        self.0.lock().drops.get(step).copied().unwrap_or(0)
    }

    /// Notes that the worker has dropped `step`, and gives how often it has.
    pub(super) fn count_drop(&self, step: &str) -> u64 {
        let mut state = self.0.lock();
        state.live.remove(step);
        for failure in &mut state.failures {
            failure.beside.remove(step);
        }
        let drops = state.drops.entry(step.to_owned()).or_default();
        *drops += 1;
        *drops
    }

    /// Takes the dropping of `step` for a failure.
    pub(super) fn abandon(&self, step: &str, within: Vec<String>, error: Error, record: Record) {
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

impl Scope {
    /// Notes that `step` has ended, and how it has failed, just before the worker learns of it.
    pub(super) async fn note_end(&self, step: &Step, error: Option<&Error>) {
        let Some(job) = &self.job else {
            return self.note_end_outside_job(step, error).await;
        };
        job.unsettled.forget(&step.id);
        let Some(error) = error else {
            return;
        };
        let suspends =
            (error.origin()).is_some_and(|origin| origin.kind() == JobErrorKind::Suspend);
        if suspends || self.token.is_cancelled() {
            return;
        }
        let stands = job.knows(&step.id);
        let record = match error.code() {
            _ if stands => None,
            Error::STORE | Error::CANCELED => None,
            _ if error.is_never_recorded() || step.failures == Some(Failures::None) => return,
            _ => Some(self.failure_record(step, error.clone())),
        };
        let (within, delivered) = (turn::enclosing(self), CancellationToken::new());
        let _delivery = delivered.clone().drop_guard();
        let held = Held {
            within: within.clone(),
            joined: !stands && job.knows(&joined_id(&step.id)),
            delivered,
        };
        job.unsettled.0.lock().held.push(held);
        job.activity.hold_failure(self.token.cancelled()).await;
        if stands {
            return;
        }
        // A second caller of the step may have recorded another outcome meanwhile.
        let record = record.filter(|_| !job.knows(&step.id));
        let mut state = job.unsettled.0.lock();
        let others = state.live.iter().filter(|live| !within.contains(live));
        let beside = others.cloned().collect();
        state.failures.push(Failure {
            step: step.id.clone(),
            within,
            beside,
            error: error.clone(),
            record,
            abandoned: false,
        });
    }

    /// Keeps a new step from beginning while a failure beside it is held back.
    pub(super) async fn await_failures(&self, job: &JobStore) -> Result<(), Error> {
        while let Some(delivered) = job.unsettled.ahead(self) {
            let _aside = job.activity.step_aside();
            delivered.cancelled().await;
        }
        match job.activity.is_suspended() {
            true => Err(self.suspend().await),
            false => self.check_usable(),
        }
    }

    /// Makes the failures that the worker has seen stand, before it goes on to something new. If it
    /// is only trying a failed step `again`, it may yet come back to the steps that it dropped.
    pub(crate) async fn settle_failures(&self, job: &JobStore, again: bool) -> Result<(), Error> {
        loop {
            let due = |failure: &&Failure| !(again && failure.abandoned);
            let Some(failure) = job.unsettled.0.lock().failures.iter().find(due).cloned() else {
                return Ok(());
            };
            if let Err(error) = self.settle(job, &failure).await {
                job.stop(&error);
                turn::spoil(self, &error);
                return Err(error);
            }
            let failures = &mut job.unsettled.0.lock().failures;
            failures.retain(|other| other.step != failure.step);
        }
    }

    async fn settle(&self, job: &JobStore, failure: &Failure) -> Result<(), Error> {
        let Failure { step, error, .. } = failure;
        let note = joined_id(step);
        let is_doubtful = !failure.beside.is_empty() && job.has_attempts_left && !job.knows(&note);
        self.check_usable()?;
        let Some(record) = &failure.record else {
            return Err(error.clone());
        };
        if is_doubtful {
            // The code keeps the effects around the new step from recording it as their own.
            let ending = Error::new(Error::CANCELED, error.message()).with("stepId", step.as_str());
            let origin = error.origin().cloned();
            let ending = ending.acting_as(origin.unwrap_or_else(|| error.clone().into()));
            job.stop(&ending);
            self.try_add(&note, record).await?;
            return Err(ending);
        }
        if self.try_add(step, record).await? || !failure.abandoned {
            return Ok(());
        }
        let standing = self.winner(step, RecordKind::Effect).await?;
        let standing = payload::failure(&standing.payload);
        match standing.is_some_and(|error| error.code() == Error::ABANDONED) {
            true => Ok(()),
            false => Err(Error::store(format!(
                "`{step}` was dropped as its outcome was being recorded or read; the next attempt is given it"
            ))),
        }
    }

    pub(super) fn failure_record(&self, step: &Step, error: Error) -> Record {
        let bytes = payload::write::<()>(&Err(error), step).expect("a failure is plain data");
        let version = step.decision.as_ref().map_or(0, |gate| gate.version);
        self.record(RecordKind::Effect, version, &bytes)
    }
}

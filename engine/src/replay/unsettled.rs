//! Failures that a worker has seen, and that have no record.
//!
//! A worker that returns such a failure has its step tried again. One that begins another step
//! instead may be acting on it, so the failure is recorded first, and stands from then on. If it
//! cannot be recorded, since it says nothing about the effect, the other step does not begin.
//!
//! A failure is held back until the steps beside it have finished. So a joined branch that merely
//! comes to its next step is not taken for a reaction.

use parking_lot::Mutex;

use super::{Error, Failures, Record, RecordKind, Scope, Step, payload, turn};
use crate::job::JobErrorKind;
use crate::workflow::JobStore;

/// Those of one attempt, oldest first.
#[derive(Default)]
pub(crate) struct Unsettled(Mutex<Vec<Failure>>);

#[derive(Clone)]
struct Failure {
    step: String,
    /// The steps around it. The outcome of any of them takes its place.
    within: Vec<String>,
    /// Its record, or else the error, which can have none.
    record: Result<Record, Error>,
}

impl Unsettled {
    /// Forgets the failures of `step` and of the steps within it, since it has come to a new end.
    pub(super) fn forget(&self, step: &str) {
        let other = |failure: &Failure| {
            failure.step != step && failure.within.iter().all(|outer| outer != step)
        };
        self.0.lock().retain(other);
    }
}

impl Scope {
    /// Notes that `step` has ended, and how it has failed, just before the worker learns of it.
    pub(super) async fn note_end(&self, step: &Step, error: Option<&Error>) {
        let Some(job) = &self.job else {
            return;
        };
        job.unsettled.forget(&step.id);
        let Some(error) = error else {
            return;
        };
        let suspends =
            (error.origin()).is_some_and(|origin| origin.kind() == JobErrorKind::Suspend);
        if suspends || self.token.is_cancelled() || job.knows(&step.id) {
            return;
        }
        let record = match error.code() {
            Error::STORE | Error::CANCELED => Err(error.clone()),
            _ if error.is_never_recorded() || step.failures == Some(Failures::None) => return,
            _ => Ok(self.failure_record(step, error.clone())),
        };
        job.activity.hold_failure(self.token.cancelled()).await;
        // A second caller of the step may have recorded another outcome meanwhile.
        let record = match job.knows(&step.id) {
            true => Err(error.clone()),
            false => record,
        };
        job.unsettled.0.lock().push(Failure {
            step: step.id.clone(),
            within: turn::enclosing(self),
            record,
        });
    }

    /// Makes the failures that the worker has seen stand, before it goes on to something new.
    pub(crate) async fn settle_failures(&self, job: &JobStore) -> Result<(), Error> {
        loop {
            let Some(Failure { step, record, .. }) = job.unsettled.0.lock().first().cloned() else {
                return Ok(());
            };
            let recorded = match record {
                Ok(record) => self.try_add(&step, &record).await,
                Err(error) => Err(error),
            };
            recorded.inspect_err(|error| job.stop(error))?;
            job.unsettled
                .0
                .lock()
                .retain(|failure| failure.step != step);
        }
    }

    pub(super) fn failure_record(&self, step: &Step, error: Error) -> Record {
        let bytes = payload::write::<()>(Err(error), step).expect("a failure is plain data");
        let version = step.decision.as_ref().map_or(0, |gate| gate.version);
        self.record(RecordKind::Effect, version, &bytes)
    }
}

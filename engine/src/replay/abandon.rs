//! Steps that a job's worker drops, as `timeout` and `select!` do.
//!
//! To drop a step is to see it fail, and that stands like any other failure. Its replay does not end
//! either, so that whatever dropped it does so again, and the worker takes the same path.

use std::time::Duration;

use serde_json::Value;

use super::job::JobSteps;
use super::{Error, Failures, Scope, Step};

/// The fact that says how often the worker dropped a step before it went on.
const DROPS: &str = "drops";

/// The fact that says how long the attempt had been taking steps by then.
const SECONDS: &str = "seconds";

/// Notes that a step was dropped, unless it is [finished](Self::finish) first.
pub(super) struct Watch<'a> {
    scope: &'a Scope,
    step: &'a Step,
    /// The steps around it, from when it has its turn.
    within: Option<Vec<String>>,
    /// Whether its record has been found, and the worker has yet to learn of it.
    has_record: bool,
}

impl<'a> Watch<'a> {
    pub(super) fn new(scope: &'a Scope, step: &'a Step) -> Self {
        Self {
            scope,
            step,
            within: None,
            has_record: false,
        }
    }

    /// Begins to watch a step that has its turn, since even the reading of its record may take long.
    pub(super) fn look_up(&mut self) {
        self.within = (self.scope.job.as_ref()).map(|_| self.scope.turns.enclosing());
    }

    /// Notes that the step has a record. If it is dropped now, the worker must not go on.
    pub(super) fn found(&mut self) {
        self.has_record = true;
    }

    /// Notes that the step has its outcome, though the worker may yet drop it unseen.
    pub(super) fn end(&mut self) {
        if self.has_record {
            self.within = None;
        }
        if let (Some(job), Some(_)) = (&self.scope.job, &self.within) {
            job.unsettled.end(&self.step.id);
        }
    }

    pub(super) fn finish(mut self) {
        self.within = None;
    }

    /// Leaves a step whose record is `failure` unfinished, if the worker dropped it at this point,
    /// until it does so again, the attempt ends, or it is plain that nothing will drop it.
    pub(super) async fn replay(&mut self, job: &JobSteps, failure: &Error) -> Result<(), Error> {
        let facts = failure.metadata();
        let number = |name: &str| facts.get(name).and_then(Value::as_u64).unwrap_or(0);
        // An effect that passed the failure on has recorded it with the inner step's id.
        let is_own = failure.code() == Error::ABANDONED && !facts.contains_key("stepId");
        if !is_own || job.unsettled.drops(&self.step.id) >= number(DROPS) {
            return Ok(());
        }
        self.has_record = false;
        let _excused = job.store.cancel.excuse();
        let (token, patience) = (&self.scope.token, Duration::from_secs(number(SECONDS)));
        job.activity
            .stand_by(patience.saturating_mul(2), token.cancelled())
            .await;
        if job.activity.is_suspended() {
            return Err(self.scope.suspend().await);
        }
        let ended =
            |origin| Error::new(Error::CANCELED, "cancelled in its replay").acting_as(origin);
        job.store.ended().map(ended).map_or(Ok(()), Err)
    }
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        let (scope, step) = (self.scope, self.step);
        let (Some(job), Some(within)) = (&scope.job, self.within.take()) else {
            return;
        };
        let drops = job.unsettled.count_drop(&step.id);
        let is_exempt = step.wait.is_some() || step.failures == Some(Failures::None);
        let is_ending = scope.token.is_cancelled() || job.activity.is_suspended();
        if is_exempt || is_ending || (job.store.knows(&step.id) && !self.has_record) {
            return;
        }
        let error = Error::new(Error::ABANDONED, "dropped before it ended")
            .with(DROPS, drops)
            .with(SECONDS, job.activity.age().as_secs());
        let record = scope.failure_record(step, error.clone());
        job.unsettled.abandon(&step.id, within, error, record);
    }
}

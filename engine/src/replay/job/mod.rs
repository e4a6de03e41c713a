//! What a scope also has when its work is a job: an attempt, which can be superseded, suspended or
//! parked, and which another may follow.

mod activity;
mod arrivals;
mod compensation;
mod store;
mod unsettled;

use std::sync::Arc;

use self::activity::Activity;
use self::arrivals::Arrivals;
pub(super) use self::arrivals::{Answer, Arrival};
pub(crate) use self::store::JobStore;
pub(super) use self::store::sleep_wait;
use self::unsettled::Unsettled;
pub(super) use self::unsettled::{Failure, joined_id};
use crate::JobError;
use crate::job::Attempt;

/// What all the steps of one attempt share.
pub(crate) struct JobSteps {
    pub(crate) store: Arc<JobStore>,
    pub(super) activity: Activity,
    pub(super) unsettled: Unsettled,
    pub(super) arrivals: Arrivals,
    pub(super) has_attempts_left: bool,
}

impl JobSteps {
    pub(crate) fn new(attempt: &Attempt) -> Self {
        let timeout = attempt.state().timeout;
        Self {
            store: Arc::new(JobStore::new(attempt)),
            activity: Activity::new(timeout),
            unsettled: Unsettled::default(),
            arrivals: Arrivals::new(timeout),
            has_attempts_left: attempt.row().attempt < attempt.row().max_attempts,
        }
    }

    /// Puts the error that parks the job, if a step has met one, in place of `result`, and a
    /// suspension in place of a success that ignored it.
    pub(crate) fn check(&self, result: Result<(), JobError>) -> Result<(), JobError> {
        match self.store.stopped() {
            Some(error) => Err(error.into()),
            None if result.is_ok() && self.activity.is_suspended() => Err(JobError::suspend()),
            None => result,
        }
    }
}

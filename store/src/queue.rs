//! The verbs of the job queue.
//!
//! Every write that ends an attempt carries that attempt's [`Fence`], and changes nothing once the
//! job has passed to another.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Map, Value};

use crate::session::Link;
use crate::{AttemptError, Error, JobId, JobRow, JobState, Process, Session};

/// How long before its time a job is made available, so that a claim finds it when it is due.
pub const SCHEDULE_AHEAD: Duration = Duration::from_secs(5);

/// The longest delay that every client of the schema can represent, about 292 years.
const MAX_DELAY: Duration = Duration::from_nanos(i64::MAX as u64);

/// What tells one attempt at a job from every other. The number alone does not: an interrupted
/// attempt gives its number back.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fence {
    pub(crate) job: JobId,
    pub(crate) owner: String,
    pub(crate) attempt: u16,
    pub(crate) attempted_at: Timestamp,
}

impl Fence {
    /// The fence of the attempt for which `job` was claimed.
    pub fn of(job: &JobRow) -> Self {
        Self {
            job: job.id,
            owner: job.attempted_by.last().cloned().unwrap_or_default(),
            attempt: job.attempt,
            attempted_at: job.attempted_at.unwrap_or_default(),
        }
    }
}

/// How an attempt ends. A job that would run again is cancelled instead if that was asked for
/// while it ran.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Transition {
    /// The job is done.
    Complete,
    /// The job runs again.
    Retry {
        /// How long from now, by the database's clock.
        delay: Duration,
        /// Why this attempt failed.
        error: AttemptError,
    },
    /// The job is given up.
    Discard {
        /// Why this attempt failed.
        error: AttemptError,
    },
    /// The job is available again, and the attempt does not count.
    Release,
}

/// The end of one attempt, ready to be written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settlement {
    /// The attempt.
    pub fence: Fence,
    /// How it ends.
    pub transition: Transition,
    /// Keys to set in the job's metadata.
    pub metadata: Map<String, Value>,
}

/// A [`Settlement`] as the values that its statement binds.
pub(crate) struct Write<'a> {
    pub(crate) fence: &'a Fence,
    pub(crate) state: JobState,
    /// `None` for a final state.
    pub(crate) delay: Option<Duration>,
    pub(crate) next_attempt: u16,
    pub(crate) error: Option<String>,
    pub(crate) metadata: Option<String>,
}

impl Settlement {
    /// Ends the attempt for which `job` was claimed.
    pub fn new(job: &JobRow, transition: Transition) -> Self {
        Self {
            fence: Fence::of(job),
            transition,
            metadata: Map::new(),
        }
    }

    fn write(&self) -> Write<'_> {
        let (state, delay, error) = match &self.transition {
            Transition::Complete => (JobState::Completed, None, None),
            Transition::Discard { error } => (JobState::Discarded, None, Some(error)),
            Transition::Release => (JobState::Available, Some(Duration::ZERO), None),
            Transition::Retry { delay, error } if *delay <= SCHEDULE_AHEAD => {
                (JobState::Available, Some(*delay), Some(error))
            }
            Transition::Retry { delay, error } => (
                JobState::Retryable,
                Some(MAX_DELAY.min(*delay)),
                Some(error),
            ),
        };
        let refund = u16::from(self.transition == Transition::Release);
        Write {
            fence: &self.fence,
            state,
            delay,
            next_attempt: self.fence.attempt.saturating_sub(refund),
            error: error.map(to_json),
            metadata: (!self.metadata.is_empty()).then(|| to_json(&self.metadata)),
        }
    }
}

pub(crate) fn to_json(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).expect("the store's own values have string keys")
}

impl Session<'_> {
    /// Reads one job.
    pub async fn job(&mut self, id: JobId) -> Result<Option<JobRow>, Error> {
        Ok(on_database!(&mut self.link, Link(link) => link.job(id).await)?)
    }

    /// Starts an attempt at up to `limit` due jobs of these kinds, most urgent first.
    ///
    /// A process that is not registered gets none, since nobody would recover them.
    pub async fn claim(
        &mut self,
        process: &Process,
        queue: &str,
        kinds: &[String],
        limit: usize,
    ) -> Result<Vec<JobRow>, Error> {
        let mut rows = on_database!(&mut self.link, Link(link) => {
            link.claim(process, queue, kinds, limit as i64).await
        })?;
        rows.sort_unstable_by_key(|row| (row.priority, row.scheduled_at, row.id));
        Ok(rows)
    }

    /// Ends attempts, and returns how many of them were still current.
    pub async fn settle(&mut self, settlements: &[Settlement]) -> Result<u64, Error> {
        let writes: Vec<_> = settlements.iter().map(Settlement::write).collect();
        Ok(on_database!(&mut self.link, Link(link) => link.settle(&writes).await)?)
    }

    /// Like [`Self::settle`], but returns the rows that it changed, in no order.
    pub async fn settle_returning(
        &mut self,
        settlements: &[Settlement],
    ) -> Result<Vec<JobRow>, Error> {
        let writes: Vec<_> = settlements.iter().map(Settlement::write).collect();
        Ok(on_database!(&mut self.link, Link(link) => link.settle_returning(&writes).await)?)
    }

    /// Allows a job `attempts` more after the current one, and locks its row until the transaction
    /// ends. Returns `false` if the attempt has been superseded.
    pub async fn extend(&mut self, fence: &Fence, attempts: u16) -> Result<bool, Error> {
        let max_attempts = fence.attempt.saturating_add(attempts).min(i16::MAX as u16);
        Ok(on_database!(&mut self.link, Link(link) => link.extend(fence, max_attempts).await)?)
    }

    /// Makes up to `limit` waiting jobs available, if their time is within [`SCHEDULE_AHEAD`].
    /// Returns the queue of each.
    pub async fn schedule(&mut self, limit: usize) -> Result<Vec<String>, Error> {
        Ok(on_database!(&mut self.link, Link(link) => link.schedule(limit as i64).await)?)
    }
}

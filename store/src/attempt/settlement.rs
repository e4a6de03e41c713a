//! How an attempt ends.

use std::time::Duration;

use serde_json::{Map, Value};

use crate::json::to_json;
use crate::{AttemptError, Fence, JobRow, JobState, MAX_DELAY, SCHEDULE_AHEAD};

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
    /// The job is called off.
    Cancel {
        /// Why.
        error: AttemptError,
    },
    /// The job runs again, and the attempt does not count.
    Snooze {
        /// How long from now, by the database's clock.
        delay: Duration,
    },
    /// The job is available again, and the attempt does not count.
    Release,
    /// The attempt never began. The job is available again, with the time that it had.
    Unclaim,
    /// The job is scheduled for when one of the waits that this attempt reached can end, and has
    /// all its attempts again. It must be settled in a transaction.
    Suspend,
    /// The job is pending until it is retried, and the attempt does not count.
    Park {
        /// Why it cannot go on.
        error: AttemptError,
    },
}

/// The end of one attempt, ready to be written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settlement {
    /// The attempt.
    pub fence: Fence,
    /// How it ends.
    pub transition: Transition,
    /// Top-level keys to set in the job's metadata. Each is replaced whole.
    pub metadata: Map<String, Value>,
    /// Whether it still applies if the job was completed during this attempt. It then changes only
    /// the metadata.
    pub after_completion: bool,
    /// Whether the job's row is deleted, if this leaves the job completed.
    pub removal: Removal,
}

impl Settlement {
    /// Ends the attempt for which `job` was claimed.
    pub fn new(job: &JobRow, transition: Transition) -> Self {
        Self {
            fence: Fence::of(job),
            transition,
            metadata: Map::new(),
            after_completion: false,
            removal: Removal::Never,
        }
    }

    /// Whether it only completes the job, and does that to its row. Most do, and a far simpler
    /// statement serves them.
    pub(super) fn is_plain(&self, removal: Removal) -> bool {
        self.transition == Transition::Complete
            && self.metadata.is_empty()
            && self.removal == removal
    }

    pub(super) fn write(&self) -> Write<'_> {
        let (state, delay, error) = match &self.transition {
            Transition::Complete => (JobState::Completed, None, None),
            Transition::Discard { error } => (JobState::Discarded, None, Some(error)),
            Transition::Cancel { error } => (JobState::Cancelled, None, Some(error)),
            Transition::Release | Transition::Unclaim => {
                (JobState::Available, Some(Duration::ZERO), None)
            }
            Transition::Snooze { delay } => (JobState::Scheduled, Some(*delay), None),
            Transition::Retry { delay, error } => (JobState::Retryable, Some(*delay), Some(error)),
            Transition::Suspend => (JobState::Scheduled, Some(MAX_DELAY), None),
            Transition::Park { error } => (JobState::Pending, Some(Duration::ZERO), Some(error)),
        };
        let soon = state != JobState::Pending && delay.is_some_and(|delay| delay <= SCHEDULE_AHEAD);
        let next_attempt = match self.transition {
            Transition::Suspend => 0,
            Transition::Release
            | Transition::Unclaim
            | Transition::Snooze { .. }
            | Transition::Park { .. } => self.fence.attempt.saturating_sub(1),
            _ => self.fence.attempt,
        };
        Write {
            fence: &self.fence,
            state: if soon { JobState::Available } else { state },
            delay: delay.map(|delay| delay.min(MAX_DELAY)),
            keeps_time: self.transition == Transition::Unclaim,
            next_attempt,
            error: error.map(to_json),
            metadata: (!self.metadata.is_empty()).then(|| to_json(&self.metadata)),
            after_completion: self.after_completion,
        }
    }
}

/// What becomes of the row of a completed job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Removal {
    /// It stays.
    Never,
    /// It is completed and then deleted, so that a parent which awaits the job learns its outcome.
    AfterCompleting,
    /// It may be deleted as it stands, which saves a write.
    Direct,
}

/// A [`Settlement`] as the values that its statement binds.
pub(crate) struct Write<'a> {
    pub(crate) fence: &'a Fence,
    pub(crate) state: JobState,
    /// `None` for a final state.
    pub(crate) delay: Option<Duration>,
    /// Whether a job that runs again keeps its scheduled time.
    pub(crate) keeps_time: bool,
    pub(crate) next_attempt: u16,
    pub(crate) error: Option<String>,
    pub(crate) metadata: Option<String>,
    pub(crate) after_completion: bool,
}

//! What an engine reports to its subscribers.

use std::sync::Arc;
use std::time::Duration;

use braidway_store::{JobRow, JobState, QueueRow, Transition};

/// The stored result of an attempt that this engine made.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Event {
    /// What happened.
    pub kind: EventKind,
    /// The job, as that result left it.
    pub job: Arc<JobRow>,
    /// Where the attempt's time went.
    pub timings: Timings,
}

impl Event {
    /// An event follows the stored state, which a cancel or the handler's own transaction may have
    /// made other than the attempt's `result`.
    pub(super) fn new(job: JobRow, result: &Transition, timings: Timings) -> Option<Self> {
        let kind = match (job.state, result) {
            (JobState::Pending | JobState::Running, _)
            | (JobState::Available, Transition::Unclaim) => {
                return None;
            }
            (JobState::Completed, _) => EventKind::Completed,
            (JobState::Cancelled, _) => EventKind::Cancelled,
            (JobState::Scheduled, _)
            | (JobState::Available, Transition::Snooze { .. } | Transition::Suspend) => {
                EventKind::Snoozed
            }
            (JobState::Available, Transition::Release) => EventKind::Interrupted,
            (JobState::Available | JobState::Retryable | JobState::Discarded, _) => {
                EventKind::Failed
            }
        };
        let job = Arc::new(job);
        Some(Self { kind, job, timings })
    }
}

/// What an [`Event`] reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum EventKind {
    /// The attempt succeeded.
    Completed,
    /// The attempt failed. The job's state says whether it will run again.
    Failed,
    /// The job was cancelled while it ran.
    Cancelled,
    /// The worker put the job off, and the attempt does not count.
    Snoozed,
    /// The engine stopped the attempt, which does not count.
    Interrupted,
}

/// The three stretches of one attempt, which follow each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Timings {
    /// From when the job was due until it was claimed, by the database's clock.
    pub queue_wait: Duration,
    /// From the claim until the attempt had its result.
    pub run: Duration,
    /// From then until the result was stored.
    pub completion: Duration,
}

impl Timings {
    /// `None` if `claimed` was never attempted.
    pub(super) fn new(claimed: &JobRow, run: Duration, completion: Duration) -> Option<Self> {
        let waited = claimed.attempted_at?.duration_since(claimed.scheduled_at);
        Some(Self {
            queue_wait: waited.try_into().unwrap_or_default(),
            run,
            completion,
        })
    }
}

/// A change to a queue that this engine works, whoever made it.
///
/// The engine compares the queue's row with the one it last saw, so a change that is undone at once
/// may go unreported.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct QueueEvent {
    /// What happened.
    pub kind: QueueEventKind,
    /// The queue, as it was found.
    pub queue: Arc<QueueRow>,
}

/// What a [`QueueEvent`] reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum QueueEventKind {
    /// No more of its jobs are claimed.
    Paused,
    /// Its jobs are claimed again.
    Resumed,
    /// It has other metadata.
    MetadataChanged,
}

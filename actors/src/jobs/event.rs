//! What an engine reports to its subscribers.

use std::sync::Arc;
use std::time::Duration;

use braidway_store::{JobRow, QueueRow};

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

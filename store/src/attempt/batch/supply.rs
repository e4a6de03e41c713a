//! Which jobs a batch takes, and what it gets of them.

use jiff::Timestamp;

use crate::{JobId, Process};

/// A job of a batch. It has few fields, since reading them is much of what a batch costs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Taken {
    /// Its position in the queue.
    pub rank: Rank,
    /// The number of this attempt.
    pub attempt: u16,
    /// Its arguments, as JSON.
    pub args: String,
    /// Whether a parent may be waiting for it.
    pub awaited: bool,
    /// Whether a process has ever died during an attempt at it.
    pub rescued: bool,
}

/// A job's position in the order of its queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    pub(crate) priority: i16,
    /// When the job was due.
    pub scheduled_at: Timestamp,
    /// The job.
    pub id: JobId,
}

/// The due jobs of some kinds in one queue, unless it is paused.
#[derive(Clone, Copy, Debug)]
pub struct Supply<'a> {
    /// Who takes them.
    pub process: &'a Process,
    /// The queue.
    pub queue: &'a str,
    /// The kinds.
    pub kinds: &'a [String],
}

/// Which jobs of a [`Supply`] to take.
#[derive(Clone, Copy, Debug)]
pub enum Pick<'a> {
    /// The most urgent that are not locked.
    Next {
        /// How many at most.
        limit: usize,
        /// Those up to here may be passed over, which saves reading their dead index entries.
        after: Option<Rank>,
    },
    /// These, waiting for any that are locked.
    Only(&'a [JobId]),
}

/// What taking a job does to its row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Taking {
    /// It is completed.
    Complete,
    /// It is deleted. [`tell_parents`](crate::Workflows::tell_parents) must follow for those that
    /// are awaited.
    Delete,
    /// It is running, as after a claim.
    Start,
}

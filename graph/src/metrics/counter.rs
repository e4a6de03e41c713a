//! The events that a node counts.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Something that a node counts. Those that record a loss are always kept, and the others only
/// with counters switched on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Counter {
    /// Errors and panics of its logic. Always kept.
    Failures,
    /// Outputs that were dropped because nothing downstream took items any more. Always kept.
    Refused,
    /// Items that it could not process, and set aside. Always kept.
    Rejects,
    /// Events that came after their window had closed. Always kept.
    Late,
    /// Groups, windows or keys that were ended early to make room. Always kept.
    Evictions,
    /// Groups or calls that ran out of time. Always kept.
    Timeouts,
    /// Groups that lacked a branch when the inputs ended. Always kept.
    Incomplete,
    /// Second values for one key from one branch. Always kept.
    Duplicates,
    /// Items that a full branch of an isolating broadcast missed. Always kept.
    IsolationMisses,
    /// Groups that a join completed.
    Joined,
    /// Calls that were tried again.
    Retries,
    /// Items that a router gave to a branch.
    BranchPicks,
    /// Branches that reached their hot threshold.
    HotSignals,
}

impl Counter {
    pub(crate) const COUNT: usize = Self::HotSignals as usize + 1;

    pub(crate) const fn is_always_kept(self) -> bool {
        (self as usize) < Self::Joined as usize
    }
}

/// Adds to a figure that one thread at a time writes, which takes no locked instruction.
#[inline]
pub(crate) fn bump(figure: &AtomicU64, by: u64) {
    figure.store(figure.load(Relaxed).wrapping_add(by), Relaxed);
}

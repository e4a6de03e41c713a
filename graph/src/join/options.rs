//! What can be chosen for a join.

use std::time::Duration;

#[cfg(doc)]
use crate::metrics::Counter;

/// The options of [`GraphBuilder::join`](crate::GraphBuilder::join).
///
/// Once a group is no longer open its key is forgotten, and another value for it opens a new group.
///
/// A value that a join cannot pass on fails it, unless [`Self::duplicates`] or [`Self::missing`]
/// says otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Join {
    pub(super) on_first: bool,
    capacity: Option<usize>,
    pub(super) timeout: Option<Duration>,
    pub(super) duplicates: Duplicates,
    pub(super) missing: Missing,
}

impl Join {
    /// The most branches of a join. The fewest is 2.
    pub const MAX_BRANCHES: usize = u64::BITS as usize;

    /// The most open groups, unless [`Self::capacity`] is set.
    pub const DEFAULT_CAPACITY: usize = 65_536;

    /// Passes a group on when every branch has supplied it, in the order of completion.
    pub const fn all_of() -> Self {
        Self {
            on_first: false,
            capacity: None,
            timeout: None,
            duplicates: Duplicates::Fail,
            missing: Missing::Fail,
        }
    }

    /// Passes a group on at its first value. It stays open until every branch has supplied it, or it
    /// is evicted or times out. Meanwhile later values are dropped, which the account shows as shed.
    /// Its duplicates are [`Duplicates::Count`].
    pub const fn any_of() -> Self {
        Self {
            on_first: true,
            duplicates: Duplicates::Count,
            ..Self::all_of()
        }
    }

    /// Sets the most groups that are open at once, at least 1. One more evicts the oldest, which
    /// follows [`Self::missing`] and is counted in [`Counter::Evictions`].
    ///
    /// Without this, the limit is [`Self::DEFAULT_CAPACITY`], and a full [`Self::all_of`] waits for
    /// a slow branch: see the [module](super#a-full-join). Memory is taken only as groups open.
    pub const fn capacity(mut self, groups: usize) -> Self {
        self.capacity = Some(groups);
        self
    }

    /// Ends a group this long after its first value, whether or not items arrive. It then follows
    /// [`Self::missing`] and is counted in [`Counter::Timeouts`]. By default there is no timeout.
    ///
    /// What is queued on the inputs is read first, so a partner that has arrived is not missed.
    pub const fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(timeout);
        self
    }

    /// Sets what a second value from one branch for an open group does.
    pub const fn duplicates(mut self, policy: Duplicates) -> Self {
        self.duplicates = policy;
        self
    }

    /// Sets what becomes of a group that lacks a branch when it times out, is evicted, or the inputs
    /// end. The last of these is counted in [`Counter::Incomplete`].
    pub const fn missing(mut self, policy: Missing) -> Self {
        self.missing = policy;
        self
    }

    pub(super) fn most_open(&self) -> usize {
        self.capacity.unwrap_or(Self::DEFAULT_CAPACITY)
    }

    /// Whether a full join stops reading the inputs that lead.
    pub(super) fn waits_when_full(&self) -> bool {
        self.capacity.is_none() && !self.on_first
    }

    /// The most values that wait in open groups.
    pub(super) fn most_held(&self, branches: usize) -> usize {
        if self.on_first {
            0
        } else {
            self.most_open().saturating_mul(branches.saturating_sub(1))
        }
    }

    /// The first setting that is out of range, and what is wrong with it.
    pub(super) fn problem(
        &self,
        branches: usize,
        is_one_to_many: bool,
    ) -> Option<(&'static str, String)> {
        if !(2..=Self::MAX_BRANCHES).contains(&branches) {
            let problem = format!("is {branches}; use 2 to {}", Self::MAX_BRANCHES);
            Some(("branch count", problem))
        } else if is_one_to_many && self.on_first {
            let problem = "is `any_of`, which pairs nothing; use `all_of` with `one_to_many`";
            Some(("kind", problem.to_owned()))
        } else if self.capacity == Some(0) {
            Some(("capacity", "is 0; use at least 1".to_owned()))
        } else if self.timeout == Some(Duration::ZERO) {
            let problem = "is 0, so no group could complete; use a longer one or none";
            Some(("timeout", problem.to_owned()))
        } else {
            None
        }
    }
}

/// What a second value from one branch for an open group does. The first value always stays, and
/// the account shows the second as shed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Duplicates {
    /// It is dropped.
    Ignore,
    /// It is dropped and counted in [`Counter::Duplicates`].
    Count,
    /// It is counted, and fails the node.
    #[default]
    Fail,
}

/// What becomes of groups that end without every branch, oldest first. An abort passes none on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Missing {
    /// They fail the node. If it is because the inputs have ended, the graph first delivers the
    /// groups that were complete.
    #[default]
    Fail,
    /// Their values are dropped, and the account shows them as shed.
    Discard,
    /// They go to the combiner as they are.
    EmitPartial,
}

//! Which operation this is, and where it stands in its family.

use std::{
    iter,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use crate::{Error, Options, Reason, Source};

/// An operation that was not yet released when [`Runtime::live`](crate::Runtime::live) was called.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Live {
    /// The request's label.
    pub label: &'static str,
    /// Its number among the operations that its runtime accepted.
    pub number: u64,
    /// The number of its parent, unless it is a root.
    pub parent: Option<u64>,
    /// The time since it was accepted.
    pub age: Duration,
    /// The guards that hold it.
    pub guards: usize,
}

/// What can be known of an operation without its lock or its value type. The atomics are only
/// counts, and publish no other memory.
pub(crate) struct Identity {
    /// Those of its runtime. No other runtime shares the allocation.
    pub(crate) options: Arc<Options>,
    pub(crate) label: &'static str,
    pub(crate) id: Option<String>,
    pub(crate) number: u64,
    pub(crate) accepted: Instant,
    /// Set on a root when it borrows.
    pub(crate) source: OnceLock<Source>,
    parent: Option<Arc<Identity>>,
    guards: AtomicUsize,
    /// On a root, how many of its descendants are live.
    descendants: AtomicUsize,
}

impl Identity {
    pub(crate) fn new(
        options: Arc<Options>,
        number: u64,
        label: &'static str,
        id: Option<String>,
        parent: Option<Arc<Self>>,
    ) -> Self {
        Self {
            options,
            label,
            id,
            number,
            accepted: Instant::now(),
            source: OnceLock::new(),
            parent,
            guards: AtomicUsize::new(0),
            descendants: AtomicUsize::new(0),
        }
    }

    /// This operation, then its ancestors.
    pub(crate) fn lineage(&self) -> impl Iterator<Item = &Self> {
        iter::successors(Some(self), |child| child.parent.as_deref())
    }

    pub(crate) fn root(&self) -> &Self {
        self.lineage().last().unwrap_or(self)
    }

    pub(crate) fn parent_number(&self) -> Option<u64> {
        self.parent.as_ref().map(|parent| parent.number)
    }

    pub(crate) fn live(&self) -> Live {
        Live {
            label: self.label,
            number: self.number,
            parent: self.parent_number(),
            age: self.accepted.elapsed(),
            guards: self.guards.load(Relaxed),
        }
    }

    pub(crate) fn add_guard(&self) -> Result<(), Error> {
        let detail = "release a guard or raise `max_holds`";
        count_up(&self.guards, self.options.max_holds, detail)
    }

    pub(crate) fn remove_guard(&self) {
        self.guards.fetch_sub(1, Relaxed);
    }

    /// Counts a child of this operation in their family.
    pub(crate) fn add_child(&self) -> Result<(), Error> {
        if self.lineage().count() == self.options.max_depth {
            let detail = "the family is too deep; nest less or raise `max_depth`";
            return Err(Error::explained(Reason::LimitExceeded, detail));
        }
        let detail = "the family is full; wait for a child or raise `max_tasks`";
        count_up(&self.root().descendants, self.options.max_tasks - 1, detail)
    }

    pub(crate) fn remove_child(&self) {
        self.root().descendants.fetch_sub(1, Relaxed);
    }
}

fn count_up(count: &AtomicUsize, most: usize, detail: &'static str) -> Result<(), Error> {
    match count.try_update(Relaxed, Relaxed, |count| {
        (count < most).then_some(count + 1)
    }) {
        Ok(_) => Ok(()),
        Err(_) => Err(Error::explained(Reason::LimitExceeded, detail)),
    }
}

impl Error {
    /// Says which operation the error concerns, and whether its work is still under way.
    pub(crate) fn about(self, operation: &Identity, pending: bool) -> Self {
        self.numbered(operation.number, operation.parent_number(), pending)
    }
}

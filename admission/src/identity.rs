//! Which operation this is, and its place in its family.

use std::{
    iter,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use crate::{
    Error, Reason, Source,
    capacity::Capacity,
    operation::{Held, Holder},
    request::Terms,
};

/// An operation that was not yet released when [`Runtime::live`](crate::Runtime::live) was called.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Live {
    /// The request's label.
    pub label: &'static str,
    /// Its place among the operations that its runtime accepted.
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
    pub(crate) runtime: Arc<Capacity>,
    pub(crate) label: &'static str,
    pub(crate) id: Option<String>,
    pub(crate) number: u64,
    /// Changed only under the operation's lock.
    pub(crate) guards: AtomicUsize,
    /// Set on a root when it borrows.
    pub(crate) source: OnceLock<Source>,
    /// On a root, how many of its descendants are live.
    descendants: AtomicUsize,
    parent: Option<Arc<Identity>>,
    pub(crate) accepted: Instant,
}

impl Identity {
    pub(crate) fn new(runtime: Arc<Capacity>, number: u64, terms: &mut Terms) -> Self {
        Self {
            runtime,
            label: terms.label,
            id: terms.id.take(),
            number,
            guards: AtomicUsize::new(0),
            source: OnceLock::new(),
            descendants: AtomicUsize::new(0),
            parent: terms
                .parent
                .as_ref()
                .map(|parent| Arc::clone(parent.identity())),
            accepted: Instant::now(),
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
}

/// A child's place in its family, and its hold on its parent. Dropping it gives back both.
pub(crate) struct Kinship {
    parent: Arc<dyn Held>,
    counted: bool,
}

impl Kinship {
    pub(crate) fn new(parent: &Arc<dyn Held>) -> Result<Self, Error> {
        let exceeded = |detail| Error::explained(Reason::LimitExceeded, detail);
        let (identity, options) = (parent.identity(), &parent.identity().runtime.options);
        parent.add_child()?;
        let mut kinship = Self {
            parent: Arc::clone(parent),
            counted: false,
        };
        if identity.lineage().count() == options.max_depth {
            return Err(exceeded(
                "the family is too deep; nest less or raise `max_depth`",
            ));
        }
        let grow = |descendants| (descendants + 1 < options.max_tasks).then_some(descendants + 1);
        (identity.root().descendants)
            .try_update(Relaxed, Relaxed, grow)
            .map_err(|_| exceeded("the family is full; wait for a child or raise `max_tasks`"))?;
        kinship.counted = true;
        Ok(kinship)
    }

    /// Gives back the place alone, so that it is free by the time the child is seen released.
    pub(crate) fn make_room(&mut self) {
        if std::mem::take(&mut self.counted) {
            self.parent
                .identity()
                .root()
                .descendants
                .fetch_sub(1, Relaxed);
        }
    }
}

impl Drop for Kinship {
    fn drop(&mut self) {
        self.make_room();
        self.parent.leave(Holder::Child);
    }
}

//! What can be chosen for an edge.

use std::time::Duration;

use crate::{ring::Producers, wait::Wait};

/// The options of one edge, set with [`Flow::edge`](crate::Flow::edge).
///
/// The default holds 1,024 items and blocks when full.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Edge {
    pub(crate) capacity: usize,
    pub(crate) overflow: Overflow,
    pub(crate) wait: Wait,
    pub(crate) fusible: bool,
    pub(crate) producers: Option<Producers>,
}

impl Edge {
    /// The largest capacity.
    pub const MAX_CAPACITY: usize = 1 << 26;

    /// An edge that holds `capacity` items.
    ///
    /// The capacity is never rounded. The build fails unless it is a power of two, at most
    /// [`Self::MAX_CAPACITY`], and at least 2 if the edge has several producers.
    pub const fn new(capacity: usize) -> Self {
        Self {
            capacity,
            overflow: Overflow::Block,
            wait: Wait::PHASED,
            fusible: true,
            producers: None,
        }
    }

    /// Sets what a send does when the edge is full.
    pub const fn overflow(mut self, overflow: Overflow) -> Self {
        self.overflow = overflow;
        self
    }

    /// Sets how a thread waits for room in this edge, and how an [`Inlet`](crate::Inlet) blocks on
    /// it. The default is [`Wait::PHASED`].
    pub const fn wait(mut self, wait: Wait) -> Self {
        self.wait = wait;
        self
    }

    /// Insists on a ring for one producer: the build fails if the edge has several.
    ///
    /// Without this or [`Self::mpsc`], the build picks the ring that fits.
    pub const fn spsc(mut self) -> Self {
        self.producers = Some(Producers::One);
        self
    }

    /// Asks for a ring for several producers. A source with one producer still gets the faster
    /// ring, and the plan says so.
    pub const fn mpsc(mut self) -> Self {
        self.producers = Some(Producers::Many);
        self
    }

    /// Keeps the ring, so that the next node runs on a thread of its own.
    ///
    /// Otherwise a blocking edge from a stage to a stage or a sink becomes a direct call, whatever
    /// its capacity.
    pub const fn unfused(mut self) -> Self {
        self.fusible = false;
        self
    }
}

impl Default for Edge {
    fn default() -> Self {
        Self::new(1024)
    }
}

/// What a send does when its edge is full. While there is room, all policies act alike.
///
/// A refusal hands the item back to a source's caller, and the graph runs on. A stage's
/// [`push`](crate::Output::push) has nobody to hand it to, so there a refusal fails the node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Overflow {
    /// Waits for room.
    #[default]
    Block,
    /// Waits for room this long, and then refuses with [`Timeout`](crate::SendError::Timeout). The
    /// build fails if it is zero.
    BlockFor(Duration),
    /// Refuses at once with [`Full`](crate::SendError::Full).
    FailFast,
    /// Drops the offered item and counts it as shed. No send waits.
    DropLatest,
    /// Drops the oldest queued item, counts it as shed, and queues the offered one. No send waits.
    /// Both ends of such an edge take a lock.
    DropOldest,
    /// Replaces a queued item that has the same key. Set by [`Flow::coalesce`](crate::Flow::coalesce).
    #[non_exhaustive]
    Coalesce,
    /// Offers the item to a second edge. Set by [`Flow::redirect`](crate::Flow::redirect).
    #[non_exhaustive]
    Redirect,
}

impl Overflow {
    /// Whether producers take queued items out again, which needs a ring with a lock.
    pub(crate) fn evicts(self) -> bool {
        matches!(self, Self::DropOldest | Self::Coalesce)
    }
}

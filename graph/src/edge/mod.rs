//! Edges: a ring, the policy for when it is full, and the handles at its ends.
//!
//! Both ends have one inlined fast path, into or out of slots that are already known of. All else
//! (overflow policies, other kinds of ring, late binding, waiting) lies behind its failure, and so
//! costs a flowing edge nothing.

mod emitter;
mod inlet;
mod late;
mod lease;
mod offer;
mod outcome;
mod outlet;
mod receiver;
mod sender;
mod state;

pub use self::{
    emitter::Emitter,
    inlet::Inlet,
    outcome::{SendError, Sent, TryRecvError},
    outlet::Outlet,
};
pub(crate) use self::{lease::Claim, receiver::Receiver, sender::Sender, state::EdgeState};

/// The options of one edge, set with [`Flow::edge`](crate::Flow::edge).
///
/// The default holds 1,024 items and blocks when full.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Edge {
    pub(crate) capacity: usize,
    pub(crate) overflow: Overflow,
    pub(crate) fusible: bool,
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
            fusible: true,
        }
    }

    /// Sets what a send does when the edge is full.
    pub const fn overflow(mut self, overflow: Overflow) -> Self {
        self.overflow = overflow;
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

/// What a send does when its edge is full.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Overflow {
    /// Waits for room. A `try_send` hands the item back in [`SendError::Full`].
    #[default]
    Block,
    /// Drops the offered item and counts it as shed. No send waits.
    DropLatest,
}

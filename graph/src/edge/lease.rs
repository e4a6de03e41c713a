//! An edge stays open while some producing node has a claim on it.

use std::{
    ops::Deref,
    sync::{
        Arc,
        atomic::Ordering::{AcqRel, Acquire, Relaxed},
    },
};

use super::EdgeState;
use crate::ring::sync::AtomicU8;

/// The node's output is closed for good.
const RELEASED: u8 = 1;
/// The node's sends are refused for now.
const PAUSED: u8 = 2;
/// The edge measures every push.
const WATCHED: u8 = 4;

/// One node's claim on an edge. Releasing it closes that node's output, and no other node's.
pub(crate) struct Claim {
    pub(super) edge: Arc<EdgeState>,
    /// Every reason to leave the fast path, so that one load rules them all out.
    flags: AtomicU8,
}

impl Claim {
    /// A send that races this either is delivered or, if the ring closes, is refused by the ring.
    pub(crate) fn release(&self) {
        if self.flags.fetch_or(RELEASED, AcqRel) & RELEASED != 0 {
            return;
        }
        if self.edge.claims.fetch_sub(1, AcqRel) == 1 {
            self.edge.close();
        } else {
            self.edge.wake_producers();
        }
    }

    /// Refuses this node's sends, waiting ones too, until [`Self::resume`]. One that is under way
    /// may still be accepted.
    pub(crate) fn pause(&self) {
        self.flags.fetch_or(PAUSED, AcqRel);
        self.edge.ring.divert(true);
        self.edge.wake_producers();
    }

    pub(crate) fn resume(&self) {
        self.flags.fetch_and(!PAUSED, AcqRel);
        self.edge.ring.divert(self.edge.is_watched());
    }

    /// Whether a send may go straight into the ring.
    #[inline]
    pub(super) fn is_plain(&self) -> bool {
        self.flags.load(Acquire) == 0
    }

    #[inline]
    pub(super) fn refuses(&self) -> bool {
        self.flags.load(Acquire) & (RELEASED | PAUSED) != 0
    }
}

/// Releases its claim when dropped, if the graph has not done so first.
pub(super) struct Lease(Arc<Claim>);

impl Lease {
    pub(super) fn new(edge: &Arc<EdgeState>) -> Self {
        edge.claims.fetch_add(1, Relaxed);
        Self(Arc::new(Claim {
            edge: Arc::clone(edge),
            flags: AtomicU8::new(if edge.is_watched() { WATCHED } else { 0 }),
        }))
    }
}

impl Deref for Lease {
    type Target = Arc<Claim>;

    #[inline]
    fn deref(&self) -> &Arc<Claim> {
        &self.0
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.release();
    }
}

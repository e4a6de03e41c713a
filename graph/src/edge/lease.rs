//! An edge stays open while some producing node has a claim on it.

use std::{
    ops::Deref,
    sync::{
        Arc,
        atomic::Ordering::{AcqRel, Acquire, Relaxed, Release},
    },
};

use super::EdgeState;
use crate::ring::sync::AtomicBool;

/// One node's claim on an edge. Releasing it closes that node's output, and no other node's.
pub(crate) struct Claim {
    pub(super) edge: Arc<EdgeState>,
    released: AtomicBool,
    paused: AtomicBool,
}

impl Claim {
    /// A send that races this either is delivered or, if the ring closes, is refused by the ring.
    pub(crate) fn release(&self) {
        if self.released.swap(true, AcqRel) {
            return;
        }
        if self.edge.claims.fetch_sub(1, AcqRel) == 1 {
            self.edge.ring.close();
        } else {
            self.edge.ring.wake_producers();
        }
    }

    /// Refuses this node's sends, waiting ones too, until [`Self::resume`]. One that is under way
    /// may still be accepted.
    pub(crate) fn pause(&self) {
        self.paused.store(true, Release);
        self.edge.ring.divert(true);
        self.edge.ring.wake_producers();
    }

    pub(crate) fn resume(&self) {
        self.paused.store(false, Release);
        self.edge.ring.divert(false);
    }

    #[inline]
    pub(super) fn refuses(&self) -> bool {
        self.released.load(Acquire) || self.paused.load(Acquire)
    }
}

/// Releases its claim when dropped, if the graph has not done so first.
pub(super) struct Lease(Arc<Claim>);

impl Lease {
    pub(super) fn new(edge: &Arc<EdgeState>) -> Self {
        edge.claims.fetch_add(1, Relaxed);
        Self(Arc::new(Claim {
            edge: Arc::clone(edge),
            released: AtomicBool::new(false),
            paused: AtomicBool::new(false),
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

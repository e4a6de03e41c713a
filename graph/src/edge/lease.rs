//! An edge stays open while some producing node has a claim on it.

use std::{
    ops::Deref,
    sync::{
        Arc,
        atomic::Ordering::{AcqRel, Acquire, Relaxed},
    },
};

use super::EdgeState;
use crate::ring::sync::AtomicBool;

/// One node's claim on an edge. Releasing it closes that node's output, and no other node's.
pub(crate) struct Claim {
    pub(super) edge: Arc<EdgeState>,
    released: AtomicBool,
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

    #[inline]
    pub(super) fn is_released(&self) -> bool {
        self.released.load(Acquire)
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

//! Showing which edge a worker waits on. A send does not know who calls it, so the thread does.

use std::{cell::OnceCell, marker::PhantomData, ptr};

use super::{NodeContext, trace};
use crate::edge::EdgeState;

thread_local! {
    /// The first node of the worker that this thread is.
    static WORKER: OnceCell<NodeContext> = const { OnceCell::new() };
}

impl NodeContext {
    /// Makes the calling thread the worker that begins at this node.
    pub(crate) fn enter_thread(&self) {
        WORKER.with(|worker| _ = worker.set(self.clone()));
    }
}

/// Shows, until dropped, that the calling thread waits for room. It does nothing unless that
/// thread is a worker of the edge's graph.
pub(crate) struct BlockedGuard(PhantomData<*const ()>);

impl BlockedGuard {
    /// `is_timed` says that the wait ends by itself, so that it cannot be part of a stall.
    pub(crate) fn on(edge: &EdgeState, is_timed: bool) -> Self {
        if let Some(tell) = edge.on_block.get() {
            tell();
        }
        with_worker(|node| {
            let control = &*node.control;
            let mut edges = control.wiring.edges.iter();
            let is_edge = |state: &EdgeState| ptr::eq(state, edge);
            if let Some(index) = edges.position(|e| e.state.as_deref().is_some_and(is_edge)) {
                node.state().thread.block(index, is_timed);
                trace!(control, DEBUG, node = node.name(), "worker blocked");
            }
        });
        Self(PhantomData)
    }
}

impl Drop for BlockedGuard {
    fn drop(&mut self) {
        with_worker(|node| node.state().thread.unblock());
    }
}

fn with_worker(act: impl FnOnce(&NodeContext)) {
    // The cell is gone if another thread-local's destructor is what sends.
    let _ = WORKER.try_with(|worker| worker.get().map(act));
}

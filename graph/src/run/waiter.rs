//! How a worker waits, and what it shows of that to those who observe it.

use std::{
    cell::OnceCell,
    marker::PhantomData,
    ptr,
    task::{Poll, Waker},
    time::Instant,
};

use super::{Activity, Halt, NodeContext, bump};
use crate::{Wait, edge::EdgeState, metrics::trace, wait::Idle};

/// What a task waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Awaiting {
    /// Only an item or the deadline can give it something to do. It counts as idle.
    Input,
    /// Work that it has begun, such as a call in flight. It counts as busy.
    Work,
}

thread_local! {
    /// The first node of the worker that this thread is.
    static WORKER: OnceCell<NodeContext> = const { OnceCell::new() };
}

/// How a task waits. What it does between two waits is one batch.
pub(crate) struct Waiter {
    node: NodeContext,
    wait: Wait,
    /// When this batch began, if that is measured.
    began: Option<Instant>,
    /// How many items earlier batches took, if that is measured.
    taken: u64,
}

impl Waiter {
    /// Makes the calling thread the worker that begins at `node`.
    pub(super) fn enter(node: &NodeContext, wait: Wait) -> Self {
        WORKER.with(|worker| _ = worker.set(node.clone()));
        Self {
            node: node.clone(),
            wait,
            began: None,
            taken: 0,
        }
    }

    /// Blocks until `poll` is ready, by the node's wait strategy. It returns `None` once `deadline`
    /// has passed, and halts once the graph has aborted, so an end of input that it yields is clean.
    pub(crate) fn wait<R>(
        &mut self,
        awaiting: Awaiting,
        deadline: Option<Instant>,
        mut poll: impl FnMut(Option<&Waker>) -> Poll<R>,
    ) -> Result<Option<R>, Halt> {
        let is_observed = self.node.control.meters.observes_workers();
        if is_observed {
            self.end_batch();
        }
        let (control, pulse) = (&*self.node.control, &self.node.tally().pulse);
        pulse.set(match (awaiting, deadline) {
            (Awaiting::Work, _) => Activity::Working,
            (Awaiting::Input, Some(_)) => Activity::Timed,
            (Awaiting::Input, None) => Activity::Idle,
        });
        let look = |waker: Option<&Waker>| {
            let found = poll(waker);
            if control.is_aborted() {
                return Poll::Ready(Err(Halt));
            }
            if found.is_pending() && awaiting == Awaiting::Input {
                pulse.looked();
            }
            found.map(Ok)
        };
        let ready = self.wait.until_observed(deadline, look, |step| {
            if is_observed {
                self.observe(step);
            }
        });
        pulse.set(Activity::Working);
        if control.settings.switches.histograms {
            self.began = Some(Instant::now());
        }
        ready.transpose()
    }

    /// Says that until the next wait, the worker has one item in hand that no node counts as held.
    pub(super) fn handle_items(&self) {
        self.node.tally().pulse.set(Activity::Handling);
    }

    fn observe(&self, step: Idle) {
        let control = &*self.node.control;
        if step == Idle::Park {
            trace!(control, TRACE, node = self.node.name(), "worker parked");
        }
        if let Some(counts) = &control.meters.workers[self.node.index].counts {
            let count = match step {
                Idle::Spin => &counts.spins,
                Idle::Yield => &counts.yields,
                Idle::Park => &counts.parks,
            };
            bump(count, 1);
        }
    }

    pub(super) fn end_batch(&mut self) {
        let (control, index) = (&*self.node.control, self.node.index);
        let inputs = control.wiring.input_rings(index);
        let taken: u64 = inputs.map(|input| input.counts().consumed).sum();
        let items = taken - std::mem::replace(&mut self.taken, taken);
        if items > 0 {
            control.meters.workers[index].record_batch(items, self.began);
            trace!(control, TRACE, node = self.node.name(), items, "batch done");
        }
    }
}

/// Shows, until dropped, that the calling thread waits for room. It does nothing unless that
/// thread is a worker of the edge's graph.
pub(crate) struct BlockedSign(PhantomData<*const ()>);

impl BlockedSign {
    /// `is_timed` says that the wait ends by itself, so that it cannot be part of a stall.
    pub(crate) fn on(edge: &EdgeState, is_timed: bool) -> Self {
        if let Some(tell) = edge.on_block.get() {
            tell();
        }
        with_worker(|node| {
            let control = &*node.control;
            let mut edges = control.wiring.edges.iter();
            let is_edge = |ring: &EdgeState| ptr::eq(ring, edge);
            if let Some(index) = edges.position(|e| e.ring.as_deref().is_some_and(is_edge)) {
                node.tally().pulse.block(index, is_timed);
                trace!(control, DEBUG, node = node.name(), "worker blocked");
            }
        });
        Self(PhantomData)
    }
}

impl Drop for BlockedSign {
    fn drop(&mut self) {
        with_worker(|node| node.tally().pulse.unblock());
    }
}

fn with_worker(act: impl FnOnce(&NodeContext)) {
    // The cell is gone if another thread-local's destructor is what sends.
    let _ = WORKER.try_with(|worker| worker.get().map(act));
}

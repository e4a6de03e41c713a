//! How a worker waits, and what it shows of that to those who observe it.

use std::{
    task::{Poll, Waker},
    time::Instant,
};

use crate::{
    control::{Activity, Halt, NodeContext, trace},
    metrics::bump,
    wait::{Idle, Wait},
};

/// What a task waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Awaiting {
    /// Only an item or the deadline can give it something to do. It counts as idle.
    Input,
    /// Work that it has begun, such as a call in flight. It counts as busy.
    Work,
}

/// How a task waits. What it does between two waits is one batch.
pub(crate) struct Waiter {
    node: NodeContext,
    wait: Wait,
    /// Its batches and its waits are measured or traced.
    is_observed: bool,
    /// When this batch began, if that is measured.
    began: Option<Instant>,
    /// How many items earlier batches took, if that is measured.
    taken: u64,
}

impl Waiter {
    /// Makes the calling thread the worker that begins at `node`.
    pub(super) fn enter(node: &NodeContext, wait: Wait) -> Self {
        node.enter_thread();
        let switches = node.control.settings.switches;
        Self {
            node: node.clone(),
            wait,
            is_observed: switches.counters || switches.histograms || switches.tracing,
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
        let is_observed = self.is_observed;
        if is_observed {
            self.end_batch();
        }
        let (control, thread) = (&*self.node.control, &self.node.state().thread);
        thread.set(match (awaiting, deadline) {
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
                thread.looked();
            }
            found.map(Ok)
        };
        let ready = self.wait.until_observed(deadline, look, |step| {
            if is_observed {
                self.observe(step);
            }
        });
        thread.set(Activity::Working);
        if control.settings.switches.histograms {
            self.began = Some(Instant::now());
        }
        ready.transpose()
    }

    /// Says that until the next wait, the worker has one item in hand that no node counts as held.
    pub(super) fn handle_items(&self) {
        self.node.state().thread.set(Activity::Handling);
    }

    fn observe(&self, step: Idle) {
        let control = &*self.node.control;
        if step == Idle::Park {
            trace!(control, TRACE, node = self.node.name(), "worker parked");
        }
        if let Some(counts) = &self.node.meter().counts {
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
            self.node.meter().record_batch(items, self.began);
            trace!(control, TRACE, node = self.node.name(), items, "batch done");
        }
    }
}

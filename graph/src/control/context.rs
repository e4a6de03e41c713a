//! A node's link to its graph. All user logic runs under [`NodeContext::guard`].

use std::{
    any::Any,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, atomic::Ordering::Relaxed},
};

use super::{Control, NodeState};
use crate::{
    metrics::{Counter, WorkerMeter},
    plan::NodeKind,
    report::{Cause, Failure, Reaction, StageError},
};

/// Says that nothing more can be pushed: the node has failed, or its output has closed. Any failure
/// has been reported already.
#[derive(Clone, Copy, Debug)]
pub struct Halt;

#[derive(Clone)]
pub(crate) struct NodeContext {
    pub(crate) control: Arc<Control>,
    pub(crate) index: usize,
    /// The node that its failures are reported under.
    blamed: usize,
}

impl NodeContext {
    pub(crate) fn new(control: Arc<Control>, index: usize) -> Self {
        Self {
            control,
            index,
            blamed: index,
        }
    }

    /// Has failures reported under the name of the node `whole`, of which this one is a part.
    pub(crate) fn blaming(mut self, whole: usize) -> Self {
        self.blamed = whole;
        self
    }

    pub(crate) fn name(&self) -> &str {
        &self.control.wiring.nodes[self.index].name
    }

    #[inline]
    pub(crate) fn state(&self) -> &NodeState {
        &self.control.wiring.nodes[self.index].state
    }

    pub(crate) fn meter(&self) -> &WorkerMeter {
        &self.control.wiring.nodes[self.index].meter
    }

    /// How many items wait on each of its inputs.
    pub(crate) fn queued(&self) -> Vec<u64> {
        let inputs = self.control.wiring.input_rings(self.index);
        inputs.map(|input| input.counts().depth).collect()
    }

    pub(crate) fn is_poisoned(&self) -> bool {
        self.state().is_poisoned.load(Relaxed)
    }

    #[inline]
    fn keeps(&self, counter: Counter) -> bool {
        counter.is_always_kept() || self.control.settings.switches.counters
    }

    /// [`Self::count`], and the same on the edge of the node's output number `branch`.
    #[inline]
    pub(crate) fn count_branch(&self, branch: usize, counter: Counter, n: u64) {
        if self.keeps(counter) {
            self.count(counter, n);
            let wiring = &self.control.wiring;
            let edge = wiring.nodes[self.index].outputs[branch];
            wiring.edges[edge].meter.counters[counter as usize].fetch_add(n, Relaxed);
        }
    }

    /// Adds to a counter, if it is one that is kept. This leaves the account alone.
    #[inline]
    pub(crate) fn count(&self, counter: Counter, n: u64) {
        if self.keeps(counter) {
            self.state().counters[counter as usize].fetch_add(n, Relaxed);
        }
    }

    /// Enters in the account that the node has given up on `n` of its input items.
    #[inline]
    pub(crate) fn shed(&self, n: u64) {
        self.state().shed.fetch_add(n, Relaxed);
    }

    /// Enters in the account that the node now keeps `n` of its input items. It is one plain store.
    #[inline]
    pub(crate) fn set_held(&self, n: u64) {
        self.state().held.store(n, Relaxed);
    }

    /// Runs `logic`, and reports its error or panic under this node's name.
    ///
    /// Each node of a fused chain has its own guard, so a panic is caught by the node that raised
    /// it and unwinds through no other. Once inlined, a guard costs nothing until then.
    #[inline(always)]
    pub(crate) fn guard<R>(
        &self,
        logic: impl FnOnce() -> Result<R, StageError>,
    ) -> Result<R, Halt> {
        // Logic that has panicked is dropped without being called again.
        match catch_unwind(AssertUnwindSafe(logic)) {
            Ok(Ok(value)) => Ok(value),
            Ok(Err(error)) => Err(self.failed(error)),
            Err(payload) => Err(self.panicked(payload)),
        }
    }

    /// [`Self::guard`] for logic that has an input item in hand, which is shed if it panics.
    #[inline]
    pub(crate) fn guard_item<R>(&self, logic: impl FnOnce() -> R) -> Result<R, Halt> {
        self.guard(|| Ok(logic())).inspect_err(|_| self.shed(1))
    }

    #[cold]
    fn failed(&self, error: StageError) -> Halt {
        self.report(Cause::Error(error.into()), Control::fail)
    }

    /// Reports that the node had items left over when its inputs ended. Its outputs are sound, so
    /// the graph delivers them before it ends as failed. The caller still finishes its output.
    pub(crate) fn fail_at_end(&self, error: StageError) {
        let Halt = self.report(Cause::Error(error.into()), Control::fail_and_drain);
    }

    #[cold]
    fn panicked(&self, payload: Box<dyn Any + Send>) -> Halt {
        let message = match payload.downcast_ref::<String>() {
            Some(message) => message,
            None => *payload.downcast_ref::<&str>().unwrap_or(&"no message"),
        };
        self.report(Cause::Panic(message.to_owned()), Control::fail)
    }

    fn report(&self, cause: Cause, fail: fn(&Control, &Failure)) -> Halt {
        let control = &*self.control;
        let node = control.wiring.nodes[self.blamed].name.clone();
        let failure = Failure { node, cause };
        self.count(Counter::Failures, 1);
        control.announce(&failure);
        let handler = control.settings.handler.as_ref();
        let reaction = handler.map(|handler| catch_unwind(AssertUnwindSafe(|| handler(&failure))));
        // A source fails inside its caller's send, and has no worker to stop.
        let is_source = control.wiring.nodes[self.index].kind == NodeKind::Source;
        if is_source || !matches!(reaction, Some(Ok(Reaction::PoisonStage))) {
            fail(control, &failure);
        } else if !self.state().is_poisoned.swap(true, Relaxed) {
            control.progress.lock().poisoned.push(failure);
        }
        Halt
    }
}

//! A node's output, and what the account needs to know of it.

use std::{marker::PhantomData, time::Instant};

use crate::{
    control::{Halt, NodeContext, Outputs},
    metrics::{Counter, bump},
    port::{Push, Sender},
    ring::SendError,
};

/// Whatever runs after a node on its thread. If the node is poisoned, this is still finished.
pub(crate) struct Downstream<T, D: Push<T>> {
    pub(crate) push: D,
    pub(crate) node: NodeContext,
    /// It has halted or finished, and may only be dropped.
    pub(crate) is_over: bool,
    item: PhantomData<fn(T)>,
}

impl<T, D: Push<T>> Downstream<T, D> {
    pub(crate) fn new(node: NodeContext, push: D, outputs: Outputs) -> Self {
        node.state().outputs.get_or_init(|| outputs);
        Self {
            push,
            node,
            is_over: false,
            item: PhantomData,
        }
    }

    pub(crate) fn finish(&mut self) -> Result<(), Halt> {
        self.is_over = true;
        self.push.finish()
    }

    pub(crate) fn tick(&mut self, now: Instant) -> Result<(), Halt> {
        self.push.tick(now).inspect_err(|_| self.is_over = true)
    }
}

impl<T, D: Push<T>> Drop for Downstream<T, D> {
    fn drop(&mut self) {
        // Behind a ring, the next node would see its input end cleanly. So it must when fused.
        if !self.is_over && self.node.is_poisoned() && !self.node.control.is_aborted() {
            let _ = self.push.finish();
        }
    }
}

/// The output of a node that is not a plain stage. See [`NodeContext::counted`].
pub(crate) struct Counted<T, D: Push<T>>(Downstream<T, D>);

impl NodeContext {
    /// Wraps the `down` that [`Upstream::fuse`](crate::Upstream::fuse) was given, or each sender
    /// of a router. A fused edge has no cursors, so this is how the account learns of its items.
    ///
    /// An item that a closed edge refuses is counted, and one input is shed for it.
    pub(crate) fn counted<T, D: Push<T>>(&self, down: D) -> Counted<T, D> {
        Counted(Downstream::new(self.clone(), down, Outputs::All))
    }
}

impl<T: Send + 'static> Counted<T, Sender<T>> {
    /// Sends without waiting. A refused item is left to the caller to account for.
    #[inline]
    pub(crate) fn try_send(&mut self, item: T) -> Result<(), SendError<T>> {
        self.0.push.try_send(item)?;
        bump(&self.0.node.state().surplus, 1);
        Ok(())
    }
}

impl<T: 'static, D: Push<T>> Push<T> for Counted<T, D> {
    #[inline]
    fn push(&mut self, item: T) -> Result<(), Halt> {
        let down = &mut self.0;
        bump(&down.node.state().surplus, 1);
        down.push.push(item).inspect_err(|_| {
            down.is_over = true;
            if down.push.is_edge() {
                down.node.count(Counter::Refused, 1);
                down.node.shed(1);
            }
        })
    }

    fn finish(&mut self) -> Result<(), Halt> {
        self.0.finish()
    }

    #[inline]
    fn deadline(&self) -> Result<Option<Instant>, Halt> {
        self.0.push.deadline()
    }

    fn tick(&mut self, now: Instant) -> Result<(), Halt> {
        self.0.tick(now)
    }
}

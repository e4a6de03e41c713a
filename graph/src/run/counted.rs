//! The output of a node that is not a plain stage.

use std::time::Instant;

use super::{Halt, NodeContext, Push, tally::bump};

/// Enters what a node pushes into `D` in the account. See [`NodeContext::counted`].
pub(crate) struct Counted<T, D: Push<T>> {
    down: D,
    node: NodeContext,
    item: std::marker::PhantomData<fn(T)>,
}

impl NodeContext {
    /// Wraps the `down` that [`Upstream::fuse`](crate::Upstream::fuse) was given. A fused edge has
    /// no cursors, so this is how the next node's account learns of its items.
    pub(crate) fn counted<T, D: Push<T>>(&self, down: D) -> Counted<T, D> {
        Counted {
            down,
            node: self.clone(),
            item: std::marker::PhantomData,
        }
    }
}

impl<T: 'static, D: Push<T>> Push<T> for Counted<T, D> {
    #[inline]
    fn push(&mut self, item: T) -> Result<(), Halt> {
        bump(&self.node.tally().emitted, 1);
        self.down.push(item)
    }

    fn finish(&mut self) -> Result<(), Halt> {
        self.down.finish()
    }

    #[inline]
    fn deadline(&self) -> Result<Option<Instant>, Halt> {
        self.down.deadline()
    }

    fn tick(&mut self, now: Instant) -> Result<(), Halt> {
        self.down.tick(now)
    }
}

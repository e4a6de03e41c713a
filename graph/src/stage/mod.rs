//! Stages: logic that turns each item into any number of items.
//!
//! A stage knows nothing of rings or threads, so it can be called directly:
//!
//! ```
//! use braidway_graph::{Stage, stage::Map};
//!
//! let mut out = Vec::new();
//! Map::new(|n: u32| n * 2).process(21, &mut out)?;
//! assert_eq!(out, [42]);
//! # Ok::<(), braidway_graph::StageError>(())
//! ```

mod context;
mod filter;
mod flat_map;
mod keyed;
mod map;
mod try_map;

pub use self::{
    context::Context,
    filter::Filter,
    flat_map::FlatMap,
    keyed::{Keyed, Keys},
    map::Map,
    try_map::TryMap,
};
pub use crate::report::StageError;

use std::time::{Duration, Instant};

use crate::{edge::Sent, ring::SendError};

/// The logic of a node with one input and one output, added with [`Flow::stage`](crate::Flow::stage).
///
/// It runs on one thread at a time. An error or a panic fails the graph under the node's name.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a stage that takes `{In}`",
    label = "the flow before this carries `{In}`",
    note = "implement `Stage<{In}>` for it; a closure goes to `map`, `filter` or `flat_map` instead"
)]
pub trait Stage<In>: Send + 'static {
    /// What it produces.
    type Out;

    /// Handles one item.
    fn process(&mut self, item: In, out: &mut impl Output<Self::Out>) -> Result<(), StageError>;

    /// Hands over what the stage still holds, after its last item. It is not called if the graph
    /// aborts or fails, or the output closes.
    fn finish(&mut self, out: &mut impl Output<Self::Out>) -> Result<(), StageError> {
        let _ = out;
        Ok(())
    }

    /// When the stage next wants [`Self::on_deadline`] called, whether or not items arrive.
    fn deadline(&self) -> Option<Instant> {
        None
    }

    /// Called once [`Self::deadline`] has passed, which it must then move or clear. A busy worker
    /// first handles the items it has already found in its edge.
    fn on_deadline(
        &mut self,
        now: Instant,
        out: &mut impl Output<Self::Out>,
    ) -> Result<(), StageError> {
        let _ = (now, out);
        Ok(())
    }
}

/// Where a stage puts its items.
pub trait Output<T> {
    /// Passes `item` on, waiting for room if the next edge's policy says so.
    ///
    /// If the policy refuses it, the item is counted as refused and the node fails.
    fn push(&mut self, item: T);

    /// Passes `item` on if that takes no waiting for room. Over a fused edge it runs the next node.
    ///
    /// # Errors
    ///
    /// Hands the item back if the edge is closed or full.
    fn try_push(&mut self, item: T) -> Result<Sent, SendError<T>> {
        self.push(item);
        Ok(Sent::Enqueued)
    }

    /// [`Self::push`] that waits up to `timeout`, in place of the policy's own wait.
    ///
    /// # Errors
    ///
    /// Hands the item back if the edge is closed, fails fast, or stays full.
    fn push_timeout(&mut self, item: T, timeout: Duration) -> Result<Sent, SendError<T>> {
        let _ = timeout;
        self.try_push(item)
    }

    /// Whether a push has found that nothing downstream takes items any more. Further items are
    /// dropped, so a stage that makes many can stop early.
    fn is_closed(&self) -> bool {
        false
    }

    /// The stage's view of its node and its graph.
    fn context(&self) -> Context<'_> {
        Context::default()
    }
}

impl<T> Output<T> for Vec<T> {
    #[inline]
    fn push(&mut self, item: T) {
        Vec::push(self, item);
    }
}

//! What a stage can learn of its graph, and tell it.

use std::fmt;

use crate::{metrics::Counter, run::NodeContext};

/// A stage's view of its node, from [`Output::context`](crate::Output::context).
///
/// The default belongs to no graph, and counts nothing.
#[derive(Clone, Copy, Default)]
pub struct Context<'a>(pub(crate) Option<&'a NodeContext>);

impl Context<'_> {
    /// Adds `n` to one of the node's counters.
    #[inline]
    pub fn count(self, counter: Counter, n: u64) {
        if let Some(node) = self.0 {
            node.count(counter, n);
        }
    }

    /// Enters in the account that the stage has given up on `n` of the items it was given.
    #[inline]
    pub fn shed(self, n: u64) {
        if let Some(node) = self.0 {
            node.shed(n);
        }
    }

    /// Enters in the account that the stage now keeps `n` of the items it was given, for later.
    #[inline]
    pub fn set_held(self, n: u64) {
        if let Some(node) = self.0 {
            node.set_held(n);
        }
    }
}

impl fmt::Debug for Context<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context").finish_non_exhaustive()
    }
}

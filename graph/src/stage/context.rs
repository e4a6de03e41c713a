//! What a stage can learn of its graph, and tell it.

use std::{fmt, thread, time::Duration};

use crate::{
    control::NodeContext,
    metrics::{Counter, NodeMetrics},
    report::State,
};

/// A stage's view of its node, from [`Output::context`](crate::Output::context).
///
/// The default belongs to no graph, so it has empty names, is always running and counts nothing.
#[derive(Clone, Copy, Default)]
pub struct Context<'a>(pub(crate) Option<&'a NodeContext>);

impl<'a> Context<'a> {
    /// The graph's name.
    pub fn graph(self) -> &'a str {
        self.0.map_or("", |node| &node.control.wiring.graph)
    }

    /// The node's name.
    pub fn node(self) -> &'a str {
        self.0.map_or("", NodeContext::name)
    }

    /// The graph's state. This takes a lock.
    pub fn state(self) -> State {
        self.0.map_or(State::Running, |node| node.control.state())
    }

    /// Whether the graph has been told to stop or abort, or has failed. This is one atomic load.
    pub fn is_shutting_down(self) -> bool {
        self.0.is_some_and(|node| node.control.is_shutting_down())
    }

    /// Blocks for `time`, and returns true. If the graph aborts or fails, it returns false at once;
    /// the stage should then [shed](Self::shed) the item in hand and return.
    #[must_use]
    pub fn sleep(self, time: Duration) -> bool {
        let Some(node) = self.0 else {
            thread::sleep(time);
            return true;
        };
        !node
            .control
            .await_phase(time, |phase| phase == State::Stopping)
    }

    /// The node's measurements so far. This reads the whole graph's, so do not call it for each item.
    pub fn metrics(self) -> Option<NodeMetrics> {
        let node = self.0?;
        node.control.metrics().node(node.name()).cloned()
    }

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

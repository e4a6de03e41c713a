//! Branches by key, and a signal when one has taken many items.

use std::{fmt, hash::Hash};

use super::{MAX_BRANCHES, Router, hash::branch_of};
use crate::{
    build::{Flow, Upstream},
    metrics::Counter,
    plan::NodeKind,
};

/// The options of [`Flow::partition`]. A number converts into that many branches.
#[must_use]
pub struct Partition {
    branches: usize,
    threshold: u64,
    signal: Box<dyn FnMut(usize) + Send>,
}

impl Partition {
    /// A partition into `branches` flows.
    pub fn new(branches: usize) -> Self {
        Self {
            branches,
            threshold: 0,
            signal: Box::new(drop),
        }
    }

    /// Has each branch signal once, when it is picked for its `threshold`th item. A threshold of 0,
    /// the default, is never reached. Routing is the same either way.
    ///
    /// The router then counts one of [`Counter::HotSignals`] and calls `signal` with the branch's
    /// number, on its own thread.
    pub fn on_hot(mut self, threshold: u64, signal: impl FnMut(usize) + Send + 'static) -> Self {
        self.threshold = threshold;
        self.signal = Box::new(signal);
        self
    }
}

impl From<usize> for Partition {
    fn from(branches: usize) -> Self {
        Self::new(branches)
    }
}

impl fmt::Debug for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Partition")
            .field("branches", &self.branches)
            .field("threshold", &self.threshold)
            .finish_non_exhaustive()
    }
}

impl<T: Send + 'static, C: Upstream<Item = T>> Flow<T, C> {
    /// Splits the flow into branches by the hash of a key, so that items with equal keys stay in
    /// order.
    ///
    /// A key has the same branch in every run, and in every partition with as many branches. See
    /// [`route::hash`](crate::route::hash()) for a key that borrows from its item.
    #[must_use = "a flow that leads nowhere fails the build"]
    pub fn partition<K: Hash>(
        self,
        name: impl Into<String>,
        branches: impl Into<Partition>,
        mut key: impl FnMut(&T) -> K + Send + 'static,
    ) -> Vec<Flow<T>> {
        let Partition {
            branches,
            threshold,
            mut signal,
        } = branches.into();
        let mut totals = vec![0; branches.min(MAX_BRANCHES)];
        Router::new(self, name, NodeKind::Partition).pick(
            "branch count",
            branches,
            move |item, node| {
                let branch = branch_of(&key(item), branches);
                totals[branch] += 1;
                if totals[branch] == threshold {
                    node.count_branch(branch, Counter::HotSignals, 1);
                    signal(branch);
                }
                branch
            },
        )
    }
}

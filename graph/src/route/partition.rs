//! Lanes by key, and a signal when one has taken many items.

use std::{fmt, hash::Hash};

use super::{MAX_BRANCHES, Router, hash::lane};
use crate::{Flow, Upstream, build::NodeKind, metrics::Counter};

/// The options of [`Flow::partition`]. A number converts into that many lanes.
#[must_use]
pub struct Partition {
    lanes: usize,
    threshold: u64,
    signal: Box<dyn FnMut(usize) + Send>,
}

impl Partition {
    /// A partition into `lanes` flows.
    pub fn new(lanes: usize) -> Self {
        Self {
            lanes,
            threshold: 0,
            signal: Box::new(drop),
        }
    }

    /// Has each lane signal once, when it is picked for its `threshold`th item. A threshold of 0,
    /// the default, is never reached. Routing is the same either way.
    ///
    /// The router then counts one of [`Counter::HotSignals`] and calls `signal` with the lane's
    /// number, on its own thread.
    pub fn on_hot(mut self, threshold: u64, signal: impl FnMut(usize) + Send + 'static) -> Self {
        self.threshold = threshold;
        self.signal = Box::new(signal);
        self
    }
}

impl From<usize> for Partition {
    fn from(lanes: usize) -> Self {
        Self::new(lanes)
    }
}

impl fmt::Debug for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Partition")
            .field("lanes", &self.lanes)
            .field("threshold", &self.threshold)
            .finish_non_exhaustive()
    }
}

impl<T: Send + 'static, C: Upstream<Item = T>> Flow<T, C> {
    /// Splits the flow into lanes by the hash of a key, so that items with equal keys stay in order.
    ///
    /// A key has the same lane in every run, and in every partition with as many lanes. See
    /// [`route::hash`](crate::route::hash) for a key that borrows from its item.
    #[must_use = "a flow that leads nowhere fails the build"]
    pub fn partition<K: Hash>(
        self,
        name: impl Into<String>,
        lanes: impl Into<Partition>,
        mut key: impl FnMut(&T) -> K + Send + 'static,
    ) -> Vec<Flow<T>> {
        let Partition {
            lanes,
            threshold,
            mut signal,
        } = lanes.into();
        let mut totals = vec![0; lanes.min(MAX_BRANCHES)];
        Router::new(self, name, NodeKind::Partition).pick("lane count", lanes, move |item, node| {
            let lane = lane(&key(item), lanes);
            totals[lane] += 1;
            if totals[lane] == threshold {
                node.count_branch(lane, Counter::HotSignals, 1);
                signal(lane);
            }
            lane
        })
    }
}

//! The handle that observes a graph.

use std::{fmt, future::poll_fn, sync::Arc, time::Duration};

use crate::{
    control::Control,
    metrics::Metrics,
    placement::Placed,
    plan::Plan,
    report::{Account, Failure, State},
};

/// Observes a graph from any thread, before, during and after its run. It cannot change the graph.
///
/// Get one from [`Graph::monitor`](crate::Graph::monitor). A [`Running`](crate::Running) graph has
/// all of these methods too.
#[derive(Clone)]
pub struct Monitor(pub(crate) Arc<Control>);

impl Monitor {
    /// A handle of its own, for another thread or task.
    pub fn monitor(&self) -> Self {
        self.clone()
    }

    /// The state now.
    pub fn state(&self) -> State {
        self.0.state()
    }

    /// Waits until the graph has ended, on any async runtime. It closes nothing.
    ///
    /// # Errors
    ///
    /// The graph's first failure.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future has no effect on the graph.
    pub async fn finished(&self) -> Result<(), Failure> {
        let mut end = self.0.watch();
        poll_fn(|cx| end.poll(Some(cx.waker()))).await;
        self.failure().map_or(Ok(()), Err)
    }

    /// Blocks until the graph has ended, and says whether it did within `limit`. It closes nothing.
    pub fn ends_within(&self, limit: Duration) -> bool {
        self.0.await_end(limit)
    }

    /// What failed the graph. It is on record before any edge closes because of it.
    pub fn failure(&self) -> Option<Failure> {
        self.0.failure()
    }

    /// The nodes that were [poisoned](crate::Reaction::PoisonStage), and why, earliest first.
    pub fn poisoned(&self) -> Vec<Failure> {
        self.0.poisoned()
    }

    /// What has become of the items so far.
    pub fn account(&self) -> Account {
        self.0.account()
    }

    /// The measurements so far.
    pub fn metrics(&self) -> Metrics {
        self.0.metrics()
    }

    /// Where each node that runs on one of the graph's threads was placed. Empty until the start.
    pub fn placement(&self) -> &[Placed] {
        self.0.placement.get().map_or(&[], Vec::as_slice)
    }

    /// How the graph runs.
    pub fn plan(&self) -> &Plan {
        &self.0.plan
    }
}

impl fmt::Debug for Monitor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Monitor")
            .field("graph", &self.0.wiring.graph)
            .field("state", &self.state())
            .finish_non_exhaustive()
    }
}

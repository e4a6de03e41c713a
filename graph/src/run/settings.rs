//! The options of a whole graph that bear on how it runs.

use super::{Failure, Placement, Reaction};
use crate::{GraphBuilder, metrics::Switches};

type Handler = Box<dyn Fn(&Failure) -> Reaction + Send + Sync>;

#[derive(Default)]
pub(crate) struct Settings {
    pub(crate) handler: Option<Handler>,
    pub(crate) placement: Placement,
    pub(crate) switches: Switches,
}

impl GraphBuilder {
    /// Has `handler` decide what follows a node's error or panic. Without one, the graph fails.
    ///
    /// It runs on the failing node's thread. If it panics, the graph fails with the node's failure.
    pub fn on_failure(
        mut self,
        handler: impl Fn(&Failure) -> Reaction + Send + Sync + 'static,
    ) -> Self {
        self.settings.handler = Some(Box::new(handler));
        self
    }

    /// Sets how the graph's threads are given CPUs.
    pub fn placement(mut self, placement: Placement) -> Self {
        self.settings.placement = placement;
        self
    }

    /// Sets what the graph measures and traces, beyond its account.
    pub fn metrics(mut self, switches: Switches) -> Self {
        self.settings.switches = switches;
        self
    }
}

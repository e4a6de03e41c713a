//! Collecting a declaration.

use std::fmt;

use super::{
    BuildError, Compiler, Draft, draft::Declared, fusion::Rules, plan::plan, validate::validate,
};
use crate::{
    control::Settings,
    metrics::Switches,
    placement::Placement,
    report::{Failure, Reaction},
    run::Graph,
};

/// Declares a graph. Start with [`Graph::builder`].
///
/// Declaring never fails; [`Self::build`] reports the first mistake.
#[must_use]
pub struct GraphBuilder {
    name: String,
    fusion: bool,
    settings: Settings,
    pub(crate) draft: Draft,
}

impl Graph {
    /// Begins the declaration of a graph.
    pub fn builder(name: impl Into<String>) -> GraphBuilder {
        GraphBuilder {
            name: name.into().trim().to_owned(),
            fusion: true,
            settings: Settings::default(),
            draft: Draft::default(),
        }
    }
}

impl GraphBuilder {
    /// Sets whether linear stages share a thread and call each other directly. The default is on.
    ///
    /// Outputs, their order and the naming of failures are the same either way.
    pub fn fusion(mut self, enabled: bool) -> Self {
        self.fusion = enabled;
        self
    }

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

    /// Checks the declaration and makes the rings. It starts no thread.
    ///
    /// # Errors
    ///
    /// Names the first mistake. Every handle of the graph is then closed.
    pub fn build(self) -> Result<Graph, BuildError> {
        let Declared { topology, ends } = self.draft.take();
        validate(&self.name, &topology)?;
        let rules = Rules {
            fusion: self.fusion,
            custom_handler: self.settings.handler.is_some(),
            spread: self.settings.placement.spread,
        };
        let plan = plan(self.name, &topology, rules);
        let mut compiler = Compiler::new(plan, &topology, self.settings);
        for end in ends {
            end(&mut compiler);
        }
        Ok(compiler.finish())
    }
}

impl fmt::Debug for GraphBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GraphBuilder")
            .field("name", &self.name)
            .finish_non_exhaustive()
    }
}

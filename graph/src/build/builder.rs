//! Collecting a declaration.

use std::{fmt, mem, sync::Arc};

use parking_lot::Mutex;

use super::{
    BuildError, Compiler, Flow, Inlining, Input, NodeId, NodeKind, Topology, Upstream,
    fusion::Rules, plan::plan, topology::PoolSpec, validate::validate,
};
use crate::{Graph, ring::Producers, run::Settings};

/// Declares a graph. Start with [`Graph::builder`].
///
/// Declaring never fails; [`Self::build`] reports the first mistake.
#[must_use]
pub struct GraphBuilder {
    name: String,
    fusion: bool,
    pub(crate) settings: Settings,
    pub(crate) draft: Draft,
}

impl GraphBuilder {
    pub(crate) fn new(name: &str) -> Self {
        Self {
            name: name.trim().to_owned(),
            fusion: true,
            settings: Settings::default(),
            draft: Draft::default(),
        }
    }

    /// Sets whether linear stages share a thread and call each other directly. The default is on.
    ///
    /// Outputs, their order and the naming of failures are the same either way.
    pub fn fusion(mut self, enabled: bool) -> Self {
        self.fusion = enabled;
        self
    }

    /// Checks the declaration and makes the rings. It starts no thread.
    ///
    /// # Errors
    ///
    /// Names the first mistake. Every handle of the graph is then closed.
    pub fn build(self) -> Result<Graph, BuildError> {
        let Declared { topology, ends } = mem::take(&mut *self.draft.0.lock());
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

/// The declaration so far, which a builder shares with its flows.
#[derive(Clone, Default)]
pub(crate) struct Draft(Arc<Mutex<Declared>>);

type End = Box<dyn FnOnce(&mut Compiler) + Send>;

#[derive(Default)]
struct Declared {
    topology: Topology,
    ends: Vec<End>,
}

impl Draft {
    pub(crate) fn node(&self, name: impl Into<String>, kind: NodeKind) -> NodeId {
        let name = name.into();
        self.0.lock().topology.add_node(&name, kind)
    }

    /// Gives `node` an output, which `chain` will drive.
    pub(crate) fn output<T, C>(
        &self,
        node: NodeId,
        port: &str,
        producers: Producers,
        chain: C,
    ) -> Flow<T, C> {
        let edge = self.0.lock().topology.add_output(node, port, producers);
        Flow::new(self.clone(), edge, chain)
    }

    /// Gives the node that `flow` leaves a second output, for the overflow of that flow's edge.
    pub(crate) fn redirect<T, C, U, D>(&self, flow: &Flow<T, C>, chain: D) -> Flow<U, D> {
        let edge = self.0.lock().topology.add_redirect(flow.edge);
        Flow::new(self.clone(), edge, chain)
    }

    /// Leads `flow` into `node`.
    pub(crate) fn input<T, C: Upstream>(&self, node: NodeId, flow: Flow<T, C>) -> Input<C> {
        let topology = &mut self.0.lock().topology;
        if !Arc::ptr_eq(&self.0, &flow.draft.0) {
            topology.nodes[node.0].has_foreign_input = true;
        } else {
            topology.connect(flow.edge, node, flow.options, flow.chain.can_call());
            flow.next.apply(&mut topology.nodes[node.0]);
        }
        Input {
            chain: flow.chain,
            edge: flow.edge,
            node,
        }
    }

    /// Makes the build fail because of `node`'s `setting`. `problem` gives the value and the
    /// remedy, as in "is 0; use at least 1".
    pub(crate) fn invalid(&self, node: NodeId, setting: &'static str, problem: String) {
        self.0.lock().topology.nodes[node.0].refuse(setting, problem);
    }

    /// [`Self::invalid`] for the options of `edge`, which belong to the node that it leaves.
    pub(super) fn invalid_output(&self, edge: super::EdgeId, problem: String) {
        let Topology { nodes, edges, .. } = &mut self.0.lock().topology;
        if let Some(edge) = edges.get(edge.0) {
            nodes[edge.from.0].refuse("output", problem);
        }
    }

    /// Asks that the chain after `source` run on its sender.
    pub(crate) fn inline(&self, source: NodeId, inlining: Inlining) {
        self.0.lock().topology.nodes[source.0].inlining = Some(inlining);
    }

    /// Records that the graph runs the hosted `node` itself.
    pub(crate) fn give_thread(&self, node: NodeId) {
        if let Some(node) = self.0.lock().topology.nodes.get_mut(node.0) {
            node.has_body = true;
        }
    }

    /// Records the most items that `node` may keep while it waits for more.
    pub(crate) fn holds(&self, node: NodeId, items: usize) {
        self.0.lock().topology.nodes[node.0].holds = items;
    }

    /// Records that the items of `flow` come from a pool, so that the build can check its size.
    pub(crate) fn pool<T, C>(&self, flow: &Flow<T, C>, name: &str, capacity: usize) {
        self.0.lock().topology.pools.push(PoolSpec {
            edge: flow.edge,
            name: name.to_owned(),
            capacity,
        });
    }

    /// Has `build` run `end`, which attaches the inputs of a node that no chain goes on from.
    pub(crate) fn defer(&self, end: impl FnOnce(&mut Compiler) + Send + 'static) {
        self.0.lock().ends.push(Box::new(end));
    }
}

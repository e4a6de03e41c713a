//! The shape of a graph as it was declared, without types or logic.

use super::NodeOptions;
use crate::{Edge, ring::Producers};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct NodeId(pub(super) usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct EdgeId(pub(super) usize);

/// What a node does, which settles how many edges it has and whether it can be fused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum NodeKind {
    /// Lets items in.
    Source,
    /// Handles one item at a time.
    Stage,
    /// Handles several items at a time.
    BatchStage,
    /// A stage that runs a loop of its own, such as an async one.
    Worker,
    /// Lets items out.
    Sink,
    /// Sends each item down one branch.
    Dispatch,
    /// Sends each item down every branch.
    Broadcast,
    /// Sends each item down the lane of its key.
    Partition,
    /// Groups the items of several inputs.
    Join,
    /// Leads several flows into one ring.
    Merge,
    /// Is driven by a task, an actor or a thread outside the graph.
    Hosted,
}

pub(super) struct NodeSpec {
    pub(super) name: String,
    pub(super) kind: NodeKind,
    /// It was given a flow of another builder.
    pub(super) has_foreign_input: bool,
    /// The first of its settings that is out of range, and what is wrong with it.
    pub(super) invalid: Option<(&'static str, String)>,
    /// The most items that it may keep while it waits for more.
    pub(super) holds: usize,
    pub(super) options: NodeOptions,
}

/// A slab pool whose handles enter the graph on `edge`.
pub(super) struct PoolSpec {
    pub(super) edge: EdgeId,
    pub(super) name: String,
    pub(super) capacity: usize,
}

/// An edge exists from the moment its output does, and gets its other end later.
pub(super) struct EdgeSpec {
    pub(super) from: NodeId,
    pub(super) port: String,
    pub(super) to: Option<NodeId>,
    pub(super) producers: Producers,
    /// `None` unless the user set them.
    pub(super) options: Option<Edge>,
}

#[derive(Default)]
pub(crate) struct Topology {
    pub(super) nodes: Vec<NodeSpec>,
    pub(super) edges: Vec<EdgeSpec>,
    pub(super) pools: Vec<PoolSpec>,
}

impl Topology {
    /// The port name of a node that has one output.
    pub(crate) const ONLY_PORT: &str = "out";

    pub(super) fn add_node(&mut self, name: &str, kind: NodeKind) -> NodeId {
        self.nodes.push(NodeSpec {
            name: name.trim().to_owned(),
            kind,
            has_foreign_input: false,
            invalid: None,
            holds: 0,
            options: NodeOptions::default(),
        });
        NodeId(self.nodes.len() - 1)
    }

    pub(super) fn add_output(&mut self, from: NodeId, port: &str, producers: Producers) -> EdgeId {
        self.edges.push(EdgeSpec {
            from,
            port: port.trim().to_owned(),
            to: None,
            producers,
            options: None,
        });
        EdgeId(self.edges.len() - 1)
    }

    pub(super) fn node(&self, id: NodeId) -> &NodeSpec {
        &self.nodes[id.0]
    }

    /// The node that `edge` leads to, in a topology known to have no loose output.
    pub(super) fn target(&self, edge: &EdgeSpec) -> &NodeSpec {
        self.node(edge.to.expect("every output is connected"))
    }
}

//! The shape of a graph as it was declared, without types or logic.

use crate::{Edge, ring::Producers};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct NodeId(pub(super) usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct EdgeId(pub(super) usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum NodeKind {
    Source,
    Stage,
    Sink,
    Merge,
    Hosted,
}

pub(super) struct NodeSpec {
    pub(super) name: String,
    pub(super) kind: NodeKind,
    /// It was given a flow of another builder.
    pub(super) has_foreign_input: bool,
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
}

impl Topology {
    /// The port name of a node that has one output.
    pub(crate) const ONLY_PORT: &str = "out";

    pub(super) fn add_node(&mut self, name: &str, kind: NodeKind) -> NodeId {
        self.nodes.push(NodeSpec {
            name: name.trim().to_owned(),
            kind,
            has_foreign_input: false,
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

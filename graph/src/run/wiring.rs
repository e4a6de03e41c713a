//! A graph's shape by index, for those who observe it.

use std::sync::Arc;

use crate::{build::NodeKind, edge::EdgeState};

/// Nodes and edges are in the order of the plan.
pub(crate) struct Wiring {
    pub(crate) graph: String,
    pub(crate) nodes: Vec<WiredNode>,
    pub(crate) edges: Vec<WiredEdge>,
}

pub(crate) struct WiredNode {
    pub(crate) name: String,
    pub(crate) kind: NodeKind,
    pub(crate) inputs: Vec<usize>,
    pub(crate) outputs: Vec<usize>,
}

pub(crate) struct WiredEdge {
    pub(crate) from: usize,
    pub(crate) port: String,
    pub(crate) to: usize,
    pub(crate) capacity: usize,
    pub(crate) ring: Option<Arc<EdgeState>>,
}

impl Wiring {
    pub(crate) fn rings(&self) -> impl Iterator<Item = &Arc<EdgeState>> {
        self.edges.iter().filter_map(|edge| edge.ring.as_ref())
    }

    /// The rings that `node` reads.
    pub(crate) fn input_rings(&self, node: usize) -> impl Iterator<Item = &Arc<EdgeState>> {
        let inputs = self.nodes[node].inputs.iter();
        inputs.filter_map(|&edge| self.edges[edge].ring.as_ref())
    }

    /// The node that calls `node` directly, if it is fused.
    pub(crate) fn caller(&self, node: usize) -> Option<usize> {
        let node = &self.nodes[node];
        let edge = &self.edges[*node.inputs.first()?];
        (edge.ring.is_none() && node.kind != NodeKind::Merge).then_some(edge.from)
    }

    /// The first node on the thread that runs `node`.
    pub(crate) fn head(&self, node: usize) -> usize {
        self.caller(node).map_or(node, |caller| self.head(caller))
    }

    /// The nodes that send into `edge`, looking through merges.
    pub(crate) fn producers(&self, edge: usize) -> Vec<usize> {
        let from = self.edges[edge].from;
        if self.nodes[from].kind != NodeKind::Merge {
            return vec![from];
        }
        let inputs = self.nodes[from].inputs.iter();
        inputs.flat_map(|&input| self.producers(input)).collect()
    }
}

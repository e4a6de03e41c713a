//! A graph's nodes and edges by index, each with what it has counted.

use std::sync::Arc;

use super::{NodeState, node_state::ThreadStatus};
use crate::{
    edge::{EdgeCounts, EdgeState},
    metrics::{EdgeMeter, WorkerMeter},
    plan::NodeKind,
};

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
    pub(crate) state: NodeState,
    /// In use if a thread begins at this node.
    pub(crate) meter: WorkerMeter,
}

pub(crate) struct WiredEdge {
    pub(crate) from: usize,
    pub(crate) port: String,
    pub(crate) to: usize,
    pub(crate) capacity: usize,
    /// `None` unless it has a ring.
    pub(crate) state: Option<Arc<EdgeState>>,
    pub(crate) meter: EdgeMeter,
}

impl Wiring {
    /// For each node, the status of the thread that begins there.
    pub(crate) fn threads(&self) -> impl Iterator<Item = &ThreadStatus> {
        self.nodes.iter().map(|node| &node.state.thread)
    }

    /// For each edge, its counts if it has a ring.
    pub(crate) fn counts(&self) -> Vec<Option<EdgeCounts>> {
        let states = self.edges.iter().map(|edge| edge.state.as_deref());
        states.map(|state| state.map(EdgeState::counts)).collect()
    }

    pub(super) fn rings(&self) -> impl Iterator<Item = &Arc<EdgeState>> {
        self.edges.iter().filter_map(|edge| edge.state.as_ref())
    }

    /// The rings that `node` reads.
    pub(crate) fn input_rings(&self, node: usize) -> impl Iterator<Item = &Arc<EdgeState>> {
        let inputs = self.nodes[node].inputs.iter();
        inputs.filter_map(|&edge| self.edges[edge].state.as_ref())
    }

    /// The node that calls `node` directly, if it is fused.
    pub(crate) fn caller(&self, node: usize) -> Option<usize> {
        let node = &self.nodes[node];
        let edge = &self.edges[*node.inputs.first()?];
        (edge.state.is_none() && node.kind != NodeKind::Merge).then_some(edge.from)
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

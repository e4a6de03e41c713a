//! Deciding how each edge is carried. Nothing here knows a type or starts anything.

use super::{NodeKind, Topology, topology::EdgeSpec};
use crate::{Overflow, ring::Producers};

/// How a graph will run. It is fixed at build.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Plan {
    /// The graph's name.
    pub graph: String,
    /// The names of the nodes, in order of declaration.
    pub nodes: Vec<String>,
    /// The edges, in the order in which their outputs were declared.
    pub edges: Vec<PlannedEdge>,
}

/// One edge of a [`Plan`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PlannedEdge {
    /// The producing node.
    pub from: String,
    /// Which of its outputs this is: `out`, unless a hosted node named it.
    pub port: String,
    /// The consuming node.
    pub to: String,
    /// How many items its ring holds, if it has one.
    pub capacity: usize,
    /// What a send does when that ring is full.
    pub overflow: Overflow,
    /// How items get across.
    pub transport: Transport,
}

/// How items get across an edge.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Transport {
    /// Through a ring with one producer.
    Spsc,
    /// Through a ring with several producers.
    Mpsc,
    /// By a direct call, on the producing node's thread.
    Fused,
    /// Straight into the ring after the merge that the edge leads to.
    Merged,
}

impl Plan {
    /// Plans a valid topology.
    pub(super) fn new(graph: String, topology: &Topology, fusion: bool) -> Self {
        let edges = topology.edges.iter().map(|edge| {
            let options = edge.options.unwrap_or_default();
            PlannedEdge {
                from: topology.node(edge.from).name.clone(),
                port: edge.port.clone(),
                to: topology.target(edge).name.clone(),
                capacity: options.capacity,
                overflow: options.overflow,
                transport: transport(topology, edge, fusion),
            }
        });
        Self {
            graph,
            nodes: topology
                .nodes
                .iter()
                .map(|node| node.name.clone())
                .collect(),
            edges: edges.collect(),
        }
    }
}

fn transport(topology: &Topology, edge: &EdgeSpec, fusion: bool) -> Transport {
    let options = edge.options.unwrap_or_default();
    let may_fuse = fusion && options.fusible && options.overflow == Overflow::Block;
    match (topology.node(edge.from).kind, topology.target(edge).kind) {
        (_, NodeKind::Merge) => Transport::Merged,
        (
            NodeKind::Stage,
            NodeKind::Stage
            | NodeKind::Sink
            | NodeKind::Dispatch
            | NodeKind::Broadcast
            | NodeKind::Partition,
        ) if may_fuse => Transport::Fused,
        _ if edge.producers == Producers::Many => Transport::Mpsc,
        _ => Transport::Spsc,
    }
}

//! A pool must outlast what the nodes after it may hold, or they wait for a value that only they
//! could free.
//!
//! Every node downstream counts, and all at once: the build cannot see where a stage drops a
//! handle, nor whether two branches hold the same values.

use std::mem;

use super::{
    BuildError,
    topology::{EdgeId, NodeSpec, Topology},
};

pub(super) fn check(topology: &Topology) -> Result<(), BuildError> {
    for pool in &topology.pools {
        let holders = downstream(topology, pool.edge);
        let held = holders.iter().map(|node| node.holds);
        let needed = held.fold(1, usize::saturating_add);
        if let Some(most) = holders.iter().max_by_key(|node| node.holds)
            && most.holds > 0
            && pool.capacity < needed
        {
            return Err(BuildError::PoolTooSmall {
                pool: pool.name.clone(),
                capacity: pool.capacity,
                node: most.name.clone(),
                needed,
            });
        }
    }
    Ok(())
}

/// The nodes that an item sent on `edge` can reach, each once.
fn downstream(topology: &Topology, edge: EdgeId) -> Vec<&NodeSpec> {
    let mut edges = vec![edge];
    for &id in &topology.node(topology.edge(edge).from).outputs {
        if topology
            .edge(id)
            .overflow_of
            .is_some_and(|full| edges.contains(&full))
        {
            edges.push(id);
        }
    }
    let mut seen = vec![false; topology.nodes.len()];
    let mut nodes = Vec::new();
    while let Some(id) = edges.pop() {
        let end = topology.edge(id).end();
        if !mem::replace(&mut seen[end.0], true) {
            nodes.push(topology.node(end));
            edges.extend(&topology.node(end).outputs);
        }
    }
    nodes
}

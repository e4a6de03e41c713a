//! The rules that the types cannot enforce. Each check may rely on those before it.

use std::collections::HashSet;

use super::{BuildError, NodeKind, Topology};
use crate::{Edge, ring::Producers};

pub(super) fn validate(graph: &str, topology: &Topology) -> Result<(), BuildError> {
    names(graph, topology)?;
    settings(topology)?;
    connections(graph, topology)?;
    merges(topology)?;
    capacities(topology)?;
    no_cycle(topology)
}

fn names(graph: &str, topology: &Topology) -> Result<(), BuildError> {
    let blank = |subject| Err(BuildError::BlankName { subject });
    if graph.is_empty() {
        return blank("the graph".to_owned());
    }
    let mut nodes = HashSet::new();
    for (index, node) in topology.nodes.iter().enumerate() {
        if node.name.is_empty() {
            return blank(format!("node number {} of graph `{graph}`", index + 1));
        }
        if !nodes.insert(&node.name) {
            return Err(BuildError::RepeatedName {
                node: node.name.clone(),
            });
        }
    }
    let mut ports = HashSet::new();
    for edge in &topology.edges {
        let node = &topology.node(edge.from).name;
        if edge.port.is_empty() {
            return blank(format!("an output of node `{node}`"));
        }
        if !ports.insert((node, &edge.port)) {
            return Err(BuildError::RepeatedPort {
                node: node.clone(),
                port: edge.port.clone(),
            });
        }
    }
    Ok(())
}

fn settings(topology: &Topology) -> Result<(), BuildError> {
    for node in &topology.nodes {
        if let Some((setting, problem)) = node.invalid.clone() {
            return Err(BuildError::InvalidSetting {
                node: node.name.clone(),
                setting,
                problem,
            });
        }
    }
    Ok(())
}

fn connections(graph: &str, topology: &Topology) -> Result<(), BuildError> {
    if let Some(node) = topology.nodes.iter().find(|node| node.has_foreign_input) {
        return Err(BuildError::ForeignFlow {
            node: node.name.clone(),
        });
    }
    if let Some(edge) = topology.edges.iter().find(|edge| edge.to.is_none()) {
        return Err(BuildError::DanglingOutput {
            node: topology.node(edge.from).name.clone(),
            port: edge.port.clone(),
        });
    }
    if topology.edges.is_empty() {
        return Err(BuildError::NoEdge {
            graph: graph.to_owned(),
        });
    }
    Ok(())
}

fn merges(topology: &Topology) -> Result<(), BuildError> {
    for edge in &topology.edges {
        let to = topology.target(edge);
        if to.kind == NodeKind::Merge && edge.options.is_some() {
            return Err(BuildError::OptionsBeforeMerge {
                from: topology.node(edge.from).name.clone(),
                node: to.name.clone(),
            });
        }
    }
    for (node, inputs) in topology.nodes.iter().zip(predecessors(topology)) {
        if node.kind == NodeKind::Merge && inputs.len() < 2 {
            return Err(BuildError::TooFewInputs {
                node: node.name.clone(),
                inputs: inputs.len(),
            });
        }
    }
    Ok(())
}

fn capacities(topology: &Topology) -> Result<(), BuildError> {
    for edge in &topology.edges {
        let capacity = edge.options.unwrap_or_default().capacity;
        let min = match edge.producers {
            Producers::One => 1,
            Producers::Many => 2,
        };
        if !capacity.is_power_of_two() || !(min..=Edge::MAX_CAPACITY).contains(&capacity) {
            return Err(BuildError::Capacity {
                from: topology.node(edge.from).name.clone(),
                to: topology.target(edge).name.clone(),
                capacity,
                min,
            });
        }
    }
    Ok(())
}

/// Searches depth first, upstream. Meeting a node that is on the path proves it part of a cycle.
fn no_cycle(topology: &Topology) -> Result<(), BuildError> {
    let mut unvisited = predecessors(topology);
    let mut on_path = vec![false; unvisited.len()];
    for start in 0..unvisited.len() {
        let mut path = vec![start];
        while let Some(&node) = path.last() {
            on_path[node] = true;
            match unvisited[node].pop() {
                Some(next) if on_path[next] => {
                    return Err(BuildError::Cycle {
                        node: topology.nodes[next].name.clone(),
                    });
                }
                Some(next) => path.push(next),
                None => {
                    on_path[node] = false;
                    path.pop();
                }
            }
        }
    }
    Ok(())
}

/// For each node, the node at the other end of each of its inputs.
fn predecessors(topology: &Topology) -> Vec<Vec<usize>> {
    let mut inputs = vec![Vec::new(); topology.nodes.len()];
    for edge in &topology.edges {
        if let Some(to) = edge.to {
            inputs[to.0].push(edge.from.0);
        }
    }
    inputs
}

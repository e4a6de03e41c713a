//! The rules that the types cannot enforce. Each check may rely on those before it.

use std::collections::HashSet;

use super::{
    BuildError, pools,
    topology::{EdgeSpec, NO_THREAD, Topology},
};
use crate::{
    edge::{Edge, Overflow},
    plan::NodeKind,
    ring::Producers,
};

pub(super) fn validate(graph: &str, topology: &Topology) -> Result<(), BuildError> {
    names(graph, topology)?;
    settings(topology)?;
    connections(graph, topology)?;
    merges(topology)?;
    for edge in &topology.edges {
        options(topology, edge)?;
    }
    redirects(topology)?;
    no_cycle(topology)?;
    pools::check(topology)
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
        let is_foreign = node.kind == NodeKind::Hosted && !node.has_body;
        let idle_pin =
            (is_foreign && node.options.pin.is_some()).then(|| ("pin", NO_THREAD.to_owned()));
        if let Some((setting, problem)) = node.invalid.clone().or(idle_pin) {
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
    // A hosted node can stand at either end.
    let lacks = |kind| {
        let mut kinds = topology.nodes.iter().map(|node| node.kind);
        !kinds.any(|present| present == kind || present == NodeKind::Hosted)
    };
    let graph = graph.to_owned();
    if lacks(NodeKind::Source) {
        return Err(BuildError::NoSource { graph });
    }
    if let Some(edge) = topology.edges.iter().find(|edge| edge.to.is_none()) {
        let node = topology.node(edge.from).name.clone();
        return Err(if lacks(NodeKind::Sink) {
            BuildError::NoSink { graph, node }
        } else {
            let port = edge.port.clone();
            BuildError::DanglingOutput { node, port }
        });
    }
    if let Some(edge) = topology.edges.iter().find(|edge| edge.end() == edge.from) {
        let node = topology.target(edge).name.clone();
        return Err(BuildError::SelfEdge { node });
    }
    if topology.edges.is_empty() {
        return Err(BuildError::NoEdge { graph });
    }
    Ok(())
}

/// Routers and joins check their number of branches as a setting, and the other kinds of node get
/// exactly their edges from the methods that add them.
fn merges(topology: &Topology) -> Result<(), BuildError> {
    for spec in &topology.nodes {
        let inputs = spec.inputs.len();
        if spec.kind == NodeKind::Merge && inputs < 2 {
            let node = spec.name.clone();
            return Err(BuildError::TooFewInputs { node, inputs });
        }
    }
    Ok(())
}

fn options(topology: &Topology, edge: &EdgeSpec) -> Result<(), BuildError> {
    let Some(Edge {
        capacity, overflow, ..
    }) = edge.options
    else {
        return Ok(());
    };
    let (from, to) = ends(topology, edge);
    if topology.target(edge).kind == NodeKind::Merge {
        return Err(BuildError::OptionsBeforeMerge { from, node: to });
    }
    if (edge.producers, edge.declared()) == (Producers::Many, Producers::One) {
        return Err(BuildError::SharedSpsc { from, to });
    }
    let min = match edge.ring {
        Producers::One => 1,
        Producers::Many => 2,
    };
    if !capacity.is_power_of_two() || !(min..=Edge::MAX_CAPACITY).contains(&capacity) {
        return Err(BuildError::Capacity {
            from,
            to,
            capacity,
            min,
        });
    }
    if matches!(overflow, Overflow::BlockFor(limit) if limit.is_zero()) {
        return Err(BuildError::ZeroTimeout { from, to });
    }
    Ok(())
}

fn redirects(topology: &Topology) -> Result<(), BuildError> {
    let mut targets = vec![0; topology.edges.len()];
    for full in topology.edges.iter().filter_map(|edge| edge.overflow_of) {
        targets[full.0] += 1;
    }
    for (edge, targets) in topology.edges.iter().zip(targets) {
        let redirects = edge.options.unwrap_or_default().overflow == Overflow::Redirect;
        if targets != usize::from(redirects) {
            let (from, to) = ends(topology, edge);
            return Err(BuildError::Redirect { from, to });
        }
    }
    Ok(())
}

fn ends(topology: &Topology, edge: &EdgeSpec) -> (String, String) {
    let (from, to) = (topology.node(edge.from), topology.target(edge));
    (from.name.clone(), to.name.clone())
}

/// Searches depth first, upstream. Meeting a node that is on the path proves it part of a cycle.
fn no_cycle(topology: &Topology) -> Result<(), BuildError> {
    let mut unvisited: Vec<_> = topology
        .nodes
        .iter()
        .map(|node| node.inputs.iter())
        .collect();
    let mut on_path = vec![false; unvisited.len()];
    for start in 0..unvisited.len() {
        let mut path = vec![start];
        while let Some(&node) = path.last() {
            on_path[node] = true;
            match unvisited[node].next().map(|&id| topology.edge(id).from.0) {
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

//! Finding workers that wait on each other.
//!
//! A graph has no cycles, so only a node that leaves one input unread while it waits for another
//! can stall it, and only graphs with such a node are watched. No length of wait counts as proof.
//! A worker is *stuck* if it has no timer, its edges have not moved, and either
//!
//! - it waits for room on a full edge whose consumer is stuck, or
//! - it has looked for input again in vain, and all who could send it any are stuck.
//!
//! A hosted node cannot be made to look again, so a stall through one is only ever suspected.

use std::{collections::BTreeMap, time::Duration};

use crate::{
    control::{Activity, Control},
    edge::EdgeCounts,
    plan::NodeKind,
    report::{Cause, Failure, Waiting},
};

/// A stall is found within four of these.
const PERIOD: Duration = Duration::from_millis(200);

/// How many checks in a row must suspect a hosted node before it is warned of.
const SUSPICIONS: u64 = 5;

/// A node that could stall the graph, if there is one.
pub(super) fn risk(control: &Control) -> Option<usize> {
    let wiring = &control.wiring;
    (0..wiring.nodes.len()).find(|&node| wiring.input_rings(node).count() > 1)
}

/// Fails the graph if it stalls, and returns once it is over.
pub(super) fn watch(control: &Control) {
    let is_over = || control.await_end(PERIOD) || control.is_aborted();
    let mut suspicions = 0;
    while !is_over() {
        let (counts, samples) = (control.wiring.counts(), samples(control));
        if samples.iter().all(|sample| sample.blocked_on.is_none()) {
            suspicions = 0;
            continue;
        }
        // Of two looks that end from now on, the second has also begun from now on.
        for _ in 0..2 {
            control.wake_workers();
            if is_over() {
                return;
            }
        }
        if let Some(failure) = diagnose(control, &counts, &samples, Evidence::Proof) {
            control.announce(&failure);
            return control.fail(&failure);
        }
        let suspected = diagnose(control, &counts, &samples, Evidence::Suspicion);
        suspicions = suspected.as_ref().map_or(0, |_| suspicions + 1);
        if let Some(stall) = suspected.filter(|_| suspicions == SUSPICIONS) {
            let graph = &control.wiring.graph;
            tracing::warn!(target: "braidway_graph", graph, %stall, "graph may be stalled");
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Evidence {
    Proof,
    /// A hosted node is taken to wait on each input that is empty.
    Suspicion,
}

struct Sample {
    activity: Activity,
    blocked_on: Option<usize>,
    looks: u64,
}

fn samples(control: &Control) -> Vec<Sample> {
    let samples = control.wiring.threads().map(|thread| Sample {
        activity: thread.activity(),
        blocked_on: thread.blocked_on(),
        looks: thread.looks(),
    });
    samples.collect()
}

/// A worker's wait on another, which is named by its first node.
struct Link {
    on: usize,
    waiting: Waiting,
}

fn diagnose(
    control: &Control,
    counts: &[Option<EdgeCounts>],
    samples: &[Sample],
    evidence: Evidence,
) -> Option<Failure> {
    let (later, later_counts) = (self::samples(control), control.wiring.counts());
    let still = |edge: usize| {
        let (then, now) = (counts[edge]?, later_counts[edge]?);
        ((then.consumed, then.depth) == (now.consumed, now.depth)).then_some(now.depth)
    };
    let mut stuck: BTreeMap<usize, Vec<Link>> = (0..samples.len())
        .filter_map(|node| {
            Some((
                node,
                links(control, node, samples, &later, evidence, still)?,
            ))
        })
        .collect();
    // Leave out whoever waits on a worker that can go on, then whoever merely waits on the stall.
    while let Some(node) = stuck.iter().find_map(|(&node, links)| {
        (!links.iter().all(|link| stuck.contains_key(&link.on))).then_some(node)
    }) {
        stuck.remove(&node);
    }
    while let Some(&node) =
        (stuck.keys()).find(|&&node| stuck.values().flatten().all(|link| link.on != node))
    {
        stuck.remove(&node);
    }
    let (&first, _) = stuck.first_key_value()?;
    let links = stuck.into_values().flatten();
    Some(Failure {
        node: control.wiring.nodes[first].name.clone(),
        cause: Cause::Stalled(links.map(|link| link.waiting).collect()),
    })
}

/// The workers of which one must move before the one at `node` can, or `None` if it needs none.
/// `still` gives the depth of an edge that has not moved.
fn links(
    control: &Control,
    node: usize,
    then: &[Sample],
    now: &[Sample],
    evidence: Evidence,
    still: impl Fn(usize) -> Option<u64>,
) -> Option<Vec<Link>> {
    let wiring = &control.wiring;
    let name = |node: usize| wiring.nodes[node].name.clone();
    if let Some(index) = now[node].blocked_on {
        let edge = &wiring.edges[index];
        let is_full = still(index)? >= edge.capacity as u64;
        let is_open = !edge.state.as_ref()?.ring.is_closed();
        let (from, to) = (name(edge.from), name(edge.to));
        let link = Link {
            on: edge.to,
            waiting: Waiting::ForRoom { from, to },
        };
        return (then[node].blocked_on == Some(index) && is_full && is_open).then(|| vec![link]);
    }
    let is_idle = [&then[node], &now[node]].map(|sample| sample.activity) == [Activity::Idle; 2];
    let is_suspect = evidence == Evidence::Suspicion && wiring.nodes[node].kind == NodeKind::Hosted;
    if !(is_suspect || is_idle && now[node].looks >= then[node].looks + 2) {
        return None;
    }
    let mut links = Vec::new();
    for &input in &wiring.nodes[node].inputs {
        let edge = wiring.edges[input].state.as_ref()?;
        if still(input)? > 0 || edge.ring.is_closed() {
            continue;
        }
        for producer in wiring.producers(input) {
            let (on, from, to) = (wiring.head(producer), name(producer), name(node));
            if then[on].activity != Activity::Ended {
                let waiting = Waiting::ForItem { from, to };
                links.push(Link { on, waiting });
            }
        }
    }
    (!links.is_empty()).then_some(links)
}

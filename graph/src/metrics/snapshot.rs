//! A reading of the measurements.

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::{Duration, SystemTime},
};

use super::{Counter, Histogram, histogram::Recorder, meters::WorkerCounts};
use crate::{
    EdgeAccount, NodeAccount, State,
    build::NodeKind,
    edge::EdgeCounts,
    run::{Control, Ledger},
};

/// A graph's measurements at about one moment. What is not [switched on](super::Switches) is zero.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Metrics {
    /// Its state.
    pub state: State,
    /// When it started.
    pub started: Option<SystemTime>,
    /// When it ended.
    pub stopped: Option<SystemTime>,
    /// Items that came in through its sources and hosted nodes.
    pub accepted: u64,
    /// Items that its sinks and hosted nodes have dealt with.
    pub delivered: u64,
    /// Items shed at all its nodes and edges.
    pub shed: u64,
    /// Whether an edge is full now.
    pub overloaded: bool,
    /// The nodes of its [`Account`](crate::Account).
    pub nodes: Vec<NodeMetrics>,
    /// The edges of its [`Account`](crate::Account).
    pub edges: Vec<EdgeMetrics>,
}

/// The measurements of one node. Those of a thread are given at the thread's first node.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct NodeMetrics {
    /// Its name, and its items in and out.
    pub account: NodeAccount,
    /// What the thread that runs it is doing, if the graph has started one.
    pub worker: Option<WorkerState>,
    /// How many of its sends had to wait for room.
    pub blocked_outputs: u64,
    /// How often the thread found items and handled them in one go.
    pub batches: u64,
    /// How often the thread spun while it had nothing to do.
    pub spins: u64,
    /// How often it yielded.
    pub yields: u64,
    /// How often it parked.
    pub parks: u64,
    /// The items in each batch.
    pub batch_size: Histogram,
    /// The nanoseconds that each batch took, in this node and those fused after it.
    pub service_time: Histogram,
    counters: [u64; Counter::COUNT],
}

/// What a thread of the graph is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WorkerState {
    /// Waiting for input.
    Idle,
    /// Running logic, or waiting for calls that it has begun.
    Busy,
    /// Waiting for room on an edge.
    Blocked,
    /// It has exited.
    Ended,
}

/// The measurements of one edge.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct EdgeMetrics {
    /// Its ends and its items. What it holds is its depth.
    pub account: EdgeAccount,
    /// Offered items that were dropped. Always kept.
    pub dropped_latest: u64,
    /// Queued items that were dropped to make room. Always kept.
    pub dropped_oldest: u64,
    /// Queued items that a later one replaced. Always kept.
    pub coalesced: u64,
    /// Items that went to its overflow edge. Always kept.
    pub redirected: u64,
    /// Its greatest depth.
    pub high_water: u64,
    /// Sends that were refused.
    pub failed_offers: u64,
    /// Sends that had to wait.
    pub blocked_offers: u64,
    /// How long those waited in all.
    pub blocked_time: Duration,
    /// The nanoseconds that each item stayed in the ring.
    pub residence: Histogram,
    counters: [u64; Counter::COUNT],
}

impl Metrics {
    pub(crate) fn of(control: &Control) -> Self {
        let (state, (started, stopped)) = (control.state(), control.times());
        let (wiring, ledger) = (&control.wiring, Ledger::read(control));
        let mut metrics = Self {
            state,
            started,
            stopped,
            accepted: 0,
            delivered: 0,
            shed: 0,
            overloaded: false,
            nodes: Vec::new(),
            edges: Vec::new(),
        };
        let is_outside =
            |node: usize, end| [end, NodeKind::Hosted].contains(&wiring.nodes[node].kind);
        for (index, account) in ledger.nodes() {
            if is_outside(index, NodeKind::Sink) {
                metrics.delivered += account.delivered;
            }
            metrics.shed += account.shed;
            metrics.nodes.push(node(control, &ledger, index, account));
        }
        for (index, account, counts) in ledger.edges() {
            let (outer, inner): (Vec<_>, Vec<_>) = (wiring.producers(index).into_iter())
                .partition(|&producer| is_outside(producer, NodeKind::Source));
            if !outer.is_empty() {
                // After a merge, what did not come from a node inside came from outside.
                let inside: u64 = inner.iter().map(|&node| ledger.emitted(node)).sum();
                metrics.accepted += account.accepted.saturating_sub(inside);
            }
            metrics.shed += account.shed;
            metrics.overloaded |=
                stopped.is_none() && account.held >= wiring.edges[index].capacity as u64;
            metrics.edges.push(edge(control, index, account, counts));
        }
        metrics
    }

    /// The measurements of the node of this name.
    pub fn node(&self, name: &str) -> Option<&NodeMetrics> {
        self.nodes.iter().find(|node| node.account.name == name)
    }
}

impl NodeMetrics {
    /// One of the node's counters.
    pub fn count(&self, counter: Counter) -> u64 {
        self.counters[counter as usize]
    }
}

impl EdgeMetrics {
    /// This branch's share of a router's lane picks, hot signals or isolation misses.
    pub fn count(&self, counter: Counter) -> u64 {
        self.counters[counter as usize]
    }
}

fn node(control: &Control, ledger: &Ledger<'_>, index: usize, account: NodeAccount) -> NodeMetrics {
    let (wiring, meter) = (&control.wiring, &control.meters.workers[index]);
    let count = |field: fn(&WorkerCounts) -> &AtomicU64| {
        (meter.counts.as_ref()).map_or(0, |counts| field(counts).load(Relaxed))
    };
    NodeMetrics {
        account,
        worker: control.tallies[wiring.head(index)].pulse.state(),
        blocked_outputs: ledger.sum(&wiring.nodes[index].outputs, |edge| edge.blocked_offers),
        batches: count(|counts| &counts.batches),
        spins: count(|counts| &counts.spins),
        yields: count(|counts| &counts.yields),
        parks: count(|counts| &counts.parks),
        batch_size: read(meter.batch_size.as_ref()),
        service_time: read(meter.service_time.as_ref()),
        counters: load(&control.tallies[index].counters),
    }
}

fn edge(control: &Control, index: usize, account: EdgeAccount, counts: EdgeCounts) -> EdgeMetrics {
    let meter = &control.meters.edges[index];
    EdgeMetrics {
        account,
        dropped_latest: counts.dropped_latest,
        dropped_oldest: counts.dropped_oldest,
        coalesced: counts.coalesced,
        redirected: counts.redirected,
        high_water: counts.high_water,
        failed_offers: counts.failed_offers,
        blocked_offers: counts.blocked_offers,
        blocked_time: counts.blocked_time,
        residence: read(meter.residence.as_deref()),
        counters: load(&meter.counters),
    }
}

fn read(recorder: Option<&Recorder>) -> Histogram {
    recorder.map(Recorder::read).unwrap_or_default()
}

fn load(counters: &[AtomicU64; Counter::COUNT]) -> [u64; Counter::COUNT] {
    counters.each_ref().map(|count| count.load(Relaxed))
}

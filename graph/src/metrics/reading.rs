//! A reading of the measurements.

use std::time::{Duration, SystemTime};

use super::{Counter, Histogram};
use crate::report::{EdgeAccount, NodeAccount, State};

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
    pub(crate) counters: [u64; Counter::COUNT],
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
    pub failed_sends: u64,
    /// Sends that had to wait.
    pub blocked_sends: u64,
    /// How long those waited in all.
    pub blocked_time: Duration,
    /// The nanoseconds that each item stayed in the ring.
    pub residence: Histogram,
    pub(crate) counters: [u64; Counter::COUNT],
}

impl Metrics {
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
    /// This branch's share of a router's branch picks, hot signals or isolation misses.
    pub fn count(&self, counter: Counter) -> u64 {
        self.counters[counter as usize]
    }
}

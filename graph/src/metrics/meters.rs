//! Where the optional measurements are kept. What is switched off takes no memory to speak of.

use std::{
    sync::{Arc, atomic::AtomicU64},
    time::{Duration, Instant},
};

use crossbeam_utils::CachePadded;

use super::{Counter, Switches, histogram::Recorder};
use crate::run::{WiredEdge, Wiring, bump};

pub(crate) struct Meters {
    /// One for each node, in use if a thread begins there.
    pub(crate) workers: Vec<WorkerMeter>,
    pub(crate) edges: Vec<EdgeMeter>,
    observes_workers: bool,
}

pub(crate) struct WorkerMeter {
    pub(crate) counts: Option<Box<CachePadded<WorkerCounts>>>,
    pub(super) batch_size: Option<Recorder>,
    pub(super) service_time: Option<Recorder>,
}

#[derive(Default)]
pub(crate) struct WorkerCounts {
    pub(super) batches: AtomicU64,
    pub(crate) spins: AtomicU64,
    pub(crate) yields: AtomicU64,
    pub(crate) parks: AtomicU64,
}

pub(crate) struct EdgeMeter {
    /// What the producing node has counted of this branch.
    pub(crate) counters: [AtomicU64; Counter::COUNT],
    pub(super) residence: Option<Arc<Recorder>>,
}

impl Meters {
    /// Also switches on what the edges measure, so it must come before any is opened.
    pub(crate) fn new(wiring: &Wiring, switches: Switches) -> Self {
        let workers = wiring.nodes.iter().map(|_| WorkerMeter {
            counts: switches.counters.then(Box::default),
            batch_size: switches.histograms.then(Recorder::new),
            service_time: switches.histograms.then(Recorder::new),
        });
        let edges = wiring.edges.iter();
        Self {
            workers: workers.collect(),
            edges: edges.map(|e| EdgeMeter::new(wiring, e, switches)).collect(),
            observes_workers: switches.counters || switches.histograms || switches.tracing,
        }
    }

    #[inline]
    pub(crate) fn observes_workers(&self) -> bool {
        self.observes_workers
    }
}

impl WorkerMeter {
    pub(crate) fn record_batch(&self, items: u64, began: Option<Instant>) {
        if let Some(counts) = &self.counts {
            bump(&counts.batches, 1);
        }
        if let Some(sizes) = &self.batch_size {
            sizes.record(items);
        }
        if let Some((times, began)) = self.service_time.as_ref().zip(began) {
            times.record(nanos(began.elapsed()));
        }
    }
}

impl EdgeMeter {
    fn new(wiring: &Wiring, edge: &WiredEdge, switches: Switches) -> Self {
        let mut meter = Self {
            counters: Default::default(),
            residence: None,
        };
        let Some(ring) = &edge.ring else {
            return meter;
        };
        if switches.counters {
            ring.enable_counters();
        }
        if switches.residence {
            let recorder = Arc::clone(meter.residence.insert(Arc::new(Recorder::new())));
            ring.enable_residence(move |stay| recorder.record(nanos(stay)));
        }
        if switches.tracing {
            let graph = wiring.graph.clone();
            let [from, to] = [edge.from, edge.to].map(|node| wiring.nodes[node].name.clone());
            ring.on_block(move || {
                tracing::debug!(target: "braidway_graph", graph, from, to, "edge full");
            });
        }
        meter
    }
}

fn nanos(time: Duration) -> u64 {
    time.as_nanos().try_into().unwrap_or(u64::MAX)
}

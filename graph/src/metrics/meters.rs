//! Where the optional measurements are kept. What is switched off takes no memory to speak of.

use std::{
    sync::{Arc, atomic::AtomicU64},
    time::{Duration, Instant},
};

use crossbeam_utils::CachePadded;

use super::{Counter, Recorder, Switches, bump};
use crate::edge::EdgeState;

pub(crate) struct WorkerMeter {
    pub(crate) counts: Option<Box<CachePadded<WorkerCounts>>>,
    pub(crate) batch_size: Option<Recorder>,
    pub(crate) service_time: Option<Recorder>,
}

#[derive(Default)]
pub(crate) struct WorkerCounts {
    pub(crate) batches: AtomicU64,
    pub(crate) spins: AtomicU64,
    pub(crate) yields: AtomicU64,
    pub(crate) parks: AtomicU64,
}

pub(crate) struct EdgeMeter {
    /// What the producing node has counted of this branch.
    pub(crate) counters: [AtomicU64; Counter::COUNT],
    pub(crate) residence: Option<Arc<Recorder>>,
}

impl WorkerMeter {
    pub(crate) fn new(switches: Switches) -> Self {
        Self {
            counts: switches.counters.then(Box::default),
            batch_size: switches.histograms.then(Recorder::new),
            service_time: switches.histograms.then(Recorder::new),
        }
    }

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
    /// Also switches on what `edge` measures, so it must come before that is opened. `names` are
    /// those of the graph, the producer and the consumer.
    pub(crate) fn new(edge: Option<&EdgeState>, names: [&str; 3], switches: Switches) -> Self {
        let mut meter = Self {
            counters: Default::default(),
            residence: None,
        };
        let Some(edge) = edge else {
            return meter;
        };
        if switches.counters {
            edge.enable_counters();
        }
        if switches.residence {
            let recorder = Arc::clone(meter.residence.insert(Arc::new(Recorder::new())));
            edge.enable_residence(move |stay| recorder.record(nanos(stay)));
        }
        if switches.tracing {
            let [graph, from, to] = names.map(str::to_owned);
            edge.on_block(move || {
                tracing::debug!(target: "braidway_graph", graph, from, to, "edge full");
            });
        }
        meter
    }
}

fn nanos(time: Duration) -> u64 {
    time.as_nanos().try_into().unwrap_or(u64::MAX)
}

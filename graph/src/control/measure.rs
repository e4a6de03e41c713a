//! Working out the [`Metrics`] from the account and the meters.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::{Control, Wiring, snapshot::Snapshot};
use crate::{
    edge::EdgeCounts,
    metrics::{Counter, EdgeMetrics, Histogram, Metrics, NodeMetrics, Recorder, WorkerCounts},
    plan::NodeKind,
    report::{EdgeAccount, NodeAccount},
};

impl Control {
    pub(crate) fn metrics(&self) -> Metrics {
        let (state, (started, stopped)) = (self.state(), self.times());
        let (wiring, snapshot) = (&self.wiring, Snapshot::read(&self.wiring));
        let mut metrics = Metrics {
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
        for (index, account) in snapshot.nodes() {
            if is_outside(index, NodeKind::Sink) {
                metrics.delivered += account.delivered;
            }
            metrics.shed += account.shed;
            metrics.nodes.push(node(wiring, &snapshot, index, account));
        }
        for (index, account, counts) in snapshot.edges() {
            let (outer, inner): (Vec<_>, Vec<_>) = (wiring.producers(index).into_iter())
                .partition(|&producer| is_outside(producer, NodeKind::Source));
            if !outer.is_empty() {
                // After a merge, what did not come from a node inside came from outside.
                let inside: u64 = inner.iter().map(|&node| snapshot.emitted(node)).sum();
                metrics.accepted += account.accepted.saturating_sub(inside);
            }
            metrics.shed += account.shed;
            metrics.overloaded |=
                stopped.is_none() && account.held >= wiring.edges[index].capacity as u64;
            metrics.edges.push(edge(wiring, index, account, counts));
        }
        metrics
    }
}

fn node(
    wiring: &Wiring,
    snapshot: &Snapshot<'_>,
    index: usize,
    account: NodeAccount,
) -> NodeMetrics {
    let node = &wiring.nodes[index];
    let meter = &node.meter;
    let count = |field: fn(&WorkerCounts) -> &AtomicU64| {
        (meter.counts.as_ref()).map_or(0, |counts| field(counts).load(Relaxed))
    };
    NodeMetrics {
        account,
        worker: wiring.nodes[wiring.head(index)].state.thread.worker_state(),
        blocked_outputs: snapshot.sum(&node.outputs, |edge| edge.blocked_sends),
        batches: count(|counts| &counts.batches),
        spins: count(|counts| &counts.spins),
        yields: count(|counts| &counts.yields),
        parks: count(|counts| &counts.parks),
        batch_size: read(meter.batch_size.as_ref()),
        service_time: read(meter.service_time.as_ref()),
        counters: load(&node.state.counters),
    }
}

fn edge(wiring: &Wiring, index: usize, account: EdgeAccount, counts: EdgeCounts) -> EdgeMetrics {
    let meter = &wiring.edges[index].meter;
    EdgeMetrics {
        account,
        dropped_latest: counts.dropped_latest,
        dropped_oldest: counts.dropped_oldest,
        coalesced: counts.coalesced,
        redirected: counts.redirected,
        high_water: counts.high_water,
        failed_sends: counts.failed_sends,
        blocked_sends: counts.blocked_sends,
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

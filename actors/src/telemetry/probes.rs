//! How graphs and admission runtimes are read. Neither knows of `metrics`.

use std::collections::HashMap;

use braidway_graph::{Monitor, State};

use super::catalog::{EDGE_CAPACITY, EDGE_DEPTH, EDGE_ITEMS, EDGE_SHED};
use super::{GRAPHS, NODES, Watch};

impl Watch {
    /// Watches the edges of a graph, with `name` as the label `graph`. Its items pay nothing.
    pub fn graph(name: &str, graph: &Monitor) -> Self {
        let (name, graph) = (GRAPHS.value(name), graph.monitor());
        let rings = (graph.plan().edges.iter()).filter(|edge| edge.transport.has_ring());
        let capacities: HashMap<_, _> = rings
            .map(|edge| {
                let ends = [&edge.from, &edge.port, &edge.to].map(String::clone);
                (ends, edge.capacity as u64)
            })
            .collect();
        Self::new(move |reading| {
            let has_ended = matches!(graph.state(), State::Stopped | State::Failed);
            for edge in graph.account().edges {
                let (from, to) = (NODES.value(&edge.from), NODES.value(&edge.to));
                let labels = [("graph", name), ("from", from), ("to", to)];
                reading.total(EDGE_ITEMS, &labels, edge.delivered);
                reading.total(EDGE_SHED, &labels, edge.shed);
                if !has_ended && let Some(&room) = capacities.get(&[edge.from, edge.port, edge.to])
                {
                    reading.level(EDGE_DEPTH, &labels, edge.held);
                    reading.level(EDGE_CAPACITY, &labels, room);
                }
            }
        })
    }

    /// Watches an admission runtime, with `name` as the label `runtime`.
    #[cfg(feature = "jobs")]
    pub fn admission(name: &str, runtime: &braidway_admission::Runtime) -> Self {
        use super::catalog::{
            ADMISSION_ACTIVE, ADMISSION_QUEUED, ADMISSION_REFUSED, ADMISSION_SECONDS,
        };

        let labels = [("runtime", super::names::RUNTIMES.value(name))];
        let runtime = runtime.clone();
        Self::new(move |reading| {
            let (usage, statistics) = (runtime.inspect(), runtime.statistics());
            reading.level(ADMISSION_ACTIVE, &labels, usage.active as u64);
            reading.level(ADMISSION_QUEUED, &labels, usage.queued as u64);
            reading.total(ADMISSION_REFUSED, &labels, statistics.refused);
            let bands = statistics.durations.map(|band| (band.count, band.total));
            reading.bands(ADMISSION_SECONDS, &labels, bands);
        })
    }
}

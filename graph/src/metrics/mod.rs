//! What a graph measures while it runs.
//!
//! The [`Account`](crate::Account) and the counts of lost items are always kept. All else is off
//! until [switched on](Switches), and until then no item costs a clock reading, a count or an event.
//!
//! ```
//! use braidway_graph::{Graph, metrics::Switches};
//!
//! let mut graph = Graph::builder("g").metrics(Switches::default().counters().histograms());
//! let (numbers, flow) = graph.source::<u32>("in");
//! flow.sink("out", drop);
//! let running = graph.build()?.start()?;
//! numbers.blocking_send(7)?;
//! running.stop()?;
//!
//! let metrics = running.metrics();
//! let out = metrics.node("out").unwrap();
//! assert_eq!((out.batches, out.batch_size.quantile(0.5)), (1, Some(1)));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod counter;
mod histogram;
mod meters;
mod reading;
mod switches;

pub use self::{
    counter::Counter,
    histogram::Histogram,
    reading::{EdgeMetrics, Metrics, NodeMetrics, WorkerState},
    switches::Switches,
};
pub(crate) use self::{
    counter::bump,
    histogram::Recorder,
    meters::{EdgeMeter, WorkerCounts, WorkerMeter},
};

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
mod snapshot;
mod switches;

pub(crate) use self::meters::Meters;
pub use self::{
    counter::Counter,
    histogram::Histogram,
    snapshot::{EdgeMetrics, Metrics, NodeMetrics, WorkerState},
    switches::Switches,
};

/// Emits an event at a level, with the graph's name, if the graph of this `Control` traces.
macro_rules! trace {
    ($control:expr, $level:ident, $($event:tt)+) => {
        if $control.settings.switches.tracing {
            tracing::event!(
                target: "braidway_graph",
                tracing::Level::$level,
                graph = $control.wiring.graph,
                $($event)+
            );
        }
    };
}
pub(crate) use trace;

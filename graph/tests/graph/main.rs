//! The graph runtime, through its public API.

#![cfg(not(loom))]

#[cfg(feature = "tokio")]
mod async_ending;
mod batches;
#[cfg(feature = "tokio")]
mod concurrent;
mod drops;
mod edge_counts;
mod edges;
mod failing;
mod fixtures;
mod inline;
mod join_many;
mod join_pressure;
mod joins;
mod keyed;
mod lifecycle;
mod observing;
mod outputs;
mod overflow;
mod parallel;
mod placement;
mod plans;
mod pool_sizes;
mod probes;
mod random_graphs;
mod routing;
mod slabs;
mod sources;
mod stages;
mod stalls;
mod stopping;
mod validation;
mod waking;
mod window_model;
mod windows;

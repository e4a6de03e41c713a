//! The graph runtime, through its public API.

#![cfg(not(loom))]

mod batches;
mod drops;
mod edge_counts;
mod edges;
mod fixtures;
mod inline;
mod joins;
mod lifecycle;
mod outputs;
mod overflow;
mod parallel;
mod plans;
mod routing;
mod slabs;
mod small_stages;
mod sources;
mod stages;
mod validation;
mod waking;

//! The graph runtime, through its public API.

#![cfg(not(loom))]

mod drops;
mod edge_counts;
mod edges;
mod fixtures;
mod inline;
mod lifecycle;
mod outputs;
mod overflow;
mod plans;
mod slabs;
mod sources;
mod stages;
mod validation;
mod waking;

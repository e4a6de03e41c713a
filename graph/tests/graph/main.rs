//! The graph runtime, through its public API.

#![cfg(not(loom))]

mod drops;
mod edges;
mod fixtures;
mod lifecycle;
mod slabs;
mod stages;
mod validation;
mod waking;

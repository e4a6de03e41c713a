//! Compiles the code in the README and the manual as documentation tests.
#![cfg(doctest)]

#[doc = include_str!("../README.md")]
mod readme {}

#[doc = include_str!("../docs/admission.md")]
mod admission {}

#[doc = include_str!("../docs/batches.md")]
mod batches {}

#[doc = include_str!("../docs/connectors.md")]
mod connectors {}

#[doc = include_str!("../docs/edges.md")]
mod edges {}

#[doc = include_str!("../docs/graphs.md")]
mod graphs {}

#[doc = include_str!("../docs/jobs.md")]
mod jobs {}

#[doc = include_str!("../docs/limits.md")]
mod limits {}

#[doc = include_str!("../docs/loading.md")]
mod loading {}

#[doc = include_str!("../docs/pipelines.md")]
mod pipelines {}

#[doc = include_str!("../docs/river.md")]
mod river {}

#[doc = include_str!("../docs/replay.md")]
mod replay {}

#[doc = include_str!("../docs/streams.md")]
mod streams {}

#[doc = include_str!("../docs/telemetry.md")]
mod telemetry {}

#[doc = include_str!("../docs/workflows.md")]
mod workflows {}

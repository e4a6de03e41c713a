//! The engine through its public API, on both databases.

mod jobs;
mod numbers;
mod pipelines;
mod resuming;

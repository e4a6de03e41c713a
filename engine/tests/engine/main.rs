//! The engine through its public API, on both databases.

mod connecting;
mod jobs;
mod listing;
mod managing;
mod numbers;
mod operating;
mod pipelines;
mod resuming;
mod running;

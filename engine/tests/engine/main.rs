//! The engine through its public API, on both databases.

mod attempt_vectors;
mod attempts;
mod connecting;
mod extensions;
mod jobs;
mod listing;
mod managing;
mod numbers;
mod operating;
mod pipelines;
mod resuming;
mod running;
mod script;
mod steps;

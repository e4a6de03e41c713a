//! The engine through its public API, on both databases.

mod attempt_vectors;
mod attempts;
mod connecting;
mod extensions;
mod files;
mod inboxes;
mod inserting;
mod jobs;
mod keysets;
mod leading;
mod listing;
mod managing;
mod numbers;
mod operating;
mod periodic;
mod pipelines;
mod rescuing;
mod resuming;
mod running;
mod schedules;
mod script;
mod sources;
mod steps;
mod storing;
mod uniqueness;
mod upkeep;

//! Keyed state, windows, joins and time in pipelines.

mod idling;
mod sources;
mod windows;

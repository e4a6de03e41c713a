//! Keyed state, windows, joins and time in pipelines.

mod deploys;
mod idling;
mod lateness;
mod model;
mod nights;
mod reading;
mod rig;
mod running;
mod sources;
mod state;
mod timers;
mod topic;
mod windows;

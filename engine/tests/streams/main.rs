//! Keyed state, windows, joins and time in pipelines.

mod lateness;
mod model;
mod rig;
mod running;
mod state;
mod timers;
mod topic;
mod windows;

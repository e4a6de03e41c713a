//! The runtime's promises, through its public API.

mod capacity;
mod children;
mod closing;
mod errors;
mod evidence;
mod limiter;
mod limits;
mod model;
mod observer;
mod outcomes;
mod policy;
mod presenter;
mod races;
mod resources;
mod rig;
mod sharing;
mod streaming;
mod tokens;
mod types;
mod work;

//! The runtime's promises, through its public API.

mod capacity;
mod closing;
mod errors;
mod evidence;
mod limits;
mod outcomes;
mod races;
mod rig;
mod types;
mod work;

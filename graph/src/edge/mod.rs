//! Edges, without their item types: the options of each, its ring's state, and its counts.
//!
//! This is all that a graph needs in order to close an edge and to observe it. The ends through
//! which items pass are in `port`.

mod counts;
mod options;
mod outcome;
mod state;

pub(crate) use self::{
    counts::EdgeCounts,
    state::{EdgeState, Writer, WriterGuard},
};
pub use self::{
    options::{Edge, Overflow},
    outcome::{Sent, TryRecvError},
};

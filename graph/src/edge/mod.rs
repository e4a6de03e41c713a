//! Edges: a ring, the policy for when it is full, and the handles at its ends.
//!
//! Both ends have one inlined fast path, into or out of slots that are already known of. All else
//! (overflow policies, other kinds of ring, late binding, waiting) lies behind its failure, and so
//! costs a flowing edge nothing.

mod blocked;
mod channel;
mod emitter;
mod first_with_room;
mod inlet;
mod late;
mod lease;
mod meter;
mod offer;
mod options;
mod outcome;
mod outlet;
mod policy;
mod receiver;
mod sender;
mod shared;
mod sink;
mod stamp;
mod state;

pub(crate) use self::{
    blocked::Patience, first_with_room::FirstWithRoom, lease::Claim, meter::EdgeCounts,
    policy::Remedy, receiver::Receiver, sender::Sender, state::EdgeState,
};
pub use self::{
    emitter::Emitter,
    inlet::{Inlet, IntoIter},
    options::{Edge, Overflow},
    outcome::{SendError, Sent, TryRecvError},
    outlet::Outlet,
    sink::SendSink,
    stamp::Stamped,
};

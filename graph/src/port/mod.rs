//! Ports: the typed ends of an edge, as nodes and users have them.
//!
//! Both ends have one inlined fast path, into or out of slots that are already known of. All else
//! (overflow policies, other kinds of ring, late binding, waiting) lies behind its failure, and so
//! costs a flowing edge nothing.

mod blocked;
mod emitter;
mod first_with_room;
mod inlet;
mod late;
mod outlet;
mod policy;
mod push;
mod receiver;
mod send;
mod sender;
mod shared;
mod sink;
mod stamp;

pub(crate) use self::{
    blocked::MaxWait, first_with_room::FirstWithRoom, policy::TypedPolicy, push::Push,
    receiver::Receiver, sender::Sender,
};
pub use self::{
    emitter::Emitter,
    inlet::{Inlet, IntoIter},
    outlet::Outlet,
    sink::SendSink,
    stamp::Stamped,
};

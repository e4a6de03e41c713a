//! Running a graph: its workers, its lifecycle and its account.

mod account;
mod context;
mod control;
mod counted;
mod failure;
mod graph;
mod push;
mod running;
mod tally;
mod worker;

pub use self::{
    account::{Account, EdgeAccount},
    failure::{Cause, Failure, StartError},
    graph::Graph,
    running::{Aborted, Running},
};
pub(crate) use self::{
    context::NodeContext,
    control::{Control, Presence, Role},
    push::{Halt, Push},
    tally::Tally,
    worker::{Awaiting, Task, Waiter, Worker},
};

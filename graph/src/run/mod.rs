//! Running a graph: its threads, and the handles that start, observe and stop it.

mod counted;
mod graph;
mod host;
mod monitor;
mod pump;
mod quiesce;
mod running;
mod stall;
mod waiter;
mod worker;

pub(crate) use self::{
    counted::{Counted, Downstream},
    host::Body,
    pump::Pump,
    waiter::{Awaiting, Waiter},
    worker::{Task, Worker},
};
pub use self::{
    graph::Graph,
    host::Host,
    monitor::Monitor,
    running::{Aborted, Running},
};

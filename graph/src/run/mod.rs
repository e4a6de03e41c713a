//! Running a graph: its workers, its lifecycle and its account.

mod account;
mod context;
mod control;
mod counted;
mod failure;
mod graph;
mod host;
mod ledger;
mod monitor;
mod placement;
mod pump;
mod push;
mod quiesce;
mod running;
mod settings;
mod stall;
mod state;
mod tally;
mod waiter;
mod wiring;
mod worker;

pub use self::{
    account::{Account, EdgeAccount, NodeAccount, Unfinished},
    failure::{Cause, Failure, Reaction, StartError, StopError, Waiting},
    graph::Graph,
    host::Host,
    monitor::Monitor,
    placement::{Placed, Placement, PlacementStatus},
    running::{Aborted, Running},
    state::{ResumeError, State},
};
pub(crate) use self::{
    context::NodeContext,
    control::{Control, Presence, Role},
    counted::{Counted, Down},
    host::Body,
    ledger::Ledger,
    pump::Pump,
    push::{Halt, Push},
    settings::Settings,
    tally::{Activity, Outputs, Tally, bump},
    waiter::{Awaiting, BlockedSign, Waiter},
    wiring::{WiredEdge, WiredNode, Wiring},
    worker::{Task, Worker},
};

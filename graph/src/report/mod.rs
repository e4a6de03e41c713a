//! What a graph tells of itself: its state, its account and its failures. All are plain values.

mod account;
mod failure;
mod state;

pub use self::{
    account::{Account, EdgeAccount, NodeAccount, Unfinished},
    failure::{Cause, Failure, Reaction, StageError, StartError, StopError, Waiting},
    state::{ResumeError, State},
};

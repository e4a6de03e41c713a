//! How far a graph has come, and what it still waits for. Its [`State`] follows from these alone.

use std::{
    sync::{Arc, Weak},
    time::SystemTime,
};

use crate::{
    edge::Writer,
    report::{Failure, State, Unfinished},
};

#[derive(Default)]
pub(super) struct Progress {
    /// The last state that was entered on request, so never a final one.
    pub(super) phase: State,
    workers: usize,
    hosted_inputs: usize,
    pub(super) sources: Vec<Arc<Writer>>,
    pub(super) inline: Vec<Weak<dyn InlineSource>>,
    pub(super) failure: Option<Failure>,
    /// The failure has not aborted the graph, which is `Failed` only once it has ended.
    pub(super) drains: bool,
    pub(super) poisoned: Vec<Failure>,
    /// The nodes that were at work when the graph was aborted.
    pub(super) cut_off: Vec<Unfinished>,
    pub(super) started: Option<SystemTime>,
    pub(super) stopped: Option<SystemTime>,
}

impl Progress {
    pub(super) fn count(&mut self, role: Role) -> &mut usize {
        match role {
            Role::Worker | Role::Inline(_) => &mut self.workers,
            Role::HostedInput(_) => &mut self.hosted_inputs,
        }
    }

    /// An abort leaves hosted nodes nothing to read, so it does not wait for them.
    pub(super) fn has_ended(&self) -> bool {
        match self.phase {
            State::New | State::Starting => false,
            State::Stopping => self.workers == 0,
            _ => self.workers == 0 && self.hosted_inputs == 0,
        }
    }

    pub(super) fn state(&self) -> State {
        match self.failure {
            Some(_) if !self.drains || self.has_ended() => State::Failed,
            None if self.has_ended() => State::Stopped,
            _ => self.phase,
        }
    }
}

/// Something that a graph's end waits for.
#[derive(Clone, Copy)]
pub(crate) enum Role {
    Worker,
    /// An input of the node with this index.
    HostedInput(usize),
    /// The chain of the inline source with this index.
    Inline(usize),
}

/// An inline source, as the graph's lifecycle sees it.
pub(crate) trait InlineSource: Send + Sync {
    /// Brings the source in line with the graph's state, and says whether its chain is at rest.
    fn follow(&self) -> bool;
}

//! The state that a graph's handle and its workers share. No item passes through it.

use std::{
    sync::Arc,
    task::{Poll, Waker},
};

use parking_lot::Mutex;

use super::{Failure, Tally};
use crate::{
    Plan,
    edge::EdgeState,
    ring::{Bell, Place},
};

pub(crate) struct Control {
    pub(crate) plan: Plan,
    /// One for each edge of the plan; `None` where it has no ring.
    pub(crate) edges: Vec<Option<Arc<EdgeState>>>,
    pub(super) tallies: Vec<Tally>,
    pub(super) counters: bool,
    progress: Mutex<Progress>,
    ended: Bell,
}

#[derive(Default)]
struct Progress {
    workers: usize,
    hosted_inputs: usize,
    aborted: bool,
    failure: Option<Failure>,
}

impl Progress {
    fn count(&mut self, role: Role) -> &mut usize {
        match role {
            Role::Worker => &mut self.workers,
            Role::HostedInput => &mut self.hosted_inputs,
        }
    }

    /// An abort leaves hosted nodes nothing to read, so it does not wait for them.
    fn has_ended(&self) -> bool {
        self.workers == 0 && (self.hosted_inputs == 0 || self.aborted)
    }
}

/// Something that a graph's end waits for.
#[derive(Clone, Copy)]
pub(crate) enum Role {
    Worker,
    HostedInput,
}

impl Control {
    pub(crate) fn new(plan: Plan, edges: Vec<Option<Arc<EdgeState>>>) -> Arc<Self> {
        Arc::new(Self {
            tallies: plan.nodes.iter().map(|_| Tally::default()).collect(),
            counters: false,
            plan,
            edges,
            progress: Mutex::default(),
            ended: Bell::new(),
        })
    }

    pub(crate) fn enter(self: &Arc<Self>, role: Role) -> Presence {
        *self.progress.lock().count(role) += 1;
        Presence {
            control: Arc::clone(self),
            role,
        }
    }

    /// Keeps the first failure, and aborts. Whoever sees an edge end because of it can see it.
    pub(super) fn fail(&self, failure: Failure) {
        self.progress
            .lock()
            .failure
            .get_or_insert_with(|| failure.clone());
        self.abort();
    }

    pub(super) fn abort(&self) {
        self.progress.lock().aborted = true;
        for edge in self.edges.iter().flatten() {
            edge.ring.abort();
        }
        self.announce_end();
    }

    fn announce_end(&self) {
        if self.has_ended() {
            self.ended.wake_all();
        }
    }

    fn has_ended(&self) -> bool {
        self.progress.lock().has_ended()
    }

    pub(super) fn is_aborted(&self) -> bool {
        self.progress.lock().aborted
    }

    pub(super) fn failure(&self) -> Option<Failure> {
        self.progress.lock().failure.clone()
    }

    pub(super) fn watch(&self) -> EndWatch<'_> {
        EndWatch {
            control: self,
            place: Place::default(),
        }
    }
}

/// Keeps a graph from ending until it is dropped.
pub(crate) struct Presence {
    control: Arc<Control>,
    role: Role,
}

impl Drop for Presence {
    fn drop(&mut self) {
        *self.control.progress.lock().count(self.role) -= 1;
        self.control.announce_end();
    }
}

/// One wait for a graph's end.
pub(super) struct EndWatch<'a> {
    control: &'a Control,
    place: Place,
}

impl EndWatch<'_> {
    pub(super) fn poll(&mut self, waker: Option<&Waker>) -> Poll<()> {
        if let Some(waker) = waker {
            self.control.ended.enlist(&mut self.place, waker);
        }
        if self.control.has_ended() {
            Poll::Ready(())
        } else {
            Poll::Pending
        }
    }
}

impl Drop for EndWatch<'_> {
    fn drop(&mut self) {
        self.control.ended.withdraw(&mut self.place);
    }
}

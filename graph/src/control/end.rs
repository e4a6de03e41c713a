//! A graph's end: putting it off, waiting for it, and telling how it went.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    task::{Poll, Waker},
    time::{Duration, Instant},
};

use super::{Control, Role, snapshot::Snapshot};
use crate::{
    report::{Account, StopError},
    ring::WaitEntry,
    wait::Wait,
};

impl Control {
    pub(crate) fn enter(self: &Arc<Self>, role: Role) -> KeepAlive {
        *self.progress.lock().count(role) += 1;
        if let Role::HostedInput(node) | Role::Inline(node) = role {
            let state = &self.wiring.nodes[node].state;
            state.open_inlets.fetch_add(1, Relaxed);
        }
        KeepAlive {
            control: Arc::clone(self),
            role,
        }
    }

    /// Blocks until the graph has ended, and says whether that was in time.
    pub(crate) fn await_end(&self, limit: Duration) -> bool {
        let (mut end, deadline) = (self.watch(), Instant::now().checked_add(limit));
        Wait::Blocking
            .until_deadline(deadline, |waker| end.poll(waker))
            .is_some()
    }

    pub(crate) fn watch(&self) -> EndWatch<'_> {
        EndWatch {
            control: self,
            entry: WaitEntry::default(),
        }
    }

    /// How a stop has gone so far.
    pub(crate) fn outcome(&self) -> Result<Account, StopError> {
        // In this order, so that an abort which ends the graph meanwhile cannot pass for a drain.
        let unfinished = Snapshot::read(&self.wiring).unfinished();
        let has_ended = self.has_ended();
        let progress = self.progress.lock();
        match &progress.failure {
            Some(_) if progress.drains && !has_ended && progress.cut_off.is_empty() => {
                Err(StopError::TimedOut(unfinished))
            }
            Some(failure) => Err(failure.clone().into()),
            None if !progress.cut_off.is_empty() => {
                Err(StopError::Aborted(progress.cut_off.clone()))
            }
            None if !has_ended => Err(StopError::TimedOut(unfinished)),
            None if progress.poisoned.is_empty() => Ok(self.account()),
            None => Err(StopError::Poisoned(progress.poisoned.clone())),
        }
    }
}

/// Keeps a graph from ending until it is dropped.
pub(crate) struct KeepAlive {
    control: Arc<Control>,
    role: Role,
}

impl Drop for KeepAlive {
    fn drop(&mut self) {
        *self.control.progress.lock().count(self.role) -= 1;
        if let Role::HostedInput(node) | Role::Inline(node) = self.role {
            let state = &self.control.wiring.nodes[node].state;
            state.open_inlets.fetch_sub(1, Relaxed);
        }
        self.control.announce_end();
    }
}

/// One wait for a graph's end.
pub(crate) struct EndWatch<'a> {
    control: &'a Control,
    entry: WaitEntry,
}

impl EndWatch<'_> {
    pub(crate) fn poll(&mut self, waker: Option<&Waker>) -> Poll<()> {
        if let Some(waker) = waker {
            self.control.ended.register(&mut self.entry, waker);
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
        self.control.ended.deregister(&mut self.entry);
    }
}

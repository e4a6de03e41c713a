//! A thread that passes the items of one edge through a fused run of nodes.

use std::{
    sync::Arc,
    task::{Poll, Waker},
    thread,
    time::Instant,
};

use super::{Halt, NodeContext, Push, Role, StartError};
use crate::{edge::Receiver, wait::Wait};

/// A thread that is yet to start.
pub(crate) struct Worker {
    /// The first node that it runs.
    node: NodeContext,
    task: Box<dyn Task>,
}

/// The loop of a worker. Dropping it closes the worker's edges.
pub(crate) trait Task: Send + 'static {
    /// Runs until the inputs have ended, and waits for anything but room only through `waiter`.
    fn run(&mut self, waiter: &mut Waiter) -> Result<(), Halt>;
}

/// What a task waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Awaiting {
    /// Only an item or the deadline can give it something to do. It counts as idle.
    Input,
    /// Work that it has begun, such as a call in flight. It counts as busy.
    Work,
}

/// How a task waits.
pub(crate) struct Waiter {
    node: NodeContext,
    wait: Wait,
}

impl Waiter {
    /// Blocks until `poll` is ready, by the node's wait strategy. It returns `None` once `deadline`
    /// has passed, and halts once the graph has aborted, so an end of input that it yields is clean.
    pub(crate) fn wait<R>(
        &mut self,
        _awaiting: Awaiting,
        deadline: Option<Instant>,
        poll: impl FnMut(Option<&Waker>) -> Poll<R>,
    ) -> Result<Option<R>, Halt> {
        let ready = self.wait.until_deadline(deadline, poll);
        if self.node.control.is_aborted() {
            return Err(Halt);
        }
        Ok(ready)
    }
}

impl Worker {
    pub(crate) fn new<T: Send + 'static>(
        node: NodeContext,
        input: Receiver<T>,
        logic: impl Push<T>,
    ) -> Self {
        Self::with_task(node, Pump { input, logic })
    }

    pub(crate) fn with_task(node: NodeContext, task: impl Task) -> Self {
        let task = Box::new(task);
        Self { node, task }
    }

    pub(super) fn spawn(self) -> Result<(), StartError> {
        let Self { node, mut task } = self;
        let name = node.name().to_owned();
        let control = Arc::clone(&node.control);
        let presence = control.enter(Role::Worker);
        let body = move || {
            // Nodes guard their own logic; these two guards are for panics in a `Drop`. The task
            // outlives the first, so that no output closes before the failure is on record.
            let _ = node.guard(|| {
                Ok(task.run(&mut Waiter {
                    node: node.clone(),
                    wait: Wait::PHASED,
                }))
            });
            let _ = node.guard(|| {
                drop(task);
                Ok(())
            });
            drop(presence);
        };
        match thread::Builder::new()
            .name(name.replace('\0', " "))
            .spawn(body)
        {
            Ok(_detached) => Ok(()),
            Err(cause) => {
                control.abort();
                Err(StartError { node: name, cause })
            }
        }
    }
}

struct Pump<T, L> {
    input: Receiver<T>,
    logic: L,
}

impl<T: Send + 'static, L: Push<T>> Task for Pump<T, L> {
    fn run(&mut self, waiter: &mut Waiter) -> Result<(), Halt> {
        loop {
            let deadline = self.logic.deadline()?;
            if let Some(deadline) = deadline {
                let now = Instant::now();
                if deadline <= now {
                    self.logic.tick(now)?;
                }
            }
            let ready = waiter.wait(Awaiting::Input, deadline, |waker| {
                self.input.poll_ready(1, waker)
            })?;
            if ready == Some(false) {
                break;
            }
            // Each slot is freed as its item is taken, so a slow node holds back only that item.
            while let Some(item) = self.input.pop() {
                self.logic.push(item)?;
            }
        }
        self.logic.finish()
    }
}

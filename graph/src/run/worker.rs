//! A thread that passes the items of one edge through a fused run of nodes.

use std::{sync::Arc, thread, time::Instant};

use super::{Control, Halt, NodeContext, Push, Role, StartError};
use crate::{edge::Receiver, wait::Wait};

/// A thread that is yet to start.
pub(crate) struct Worker {
    /// The first node that it runs.
    node: NodeContext,
    task: Box<dyn Task>,
}

/// The loop of a worker. Dropping it closes the worker's edges.
trait Task: Send {
    fn run(&mut self, control: &Control) -> Result<(), Halt>;
}

impl Worker {
    pub(crate) fn new<T: Send + 'static>(
        node: NodeContext,
        input: Receiver<T>,
        logic: impl Push<T>,
    ) -> Self {
        let task = Box::new(Pump {
            input,
            logic,
            wait: Wait::PHASED,
        });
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
            let _ = node.guard(|| Ok(task.run(&node.control)));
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
    wait: Wait,
}

impl<T: Send, L: Push<T>> Task for Pump<T, L> {
    fn run(&mut self, control: &Control) -> Result<(), Halt> {
        loop {
            let deadline = self.logic.deadline()?;
            if let Some(deadline) = deadline {
                let now = Instant::now();
                if deadline <= now {
                    self.logic.tick(now)?;
                }
            }
            let ready = self
                .wait
                .until_deadline(deadline, |waker| self.input.poll_ready(1, waker));
            if ready == Some(false) {
                break;
            }
            // Each slot is freed as its item is taken, so a slow node holds back only that item.
            while let Some(item) = self.input.pop() {
                self.logic.push(item)?;
            }
        }
        // An abort reaches the edges one by one, so this one may have seemed to end cleanly.
        if control.is_aborted() {
            return Err(Halt);
        }
        self.logic.finish()
    }
}

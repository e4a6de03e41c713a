//! A thread of the graph, from its placement to its exit.

use std::{io, sync::mpsc, thread, time::Duration};

use super::Waiter;
use crate::{
    control::{Activity, Halt, NodeContext, Role},
    placement::{Affinity, Placed, place},
    report::State,
    wait::Wait,
};

/// The loop of a worker. Dropping it closes the worker's edges.
pub(crate) trait Task: Send + 'static {
    /// Runs until the inputs have ended, and waits for anything but room only through `waiter`.
    fn run(&mut self, waiter: &mut Waiter) -> Result<(), Halt>;
}

/// A thread that is yet to start.
pub(crate) struct Worker {
    /// The first node that it runs.
    pub(super) node: NodeContext,
    pub(super) pin: Option<Affinity>,
    wait: Wait,
    task: Box<dyn Task>,
}

impl Worker {
    pub(crate) fn new(node: NodeContext, wait: Wait, task: impl Task) -> Self {
        Self {
            pin: node.control.plan.nodes[node.index].pin.clone(),
            node,
            wait,
            task: Box::new(task),
        }
    }

    /// Starts the thread, which sends `placed` its first node and its placement.
    pub(super) fn spawn(self, placed: mpsc::Sender<(usize, Placed)>) -> io::Result<()> {
        let keep_alive = self.node.control.enter(Role::Worker);
        let thread = thread::Builder::new().name(self.node.name().replace('\0', " "));
        let body = move || {
            let thread = &self.node.state().thread;
            thread.handle.get_or_init(thread::current);
            thread.set(Activity::Working);
            // Nobody listens if the start has failed.
            let _ = placed.send((self.node.index, place(self.node.name(), self.pin.clone())));
            drop(placed);
            self.run();
            drop(keep_alive);
        };
        thread.spawn(body).map(drop)
    }

    fn run(self) {
        let Self { node, mut task, .. } = self;
        let control = &*node.control;
        if control.settings.placement.strict {
            // Hosted nodes may have sent items already, and none may run if the start fails.
            control.await_phase(Duration::MAX, |phase| phase != State::Starting);
        }
        let mut waiter = Waiter::enter(&node, self.wait);
        // Nodes guard their own logic; the guards here are for panics in a `Drop`. The task
        // outlives the first, so that no output closes before the failure is on record.
        let _ = node.guard(|| Ok(task.run(&mut waiter)));
        node.state().thread.set(Activity::Working);
        waiter.end_batch();
        let inputs = control.wiring.input_rings(node.index);
        inputs.for_each(|input| input.ring.close());
        let _ = node.guard(|| {
            drop(task);
            Ok(())
        });
        node.state().thread.set(Activity::Ended);
    }
}

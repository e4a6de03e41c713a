//! The loop that passes the items of one edge through a fused run of nodes.

use super::{Awaiting, Task, Waiter};
use crate::{
    control::Halt,
    port::{Push, Receiver},
};

pub(crate) struct Pump<T, L> {
    pub(crate) input: Receiver<T>,
    pub(crate) logic: L,
}

impl<T: Send + 'static, L: Push<T>> Task for Pump<T, L> {
    fn run(&mut self, waiter: &mut Waiter) -> Result<(), Halt> {
        loop {
            let deadline = self.logic.tick_if_due()?;
            let poll = |waker: Option<&_>| self.input.poll_ready(1, waker);
            match waiter.wait(Awaiting::Input, deadline, poll)? {
                Some(true) => waiter.handle_items(),
                Some(false) => return self.logic.finish(),
                None => continue,
            }
            // Each slot is freed as its item is taken, so a slow node holds only that item.
            while let Some(item) = self.input.pop() {
                self.logic.push(item)?;
            }
        }
    }
}

//! A join's thread: it reads the inputs in turn and keeps time.

use std::{
    hash::Hash,
    task::{Poll, Waker},
    time::Instant,
};

use super::{
    Group, Join, Reason,
    branches::{Opener, Read, Reader},
    groups::{Blank, Groups, Ready},
};
use crate::{
    Stage, Upstream,
    build::{Compiler, NodeId},
    metrics::Counter,
    node::Grouped,
    run::{Awaiting, Halt, NodeContext, Push, Task, Waiter},
};

/// How many items one input may give before the join looks again at the clock and at the inputs that
/// had none.
const TURNS: usize = 64;

/// The chain that a join begins.
pub(super) struct Joined<K, V, S> {
    pub(super) node: NodeId,
    pub(super) options: Join,
    pub(super) capacity: usize,
    pub(super) inputs: Vec<Opener<K, V>>,
    pub(super) blank: Blank<V>,
    pub(super) combiner: S,
}

impl<K, V, S> Upstream for Joined<K, V, S>
where
    K: Hash + Eq + Clone + Send + 'static,
    V: Send + 'static,
    S: Stage<Group<K, V>, Out: Send + 'static>,
{
    type Item = S::Out;

    fn fuse(self, down: impl Push<S::Out>, compiler: &mut Compiler) {
        let node = compiler.context(self.node);
        let branches = self.inputs.len();
        let task = Joiner {
            inputs: self.inputs.into_iter().map(|open| open(compiler)).collect(),
            groups: Groups::new(
                self.options,
                self.capacity,
                branches,
                self.blank,
                node.clone(),
            ),
            combiner: Grouped::new(self.combiner, down, node.clone()),
            node,
        };
        compiler.add_task(self.node, task);
    }
}

struct Joiner<K, V, L> {
    inputs: Vec<Box<dyn Reader<K, V>>>,
    groups: Groups<K, V>,
    combiner: L,
    node: NodeContext,
}

impl<K: Hash + Eq + Clone, V, L: Push<Ready<K, V>>> Joiner<K, V, L> {
    /// Ready with true if any input has an item, and with false if all have ended.
    fn poll_inputs(&mut self, waker: Option<&Waker>) -> Poll<bool> {
        let mut verdict = Poll::Ready(false);
        for input in &mut self.inputs {
            match (input.poll_ready(waker), verdict) {
                (Poll::Ready(false), _) | (_, Poll::Ready(true)) => {}
                (found, _) => verdict = found,
            }
        }
        verdict
    }

    /// Takes an item from each input that has one, and returns whether any had.
    fn take_turn(&mut self) -> Result<bool, Halt> {
        let mut any = false;
        for input in &mut self.inputs {
            let read = self.node.guard(|| input.read(&mut self.groups));
            if let Read::Item(ready) = read.inspect_err(|_| self.node.shed(1))? {
                any = true;
                ready.map_or(Ok(()), |group| self.combiner.push(group))?;
            }
        }
        Ok(any)
    }

    fn expire(&mut self) -> Result<(), Halt> {
        if self.groups.deadline().is_some() {
            let now = Instant::now();
            while self.groups.deadline().is_some_and(|due| due <= now) {
                self.end_oldest(Reason::TimedOut, Counter::Timeouts)?;
            }
        }
        Ok(())
    }

    fn end_oldest(&mut self, reason: Reason, counter: Counter) -> Result<(), Halt> {
        let partial = self
            .node
            .guard(|| Ok(self.groups.end_oldest(reason, counter)))?;
        partial.map_or(Ok(()), |group| self.combiner.push(group))
    }
}

impl<K, V, L> Task for Joiner<K, V, L>
where
    K: Hash + Eq + Clone + Send + 'static,
    V: Send + 'static,
    L: Push<Ready<K, V>>,
{
    fn run(&mut self, waiter: &mut Waiter) -> Result<(), Halt> {
        loop {
            let timer = self.combiner.tick_if_due()?;
            let deadline = timer.into_iter().chain(self.groups.deadline()).min();
            let found = waiter.wait(Awaiting::Input, deadline, |waker| self.poll_inputs(waker))?;
            if found == Some(false) {
                break;
            }
            // Reading comes first, so that a value that is already here can still complete its group.
            for _ in 0..TURNS {
                if !self.take_turn()? {
                    break;
                }
            }
            self.expire()?;
        }
        while !self.groups.is_empty() {
            self.end_oldest(Reason::Ended, Counter::Incomplete)?;
        }
        self.combiner.finish()
    }

    fn into_inputs(self: Box<Self>) -> Option<Box<dyn Send>> {
        Some(Box::new(self.inputs))
    }
}

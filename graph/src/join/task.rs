//! A join's thread: it reads the inputs in turn and keeps time.

use std::{
    hash::Hash,
    task::{Poll, Waker},
    time::Instant,
};

use super::{
    Group, Join, Reason,
    branches::{Opener, Read, Reader},
    groups::{Blank, Groups, Ready, Share, Unmatched},
};
use crate::{
    build::{Compiler, NodeId, Upstream},
    control::{Halt, NodeContext},
    metrics::Counter,
    node::Grouped,
    port::Push,
    run::{Awaiting, Task, Waiter},
    stage::Stage,
};

/// How many items one input may give before the join looks again at the clock and at the inputs that
/// had none.
const TURNS: usize = 64;

/// The chain that a join begins.
pub(super) struct Joined<K, V, S> {
    pub(super) node: NodeId,
    pub(super) options: Join,
    pub(super) inputs: Vec<Opener<K, V>>,
    pub(super) blank: Blank<V>,
    pub(super) share: Option<Share<V>>,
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
            ended: 0,
            groups: Groups::new(self.options, branches, self.blank, self.share, node.clone()),
            combiner: Grouped::new(self.combiner, down, node.clone()),
            node,
        };
        compiler.add_task(self.node, task);
    }
}

struct Joiner<K, V, L> {
    inputs: Vec<Box<dyn Reader<K, V>>>,
    /// A bit for each input that has ended.
    ended: u64,
    groups: Groups<K, V>,
    combiner: L,
    node: NodeContext,
}

impl<K: Hash + Eq + Clone, V, L: Push<Ready<K, V>>> Joiner<K, V, L> {
    /// Ready with true if an input that may be read has an item, and with false if all have ended.
    fn poll_inputs(&mut self, waker: Option<&Waker>) -> Poll<bool> {
        let mut ready = 0_u64;
        for (branch, input) in self.inputs.iter_mut().enumerate() {
            match input.poll_ready(waker) {
                Poll::Ready(true) => ready |= 1 << branch,
                Poll::Ready(false) => self.ended |= 1 << branch,
                Poll::Pending => {}
            }
        }
        let can_read =
            |n: usize| ready & (1 << n) != 0 && !self.groups.leaves_unread(n, self.ended);
        if (0..self.inputs.len()).any(can_read) {
            Poll::Ready(true)
        } else if self.ended.count_ones() as usize == self.inputs.len() {
            Poll::Ready(false)
        } else {
            Poll::Pending
        }
    }

    /// Takes an item from `branch` unless it is to be left unread, and returns whether it did.
    #[inline]
    fn take(&mut self, branch: usize) -> Result<bool, Halt> {
        if self.groups.leaves_unread(branch, self.ended) {
            return Ok(false);
        }
        let read = self
            .node
            .guard(|| self.inputs[branch].read(&mut self.groups));
        let Read::Item(ready) = read.inspect_err(|_| self.node.shed(1))? else {
            return Ok(false);
        };
        ready.map_or(Ok(()), |group| self.combiner.push(group))?;
        self.pass_ready()?;
        if self.groups.is_overfull() {
            self.give_up_oldest(Reason::Evicted, Counter::Evictions)?;
        }
        Ok(true)
    }

    #[inline]
    fn pass_ready(&mut self) -> Result<(), Halt> {
        while let Some(group) = self.groups.next_ready() {
            self.combiner.push(group)?;
        }
        Ok(())
    }

    /// Takes an item from each input that has one, and returns whether any had.
    fn take_turn(&mut self) -> Result<bool, Halt> {
        (0..self.inputs.len()).try_fold(false, |any, branch| Ok(self.take(branch)? || any))
    }

    /// Ends the groups that are overdue and that nothing now queued completes. Later items are left
    /// unread, so that traffic cannot put a timeout off.
    fn expire(&mut self) -> Result<(), Halt> {
        let Some(due) = self.groups.deadline() else {
            return Ok(());
        };
        let now = Instant::now();
        if now < due {
            return Ok(());
        }
        let mut queued = self.node.queued();
        while self.groups.deadline().is_some_and(|due| due <= now) {
            let mut any = false;
            for (branch, left) in queued.iter_mut().enumerate() {
                if *left > 0
                    && self.inputs[branch].poll_ready(None).is_ready()
                    && self.take(branch)?
                {
                    *left -= 1;
                    any = true;
                }
            }
            if self.node.control.is_aborted() {
                return Err(Halt);
            }
            if !any {
                self.give_up_oldest(Reason::TimedOut, Counter::Timeouts)?;
            }
        }
        Ok(())
    }

    fn give_up_oldest(&mut self, reason: Reason, counter: Counter) -> Result<(), Halt> {
        self.node
            .guard(|| Ok(self.groups.end_oldest(reason, counter)?))?;
        self.pass_ready()
    }

    /// Ends the groups that are open when the inputs have ended.
    fn end_all(&mut self) -> Result<(), Halt> {
        let mut unmatched: Option<Unmatched> = None;
        while !self.groups.is_empty() {
            let end = || Ok(self.groups.end_oldest(Reason::Ended, Counter::Incomplete));
            unmatched = unmatched.or(self.node.guard(end)?.err());
            self.pass_ready()?;
        }
        if let Some(error) = unmatched {
            self.node.fail_at_end(error.into());
        }
        Ok(())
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
            for _ in 0..TURNS {
                if !self.take_turn()? {
                    break;
                }
            }
            self.expire()?;
        }
        self.end_all()?;
        self.combiner.finish()
    }
}

//! Nodes that take their items several at a time, in one buffer that is used again.

use std::{
    convert::Infallible,
    fmt,
    time::{Duration, Instant},
};

use super::{
    Grouped,
    sink::{Consume, Nowhere},
};
use crate::{
    build::{Boxed, Compiler, Draft, Flow, Input, Upstream},
    control::{Halt, NodeContext},
    edge::Edge,
    plan::NodeKind,
    port::{Push, Receiver},
    run::{Awaiting, Task, Waiter},
    stage::{Context, Map, Stage, StageError},
};

/// How the items of an edge are gathered into batches, set with [`Flow::batches`].
///
/// A batch is never empty, keeps its items in order, and is handed over short when the edge closes.
/// The build fails unless its size is from 1 to [`Edge::MAX_CAPACITY`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Batch {
    size: usize,
    linger: Duration,
}

impl Batch {
    /// Hands over whatever is ready, up to `size` items, without waiting for more.
    pub const fn max_items(size: usize) -> Self {
        Self {
            size,
            linger: Duration::ZERO,
        }
    }

    /// Waits up to `time` after a batch's first item for `size` of them, by the node's wait
    /// strategy. The batch may be larger than the edge.
    pub const fn linger(size: usize, time: Duration) -> Self {
        Self { size, linger: time }
    }
}

/// A flow whose next node takes it in batches, from [`Flow::batches`].
///
/// That node has a thread of its own. It is lent each batch as a `&mut Vec<T>`: drain it to own the
/// items. What it leaves there is dropped.
#[must_use = "a flow that leads nowhere fails the build"]
pub struct Batches<T, C = Boxed<T>> {
    flow: Flow<T, C>,
    policy: Batch,
}

impl<T: Send + 'static, C: Upstream<Item = T>> Flow<T, C> {
    /// Has the next node take its items in batches.
    ///
    /// ```
    /// use std::{sync::mpsc, time::Duration};
    /// use braidway_graph::{Batch, Graph};
    ///
    /// let (report, sums) = mpsc::channel();
    /// let mut graph = Graph::builder("sums");
    /// let (numbers, flow) = graph.source::<u32>("numbers");
    /// flow.batches(Batch::linger(3, Duration::from_secs(60)))
    ///     .map("sum", |batch| batch.iter().sum::<u32>())
    ///     .try_sink("report", move |sum| report.send(sum));
    /// let running = graph.build()?.start()?;
    ///
    /// (1..=4).try_for_each(|n| numbers.blocking_send(n).map(drop))?;
    /// running.stop()?;
    /// assert_eq!(Vec::from_iter(sums), [1 + 2 + 3, 4]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn batches(self, policy: Batch) -> Batches<T, C> {
        Batches { flow: self, policy }
    }
}

impl<T: Send + 'static, C: Upstream<Item = T>> Batches<T, C> {
    /// Adds a node that runs `stage` on each batch.
    pub fn stage<U, S>(self, name: impl Into<String>, stage: S) -> Flow<U>
    where
        U: Send + 'static,
        S: for<'a> Stage<&'a mut Vec<T>, Out = U>,
    {
        let (draft, chain) = self.node(name, stage);
        let node = chain.input.node;
        draft.output(node, chain.boxed())
    }

    /// Adds a node that replaces each batch with what `convert` makes of it.
    pub fn map<U: Send + 'static>(
        self,
        name: impl Into<String>,
        convert: impl FnMut(&mut Vec<T>) -> U + Send + 'static,
    ) -> Flow<U> {
        self.stage(name, Map(convert))
    }

    /// Ends the flow in a node that gives each batch to `consume`.
    pub fn sink(
        self,
        name: impl Into<String>,
        mut consume: impl FnMut(&mut Vec<T>) + Send + 'static,
    ) {
        self.try_sink(name, move |batch| {
            consume(batch);
            Ok::<(), Infallible>(())
        });
    }

    /// Like [`Self::sink`], but an error from `consume` fails the node.
    pub fn try_sink<E: Into<StageError>>(
        self,
        name: impl Into<String>,
        mut consume: impl FnMut(&mut Vec<T>) -> Result<(), E> + Send + 'static,
    ) {
        let consume = Consume(move |batch: &mut Vec<T>, _: Context<'_>| consume(batch));
        let (draft, chain) = self.node(name, consume);
        draft.defer(move |compiler| chain.fuse(Nowhere, compiler));
    }

    fn node<S>(self, name: impl Into<String>, stage: S) -> (Draft, Batched<C, S>) {
        let Self { flow, policy } = self;
        let draft = flow.draft.clone();
        let node = draft.node(name, NodeKind::BatchStage);
        if !(1..=Edge::MAX_CAPACITY).contains(&policy.size) {
            let problem = format!("is {}; use 1 to {}", policy.size, Edge::MAX_CAPACITY);
            draft.invalid(node, "batch size", problem);
        }
        if !policy.linger.is_zero() {
            draft.holds(node, policy.size.saturating_sub(1));
        }
        let input = draft.input(node, flow);
        let chain = Batched {
            input,
            policy,
            stage,
        };
        (draft, chain)
    }
}

impl<T, C> fmt::Debug for Batches<T, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batches")
            .field("policy", &self.policy)
            .finish_non_exhaustive()
    }
}

/// The chain `C` followed by the batch stage `S`.
struct Batched<C, S> {
    input: Input<C>,
    policy: Batch,
    stage: S,
}

impl<C: Upstream, U: Send + 'static, S> Upstream for Batched<C, S>
where
    S: for<'a> Stage<&'a mut Vec<C::Item>, Out = U>,
{
    type Item = U;

    fn fuse(self, down: impl Push<U>, compiler: &mut Compiler) {
        let id = self.input.node;
        let task = Gather {
            logic: Grouped::new(self.stage, down, compiler.context(id)),
            node: compiler.context(id),
            input: self.input.receiver(compiler),
            policy: self.policy,
            batch: Vec::new(),
        };
        compiler.add_task(id, task);
    }
}

struct Gather<T, L> {
    input: Receiver<T>,
    logic: L,
    policy: Batch,
    batch: Vec<T>,
    node: NodeContext,
}

impl<T, L: for<'a> Push<(&'a mut Vec<T>, u64)>> Gather<T, L> {
    /// Fills the batch by the policy, and returns whether the input may bring more.
    fn fill(&mut self, waiter: &mut Waiter) -> Result<bool, Halt> {
        let Batch { size, linger } = self.policy;
        // A linger that the clock cannot hold never ends.
        let mut due = None;
        loop {
            let timer = self.logic.tick_if_due()?;
            let was_empty = self.batch.is_empty();
            let awaiting = due.map_or(Awaiting::Input, |_| Awaiting::Work);
            let room = size - self.batch.len();
            let taken = waiter.wait(awaiting, timer.into_iter().chain(due).min(), |waker| {
                self.input.poll_recv_many(&mut self.batch, room, waker)
            })?;
            self.node.set_held(self.batch.len() as u64);
            if taken == Some(0) {
                return Ok(false);
            }
            if self.batch.is_empty() {
                continue;
            }
            if self.batch.len() == size || linger.is_zero() {
                return Ok(true);
            }
            let now = Instant::now();
            if was_empty {
                due = now.checked_add(linger);
            } else if due.is_some_and(|due| due <= now) {
                return Ok(true);
            }
        }
    }
}

impl<T: Send + 'static, L: for<'a> Push<(&'a mut Vec<T>, u64)>> Task for Gather<T, L> {
    fn run(&mut self, waiter: &mut Waiter) -> Result<(), Halt> {
        loop {
            let is_open = self.fill(waiter)?;
            if !self.batch.is_empty() {
                self.node.set_held(0);
                let inputs = self.batch.len() as u64;
                self.logic.push((&mut self.batch, inputs))?;
                self.batch.clear();
            }
            if !is_open {
                return self.logic.finish();
            }
        }
    }
}

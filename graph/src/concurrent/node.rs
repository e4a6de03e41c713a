//! The worker of an async stage. It only starts calls and passes results on. The calls are tasks
//! of their own, so they go on while it waits for room.

use std::{
    collections::VecDeque,
    future::poll_fn,
    pin::pin,
    task::{Context, Poll, Waker},
};

use braidway_admission::{CallError, Policy, internal::Setback};
use tokio::{
    runtime::Handle,
    task::{JoinError, JoinSet},
};

use crate::{
    build::{Compiler, Input, Upstream},
    control::{Halt, NodeContext},
    metrics::Counter,
    port::{Push, Receiver},
    run::{Awaiting, Task, Waiter},
    stage::StageError,
};

/// The chain `C` followed by an async stage. `run` makes the task for one item.
pub(super) struct AsyncNode<C, F> {
    pub(super) input: Input<C>,
    pub(super) setup: Option<(Policy, Handle)>,
    pub(super) run: F,
}

impl<C, U, F, Fut> Upstream for AsyncNode<C, F>
where
    C: Upstream,
    U: Send + 'static,
    F: FnMut(C::Item, Policy, NodeContext) -> Fut + Send + 'static,
    Fut: Future<Output = Result<U, StageError>> + Send + 'static,
{
    type Item = U;

    fn fuse(self, down: impl Push<U>, compiler: &mut Compiler) {
        let (policy, runtime) = self.setup.expect("a node without one fails the build");
        let id = self.input.node;
        let node = compiler.context(id);
        let caller = Caller {
            input: Some(self.input.receiver(compiler)),
            run: self.run,
            in_flight: InFlight::new(runtime, policy.is_ordered()),
            policy,
            down: node.counted(down),
            node,
        };
        compiler.add_task(id, caller);
    }
}

struct Caller<T, U, F, D> {
    /// `None` once it has ended.
    input: Option<Receiver<T>>,
    run: F,
    in_flight: InFlight<U>,
    policy: Policy,
    down: D,
    node: NodeContext,
}

impl<T, U, F, Fut, D> Task for Caller<T, U, F, D>
where
    T: Send + 'static,
    U: Send + 'static,
    F: FnMut(T, Policy, NodeContext) -> Fut + Send + 'static,
    Fut: Future<Output = Result<U, StageError>> + Send + 'static,
    D: Push<U>,
{
    fn run(&mut self, waiter: &mut Waiter) -> Result<(), Halt> {
        while self.input.is_some() || self.in_flight.len() > 0 {
            let deadline = self.down.tick_if_due()?;
            let awaiting = match self.in_flight.len() {
                0 => Awaiting::Input,
                _ => Awaiting::Work,
            };
            let event = waiter.wait(awaiting, deadline, |waker| self.poll(waker))?;
            match event {
                Some(Event::Items) => self.start_calls(0),
                Some(Event::End) => self.input = None,
                Some(Event::Result(result)) => {
                    // The push may take long, and the next call need not wait for it.
                    self.start_calls(1);
                    let pushed = self.down.push(result);
                    self.node.set_held(self.in_flight.len() as u64);
                    pushed?;
                }
                Some(Event::Lost(Lost::Failed)) => {
                    self.node.set_held(self.in_flight.len() as u64 - 1);
                    self.node.shed(1);
                    return Err(Halt);
                }
                Some(Event::Lost(Lost::Task(error))) => self.node.guard(|| Err(explain(error)))?,
                None => {}
            }
        }
        self.down.finish()
    }
}

enum Event<U> {
    Items,
    End,
    Result(U),
    Lost(Lost),
}

/// Why a call will give no result.
enum Lost {
    /// It has reported its failure.
    Failed,
    Task(JoinError),
}

fn explain(error: JoinError) -> StageError {
    if error.is_cancelled() {
        "its tokio runtime shut down; stop the graph before the runtime".into()
    } else {
        error.into()
    }
}

impl<T, U, F, Fut, D> Caller<T, U, F, D>
where
    U: Send + 'static,
    F: FnMut(T, Policy, NodeContext) -> Fut,
    Fut: Future<Output = Result<U, StageError>> + Send + 'static,
{
    fn poll(&mut self, waker: Option<&Waker>) -> Poll<Event<U>> {
        if self.in_flight.len() < self.policy.concurrency()
            && let Some(input) = &mut self.input
            && let Poll::Ready(more) = input.poll_ready(1, waker)
        {
            return Poll::Ready(if more { Event::Items } else { Event::End });
        }
        let next = self.in_flight.poll_next(waker);
        next.map(|next| next.map_or_else(Event::Lost, Event::Result))
    }

    /// `in_hand` is how many results the worker has taken and not yet passed on.
    fn start_calls(&mut self, in_hand: u64) {
        while self.in_flight.len() < self.policy.concurrency()
            && let Some(input) = &mut self.input
            && input.poll_ready(1, None) == Poll::Ready(true)
            && let Some(item) = input.pop()
        {
            self.node
                .set_held(self.in_flight.len() as u64 + in_hand + 1);
            let call = (self.run)(item, self.policy.clone(), self.node.clone());
            self.in_flight.start(guarded(self.node.clone(), call));
        }
    }
}

/// Makes one item's call under `policy`, and counts its timeouts and retries for `node`.
pub(super) fn counted<T, E, Fut: Future<Output = Result<T, E>>>(
    policy: &Policy,
    node: &NodeContext,
    attempt: impl FnMut() -> Fut,
) -> impl Future<Output = Result<T, CallError<E>>> {
    let count = |setback| match setback {
        Setback::Timeout => node.count(Counter::Timeouts, 1),
        Setback::Retry => node.count(Counter::Retries, 1),
    };
    policy.call_with(|| policy.permit(""), attempt, count)
}

/// Reports the error or panic of `call` as it happens, even if the worker is waiting for room.
async fn guarded<U>(
    node: NodeContext,
    call: impl Future<Output = Result<U, StageError>>,
) -> Result<U, Halt> {
    let mut call = pin!(call);
    poll_fn(|cx| node.guard(|| Ok(call.as_mut().poll(cx)?))?.map(Ok)).await
}

/// The calls whose results have not been taken. Dropping it cancels them.
struct InFlight<U> {
    runtime: Handle,
    tasks: JoinSet<Result<(u64, U), Halt>>,
    ordered: bool,
    /// An entry for each call, from the next to be taken. An unordered result takes the first.
    results: VecDeque<Option<U>>,
    taken: u64,
}

impl<U: Send + 'static> InFlight<U> {
    fn new(runtime: Handle, ordered: bool) -> Self {
        Self {
            runtime,
            tasks: JoinSet::new(),
            ordered,
            results: VecDeque::new(),
            taken: 0,
        }
    }

    fn len(&self) -> usize {
        self.results.len()
    }

    fn start(&mut self, call: impl Future<Output = Result<U, Halt>> + Send + 'static) {
        let ordinal = self.taken + self.results.len() as u64;
        self.results.push_back(None);
        let task = async move { Ok((ordinal, call.await?)) };
        self.tasks.spawn_on(task, &self.runtime);
    }

    /// Pending while there is no call.
    fn poll_next(&mut self, waker: Option<&Waker>) -> Poll<Result<U, Lost>> {
        loop {
            if let Some(result) = self.results.pop_front_if(|next| next.is_some()).flatten() {
                self.taken += 1;
                return Poll::Ready(Ok(result));
            }
            let joined = match waker {
                Some(waker) => self.tasks.poll_join_next(&mut Context::from_waker(waker)),
                None => Poll::Ready(self.tasks.try_join_next()),
            };
            let Poll::Ready(Some(joined)) = joined else {
                return Poll::Pending;
            };
            let (ordinal, result) = joined.map_err(Lost::Task)?.map_err(|Halt| Lost::Failed)?;
            let index = if self.ordered {
                ordinal - self.taken
            } else {
                0
            };
            self.results[index as usize] = Some(result);
        }
    }
}

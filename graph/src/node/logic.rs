//! Running a [`Stage`]: each call is guarded, and what it made enters the account.

use std::time::{Duration, Instant};

use crate::{
    control::{Halt, NodeContext, Outputs},
    edge::Sent,
    metrics::{Counter, bump},
    port::{MaxWait, Push},
    ring::SendError,
    run::Downstream,
    stage::{Context, Output, Stage, StageError},
};

/// A stage, and everything that runs after it on the same thread.
pub(crate) struct StageLogic<S, U, D: Push<U>> {
    stage: S,
    down: Downstream<U, D>,
}

impl<S, U, D: Push<U>> StageLogic<S, U, D> {
    pub(crate) fn new(stage: S, down: D, node: NodeContext) -> Self {
        let down = Downstream::new(node, down, Outputs::BeyondInputs);
        Self { stage, down }
    }

    /// Calls a method of the stage that is given `inputs` items, and keeps the account.
    #[inline(always)]
    fn call(
        &mut self,
        inputs: u64,
        method: impl FnOnce(&mut S, &mut StageOutput<'_, D>) -> Result<(), StageError>,
    ) -> Result<(), Halt> {
        let node = &self.down.node;
        let mut out = StageOutput {
            down: &mut self.down.push,
            node,
            made: 0,
            halted_at: None,
        };
        let outcome = node.guard(|| method(&mut self.stage, &mut out));
        let StageOutput {
            made, halted_at, ..
        } = out;
        // For a stage that always makes one item of one, this compiles to nothing.
        if made != inputs {
            bump(&node.state().surplus, made.wrapping_sub(inputs));
        }
        if outcome.is_ok() && halted_at.is_none() {
            return Ok(());
        }
        Err(self.halt(inputs, outcome.is_err(), halted_at.map(|at| made - at)))
    }

    /// `dropped` is how many items the stage made after the one that its output halted on.
    #[cold]
    fn halt(&mut self, inputs: u64, has_failed: bool, dropped: Option<u64>) -> Halt {
        let down = &mut self.down;
        down.is_over = dropped.is_some();
        let refused = dropped.map_or(0, |dropped| dropped + u64::from(down.push.is_edge()));
        down.node.count(Counter::Refused, refused);
        if has_failed || refused > 0 {
            // Without an input, what is lost was made of items that the stage held.
            down.node.shed(if inputs > 0 { inputs } else { refused });
        }
        Halt
    }
}

impl<T, S: Stage<T, Out: 'static>, D: Push<S::Out>> Push<T> for StageLogic<S, S::Out, D> {
    #[inline(always)]
    fn push(&mut self, item: T) -> Result<(), Halt> {
        self.call(1, |stage, out| stage.process(item, out))
    }

    fn finish(&mut self) -> Result<(), Halt> {
        self.call(0, |stage, out| stage.finish(out))?;
        self.down.finish()
    }

    #[inline]
    fn deadline(&self) -> Result<Option<Instant>, Halt> {
        let own = self.down.node.guard(|| Ok(self.stage.deadline()))?;
        Ok(own.into_iter().chain(self.down.push.deadline()?).min())
    }

    fn tick(&mut self, now: Instant) -> Result<(), Halt> {
        self.call(0, |stage, out| match stage.deadline() {
            Some(deadline) if deadline <= now => stage.on_deadline(now, out),
            _ => Ok(()),
        })?;
        self.down.tick(now)
    }
}

/// [`StageLogic`] for items that the node has gathered, such as batches. Each is pushed with the
/// number of inputs that it stands for in the account.
pub(crate) struct Grouped<S, U, D: Push<U>>(StageLogic<S, U, D>);

impl<S, U, D: Push<U>> Grouped<S, U, D> {
    pub(crate) fn new(stage: S, down: D, node: NodeContext) -> Self {
        let down = Downstream::new(node, down, Outputs::All);
        Self(StageLogic { stage, down })
    }
}

impl<T, U: 'static, S: Stage<T, Out = U>, D: Push<U>> Push<(T, u64)> for Grouped<S, U, D> {
    #[inline]
    fn push(&mut self, (item, inputs): (T, u64)) -> Result<(), Halt> {
        // The call counts only the outputs beyond its inputs.
        bump(&self.0.down.node.state().surplus, inputs);
        self.0.call(inputs, |stage, out| stage.process(item, out))
    }

    fn finish(&mut self) -> Result<(), Halt> {
        Push::<T>::finish(&mut self.0)
    }

    #[inline]
    fn deadline(&self) -> Result<Option<Instant>, Halt> {
        Push::<T>::deadline(&self.0)
    }

    fn tick(&mut self, now: Instant) -> Result<(), Halt> {
        Push::<T>::tick(&mut self.0, now)
    }
}

/// A stage's output during one call. It remembers a halt, which [`Output::push`] cannot return.
struct StageOutput<'a, D> {
    down: &'a mut D,
    node: &'a NodeContext,
    made: u64,
    /// What `made` was when `down` halted.
    halted_at: Option<u64>,
}

impl<D> StageOutput<'_, D> {
    /// An item that a full edge hands back is still the stage's, so it does not count as made.
    #[inline]
    fn offer<T>(&mut self, item: T, max_wait: MaxWait) -> Result<Sent, SendError<T>>
    where
        D: Push<T>,
    {
        let outcome = match self.halted_at {
            Some(_) => Ok(Err(SendError::Closed(item))),
            None => self.down.offer(item, max_wait),
        };
        if !matches!(outcome, Ok(Err(SendError::Full(_) | SendError::Timeout(_)))) {
            self.made += 1;
        }
        if matches!(outcome, Err(Halt) | Ok(Err(SendError::Closed(_)))) {
            self.halted_at.get_or_insert(self.made);
        }
        // A fused node that halts has taken the item all the same.
        outcome.unwrap_or(Ok(Sent::Enqueued))
    }
}

impl<T, D: Push<T>> Output<T> for StageOutput<'_, D> {
    #[inline(always)]
    fn push(&mut self, item: T) {
        self.made += 1;
        if self.halted_at.is_none() && self.down.push(item).is_err() {
            self.halted_at = Some(self.made);
        }
    }

    fn try_push(&mut self, item: T) -> Result<Sent, SendError<T>> {
        self.offer(item, MaxWait::Zero)
    }

    fn push_timeout(&mut self, item: T, timeout: Duration) -> Result<Sent, SendError<T>> {
        self.offer(item, MaxWait::Within(timeout))
    }

    fn is_closed(&self) -> bool {
        self.halted_at.is_some()
    }

    #[inline]
    fn context(&self) -> Context<'_> {
        Context(Some(self.node))
    }
}

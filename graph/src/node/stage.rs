//! A [`Stage`] as a node.

use std::{fmt, time::Instant};

use crate::{
    Flow, Output, Stage, StageError, Upstream,
    build::{Compiler, Input, NodeKind, Topology},
    ring::Producers,
    run::{Halt, NodeContext, Push},
    stage::Context,
};

impl<T: Send + 'static, C: Upstream<Item = T>> Flow<T, C> {
    /// Adds a node that runs `stage`.
    pub fn stage<S>(self, name: impl Into<String>, stage: S) -> Flow<S::Out, Then<C, S>>
    where
        S: Stage<T, Out: Send + 'static>,
    {
        let draft = self.draft.clone();
        let node = draft.node(name, NodeKind::Stage);
        let input = draft.input(node, self);
        draft.output(
            node,
            Topology::ONLY_PORT,
            Producers::One,
            Then { input, stage },
        )
    }
}

/// The chain `C` followed by the stage `S`.
pub struct Then<C, S> {
    pub(super) input: Input<C>,
    pub(super) stage: S,
}

impl<C: Upstream, S: Stage<C::Item, Out: Send + 'static>> Upstream for Then<C, S> {
    type Item = S::Out;

    fn fuse(self, down: impl Push<S::Out>, compiler: &mut Compiler) {
        let logic = StageLogic {
            stage: self.stage,
            down,
            node: compiler.context(self.input.node),
        };
        self.input.attach(logic, compiler);
    }
}

impl<C, S> fmt::Debug for Then<C, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Then").finish_non_exhaustive()
    }
}

/// A stage, and everything that runs after it on the same thread.
struct StageLogic<S, D> {
    stage: S,
    down: D,
    node: NodeContext,
}

impl<S, D> StageLogic<S, D> {
    #[inline]
    fn call(
        &mut self,
        method: impl FnOnce(&mut S, &mut Downstream<'_, D>) -> Result<(), StageError>,
    ) -> Result<(), Halt> {
        let mut out = Downstream {
            down: &mut self.down,
            node: &self.node,
            state: Ok(()),
        };
        self.node.guard(|| method(&mut self.stage, &mut out))?;
        out.state
    }
}

impl<T, S: Stage<T>, D: Push<S::Out>> Push<T> for StageLogic<S, D> {
    #[inline]
    fn push(&mut self, item: T) -> Result<(), Halt> {
        self.call(|stage, out| stage.process(item, out))
    }

    fn finish(&mut self) -> Result<(), Halt> {
        self.call(|stage, out| stage.finish(out))?;
        self.down.finish()
    }

    #[inline]
    fn deadline(&self) -> Result<Option<Instant>, Halt> {
        let own = self.node.guard(|| Ok(self.stage.deadline()))?;
        Ok(own.into_iter().chain(self.down.deadline()?).min())
    }

    fn tick(&mut self, now: Instant) -> Result<(), Halt> {
        self.call(|stage, out| match stage.deadline() {
            Some(deadline) if deadline <= now => stage.on_deadline(now, out),
            _ => Ok(()),
        })?;
        self.down.tick(now)
    }
}

/// A stage's output. It remembers a halt, which [`Output::push`] has no way to return.
struct Downstream<'a, D> {
    down: &'a mut D,
    node: &'a NodeContext,
    state: Result<(), Halt>,
}

impl<T, D: Push<T>> Output<T> for Downstream<'_, D> {
    #[inline]
    fn push(&mut self, item: T) {
        if self.state.is_ok() {
            self.state = self.down.push(item);
        }
    }

    fn is_closed(&self) -> bool {
        self.state.is_err()
    }

    #[inline]
    fn context(&self) -> Context<'_> {
        Context(Some(self.node))
    }
}

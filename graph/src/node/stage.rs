//! A [`Stage`] as a node.

use std::fmt;

use super::StageLogic;
use crate::{
    Flow, Stage, Upstream,
    build::{Compiler, Input, NodeKind, Topology},
    ring::Producers,
    run::Push,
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
            Then::new(input, stage),
        )
    }
}

impl<T, C, S> Flow<T, Then<C, S>> {
    /// Fails the build if a setting of this stage has a problem.
    pub(crate) fn refused_if(self, problem: Option<(&'static str, String)>) -> Self {
        if let Some((setting, problem)) = problem {
            self.draft.invalid(self.chain.input.node, setting, problem);
        }
        self
    }
}

/// The chain `C` followed by the stage `S`.
pub struct Then<C, S> {
    input: Input<C>,
    stage: S,
}

impl<C, S> Then<C, S> {
    pub(crate) fn new(input: Input<C>, stage: S) -> Self {
        Self { input, stage }
    }
}

impl<C: Upstream, S: Stage<C::Item, Out: Send + 'static>> Upstream for Then<C, S> {
    type Item = S::Out;

    fn fuse(self, down: impl Push<S::Out>, compiler: &mut Compiler) {
        let node = compiler.context(self.input.node);
        let logic = StageLogic::new(self.stage, down, node);
        self.input.attach(logic, compiler);
    }
}

impl<C, S> fmt::Debug for Then<C, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Then").finish_non_exhaustive()
    }
}

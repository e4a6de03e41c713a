//! A [`Stage`] as a node, and the methods that add the usual ones.

use std::{fmt, hash::Hash};

use super::logic::StageLogic;
use crate::{
    build::{Compiler, Flow, Input, NodeId, Upstream},
    plan::NodeKind,
    port::Push,
    stage::{Filter, FlatMap, Keyed, Keys, Map, Stage},
};

impl<T: Send + 'static, C: Upstream<Item = T>> Flow<T, C> {
    /// Adds a node that runs `stage`.
    pub fn stage<S>(self, name: impl Into<String>, stage: S) -> Flow<S::Out, Then<C, S>>
    where
        S: Stage<T, Out: Send + 'static>,
    {
        let (draft, input) = self.lead_into(name, NodeKind::Stage);
        draft.output(input.node, Then::new(input, stage))
    }

    /// Adds a stage that replaces each item with what `convert` makes of it.
    pub fn map<U, F>(self, name: impl Into<String>, convert: F) -> Flow<U, Then<C, Map<F>>>
    where
        U: Send + 'static,
        F: FnMut(T) -> U + Send + 'static,
    {
        self.stage(name, Map::new(convert))
    }

    /// Adds a stage that passes on the items for which `keep` is true.
    pub fn filter<F>(self, name: impl Into<String>, keep: F) -> Flow<T, Then<C, Filter<F>>>
    where
        F: FnMut(&T) -> bool + Send + 'static,
    {
        self.stage(name, Filter::new(keep))
    }

    /// Adds a stage that replaces each item with all that `expand` makes of it. Return an `Option`
    /// to filter and map at once.
    pub fn flat_map<I, F>(
        self,
        name: impl Into<String>,
        expand: F,
    ) -> Flow<I::Item, Then<C, FlatMap<F>>>
    where
        I: IntoIterator<Item: Send + 'static>,
        F: FnMut(T) -> I + Send + 'static,
    {
        self.stage(name, FlatMap::new(expand))
    }

    /// Adds a [`Keyed`] stage, which calls `update` with each item and the state of its `key`.
    ///
    /// The build fails if `keys` allows none.
    #[expect(clippy::type_complexity, reason = "the chain's type is what fuses it")]
    pub fn map_keyed<K, S, U, G, F>(
        self,
        name: impl Into<String>,
        keys: Keys,
        key: G,
        update: F,
    ) -> Flow<U, Then<C, Keyed<K, S, G, F>>>
    where
        K: Hash + Eq + Send + 'static,
        S: Send + 'static,
        U: Send + 'static,
        G: FnMut(&T) -> K + Send + 'static,
        F: FnMut(&mut Option<S>, T) -> U + Send + 'static,
    {
        let (draft, input) = self.lead_into(name, NodeKind::Stage);
        if keys.limit == 0 {
            draft.invalid(input.node, "key limit", "is 0; use at least 1".to_owned());
        }
        draft.output(input.node, Then::new(input, Keyed::new(keys, key, update)))
    }
}

/// The chain `C` followed by the stage `S`.
pub struct Then<C, S> {
    input: Input<C>,
    stage: S,
    /// The node that its failures are reported under.
    blamed: NodeId,
}

impl<C, S> Then<C, S> {
    pub(crate) fn new(input: Input<C>, stage: S) -> Self {
        let blamed = input.node;
        Self {
            input,
            stage,
            blamed,
        }
    }

    /// Has its failures reported under the name of `whole`, of which this stage is a part.
    pub(crate) fn blaming(mut self, whole: NodeId) -> Self {
        self.blamed = whole;
        self
    }
}

impl<C: Upstream, S: Stage<C::Item, Out: Send + 'static>> Upstream for Then<C, S> {
    type Item = S::Out;

    fn fuse(self, down: impl Push<S::Out>, compiler: &mut Compiler) {
        let node = compiler.part_of(self.input.node, self.blamed);
        let logic = StageLogic::new(self.stage, down, node);
        self.input.attach(logic, compiler);
    }
}

impl<C, S> fmt::Debug for Then<C, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Then").finish_non_exhaustive()
    }
}

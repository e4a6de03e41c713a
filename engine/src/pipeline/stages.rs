//! The graph's stages, lifted over chunks.
//!
//! A stage here makes all its outputs of an item before it takes the next. So when a chunk commits,
//! no stage still owes anything for it.

use braidway_graph::route::MAX_BRANCHES;
use braidway_graph::stage::{Filter, FlatMap, Map, TryMap};
use braidway_graph::{Output, Parallel, Stage, StageError};

use super::PartKind;
use super::Pipeline;
use super::chunk::Chunk;
use crate::BoxError;

const NO_TIMERS: &str = "wants a timer, and a crash would lose what it keeps until then; \
                         use `aggregate`, whose state commits with the items";

/// The promise that a [`Stage`] keeps nothing between items that its results depend on.
///
/// After a crash a pipeline resumes with new stages, and other processes have their own. So a stage
/// may keep a cache or a connection, but no items, running totals or timers, and its
/// [`Stage::finish`] is never called. Keyed state and windows do not compile:
///
/// ```compile_fail,E0277
/// use braidway::graph::stage::{Keyed, Keys};
///
/// fn count(words: braidway::Pipeline<String>) -> braidway::Pipeline<u64> {
///     let next = |seen: &mut Option<u64>, _| *seen.insert(seen.unwrap_or(0) + 1);
///     words.stage("count", Keyed::new(Keys::at_most(100), String::clone, next))
/// }
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` may keep state between items, which a crash would lose",
    label = "a pipeline resumes with a new stage, after the items that it has committed",
    note = "for state by key or by window, use `Pipeline::aggregate`, which commits it with the items",
    note = "if this stage of yours keeps no items, totals or timers, implement `Stateless` for it"
)]
pub trait Stateless {}

impl<F> Stateless for Map<F> {}
impl<F> Stateless for TryMap<F> {}
impl<F> Stateless for Filter<F> {}
impl<F> Stateless for FlatMap<F> {}

impl<T: Send + 'static> Pipeline<T> {
    /// Changes each item.
    pub fn map<U: Send + 'static>(
        self,
        name: &str,
        map: impl FnMut(T) -> U + Send + 'static,
    ) -> Pipeline<U> {
        self.stage(name, Map::new(map))
    }

    /// Changes each item, or rejects it with the error as the reason.
    pub fn try_map<U: Send + 'static, E: Into<BoxError>>(
        self,
        name: &str,
        map: impl FnMut(T) -> Result<U, E> + Send + 'static,
    ) -> Pipeline<U> {
        self.stage(name, TryMap::new(map))
    }

    /// Keeps the items for which `keep` is true. The others are counted, and not stored.
    pub fn filter(self, name: &str, keep: impl FnMut(&T) -> bool + Send + 'static) -> Self {
        self.stage(name, Filter::new(keep))
    }

    /// Replaces each item with all that `expand` makes of it. Those beyond the first count as
    /// added, and an item that makes none as filtered.
    ///
    /// The run stops if one chunk grows past 4,194,304 items or, for wide items, 512 MiB.
    pub fn flat_map<I: IntoIterator<Item: Send + 'static>>(
        self,
        name: &str,
        expand: impl FnMut(T) -> I + Send + 'static,
    ) -> Pipeline<I::Item> {
        self.stage(name, FlatMap::new(expand))
    }

    /// Adds a stage of your own. An error rejects the item, and withdraws what was made of it.
    /// Its outputs are counted and limited like those of [`Self::flat_map`].
    pub fn stage<S>(mut self, name: &str, stage: S) -> Pipeline<S::Out>
    where
        S: Stage<T, Out: Send + 'static> + Stateless,
    {
        let lifted = self.lift(name, stage);
        Pipeline::at(self.plan, self.graph, self.flow.stage(name, lifted).boxed())
    }

    /// Shares the chunks among `copies` clones of `stage`, each on a thread of its own.
    pub fn parallel<S>(mut self, name: &str, copies: usize, stage: S) -> Pipeline<S::Out>
    where
        S: Stage<T, Out: Send + 'static> + Stateless + Clone,
    {
        let lifted = self.lift(name, stage);
        let allowed = copies.clamp(1, MAX_BRANCHES);
        if copies != allowed {
            let problem = format!("has {copies} copies; use from 1 to {MAX_BRANCHES}");
            self.plan.refuse(name, problem);
        }
        self.plan.copies = self.plan.copies.max(allowed);
        let mut options = Parallel::new(allowed);
        if !self.plan.is_in_first_segment() {
            options = options.unordered();
        }
        let flow = self.flow.parallel(name, options, lifted);
        Pipeline::at(self.plan, self.graph, flow)
    }

    /// [`Self::map`] on several threads. See [`Self::parallel`].
    pub fn map_parallel<U: Send + 'static>(
        self,
        name: &str,
        copies: usize,
        map: impl FnMut(T) -> U + Clone + Send + 'static,
    ) -> Pipeline<U> {
        self.parallel(name, copies, Map::new(map))
    }

    fn lift<S: Stage<T>>(&mut self, name: &str, stage: S) -> Lifted<S> {
        self.plan.add(PartKind::Stage, name);
        if stage.deadline().is_some() {
            self.plan.refuse(name, NO_TIMERS);
        }
        let name = name.to_owned();
        Lifted { name, stage }
    }
}

#[derive(Clone)]
struct Lifted<S> {
    name: String,
    stage: S,
}

impl<T, S: Stage<T>> Stage<Chunk<T>> for Lifted<S> {
    type Out = Chunk<S::Out>;

    fn process(
        &mut self,
        chunk: Chunk<T>,
        out: &mut impl Output<Self::Out>,
    ) -> Result<(), StageError> {
        let Self { name, stage } = self;
        if !chunk.ledger.ticket.is_abandoned()
            && let Some(chunk) = chunk.through(name, stage)
        {
            match stage.deadline() {
                None => out.push(chunk),
                Some(_) => chunk.ledger.ticket.refuse(format!("`{name}` {NO_TIMERS}")),
            }
        }
        Ok(())
    }
}

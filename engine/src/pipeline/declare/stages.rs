//! The graph's stages, lifted over chunks.
//!
//! A stage here makes all its outputs of an item before it takes the next. So when a chunk commits,
//! no stage still owes anything for it.

use std::sync::Arc;

use braidway_graph::Stage;
use braidway_graph::route::MAX_BRANCHES;
use braidway_graph::stage::{Filter, FlatMap, Map, TryMap};
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::Pipeline;
use crate::BoxError;
use crate::pipeline::PartKind;
use crate::pipeline::plan::Step;
use crate::pipeline::process::Chunk;

const NO_TIMERS: &str = "wants a timer, and a crash would lose what it keeps until then; \
                         use `keyed`, whose timers commit with the items";

/// The promise that a [`Stage`] keeps nothing between items that its results depend on.
///
/// After a crash a pipeline resumes with new stages, and other processes have their own. So a stage
/// may keep a cache or a connection, but no items, running totals or timers, and its
/// [`Stage::finish`] is never called. The graph's keyed state does not compile, and a pipeline has
/// [its own](Pipeline::keyed):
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
    note = "for state by key or by window, use `Pipeline::keyed` or `Pipeline::window`, which commit it with the items",
    note = "if this stage of yours keeps no items, totals or timers, implement `Stateless` for it"
)]
pub trait Stateless {}

/// # Stages
///
/// A stage is called for several chunks at once, in any process, and again after a crash. So it is
/// `Fn`, and one that would remember its items does not compile:
///
/// ```compile_fail,E0596
/// fn first_of_each(ids: braidway::Pipeline<u64>) -> braidway::Pipeline<u64> {
///     let mut seen = std::collections::HashSet::new();
///     ids.filter("first", move |id| seen.insert(*id))
/// }
/// ```
impl<T: Send + 'static> Pipeline<T> {
    /// Changes each item.
    pub fn map<U: Send + 'static>(
        self,
        name: &str,
        map: impl Fn(T) -> U + Send + Sync + 'static,
    ) -> Pipeline<U> {
        let map = Arc::new(map);
        self.shared(name, move |name, chunk| {
            let map = map.clone();
            chunk.through(name, &mut Map::new(move |item| map(item)))
        })
    }

    /// Changes each item, or rejects it with the error as the reason.
    pub fn try_map<U: Send + 'static, E: Into<BoxError>>(
        self,
        name: &str,
        map: impl Fn(T) -> Result<U, E> + Send + Sync + 'static,
    ) -> Pipeline<U> {
        let map = Arc::new(map);
        self.shared(name, move |name, chunk| {
            let map = map.clone();
            chunk.through(name, &mut TryMap::new(move |item| map(item)))
        })
    }

    /// [`Self::try_map`] with a cache or a buffer, which `init` makes.
    ///
    /// Each thread that is at work has its own, and a crash loses them all. So the results must not
    /// depend on which items it has seen. For state that they do depend on, use [`Self::scan`].
    ///
    /// ```
    /// # use std::collections::HashMap;
    /// # use braidway::{BoxError, Pipeline};
    /// # fn look_up(country: &str) -> Result<u32, BoxError> { Ok(0) }
    /// # fn codes(countries: Pipeline<String>) -> Pipeline<u32> {
    /// countries.try_map_with("code", HashMap::new, |known, country: String| {
    ///     if !known.contains_key(&country) {
    ///         known.insert(country.clone(), look_up(&country)?);
    ///     }
    ///     Ok::<_, BoxError>(known[&country])
    /// })
    /// # }
    /// ```
    pub fn try_map_with<C: Send + 'static, U: Send + 'static, E: Into<BoxError>>(
        self,
        name: &str,
        init: impl Fn() -> C + Send + Sync + 'static,
        map: impl Fn(&mut C, T) -> Result<U, E> + Send + Sync + 'static,
    ) -> Pipeline<U> {
        let (map, idle) = (Arc::new(map), Mutex::new(Vec::new()));
        self.shared(name, move |name, chunk| {
            let stage = idle.lock().pop();
            let mut stage = stage.unwrap_or_else(|| {
                let (mut cache, map) = (init(), map.clone());
                TryMap::new(move |item| map(&mut cache, item))
            });
            let passed = chunk.through(name, &mut stage);
            idle.lock().push(stage);
            passed
        })
    }

    /// Keeps the items for which `keep` is true. The others are counted, and not stored.
    pub fn filter(mut self, name: &str, keep: impl Fn(&T) -> bool + Send + Sync + 'static) -> Self {
        let keep = Arc::new(keep);
        self.plan.may_filter();
        self.shared(name, move |name, chunk| {
            let keep = keep.clone();
            chunk.through(name, &mut Filter::new(move |item: &T| keep(item)))
        })
    }

    /// Replaces each item with all that `expand` makes of it. Those beyond the first count as
    /// added, and an item that makes none as filtered.
    ///
    /// The run stops if one chunk grows past 4,194,304 items or, for wide items, 512 MiB.
    pub fn flat_map<I: IntoIterator<Item: Send + 'static>>(
        mut self,
        name: &str,
        expand: impl Fn(T) -> I + Send + Sync + 'static,
    ) -> Pipeline<I::Item> {
        let expand = Arc::new(expand);
        self.plan.may_filter();
        self.shared(name, move |name, chunk| {
            let expand = expand.clone();
            chunk.through(name, &mut FlatMap::new(move |item| expand(item)))
        })
    }

    /// Adds a stage of your own, which takes one chunk at a time. An error rejects the item, and
    /// withdraws what was made of it. Its outputs are counted and limited like those of
    /// [`Self::flat_map`].
    pub fn stage<S>(mut self, name: &str, stage: S) -> Pipeline<S::Out>
    where
        S: Stage<T, Out: Send + 'static> + Stateless,
    {
        self.plan.may_filter();
        self.copies(name, vec![stage])
    }

    /// Shares the chunks among `copies` clones of `stage`, each on a thread of its own while it works.
    pub fn parallel<S>(mut self, name: &str, copies: usize, stage: S) -> Pipeline<S::Out>
    where
        S: Stage<T, Out: Send + 'static> + Stateless + Clone,
    {
        let copies = self.allow(name, copies);
        self.plan.may_filter();
        self.copies(name, vec![stage; copies])
    }

    /// [`Self::map`] on this many threads, for a function that blocks. Any other stage already runs on
    /// as many as there are cores.
    pub fn map_parallel<U: Send + 'static>(
        mut self,
        name: &str,
        copies: usize,
        map: impl Fn(T) -> U + Clone + Send + 'static,
    ) -> Pipeline<U> {
        let copies = self.allow(name, copies);
        self.copies(name, vec![Map::new(map); copies])
    }

    fn allow(&mut self, name: &str, copies: usize) -> usize {
        let allowed = copies.clamp(1, MAX_BRANCHES);
        if copies != allowed {
            self.plan.refuse(
                name,
                format!("has {copies} copies; use from 1 to {MAX_BRANCHES}"),
            );
        }
        self.plan.copies = self.plan.copies.max(allowed);
        allowed
    }

    fn shared<U: Send + 'static>(
        mut self,
        name: &str,
        step: impl Fn(&str, &mut Chunk) -> Result<(), String> + Send + Sync + 'static,
    ) -> Pipeline<U> {
        self.plan.add(PartKind::Stage, name);
        let name = name.to_owned();
        self.plan
            .push(Step::Stage(Box::new(move |chunk| step(&name, chunk))));
        Pipeline::at(self.plan)
    }

    fn copies<S: Stage<T, Out: Send + 'static>>(
        mut self,
        name: &str,
        stages: Vec<S>,
    ) -> Pipeline<S::Out> {
        self.plan.add(PartKind::Stage, name);
        if stages.iter().any(|stage| stage.deadline().is_some()) {
            self.plan.refuse(name, NO_TIMERS);
        }
        let permits = Arc::new(Semaphore::new(stages.len()));
        let (name, idle) = (name.to_owned(), Mutex::new(stages));
        let step = move |chunk: &mut Chunk| {
            let stage = idle.lock().pop();
            let mut stage = stage.ok_or_else(|| format!("`{name}` was lost in a panic"))?;
            let passed = chunk.through(&name, &mut stage);
            let has_timer = stage.deadline().is_some();
            idle.lock().push(stage);
            match has_timer {
                true => Err(format!("`{name}` {NO_TIMERS}")),
                false => passed,
            }
        };
        self.plan.push(Step::Copies(permits, Box::new(step)));
        Pipeline::at(self.plan)
    }
}

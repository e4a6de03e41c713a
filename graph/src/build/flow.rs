//! An output that is yet to be connected. Each operator adds its own method, in its own file.

use std::{fmt, marker::PhantomData};

use super::{Boxed, Draft, EdgeId, NodeOptions, Upstream};
use crate::{Edge, Overflow};

/// A node's output of `T`s, waiting to be led into the next node.
///
/// Connecting a flow consumes it, so it has exactly one consumer, and of the right type:
///
/// ```compile_fail,E0631
/// let mut graph = braidway_graph::Graph::builder("g");
/// let (_emitter, flow) = graph.source::<u8>("in");
/// flow.sink("out", |text: String| drop(text));
/// ```
///
/// `C` is the chain of stages that leads here. It lets the compiler fuse them into one loop, and
/// [`Self::boxed`] erases it.
#[must_use = "a flow that leads nowhere fails the build"]
pub struct Flow<T, C = Boxed<T>> {
    pub(crate) draft: Draft,
    pub(super) edge: EdgeId,
    pub(super) options: Option<Edge>,
    pub(super) next: NodeOptions,
    pub(crate) chain: C,
    item: PhantomData<fn() -> T>,
}

impl<T, C> Flow<T, C> {
    pub(super) fn new(draft: Draft, edge: EdgeId, chain: C) -> Self {
        Self {
            draft,
            edge,
            options: None,
            next: NodeOptions::default(),
            chain,
            item: PhantomData,
        }
    }

    /// Sets the options of the edge into the next node.
    pub fn edge(mut self, mut options: Edge) -> Self {
        let earlier = self.options.unwrap_or_default().overflow;
        if matches!(earlier, Overflow::Coalesce | Overflow::Redirect) {
            options.overflow = self.sole_policy(earlier, options.overflow);
        }
        self.options = Some(options);
        self
    }

    /// Keeps the ring into the next node, which reads it in a loop of its own.
    #[cfg(feature = "tokio")]
    pub(crate) fn unfused(mut self) -> Self {
        self.options = Some(self.options.unwrap_or_default().unfused());
        self
    }

    pub(super) fn map_chain<D>(self, wrap: impl FnOnce(C) -> D) -> Flow<T, D> {
        Flow {
            options: self.options,
            next: self.next,
            ..Flow::new(self.draft, self.edge, wrap(self.chain))
        }
    }
}

impl<T: Send + 'static, C: Upstream<Item = T>> Flow<T, C> {
    /// Erases the chain's type, so that the flow can be named, stored or merged with another.
    ///
    /// Stages still fuse across this point, by one dynamic call for each item.
    pub fn boxed(self) -> Flow<T> {
        self.map_chain(C::boxed)
    }
}

impl<T, C> fmt::Debug for Flow<T, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Flow")
            .field("options", &self.options)
            .finish_non_exhaustive()
    }
}

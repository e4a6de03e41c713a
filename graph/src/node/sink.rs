//! Sinks: where items leave. A sink runs as a stage that has nothing to pass on.

use std::convert::Infallible;

use crate::{
    Flow, Output, Stage, StageError, Then, Upstream,
    build::NodeKind,
    run::{Halt, Push},
};

impl<T: Send + 'static, C: Upstream<Item = T>> Flow<T, C> {
    /// Ends the flow in a node that gives each item to `consume`.
    pub fn sink(self, name: impl Into<String>, mut consume: impl FnMut(T) + Send + 'static) {
        self.try_sink(name, move |item| {
            consume(item);
            Ok::<(), Infallible>(())
        });
    }

    /// Like [`Self::sink`], but an error from `consume` fails the graph.
    pub fn try_sink<E: Into<StageError>>(
        self,
        name: impl Into<String>,
        consume: impl FnMut(T) -> Result<(), E> + Send + 'static,
    ) {
        let draft = self.draft.clone();
        let chain = Then {
            input: draft.input(draft.node(name, NodeKind::Sink), self),
            stage: Consume(consume),
        };
        draft.defer(move |compiler| chain.fuse(Nowhere, compiler));
    }
}

struct Consume<F>(F);

impl<T, E, F> Stage<T> for Consume<F>
where
    E: Into<StageError>,
    F: FnMut(T) -> Result<(), E> + Send + 'static,
{
    type Out = Infallible;

    #[inline]
    fn process(&mut self, item: T, _: &mut impl Output<Infallible>) -> Result<(), StageError> {
        (self.0)(item).map_err(Into::into)
    }
}

struct Nowhere;

impl Push<Infallible> for Nowhere {
    fn push(&mut self, item: Infallible) -> Result<(), Halt> {
        match item {}
    }
}

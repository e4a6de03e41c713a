//! Sinks: where items leave. A sink runs as a stage that passes on nothing but `()`, once for each
//! item, which is what spares it any counting.

use std::convert::Infallible;

use super::Then;
use crate::{
    build::{Flow, Upstream},
    control::Halt,
    plan::NodeKind,
    port::Push,
    stage::{Context, Output, Stage, StageError},
};

impl<T: Send + 'static, C: Upstream<Item = T>> Flow<T, C> {
    /// Ends the flow in a node that gives each item to `consume`.
    pub fn sink(self, name: impl Into<String>, mut consume: impl FnMut(T) + Send + 'static) {
        self.try_sink(name, move |item| {
            consume(item);
            Ok::<(), Infallible>(())
        });
    }

    /// Like [`Self::sink`], but an error from `consume` fails the node.
    pub fn try_sink<E: Into<StageError>>(
        self,
        name: impl Into<String>,
        mut consume: impl FnMut(T) -> Result<(), E> + Send + 'static,
    ) {
        self.try_sink_with(name, move |item, _| consume(item));
    }

    /// Like [`Self::try_sink`], and `consume` is also given the node's context. A sink that retries
    /// can [sleep](Context::sleep) on it, so that an abort need not wait.
    pub fn try_sink_with<E: Into<StageError>>(
        self,
        name: impl Into<String>,
        consume: impl FnMut(T, Context<'_>) -> Result<(), E> + Send + 'static,
    ) {
        let (draft, input) = self.lead_into(name, NodeKind::Sink);
        let chain = Then::new(input, Consume(consume));
        draft.defer(move |compiler| chain.fuse(Nowhere, compiler));
    }
}

pub(super) struct Consume<F>(pub(super) F);

impl<T, E, F> Stage<T> for Consume<F>
where
    E: Into<StageError>,
    F: FnMut(T, Context<'_>) -> Result<(), E> + Send + 'static,
{
    type Out = ();

    #[inline]
    fn process(&mut self, item: T, out: &mut impl Output<()>) -> Result<(), StageError> {
        (self.0)(item, out.context()).map_err(Into::into)?;
        out.push(());
        Ok(())
    }
}

pub(crate) struct Nowhere;

impl Push<()> for Nowhere {
    #[inline]
    fn push(&mut self, (): ()) -> Result<(), Halt> {
        Ok(())
    }
}

//! One item out for each item in.

use super::{Output, Stage, StageError};
use crate::{Flow, Then, Upstream};

/// Replaces each item with what a function makes of it.
#[derive(Clone, Debug)]
pub struct Map<F>(pub(crate) F);

impl<F> Map<F> {
    /// A stage that applies `convert`.
    pub fn new<In, Out>(convert: F) -> Self
    where
        F: FnMut(In) -> Out,
    {
        Self(convert)
    }
}

impl<In, Out, F: FnMut(In) -> Out + Send + 'static> Stage<In> for Map<F> {
    type Out = Out;

    #[inline]
    fn process(&mut self, item: In, out: &mut impl Output<Out>) -> Result<(), StageError> {
        out.push((self.0)(item));
        Ok(())
    }
}

impl<T: Send + 'static, C: Upstream<Item = T>> Flow<T, C> {
    /// Adds a stage that replaces each item with what `convert` makes of it.
    pub fn map<U, F>(self, name: impl Into<String>, convert: F) -> Flow<U, Then<C, Map<F>>>
    where
        U: Send + 'static,
        F: FnMut(T) -> U + Send + 'static,
    {
        self.stage(name, Map::new(convert))
    }
}

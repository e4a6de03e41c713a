//! One item out for each item in.

use super::{Output, Stage, StageError};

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

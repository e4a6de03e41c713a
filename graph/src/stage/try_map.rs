//! One item out for each item in, or an error.

use super::{Output, Stage, StageError};

/// Replaces each item with what a function makes of it, and returns the function's error as its own.
///
/// Under [`Flow::stage`](crate::Flow::stage) that error fails the node. To set bad items aside and
/// go on, use [`Flow::try_map`](crate::Flow::try_map).
#[derive(Clone, Debug)]
pub struct TryMap<F>(F);

impl<F> TryMap<F> {
    /// A stage that applies `convert`.
    pub fn new<In, Out, E>(convert: F) -> Self
    where
        F: FnMut(In) -> Result<Out, E>,
    {
        Self(convert)
    }
}

impl<In, Out, E, F> Stage<In> for TryMap<F>
where
    E: Into<StageError>,
    F: FnMut(In) -> Result<Out, E> + Send + 'static,
{
    type Out = Out;

    #[inline]
    fn process(&mut self, item: In, out: &mut impl Output<Out>) -> Result<(), StageError> {
        out.push((self.0)(item).map_err(Into::into)?);
        Ok(())
    }
}

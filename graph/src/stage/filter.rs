//! Only some items go on.

use super::{Output, Stage, StageError};

/// Passes on the items that a function approves, and drops the others.
#[derive(Clone, Debug)]
pub struct Filter<F>(F);

impl<F> Filter<F> {
    /// A stage that passes on the items for which `keep` is true.
    pub fn new<T>(keep: F) -> Self
    where
        F: FnMut(&T) -> bool,
    {
        Self(keep)
    }
}

impl<T, F: FnMut(&T) -> bool + Send + 'static> Stage<T> for Filter<F> {
    type Out = T;

    #[inline]
    fn process(&mut self, item: T, out: &mut impl Output<T>) -> Result<(), StageError> {
        if (self.0)(&item) {
            out.push(item);
        }
        Ok(())
    }
}

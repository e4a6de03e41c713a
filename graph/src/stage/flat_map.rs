//! Any number of items out for each item in.

use super::{Output, Stage, StageError};

/// Replaces each item with all that a function makes of it.
///
/// The iterator advances only as fast as its items are taken, and is dropped if the output closes,
/// so it may be of any length.
#[derive(Clone, Debug)]
pub struct FlatMap<F>(F);

impl<F> FlatMap<F> {
    /// A stage that applies `expand`.
    pub fn new<In, I: IntoIterator>(expand: F) -> Self
    where
        F: FnMut(In) -> I,
    {
        Self(expand)
    }
}

impl<In, I: IntoIterator, F: FnMut(In) -> I + Send + 'static> Stage<In> for FlatMap<F> {
    type Out = I::Item;

    #[inline]
    fn process(&mut self, item: In, out: &mut impl Output<I::Item>) -> Result<(), StageError> {
        for part in (self.0)(item) {
            out.push(part);
            if out.is_closed() {
                break;
            }
        }
        Ok(())
    }
}

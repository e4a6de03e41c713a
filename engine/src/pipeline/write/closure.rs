//! A user's own statements, in the transaction that records the progress.

use super::{Items, Sink, SinkContext, Slice};
use crate::{BoxError, Transaction};

/// An async function or closure that [`write_with`](crate::Pipeline::write_with) takes.
///
/// It is implemented for all that fit, and says what `AsyncFnOnce` cannot: that the future is `Send`.
pub trait SinkFn<'a, T: 'a>: FnOnce(&'a mut Transaction, &'a [T]) -> Self::Future {
    /// The future of one call.
    type Future: Future<Output = Result<(), BoxError>> + Send + 'a;
}

impl<'a, T: 'a, F, Fut> SinkFn<'a, T> for F
where
    F: FnOnce(&'a mut Transaction, &'a [T]) -> Fut,
    Fut: Future<Output = Result<(), BoxError>> + Send + 'a,
{
    type Future = Fut;
}

pub(in crate::pipeline) struct Closure<F>(pub F);

impl<T, F> Sink<T> for Closure<F>
where
    T: Send + Sync + 'static,
    F: for<'a> SinkFn<'a, T> + Clone + Send + Sync + 'static,
{
    type Prepared = Items<T>;

    fn prepare(&self, _: &SinkContext, items: &Items<T>) -> Result<Items<T>, BoxError> {
        Ok(items.clone())
    }

    async fn write(
        &self,
        _: &SinkContext,
        tx: &mut Transaction,
        slices: &[Slice<'_, Items<T>>],
    ) -> Result<(), BoxError> {
        for slice in slices {
            let call = self.0.clone()(tx, slice.items());
            call.await?;
        }
        Ok(())
    }
}

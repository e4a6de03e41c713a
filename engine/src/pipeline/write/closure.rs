//! A user's own statements, in the transaction that records the progress.

use std::ops::Range;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::{Sink, Sinks};
use crate::pipeline::batch::{Action, Write};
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

struct Call<F, T> {
    write: F,
    items: Arc<Vec<T>>,
}

impl<F, T: Send + Sync> Write for Call<F, T>
where
    F: for<'a> SinkFn<'a, T> + Clone + Send + Sync,
{
    fn apply<'a>(
        &'a self,
        tx: &'a mut Transaction,
        items: Range<usize>,
    ) -> BoxFuture<'a, Result<(), BoxError>> {
        self.write.clone()(tx, &self.items[items]).boxed()
    }
}

impl<T: Send + Sync + 'static> Sinks<T> {
    pub(in crate::pipeline) fn add_closure<F>(&mut self, name: &str, write: F)
    where
        F: for<'a> SinkFn<'a, T> + Clone + Send + Sync + 'static,
    {
        let sink = Sink::new(move |offer| {
            let (write, items) = (write.clone(), offer.items.clone());
            Ok(Action::Call(Box::new(Call { write, items })))
        });
        self.add(name, sink);
    }
}

//! Async stages.

use std::convert::Infallible;
use std::sync::Arc;

use futures_util::FutureExt;

use super::Pipeline;
use crate::BoxError;
use crate::pipeline::plan::Step;
use crate::pipeline::process::Caller;
use crate::pipeline::{IdempotencyKey, PartKind, SharedCalls};

impl<T: Clone + Send + 'static> Pipeline<T> {
    /// [`Self::try_map_async`] for a call that fails only by timing out or panicking.
    pub fn map_async<U, Fut>(
        self,
        name: &str,
        calls: impl Into<SharedCalls<T>>,
        call: impl Fn(T) -> Fut + Send + Sync + 'static,
    ) -> Pipeline<U>
    where
        U: Send + 'static,
        Fut: Future<Output = U> + Send + 'static,
    {
        self.try_map_async(name, calls, move |item| call(item).map(Ok::<U, Infallible>))
    }

    /// Replaces each item with the result of an async call. `calls` is a concurrency, or
    /// [`Calls`](crate::pipeline::Calls) with a timeout, retries and a rate limit for each process, or
    /// [`SharedCalls`] with limits across processes too.
    ///
    /// Each attempt gets a clone of the item. If the last one fails, or any panics, that item is
    /// rejected. A stop begins no further chunk, and cancels the calls once its [grace](super::Run::grace)
    /// is over. Those of a chunk that had not committed are made again when the run resumes; see
    /// [`Self::chunk_size`].
    ///
    /// An outage rejects nothing and uses up no retry. The call is made again, with growing pauses;
    /// after 15 minutes the run stops, and can be resumed. An error is an outage if it, or one of
    /// its sources, is an [`Outage`](crate::pipeline::Outage), a transient failure of a database, an
    /// admission runtime's [overload](crate::admission::Error::is_overload), or a
    /// [`std::io::Error`] of a connection: refused, reset, aborted, unreachable, not connected or a
    /// broken pipe. To reject the item for such an error, return its text.
    ///
    /// A service that hangs is an outage too. So a call that times out is made again, even without
    /// retries, and its item is rejected if it times out once more although the service has answered
    /// later calls. While it answers none, the calls go one at a time; if three items at most are left
    /// and no more input is awaited, each is rejected at its tenth timeout. A call that has succeeded is
    /// never made again, unless its chunk does not commit.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use braidway::{BoxError, Pipeline, pipeline::Calls};
    /// # async fn look_up(address: String) -> Result<(f64, f64), BoxError> { Ok((0.0, 0.0)) }
    /// # fn locate(addresses: Pipeline<String>) -> Pipeline<(f64, f64)> {
    /// let second = Duration::from_secs(1);
    /// let calls = Calls::new(32).timeout(5 * second).retries(3).rate_limit(200, second);
    /// addresses.durable("to locate").try_map_async("locate", calls, look_up)
    /// # }
    /// ```
    pub fn try_map_async<U, E, Fut>(
        self,
        name: &str,
        calls: impl Into<SharedCalls<T>>,
        call: impl Fn(T) -> Fut + Send + Sync + 'static,
    ) -> Pipeline<U>
    where
        U: Send + 'static,
        E: Into<BoxError> + Send + 'static,
        Fut: Future<Output = Result<U, E>> + Send + 'static,
    {
        self.try_map_async_with_key(name, calls, move |item, _| call(item))
    }

    /// [`Self::try_map_async`] for a call with an effect, which passes on its [`IdempotencyKey`].
    pub fn try_map_async_with_key<U, E, Fut>(
        mut self,
        name: &str,
        calls: impl Into<SharedCalls<T>>,
        call: impl Fn(T, IdempotencyKey) -> Fut + Send + Sync + 'static,
    ) -> Pipeline<U>
    where
        U: Send + 'static,
        E: Into<BoxError> + Send + 'static,
        Fut: Future<Output = Result<U, E>> + Send + 'static,
    {
        self.plan.add(PartKind::Stage, name);
        match Caller::new(name, calls.into(), call).map(Arc::new) {
            Ok(caller) => {
                self.plan.concurrency = self.plan.concurrency.max(Some(caller.concurrency()));
                self.plan.push(Step::Calls(Box::new(move |chunk, ticket| {
                    let caller = caller.clone();
                    Box::pin(async move { caller.call(chunk, ticket).await })
                })));
            }
            Err(invalid) => self.plan.refuse(name, format!("cannot call: {invalid}")),
        }
        Pipeline::at(self.plan)
    }
}

//! Async stages: a task for each item, on the run's runtime.
//!
//! The calls of all chunks queue for one [`Policy`], so those of the next chunk start while the
//! last of this one are still out. A chunk leaves its graph when its calls are spawned, and comes
//! back by a source of the same graph when they have ended.

use std::convert::Infallible;
use std::sync::Arc;

use braidway_graph::concurrent::Policy;
use braidway_store::Process;
use futures_util::FutureExt;
use tokio::sync::oneshot;
use tokio::task::JoinSet;

use super::PartKind;
use super::chunk::{Chunk, Ledger};
use super::origin::Origin;
use super::service::{Failure, Service};
use super::shared::{Member, SharedCalls, Sharing};
use super::work::OUTAGE_LIMIT;
use super::{IdempotencyKey, Pipeline};
use crate::BoxError;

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
    /// [`Calls`](super::Calls) with a timeout, retries and a rate limit for each process, or
    /// [`SharedCalls`] with limits across processes too.
    ///
    /// Each attempt gets a clone of the item. If the last one fails, or any panics, that item is
    /// rejected. A stop cancels the calls, and those of a chunk that had not committed are made
    /// again when the run resumes; see [`Self::chunk_size`].
    ///
    /// An outage rejects nothing and uses up no retry. The call is made again, with growing pauses;
    /// after 15 minutes the run stops, and can be resumed. An error is an outage if it, or one of
    /// its sources, is an [`Outage`](super::Outage), a transient failure of a database, an
    /// admission runtime's [overload](crate::admission::Error::is_overload), or a
    /// [`std::io::Error`] of a connection: refused, reset, aborted, unreachable, not connected or a
    /// broken pipe. To reject the item for such an error, return its text.
    ///
    /// A service that hangs is an outage too. So a call that times out is made again, even without
    /// retries, and its item is rejected only if it times out once more while the service answers
    /// other calls before and after. If no other item is answered, the latest call that succeeded,
    /// in the past hour, is repeated with its key to find that out, and its result is dropped.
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
        let (results, flow) = self.graph.source(format!("(results of {name})"));
        let (policy, sharing) = match settle(calls.into()) {
            Ok(settled) => settled,
            Err(invalid) => {
                self.plan.refuse(name, format!("cannot call: {invalid}"));
                return Pipeline::at(self.plan, self.graph, flow.boxed());
            }
        };
        self.plan.concurrency = self.plan.concurrency.max(Some(policy.concurrency()));

        let ordered = policy.is_ordered() && self.plan.is_in_first_segment();
        let (stage, results) = (Arc::<str>::from(name), Arc::new(results));
        let broker = sharing.as_ref().map(|sharing| sharing.broker.clone());
        let service = Arc::new(Service::new(policy.clone(), sharing, call));
        let mut last = None;
        self.flow.sink(name, move |chunk: Chunk<T>| {
            if chunk.ledger.ticket.is_abandoned() {
                return;
            }
            chunk.ledger.ticket.marker.enter(&stage, chunk.items.len());
            let own_runtime = chunk.ledger.ticket.runtime.clone();
            if let Some(broker) = &broker {
                broker.join(|| Member {
                    store: chunk.ledger.ticket.engine.store().clone(),
                    process: Process::clone(&chunk.ledger.ticket.process),
                    runtime: own_runtime.clone(),
                });
            }
            let runtime = policy.runtime().unwrap_or(&own_runtime);
            let mut tasks = JoinSet::new();
            for (index, (item, origin)) in chunk.items.into_iter().zip(&chunk.origins).enumerate() {
                let key = chunk.ledger.key(&stage, *origin);
                let service = service.clone();
                let called = async move { (index, service.call(item, key).await) };
                tasks.spawn_on(called, runtime);
            }
            let gathered = gather(stage.clone(), tasks, chunk.origins, chunk.ledger);

            // Dropping `turn` lets the next chunk pass, whatever has become of this one.
            let (turn, passed) = oneshot::channel::<Infallible>();
            let (previous, results) = (last.replace(passed).filter(|_| ordered), results.clone());
            own_runtime.spawn(async move {
                let chunk = gathered.await;
                if let Some(previous) = previous {
                    let _ = previous.await;
                }
                if let Some(chunk) = chunk {
                    // A graph that has failed drops the chunk, and the reply then gives the cause.
                    drop(results.send(chunk).await);
                }
                drop(turn);
            });
        });
        Pipeline::at(self.plan, self.graph, flow.boxed())
    }
}

/// What keeps this process's limits, and what keeps the shared ones.
fn settle<T>(calls: SharedCalls<T>) -> Result<(Policy, Option<Sharing<T>>), String> {
    let policy = Policy::new(calls.calls.clone()).map_err(|invalid| invalid.to_string())?;
    let sharing = calls.sharing(policy.concurrency())?;
    Ok((policy, sharing))
}

/// Makes a chunk of the calls' results, or cancels them once nobody waits for it.
async fn gather<U: 'static>(
    stage: Arc<str>,
    mut tasks: JoinSet<(usize, Result<U, Failure>)>,
    origins: Vec<Origin>,
    mut ledger: Ledger,
) -> Option<Chunk<U>> {
    let mut outcomes = Vec::with_capacity(origins.len());
    loop {
        let joined = tokio::select! {
            biased;
            () = ledger.ticket.abandoned() => return None,
            joined = tasks.join_next() => joined,
        };
        match joined {
            Some(Ok((index, Ok(item)))) => outcomes.push((index, Ok(item))),
            Some(Ok((index, Err(Failure::Item(reason))))) => outcomes.push((index, Err(reason))),
            Some(Ok((_, Err(Failure::Service(cause))))) => {
                ledger.ticket.refuse(format!(
                    "`{stage}` met an outage that lasted {} minutes: {cause}; run again to resume",
                    OUTAGE_LIMIT.as_secs() / 60
                ));
                return None;
            }
            Some(Err(lost)) => {
                let reason = format!("`{stage}` lost a call ({lost}); keep its runtime running");
                ledger.ticket.refuse(reason);
                return None;
            }
            None => break,
        }
    }
    ledger.output.enter(&stage, origins.len());
    outcomes.sort_unstable_by_key(|&(index, _)| index);
    let mut chunk = Chunk {
        items: Vec::with_capacity(origins.len()),
        origins: Vec::with_capacity(origins.len()),
        ledger,
    };
    for ((_, outcome), origin) in outcomes.into_iter().zip(origins) {
        match outcome {
            Ok(item) => {
                chunk.items.push(item);
                chunk.origins.push(origin);
            }
            Err(reason) => chunk.ledger.reject(&stage, origin, &reason),
        }
    }
    chunk.ledger.output.pass(&stage, chunk.items.len());
    Some(chunk)
}

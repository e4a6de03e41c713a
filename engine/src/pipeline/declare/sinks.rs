//! Ending a pipeline or a branch at its sinks.

use std::marker::PhantomData;

use futures_util::FutureExt;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Complete, Pipeline};
use crate::pipeline::plan::{Plan, Step};
use crate::pipeline::write::{AGGREGATION, Aggregation, AnySink, Closure, prepare};
use crate::pipeline::{Account, PartKind, Sink, SinkFn};
use crate::{BoxError, Transaction};

/// An async function or closure that [`on_finish`](Pipeline::on_finish) takes.
///
/// It is implemented for all that fit, and says what `AsyncFnOnce` cannot: that the future is `Send`.
pub trait FinishFn<'a>: FnOnce(&'a mut Transaction, Account) -> Self::Future {
    /// The future of one call.
    type Future: Future<Output = Result<(), BoxError>> + Send + 'a;
}

impl<'a, F, Fut> FinishFn<'a> for F
where
    F: FnOnce(&'a mut Transaction, Account) -> Fut,
    Fut: Future<Output = Result<(), BoxError>> + Send + 'a,
{
    type Future = Fut;
}

impl<T: Send + Sync + 'static, State> Pipeline<T, State> {
    /// Writes each item to a table, the job queue, a file or another system. See [`Sink`].
    ///
    /// Sinks write to the database in the order of their declaration, so put a parent's table first.
    pub fn write(self, name: &str, sink: impl Sink<T>) -> Pipeline<T, Complete> {
        let Self {
            mut plan, sinks, ..
        } = self;
        plan.add(PartKind::Sink, name);
        plan.sinks.push(<dyn AnySink>::new(name, sink));
        Pipeline {
            plan,
            sinks: sinks.start..sinks.end + 1,
            state: PhantomData,
        }
    }

    /// Calls `write` with each chunk of items, and the transaction that records the progress.
    ///
    /// What it writes in that transaction happens exactly once. The call itself may be repeated,
    /// so an effect elsewhere happens at least once. It follows the sinks before it, and gets the
    /// chunks in source order. After a deadlock or an outage
    /// the commit is tried again. If it panics, or returns the database's refusal of its data, it is
    /// called with parts of the chunk until the [item at fault](Sink#refused-items) is found. Any
    /// other error stops the run. So does leaving the transaction idle for
    /// [`Transaction::IDLE_LIMIT`], time after time.
    pub fn write_with<F>(self, name: &str, write: F) -> Pipeline<T, Complete>
    where
        F: AsyncFnOnce(&mut Transaction, &[T]) -> Result<(), BoxError>,
        F: for<'a> SinkFn<'a, T> + Clone + Send + Sync + 'static,
    {
        self.write(name, Closure(write))
    }

    /// Folds each item into the state of its key, exactly once. [`Engine::aggregate`](crate::Engine::aggregate) reads the states.
    ///
    /// This is a sink, whose commits take turns; [`scan`](Self::scan) passes items on, and shares its keys
    /// among processes. A key's state begins as `A::default()`, commits with each chunk, and is kept
    /// until it is [dropped](crate::Engine::drop_state) or the run is deleted. Items come in source order.
    ///
    /// Both functions run inside the transaction, again if that is repeated, so keep them quick and
    /// free of effects. An item is rejected if either panics, if its key is over 1 KiB as JSON, or
    /// if it takes its state past 16 MiB.
    ///
    /// ```
    /// # use braidway::{Engine, Pipeline};
    /// # use futures_util::TryStreamExt;
    /// # struct Order { country: String, cents: i64 }
    /// # async fn sum(orders: Pipeline<Order>, engine: Engine) -> Result<(), braidway::Error> {
    /// let add = |cents: &mut i64, order: &Order| *cents += order.cents;
    /// let pipeline = orders.aggregate("revenue", |order| order.country.clone(), add);
    /// if let Some(run) = pipeline.run(&engine).await?.run {
    ///     let revenue: Vec<(String, i64)> = engine.aggregate(run, "revenue").try_collect().await?;
    /// }
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// A state must read back as it was written, like an item on a [durable edge](Self::durable). A field
    /// with `#[serde(skip)]` is lost at each commit.
    pub fn aggregate<K, A>(
        self,
        name: &str,
        key: impl Fn(&T) -> K + Send + Sync + 'static,
        fold: impl Fn(&mut A, &T) + Send + Sync + 'static,
    ) -> Pipeline<T, Complete>
    where
        K: Serialize,
        A: Default + Serialize + DeserializeOwned + 'static,
    {
        let mut pipeline = self.write(name, Aggregation::new(key, fold));
        let Plan { parts, fits, .. } = &mut pipeline.plan;
        parts.last_mut().expect("it has been added").state = Some(AGGREGATION.to_owned());
        fits.push((name.to_owned(), Aggregation::<T, A>::FIT));
        pipeline
    }
}

impl<T: Send + Sync + 'static> Pipeline<T, Complete> {
    /// Calls `finish` with the transaction that finishes a run, and the run's account.
    ///
    /// What it writes there is seen together with the run's end, and after a replaced table's new
    /// rows. An error fails the run, and undoes both. A run that has read more, or has retried its
    /// rejects, finishes again.
    ///
    /// ```
    /// # use braidway::{Pipeline, Table, pipeline::Complete};
    /// # fn store(orders: Pipeline<serde_json::Value>) -> Pipeline<serde_json::Value, Complete> {
    /// orders.write("store", Table::named("orders")).on_finish(async |tx, account| {
    ///     let note = tx.query("INSERT INTO loads (rejects) VALUES ($1)");
    ///     note.bind(account.rejected as i64).execute().await?;
    ///     Ok(())
    /// })
    /// # }
    /// ```
    pub fn on_finish<F>(mut self, finish: F) -> Self
    where
        F: AsyncFnOnce(&mut Transaction, Account) -> Result<(), BoxError>,
        F: for<'a> FinishFn<'a> + Clone + Send + Sync + 'static,
    {
        self.plan.finishers.push(Box::new(move |tx, account| {
            finish.clone()(tx, account).boxed()
        }));
        self
    }

    /// Adds the step in which its sinks take the items.
    pub(super) fn close(self) -> Plan {
        let Self {
            mut plan, sinks, ..
        } = self;
        plan.push(Step::Sinks(sinks, prepare::<T>));
        plan
    }
}

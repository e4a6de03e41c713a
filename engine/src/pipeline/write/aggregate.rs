//! Keyed aggregation, as a sink whose state lives in the database.
//!
//! A commit locks its keys in order, folds its items into their stored states, and writes those
//! back. So commits side by side take turns at a key, and no process keeps any state.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use braidway_store::{Access, States, Store};
use futures_util::future::BoxFuture;
use futures_util::{Stream, TryStreamExt, stream};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Sink;
use crate::pipeline::batch::{Action, Unwritable, Write};
use crate::pipeline::payload::{decode, encode};
use crate::pipeline::seal::{seal_under, unseal_under};
use crate::pipeline::{Complete, Pipeline, RunId};
use crate::{BoxError, Engine, Error, Transaction};

/// PostgreSQL cannot index much more than twice this.
const MAX_KEY: usize = 1024;
const MAX_STATE: usize = 16 * 1024 * 1024;

const DAMAGED: &str = "is damaged; restore its row in `braidway_aggregate` from a backup, \
                       or remove what was loaded and delete the run";

/// The keys that one query reads.
const PAGE: u32 = 1000;

impl<T: Send + Sync + 'static, State> Pipeline<T, State> {
    /// Folds each item into the state of its key, exactly once. [`Engine::aggregate`] reads the states.
    ///
    /// This is a sink. A key's state begins as `A::default()`, commits with each chunk, and is kept
    /// until the run is deleted. For windows, put the window in the key. Items come in no fixed
    /// order after a durable edge, unless the pipeline is [`in_source_order`](Self::in_source_order).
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
        let aggregation = Arc::new(Aggregation {
            name: name.to_owned(),
            key: Box::new(move |item| serde_json::to_string(&key(item))),
            fold: Box::new(fold),
        });
        let sink = Sink::new(move |offer| {
            Ok(Action::Call(Box::new(Folding {
                aggregation: aggregation.clone(),
                store: offer.ledger.ticket.engine.store().clone(),
                run: offer.ledger.ticket.run,
                items: offer.items.clone(),
            })))
        });
        self.write(name, sink)
    }
}

type Key<T> = dyn Fn(&T) -> serde_json::Result<String> + Send + Sync;
type Fold<T, A> = dyn Fn(&mut A, &T) + Send + Sync;

struct Aggregation<T, A> {
    name: String,
    key: Box<Key<T>>,
    fold: Box<Fold<T, A>>,
}

impl<T, A: Default + Serialize + DeserializeOwned> Aggregation<T, A> {
    fn group<'a>(&self, items: &'a [T]) -> Result<BTreeMap<String, Vec<&'a T>>, String> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for item in items {
            let key = (self.key)(item).map_err(|error| format!("its key is not JSON: {error}"))?;
            if key.len() > MAX_KEY {
                return Err(format!("its key is over {MAX_KEY} bytes; use a hash of it"));
            }
            groups.entry(key).or_default().push(item);
        }
        Ok(groups)
    }

    fn fold(&self, mut state: A, items: &[&T]) -> Result<Vec<u8>, String> {
        items.iter().for_each(|item| (self.fold)(&mut state, item));
        let mut bytes = Vec::new();
        encode(&state, &mut bytes)?;
        if bytes.len() > MAX_STATE {
            return Err(format!("it takes its key's state past {MAX_STATE} bytes"));
        }
        Ok(bytes)
    }
}

/// An aggregation with one chunk's items.
struct Folding<T, A> {
    aggregation: Arc<Aggregation<T, A>>,
    store: Store,
    run: RunId,
    items: Arc<Vec<T>>,
}

impl<T: Send + Sync, A: Default + Serialize + DeserializeOwned> Write for Folding<T, A> {
    fn apply<'a>(
        &'a self,
        tx: &'a mut Transaction,
        items: Range<usize>,
    ) -> BoxFuture<'a, Result<(), BoxError>> {
        Box::pin(async move {
            let (aggregation, name) = (&*self.aggregation, &self.aggregation.name);
            let groups = aggregation.group(&self.items[items]).map_err(Unwritable)?;
            let mut session = self.store.join(tx)?;
            let keys = Vec::from_iter(groups.keys().cloned());
            let mut states: States = session.lock_states(self.run, name, keys).await?;
            for (key, stored) in &mut states {
                let damaged = || format!("key {key} of aggregation `{name}` {DAMAGED}");
                let unseal = |sealed| unseal_under(key, sealed).ok_or_else(damaged);
                let bytes = stored.as_deref().map(unseal).transpose()?;
                let state = bytes.map(decode).transpose().map_err(|error| {
                    format!(
                        "the state of key {key} no longer fits its type ({error}); \
                         restore the type, or give new fields a default"
                    )
                })?;
                let folded = aggregation.fold(state.unwrap_or_default(), &groups[key]);
                *stored = Some(seal_under(key, folded.map_err(Unwritable)?));
            }
            Ok(session.save_states(self.run, name, &states).await?)
        })
    }
}

impl Engine {
    /// The keys and states of a run's [aggregation](Pipeline::aggregate), ordered by the keys' JSON.
    ///
    /// They are read 1,000 at a time, so while the run goes on, later keys may be more up to date.
    /// An aggregation that no item has reached is empty.
    pub fn aggregate<K: DeserializeOwned, A: DeserializeOwned>(
        &self,
        run: RunId,
        name: &str,
    ) -> impl Stream<Item = Result<(K, A), Error>> {
        let page = move |after: String| async move {
            let mut session = self.store().session(Access::Read).await?;
            let rows = session.states(run, name, &after, PAGE).await?;
            let last = rows.last().map(|(key, _)| key.clone());
            let entries = rows.into_iter().map(move |(key, state)| {
                let what = || format!("key {key} of aggregation `{name}`");
                let unfit = |error: &dyn std::error::Error| {
                    Error::invalid(what(), format!("does not fit the types asked for: {error}"))
                };
                let state =
                    unseal_under(&key, &state).ok_or_else(|| Error::invalid(what(), DAMAGED))?;
                let key = serde_json::from_str(&key).map_err(|error| unfit(&error))?;
                Ok((key, decode(state).map_err(|error| unfit(&error))?))
            });
            Ok::<_, Error>(last.map(|last| (stream::iter(entries), last)))
        };
        stream::try_unfold(String::new(), page).try_flatten()
    }
}

//! Keyed aggregation, as a sink whose state lives in the database.
//!
//! A commit locks its keys in order, folds its items into their stored states, and writes those
//! back. So commits side by side take turns at a key, and no process keeps any state.

use std::collections::BTreeMap;

use braidway_store::Access;
use futures_util::{Stream, StreamExt};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Items, Sink, SinkContext, Slice};
use crate::checksum;
use crate::pipeline::RunId;
use crate::pipeline::paging::paged;
use crate::pipeline::process::{MessagePack, decode, encode};
use crate::round_trip;
use crate::{BoxError, Engine, Error, Transaction};

/// PostgreSQL cannot index much more than twice this.
const MAX_KEY: usize = 1024;
const MAX_STATE: usize = 16 * 1024 * 1024;

const DAMAGED: &str = "is damaged; restore its row in `braidway_aggregate` from a backup, \
                       or remove what was loaded and delete the run";

/// The keys that one query reads.
const PAGE: u32 = 1000;

type Key<T> = dyn Fn(&T) -> serde_json::Result<String> + Send + Sync;
type Fold<T, A> = dyn Fn(&mut A, &T) + Send + Sync;

pub(in crate::pipeline) struct Aggregation<T, A> {
    key: Box<Key<T>>,
    fold: Box<Fold<T, A>>,
}

/// Items, and the key of each as JSON.
pub(in crate::pipeline) struct Keyed<T> {
    items: Items<T>,
    keys: Vec<String>,
}

/// An item, by its slice and its index.
type Member<'a, T> = (&'a Slice<'a, Keyed<T>>, usize);

impl<T, A: Default + Serialize + DeserializeOwned> Aggregation<T, A> {
    pub(in crate::pipeline) fn new<K: Serialize>(
        key: impl Fn(&T) -> K + Send + Sync + 'static,
        fold: impl Fn(&mut A, &T) + Send + Sync + 'static,
    ) -> Self {
        Self {
            key: Box::new(move |item| serde_json::to_string(&key(item))),
            fold: Box::new(fold),
        }
    }

    /// Folds `members` into the encoded `state`. If the result cannot be stored, it goes by halves,
    /// and refuses the items at fault. It fails if a state cannot be read, or would read back as another.
    fn fold(&self, state: &mut Option<Vec<u8>>, members: &[Member<'_, T>]) -> Result<(), String> {
        let decoded = state.as_deref().map(decode::<A>).transpose();
        let outdated = |error| {
            format!(
                "it no longer fits its type ({error}); restore the type, or give new fields a default"
            )
        };
        let mut folded = decoded.map_err(outdated)?.unwrap_or_default();
        for (slice, index) in members {
            (self.fold)(&mut folded, &slice.prepared.items[*index]);
        }
        match (storable(&folded), members) {
            (Ok(bytes), _) => {
                round_trip::check::<A, MessagePack>(&folded, &bytes, &mut Vec::new())?;
                *state = Some(bytes);
            }
            (Err(reason), [(slice, index)]) => slice.refuse(*index, reason),
            (Err(_), _) => {
                let (first, second) = members.split_at(members.len() / 2);
                self.fold(state, first)?;
                self.fold(state, second)?;
            }
        }
        Ok(())
    }
}

fn storable(state: impl Serialize) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    encode(&state, &mut bytes)?;
    if bytes.len() > MAX_STATE {
        return Err(format!("it takes its key's state past {MAX_STATE} bytes"));
    }
    Ok(bytes)
}

impl<T, A> Sink<T> for Aggregation<T, A>
where
    T: Send + Sync + 'static,
    A: Default + Serialize + DeserializeOwned + 'static,
{
    type Prepared = Keyed<T>;

    fn prepare(&self, _: &SinkContext, items: &Items<T>) -> Result<Keyed<T>, BoxError> {
        let mut keys = Vec::with_capacity(items.len());
        for (index, item) in items.iter().enumerate() {
            match (self.key)(item) {
                Ok(key) if key.len() <= MAX_KEY => keys.push(key),
                Ok(_) => {
                    let reason = format!("its key is over {MAX_KEY} bytes; use a hash of it");
                    items.refuse(index, reason);
                }
                Err(error) => items.refuse(index, format!("its key is not JSON: {error}")),
            }
        }
        let items = items.clone();
        Ok(Keyed { items, keys })
    }

    async fn write(
        &self,
        context: &SinkContext,
        tx: &mut Transaction,
        slices: &[Slice<'_, Keyed<T>>],
    ) -> Result<(), BoxError> {
        let mut groups = BTreeMap::<&str, Vec<Member<'_, T>>>::new();
        for slice in slices {
            for index in slice.range.clone() {
                let group = groups.entry(&slice.prepared.keys[index]).or_default();
                group.push((slice, index));
            }
        }
        let (run, name) = (context.run(), context.name());
        let mut session = context.engine().store().join(tx)?;
        let keys = Vec::from_iter(groups.keys().map(|&key| key.to_owned()));
        let mut states = session.sinks().lock_states(run, name, keys).await?;
        for (key, stored) in &mut states {
            let damaged = || format!("key {key} of aggregation `{name}` {DAMAGED}");
            let verify = |checksummed| {
                checksum::verify_keyed(key.as_bytes(), checksummed).ok_or_else(damaged)
            };
            let mut state = stored.as_deref().map(verify).transpose()?.map(Vec::from);
            let folded = self.fold(&mut state, &groups[&**key]);
            folded
                .map_err(|problem| format!("the state of key {key} cannot be kept: {problem}"))?;
            *stored = state.map(|state| checksum::append_keyed(key.as_bytes(), state));
        }
        Ok(session.sinks().save_states(run, name, &states).await?)
    }
}

impl Engine {
    /// The keys and states of a run's [aggregation](crate::Pipeline::aggregate), ordered by the keys' JSON.
    ///
    /// They are read 1,000 at a time, so while the run goes on, later keys may be more up to date.
    /// An aggregation that no item has reached is empty.
    pub fn aggregate<K: DeserializeOwned, A: DeserializeOwned>(
        &self,
        run: RunId,
        name: &str,
    ) -> impl Stream<Item = Result<(K, A), Error>> {
        let rows = paged(String::new(), move |after| async move {
            let mut session = self.store().session(Access::Read).await?;
            let page = session.sinks().states(run, name, &after, PAGE).await?;
            let last = page.last().map(|(key, _)| key.clone());
            Ok((page, last))
        });
        rows.map(move |row| {
            let (key, state) = row?;
            let what = || format!("key {key} of aggregation `{name}`");
            let unfit = |error: &dyn std::error::Error| {
                Error::invalid(what(), format!("does not fit the types asked for: {error}"))
            };
            let state = checksum::verify_keyed(key.as_bytes(), &state)
                .ok_or_else(|| Error::invalid(what(), DAMAGED))?;
            let key = serde_json::from_str(&key).map_err(|error| unfit(&error))?;
            Ok((key, decode(state).map_err(|error| unfit(&error))?))
        })
    }
}

//! Keyed aggregation, as a sink whose state lives in cells.
//!
//! Its items are not shuffled. A commit locks its one key group, folds them into the cells of their
//! keys, and writes those that have changed. So commits take turns, and no process keeps any state.
//! A key is stored as its plain JSON.

use std::collections::BTreeMap;

use braidway_store::{CellWrites, Part, PartKind};
use serde::Serialize;

use super::{Items, Sink, SinkContext, Slice};
use crate::pipeline::state::{
    Cache, Fault, Fit, Layout, MAX_KEY, Scope, Slot, Steps, Stored, Time, Turn, fit,
};
use crate::{BoxError, Transaction};

/// The signature of every aggregation. It is stored.
pub(in crate::pipeline) const AGGREGATION: &str = "an aggregation";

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

impl<T, A: Stored> Aggregation<T, A> {
    /// Its keys cannot be read back, so only their states are tried.
    pub(in crate::pipeline) const FIT: Fit = |_, _, state| fit::<A>(state).map(drop);

    pub(in crate::pipeline) fn new<K: Serialize>(
        key: impl Fn(&T) -> K + Send + Sync + 'static,
        fold: impl Fn(&mut A, &T) + Send + Sync + 'static,
    ) -> Self {
        Self {
            key: Box::new(move |item| serde_json::to_string(&key(item))),
            fold: Box::new(fold),
        }
    }
}

impl<T, A: Stored> Layout for Aggregation<T, A> {
    type Key = ();
    type State = A;
    type Timer = ();
    type Kept = ();
    type Out = ();
}

/// The items of one key.
struct Folding<'a, T, A> {
    fold: &'a Fold<T, A>,
    members: &'a [Member<'a, T>],
}

impl<T, A: Default + Stored> Steps<Aggregation<T, A>> for Folding<'_, T, A> {
    #[inline]
    fn take(&mut self, step: usize, scope: &mut Scope<'_, Aggregation<T, A>>) -> Result<(), Fault> {
        let (slice, index) = self.members[step];
        let state = scope.state.get_mut()?.get_or_insert_default();
        (self.fold)(state, &slice.prepared.items[index]);
        Ok(())
    }

    fn undo(&mut self, _: usize) {}

    fn reject(&mut self, step: usize, reason: String) {
        let (slice, index) = self.members[step];
        slice.refuse(index, reason);
    }
}

impl<T: Send + Sync + 'static, A: Default + Stored + 'static> Sink<T> for Aggregation<T, A> {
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
        let mut by_key = BTreeMap::<&str, Vec<Member<'_, T>>>::new();
        for slice in slices {
            for index in slice.range.clone() {
                let members = by_key.entry(&slice.prepared.keys[index]).or_default();
                members.push((slice, index));
            }
        }
        let cell = |key: &&str| Slot::State.name(key.as_bytes());
        let names = Vec::from_iter(by_key.keys().map(cell));
        let name = context.name();
        let part = Part {
            state: Some(AGGREGATION.to_owned()),
            ..Part::new(name, PartKind::Sink, None)
        };

        let mut session = context.engine().store().join(tx)?;
        let group = session.stages().lock_aggregation(context.run(), &part);
        let lost = "its row in `braidway_key_group` is missing; restore that from a backup";
        let (group, mut cache) = (group.await?.ok_or(lost)?, Cache::default());
        for cell in session.stages().cells(group, &names).await? {
            cache.load(cell);
        }
        for (key, members) in &by_key {
            let mut turn = Turn {
                cache: &mut cache,
                key: key.as_bytes(),
                watermark: Time::MIN,
                closing: None,
                may_revise: false,
            };
            let fold = &*self.fold;
            let folded = turn.run::<Self>(&(), members.len(), &mut Folding { fold, members });
            folded.map_err(|problem| {
                format!("the state of key {key} of aggregation `{name}` {problem}")
            })?;
        }
        let mut writes = CellWrites::default();
        cache.drain(&mut writes);
        Ok(session.stages().write_cells(group, &writes).await?)
    }
}

//! An inbox as a source. It is one split, whose position is the number of the last item read.
//!
//! An item is removed only once a position beyond it has committed.

use std::marker::PhantomData;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;

use braidway_store::Access;
use serde::de::DeserializeOwned;

use super::watch::Waiter;
use crate::source::lines::parse_json;
use crate::source::{Batch, ChunkLimits, Record, Source, Split, Splits};
use crate::{BoxError, DatabaseError, Engine};

/// The name of the input, and the location of its split.
const NAME: &str = "inbox";

pub(super) struct Receiver<T> {
    engine: Engine,
    pipeline: String,
    /// No item up to this number is left. It only saves statements.
    removed: AtomicI64,
    item: PhantomData<fn() -> T>,
}

pub(super) struct Reader {
    last: i64,
    /// How many are left of the items that it found waiting, once it has read any.
    backlog: Option<u64>,
    /// Set once it has said that it is idle.
    waiter: Option<Waiter>,
}

impl<T> Receiver<T> {
    pub(super) fn new(engine: &Engine, pipeline: &str) -> Self {
        Self {
            engine: engine.clone(),
            pipeline: pipeline.to_owned(),
            removed: AtomicI64::new(0),
            item: PhantomData,
        }
    }

    async fn items_after(
        &self,
        last: i64,
        limits: ChunkLimits,
    ) -> Result<Vec<(i64, String)>, DatabaseError> {
        let (store, pipeline) = (self.engine.store(), &*self.pipeline);
        let mut session = store.session(Access::Read).await?;
        if session.inboxes().has_unnumbered(pipeline).await? {
            drop(session);
            let mut tx = store.atomic(None, Access::Write).await?;
            tx.inboxes().number(pipeline, limits.records).await?;
            tx.commit().await?;
            session = store.session(Access::Read).await?;
        }
        let items = session
            .inboxes()
            .numbered(pipeline, last, limits.records, limits.bytes);
        items.await
    }

    async fn remove_through(&self, last: i64) -> Result<(), DatabaseError> {
        if last > self.removed.load(Relaxed) {
            let store = self.engine.store();
            let remove = async {
                let mut session = store.session(Access::Write).await?;
                let removed = session
                    .inboxes()
                    .remove_numbered(&self.pipeline, last)
                    .await;
                session.end(removed)
            };
            store.watched(remove).await?;
            self.removed.fetch_max(last, Relaxed);
        }
        Ok(())
    }
}

impl<T: DeserializeOwned + Send + 'static> Source for Receiver<T> {
    type Item = T;
    type Position = i64;
    type Reader = Reader;

    fn name(&self) -> String {
        NAME.to_owned()
    }

    async fn splits(&self, splits: &mut Splits<i64>) -> Result<(), BoxError> {
        let mut known = splits.in_any_run_at(&[NAME.to_owned()]).await?;
        known.retain(|known| Some(known.run) != splits.run());
        if let Some(other) = known.iter().find(|known| !known.cancelled) {
            let reason = format!(
                "the inbox of pipeline `{}` is read by run {}, and a second run would take the \
                 same items; go on under that run's key, or cancel it",
                self.pipeline, other.run,
            );
            return Err(reason.into());
        }
        // An earlier run may have ended between a commit and the removal of its items.
        let taken = known.iter().filter_map(|known| known.position).max();
        splits.add(Split::new("", taken.unwrap_or(0)).location(NAME));
        Ok(())
    }

    async fn open(&self, _: &str, last: i64) -> Result<Reader, BoxError> {
        Ok(Reader {
            last,
            backlog: None,
            waiter: None,
        })
    }

    async fn read(
        &self,
        reader: &mut Reader,
        limits: ChunkLimits,
    ) -> Result<Batch<T, i64>, BoxError> {
        let was_idle = reader.waiter.is_some();
        loop {
            if let Some(waiter) = reader.waiter.take() {
                waiter.wait(self.engine.store()).await;
            }
            // Before it looks, so that it misses no send in between.
            let waiter = self.engine.inboxes().waiter(&self.pipeline, reader.last);
            let items = self.items_after(reader.last, limits).await?;
            if let Some(&(last, _)) = items.last() {
                let bytes = items.iter().map(|(_, item)| item.len()).sum();
                let backlog = match reader.backlog {
                    Some(before) => before.saturating_sub(items.len() as u64),
                    None if limits.has_room(items.len(), bytes) => 0,
                    None => {
                        let mut session = self.engine.store().session(Access::Read).await?;
                        session.inboxes().count_after(&self.pipeline, last).await?
                    }
                };
                (reader.last, reader.backlog) = (last, Some(backlog));
                let records = items.iter().map(|(number, item)| (*number as u64, item));
                return Ok(Batch::new(records, last).ends_backlog(backlog == 0));
            }
            reader.waiter = Some(waiter);
            if !was_idle {
                return Ok(Batch::idle(reader.last));
            }
        }
    }

    fn parse(&self, record: Record<'_>) -> Result<T, BoxError> {
        Ok(parse_json(str::from_utf8(record.bytes)?)?)
    }

    async fn committed(&self, _: &str, last: &i64) -> Result<(), BoxError> {
        Ok(self.remove_through(*last).await?)
    }
}

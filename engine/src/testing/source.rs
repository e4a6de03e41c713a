//! A source in memory. It only grows, so a position is a count of its items.

use std::fmt;
use std::marker::PhantomData;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use xxhash_rust::xxh3::xxh3_64;

use crate::BoxError;
use crate::json::encode;
use crate::source::{Batch, ChunkLimits, Record, Source, Split, Splits};

/// A source of these items, which ends after the last unless it is made
/// [endless](TestSource::endless).
///
/// It is known by the items that it begins with: a pipeline resumes its run over an equal source,
/// and begins a new run over any other.
///
/// # Panics
///
/// If an item cannot be written as JSON.
#[track_caller]
pub fn source<T: Serialize>(items: Vec<T>) -> TestSource<T> {
    let mut records = Vec::new();
    for item in &items {
        records.push(to_json(item));
    }
    let hash = xxh3_64(records.join("\n").as_bytes());
    TestSource {
        name: format!("the test source {hash:016x}"),
        records: watch::Sender::new(records),
        is_endless: false,
        item: PhantomData,
    }
}

#[track_caller]
fn to_json(item: &impl Serialize) -> String {
    encode(item).expect("a test source's item must be one that JSON can hold")
}

/// Items in memory, from [`source`]. Clones share them.
///
/// They are kept as JSON, which is what a reject shows, with its place among them as its line.
pub struct TestSource<T> {
    name: String,
    records: watch::Sender<Vec<String>>,
    is_endless: bool,
    item: PhantomData<fn(T) -> T>,
}

impl<T: Serialize> TestSource<T> {
    /// Makes it wait for more after its last item, so that its run never finishes, and its
    /// events move the watermark as they come.
    #[must_use]
    pub fn endless(mut self) -> Self {
        self.is_endless = true;
        self
    }

    /// Adds an item. If the run has finished, the next call reads on.
    ///
    /// # Panics
    ///
    /// If it cannot be written as JSON.
    #[track_caller]
    pub fn push(&self, item: T) {
        let record = to_json(&item);
        self.records.send_modify(|records| records.push(record));
    }
}

impl<T: DeserializeOwned + Send + 'static> Source for TestSource<T> {
    type Item = T;
    type Position = usize;
    /// The position, and whether it has said that it is idle there.
    type Reader = (usize, bool);

    fn name(&self) -> String {
        self.name.clone()
    }

    async fn splits(&self, splits: &mut Splits<usize>) -> Result<(), BoxError> {
        let split = |position| match self.is_endless {
            true => Split::new("", position).endless(),
            false => Split::new("", position),
        };
        let Some(known) = splits.with_ids(&[String::new()]).await?.pop() else {
            splits.add(split(0));
            return Ok(());
        };
        let read = known.position.unwrap_or_default();
        if known.ended && (self.is_endless || read < self.records.borrow().len()) {
            splits.update(&known, split(read));
        }
        Ok(())
    }

    async fn open(&self, _: &str, position: usize) -> Result<(usize, bool), BoxError> {
        let count = self.records.borrow().len();
        if position > count {
            let reason = format!(
                "{} has {count} items, and its run has read {position}; give every call a clone \
                 of the source to which they were pushed",
                self.name
            );
            return Err(reason.into());
        }
        Ok((position, false))
    }

    async fn read(
        &self,
        (next, is_idle): &mut (usize, bool),
        limits: ChunkLimits,
    ) -> Result<Batch<T, usize>, BoxError> {
        let mut changes = self.records.subscribe();
        let records = changes.wait_for(|records| !*is_idle || records.len() > *next);
        let records = records.await?;
        let (first, mut bytes) = (*next, 0);
        while *next < records.len() && limits.has_room(*next - first, bytes) {
            bytes += records[*next].len();
            *next += 1;
        }
        *is_idle = self.is_endless && *next == first;
        if *is_idle {
            return Ok(Batch::idle(first));
        }
        let batch = Batch::new((first as u64 + 1..).zip(&records[first..*next]), *next);
        Ok(batch.last(!self.is_endless && *next == records.len()))
    }

    fn parse(&self, record: Record<'_>) -> Result<T, BoxError> {
        Ok(serde_json::from_slice(record.bytes)?)
    }
}

impl<T> Clone for TestSource<T> {
    fn clone(&self) -> Self {
        Self {
            name: self.name.clone(),
            records: self.records.clone(),
            ..*self
        }
    }
}

impl<T> fmt::Debug for TestSource<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TestSource")
            .field("items", &self.records.borrow().len())
            .field("is_endless", &self.is_endless)
            .finish_non_exhaustive()
    }
}

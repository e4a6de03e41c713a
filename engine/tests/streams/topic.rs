//! A source with several splits, which it reads at uneven speeds.

use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use braidway::BoxError;
use braidway::source::{Batch, ChunkLimits, Record, Source, Split, Splits};
use fastrand::Rng;
use serde::Serialize;
use serde::de::DeserializeOwned;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Layout {
    /// The splits end, and are read side by side.
    SideBySide,
    /// They end, and follow one another.
    InSequence,
    /// They are side by side, and never end.
    Endless,
    /// They are side by side, and stall just before their ends.
    Stalling,
}

pub(crate) struct Topic<T> {
    splits: Arc<[Vec<String>]>,
    layout: Layout,
    seed: u64,
    item: PhantomData<fn() -> T>,
}

pub(crate) struct Reader {
    split: usize,
    next: usize,
    has_idled: bool,
    random: Rng,
}

impl<T: Serialize> Topic<T> {
    /// The seed decides the sizes of its batches, and the pauses between them.
    pub(crate) fn new(splits: &[Vec<T>], layout: Layout, seed: u64) -> Self {
        let json = |item| serde_json::to_string(item).unwrap();
        let splits = splits.iter().map(|items| items.iter().map(json).collect());
        Self {
            splits: splits.collect(),
            layout,
            seed,
            item: PhantomData,
        }
    }
}

impl<T: DeserializeOwned + Send + 'static> Source for Topic<T> {
    type Item = T;
    type Position = usize;
    type Reader = Reader;

    fn name(&self) -> String {
        "the topic".to_owned()
    }

    async fn splits(&self, splits: &mut Splits<usize>) -> Result<(), BoxError> {
        for id in 0..self.splits.len() {
            let split = Split::new(id.to_string(), 0);
            splits.add(match self.layout {
                Layout::SideBySide | Layout::Stalling => split,
                Layout::InSequence => split.in_sequence(),
                Layout::Endless => split.endless(),
            });
        }
        Ok(())
    }

    async fn open(&self, split: &str, next: usize) -> Result<Reader, BoxError> {
        let split: usize = split.parse()?;
        Ok(Reader {
            split,
            next,
            has_idled: false,
            random: Rng::with_seed(self.seed ^ (split as u64) << 32 ^ (next as u64) << 40),
        })
    }

    async fn read(&self, at: &mut Reader, most: ChunkLimits) -> Result<Batch<T, usize>, BoxError> {
        let (records, first) = (&self.splits[at.split], at.next);
        let ends = matches!(self.layout, Layout::SideBySide | Layout::InSequence);
        if first == records.len() && !ends {
            if at.has_idled || self.layout == Layout::Stalling {
                return std::future::pending().await;
            }
            at.has_idled = true;
            return Ok(Batch::idle(first));
        }
        if at.random.u8(..3) == 0 {
            tokio::time::sleep(Duration::from_millis(at.random.u64(..25))).await;
        }
        at.next = records.len().min(first + at.random.usize(1..=most.records));
        let batch = Batch::new((first as u64 + 1..).zip(&records[first..at.next]), at.next);
        Ok(batch.last(ends && at.next == records.len()))
    }

    fn parse(&self, record: Record<'_>) -> Result<T, BoxError> {
        Ok(serde_json::from_slice(record.bytes)?)
    }
}

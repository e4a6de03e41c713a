//! A source of the application's own, with partitions that grow side by side.

use std::io::ErrorKind;
use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

use braidway::BoxError;
use braidway::source::{Batch, ChunkLimits, Record, Source, Split, Splits};
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use crate::checker::streams::{PARTITIONS, WAIVED, key};

const POLL: Duration = Duration::from_millis(50);

/// A steady topic grows by this many records at once. Faults let too few commits through for smaller chunks.
const STEP: u64 = 12;

#[derive(Serialize, Deserialize)]
pub(super) struct Update {
    pub(super) key: i64,
    pub(super) value: i64,
}

pub(super) enum Topic {
    /// The driver says in this file how long the partitions are, and whether they have ended.
    Fed(PathBuf),
    /// The same with these partitions, which never end or say that they are idle, so time waits for each.
    Steady(PathBuf, Range<u64>),
    /// One short partition.
    Drill,
}

pub(super) struct Cursor {
    partition: u64,
    next: u64,
    is_idle: bool,
}

impl Topic {
    /// The length of each partition, and whether that is final.
    fn head(&self) -> Result<(u64, bool), BoxError> {
        let (Self::Fed(file) | Self::Steady(file, _)) = self else {
            return Ok((WAIVED, true));
        };
        let head = match std::fs::read_to_string(file) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok((0, false)),
            head => head?,
        };
        let (length, state) = head.split_once(' ').ok_or("the head has no state")?;
        let (length, is_closed) = (length.parse::<u64>()?, state == "closed");
        match self {
            Self::Steady(..) if is_closed => Ok((length, false)),
            Self::Steady(..) => Ok((length - length % STEP, false)),
            _ => Ok((length, is_closed)),
        }
    }
}

impl Source for Topic {
    type Item = Update;
    type Position = u64;
    type Reader = Cursor;

    fn name(&self) -> String {
        "topic".to_owned()
    }

    async fn splits(&self, splits: &mut Splits<u64>) -> Result<(), BoxError> {
        let split = |partition: u64| Split::new(partition.to_string(), 0);
        match self {
            Self::Fed(_) => (0..PARTITIONS).for_each(|it| splits.add(split(it))),
            Self::Steady(_, partitions) => partitions
                .clone()
                .for_each(|it| splits.add(split(it).endless())),
            Self::Drill => splits.add(split(0)),
        }
        Ok(())
    }

    async fn open(&self, split: &str, next: u64) -> Result<Cursor, BoxError> {
        Ok(Cursor {
            partition: split.parse()?,
            next,
            is_idle: false,
        })
    }

    async fn read(
        &self,
        cursor: &mut Cursor,
        limits: ChunkLimits,
    ) -> Result<Batch<Update, u64>, BoxError> {
        loop {
            let (length, is_closed) = self.head()?;
            if cursor.next < length || is_closed {
                let places = cursor.next..length.min(cursor.next + limits.records as u64);
                (cursor.next, cursor.is_idle) = (places.end, false);
                let record = |place| (place, format!("{},{place}", key(cursor.partition, place)));
                let batch = Batch::new(places.map(record), cursor.next);
                return Ok(batch.last(is_closed && cursor.next == length));
            } else if !matches!(self, Self::Steady(..))
                && !std::mem::replace(&mut cursor.is_idle, true)
            {
                return Ok(Batch::idle(cursor.next));
            }
            sleep(POLL).await;
        }
    }

    fn parse(&self, record: Record<'_>) -> Result<Update, BoxError> {
        let cells = str::from_utf8(record.bytes)?.split_once(',');
        let (key, value) = cells.ok_or("it has no comma")?;
        Ok(Update {
            key: key.parse()?,
            value: value.parse()?,
        })
    }
}

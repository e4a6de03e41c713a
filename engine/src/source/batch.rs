//! What one read of a split gives.
//!
//! Records stay as the source had them until a stage's thread parses them, so that parsing is spread
//! over the cores, and so that a reject can keep its record exactly.

use std::borrow::Cow;
use std::fmt;

use crate::BoxError;

/// When a batch of records is full.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ChunkLimits {
    /// The most records that it holds.
    pub records: usize,
    /// The size of content after which it takes no further record.
    pub bytes: usize,
}

impl ChunkLimits {
    /// Whether a batch of this size takes another record.
    #[inline]
    pub fn has_room(self, records: usize, bytes: usize) -> bool {
        records == 0 || (records < self.records && bytes < self.bytes)
    }
}

/// One record, as its source had it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Record<'a> {
    /// The record, without a line ending.
    pub bytes: &'a [u8],
    /// The [`Records::header`] above it, or nothing.
    pub header: &'a [u8],
    /// Its split's [file](super::Split::file).
    pub file: Option<&'a str>,
}

/// Records that a source can parse faster than from their bytes, such as rows that it has already
/// split into cells, or columns.
pub trait Records: Send + Sync + 'static {
    /// What one record parses to.
    type Item;

    /// The number of records.
    fn count(&self) -> usize;

    /// About how many bytes they take.
    fn size(&self) -> usize;

    /// Parses one record, at most once. An error rejects it.
    fn parse(&self, index: usize) -> Result<Self::Item, BoxError>;

    /// A number that no other record of the split has. For a file it is the line, counted from 1.
    fn line(&self, index: usize) -> u64;

    /// The record in a form from which [`Source::parse`](super::Source::parse) makes the same item.
    /// It is asked for when the item is rejected or crosses a durable edge.
    fn bytes(&self, index: usize) -> Cow<'_, [u8]>;

    /// The CSV header that gives those bytes their meaning, if any, without its line ending.
    fn header(&self) -> &[u8] {
        &[]
    }
}

/// Some records of one split, and the position that follows them.
#[must_use]
pub struct Batch<T, P> {
    pub(crate) contents: Contents<T>,
    pub(crate) position: P,
    pub(crate) last: bool,
    pub(crate) idle: bool,
    /// Whether the split is [endless](super::Split::endless) from here on.
    pub(crate) endless: bool,
    pub(crate) remaining: Option<u64>,
    pub(crate) fingerprint: Option<String>,
}

pub(crate) enum Contents<T> {
    Raw(RawRecords),
    Records(Box<dyn Records<Item = T>>),
}

/// Records' bytes, in one buffer.
#[derive(Default)]
pub(crate) struct RawRecords {
    bytes: Vec<u8>,
    /// Each record's line, and its end in `bytes`.
    ends: Vec<(u64, usize)>,
}

impl RawRecords {
    #[inline]
    pub(super) fn push(&mut self, line: u64, record: &[u8]) {
        self.bytes.extend_from_slice(record);
        self.ends.push((line, self.bytes.len()));
    }

    #[inline]
    pub(crate) fn count(&self) -> usize {
        self.ends.len()
    }

    #[inline]
    pub(crate) fn size(&self) -> usize {
        self.bytes.len()
    }

    #[inline]
    pub(crate) fn line(&self, index: usize) -> u64 {
        self.ends[index].0
    }

    #[inline]
    pub(crate) fn bytes(&self, index: usize) -> &[u8] {
        let start = index.checked_sub(1).map_or(0, |before| self.ends[before].1);
        &self.bytes[start..self.ends[index].1]
    }
}

impl<T, P> Batch<T, P> {
    /// Records for [`Source::parse`](super::Source::parse), each with a number that no other of the
    /// split has, such as its offset. With none, the batch only moves the position.
    pub fn new(records: impl IntoIterator<Item = (u64, impl AsRef<[u8]>)>, position: P) -> Self {
        let mut raw = RawRecords::default();
        for (line, record) in records {
            raw.push(line, record.as_ref());
        }
        Self::with(Contents::Raw(raw), position)
    }

    /// Records that parse themselves.
    pub fn of(records: impl Records<Item = T>, position: P) -> Self {
        Self::with(Contents::Records(Box::new(records)), position)
    }

    /// Says that the split has been read as far as it goes for now, and that the next read waits.
    ///
    /// The split is then [endless](super::Split::endless). Once it has given no record for two seconds,
    /// it holds no watermark back until it gives one.
    pub fn idle(position: P) -> Self {
        Self {
            idle: true,
            endless: true,
            ..Self::with(Contents::Raw(RawRecords::default()), position)
        }
    }

    fn with(contents: Contents<T>, position: P) -> Self {
        Self {
            contents,
            position,
            last: false,
            idle: false,
            endless: false,
            remaining: None,
            fingerprint: None,
        }
    }

    pub(crate) fn count(&self) -> usize
    where
        T: 'static,
    {
        match &self.contents {
            Contents::Raw(records) => records.count(),
            Contents::Records(records) => records.count(),
        }
    }

    /// Says whether the split ends with this batch.
    pub fn last(self, last: bool) -> Self {
        Self { last, ..self }
    }

    /// Says whether the backlog of a split without an end is all read with this batch. Until then it is
    /// like a bounded input, in that none of its events are late.
    pub(super) fn ends_backlog(self, endless: bool) -> Self {
        Self { endless, ..self }
    }

    /// Says how much of the split's [size](super::Split::size) lies beyond this batch.
    pub fn remaining(self, size: u64) -> Self {
        let remaining = Some(size);
        Self { remaining, ..self }
    }

    /// Gives the split another [fingerprint](super::Split::fingerprint), as this position commits.
    pub fn fingerprint(self, fingerprint: impl Into<String>) -> Self {
        let fingerprint = Some(fingerprint.into());
        Self {
            fingerprint,
            ..self
        }
    }
}

impl<T, P: fmt::Debug> fmt::Debug for Batch<T, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batch")
            .field("position", &self.position)
            .field("last", &self.last)
            .finish_non_exhaustive()
    }
}

//! What a chunk was made from: a source's records, an edge's items, or rejects.
//!
//! A chunk keeps this until it commits. So a stage can consume an item, and its reject still has a
//! line and a record, at no cost to the items that pass.

use std::any::Any;
use std::borrow::Cow;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// The split that some entries come from.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(in crate::pipeline) struct SplitName {
    /// Its row, or 0 for what format 1 stored.
    pub(in crate::pipeline) row: i64,
    pub(in crate::pipeline) id: String,
    pub(in crate::pipeline) file: Option<String>,
    /// Whether it is a whole file of which no item is known to have been written or filtered.
    pub(in crate::pipeline) unproven: bool,
    /// See [`Split::part_of`](crate::source::Split::part_of).
    pub(in crate::pipeline) part_of: Option<String>,
}

/// Neighbouring inputs of one split. Each is a record, or an item that was made of one.
pub(in crate::pipeline) trait Entries: Any + Send + Sync {
    fn count(&self) -> usize;

    fn line(&self, index: usize) -> u64;

    /// The source's record, unless format 1 did not keep it.
    fn record(&self, index: usize) -> Option<Cow<'_, [u8]>>;

    fn header(&self) -> &[u8];

    /// Whether the record is as it was read, and not as format 1 showed it.
    fn is_exact(&self) -> bool {
        true
    }

    /// The item as a durable edge stores it, if it has crossed one.
    fn item(&self, index: usize) -> Option<&[u8]> {
        let _ = index;
        None
    }

    /// See [`Origin::ordinal`](super::Origin::ordinal).
    fn ordinal(&self, index: usize) -> u64 {
        let _ = index;
        0
    }

    /// The [turns](super::lineage::Turn) that the item took before that edge, encoded.
    fn earlier_path(&self, index: usize) -> &[u8] {
        let _ = index;
        &[]
    }
}

pub(in crate::pipeline) struct Span {
    pub(in crate::pipeline) split: Arc<SplitName>,
    pub(in crate::pipeline) entries: Box<dyn Entries>,
}

/// The entries of several spans, counted through.
pub(in crate::pipeline) struct Input {
    spans: Vec<Span>,
    /// Where each span's entries end.
    ends: Vec<usize>,
}

impl Input {
    pub(in crate::pipeline) fn new(spans: Vec<Span>) -> Self {
        let ends = spans.iter().scan(0, |end, span| {
            *end += span.entries.count();
            Some(*end)
        });
        let ends = ends.collect();
        Self { spans, ends }
    }

    pub(in crate::pipeline) fn count(&self) -> usize {
        self.ends.last().copied().unwrap_or(0)
    }

    pub(super) fn spans(&self) -> &[Span] {
        &self.spans
    }

    /// The index of the span that has an entry, and the entry's index in that.
    #[inline]
    pub(super) fn locate(&self, entry: usize) -> (usize, usize) {
        let span = self.ends.partition_point(|&end| end <= entry);
        let start = span.checked_sub(1).map_or(0, |before| self.ends[before]);
        (span, entry - start)
    }

    #[inline]
    pub(super) fn entry(&self, entry: usize) -> (&Span, usize) {
        let (span, index) = self.locate(entry);
        (&self.spans[span], index)
    }
}

//! The entries that a chunk was made from.
//!
//! A chunk keeps this until it commits. So a stage can consume an item, and its reject still has a
//! line and a record, at no cost to the items that pass.

use std::sync::{Arc, OnceLock};

use super::Span;
use super::payload::unpack_spans;
use crate::checksum;

/// The entries of several spans, counted through.
#[derive(Default)]
pub(in crate::pipeline) struct Input {
    /// Empty only while `payload` stands for them.
    spans: OnceLock<Vec<Span>>,
    /// What a durable edge stored, if the spans were unpacked from that.
    payload: Option<Arc<Vec<u8>>>,
    /// Where each span's entries end.
    ends: Vec<usize>,
    /// The row of each span's split, if that is unproven.
    unproven: Vec<Option<i64>>,
}

impl Input {
    pub(in crate::pipeline) fn new(spans: Vec<Span>) -> Self {
        let ends = spans.iter().scan(0, |end, span| {
            *end += span.entries.count();
            Some(*end)
        });
        let unproven = |Span { split, .. }: &Span| split.unproven.then_some(split.row);
        Self {
            ends: ends.collect(),
            unproven: spans.iter().map(unproven).collect(),
            spans: spans.into(),
            payload: None,
        }
    }

    /// Reads what a durable edge stored, unless it is corrupt or of a newer format.
    pub(in crate::pipeline) fn unpack(payload: Vec<u8>) -> Option<Self> {
        let input = Self::new(unpack_spans(checksum::verify(&payload)?)?);
        let payload = Some(Arc::new(payload));
        Some(Self { payload, ..input })
    }

    /// The same input in a fraction of the memory, if it has a payload. Few chunks that wait for their
    /// commit are asked for a record again, and those unpack it anew.
    pub(in crate::pipeline) fn packed(&self) -> Option<Self> {
        Some(Self {
            spans: OnceLock::new(),
            payload: Some(self.payload.clone()?),
            ends: self.ends.clone(),
            unproven: self.unproven.clone(),
        })
    }

    pub(in crate::pipeline) fn count(&self) -> usize {
        self.ends.last().copied().unwrap_or(0)
    }

    #[inline]
    pub(in crate::pipeline) fn spans(&self) -> &[Span] {
        self.spans.get_or_init(|| {
            let spans = self
                .payload
                .as_ref()
                .and_then(|payload| unpack_spans(checksum::verify(payload)?));
            spans.expect("it has been unpacked before")
        })
    }

    /// The row of an entry's split, if that is unproven.
    #[inline]
    pub(super) fn unproven_split(&self, entry: usize) -> Option<i64> {
        self.unproven[self.locate(entry).0]
    }

    /// The index of the span that has an entry, and the entry's index in that.
    #[inline]
    pub(super) fn locate(&self, entry: usize) -> (usize, usize) {
        let span = self.ends.partition_point(|&end| end <= entry);
        let start = span.checked_sub(1).map_or(0, |before| self.ends[before]);
        (span, entry - start)
    }

    #[inline]
    pub(in crate::pipeline) fn entry(&self, entry: usize) -> (&Span, usize) {
        let (span, index) = self.locate(entry);
        (&self.spans()[span], index)
    }
}

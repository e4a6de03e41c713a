//! Where an item came from, which stays the same however the input is cut into chunks.

use std::fmt;
use std::sync::Arc;

use braidway_store::RunId;
use jiff::Timestamp;
use xxhash_rust::xxh3::{xxh3_64_with_seed, xxh3_128};

use super::Input;

/// What a chunk knows of one item.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::pipeline) struct Origin {
    /// The index in its [`Input`] of what it was made from.
    pub(in crate::pipeline) index: usize,
    /// Tells it from the other items made of the same record. It is 0 for a record's first output,
    /// and otherwise a hash of the path to it, so that it does not depend on its siblings' fate.
    pub(in crate::pipeline) ordinal: u64,
    /// Its last fork in its lineage, or 0 if it has passed none in this segment.
    pub(super) fork: u32,
}

impl Origin {
    /// The origin of a segment's input.
    pub(in crate::pipeline) fn new(index: usize, ordinal: u64) -> Self {
        Self {
            index,
            ordinal,
            fork: 0,
        }
    }

    /// The origin of the `nth` output, from 0, that `stage` makes of this item.
    pub(in crate::pipeline) fn output(self, stage: &str, nth: usize) -> Self {
        if nth == 0 {
            return self;
        }
        let path = xxh3_64_with_seed(stage.as_bytes(), self.ordinal);
        let ordinal = xxh3_64_with_seed(&(nth as u64).to_le_bytes(), path);
        Self { ordinal, ..self }
    }
}

/// Names one item at one stage or sink of one run, so that a service can tell a repeated call.
///
/// It is the same on every retry, after a crash, in every process and at any chunk size, provided
/// that the stages before it make an item's outputs in the same order. It prints as 32 hex digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct IdempotencyKey(u128);

impl fmt::Display for IdempotencyKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}

/// Where each of a chunk's items came from.
#[derive(Clone)]
pub(in crate::pipeline) struct Provenance {
    pub(in crate::pipeline) input: Arc<Input>,
    pub(in crate::pipeline) origins: Arc<[Origin]>,
}

impl Provenance {
    /// The key of an item at `part`. Runs in two databases can have one id, but not one time too.
    pub(in crate::pipeline) fn key(
        &self,
        (run, created_at): (RunId, Timestamp),
        part: &str,
        item: usize,
    ) -> IdempotencyKey {
        let Origin { index, ordinal, .. } = self.origins[item];
        let (span, index) = self.input.entry(index);
        let split = span.split.part_of.as_ref().unwrap_or(&span.split.id);
        let line = span.entries.line(index);
        let created = created_at.as_microsecond();
        // A name has no control character, so no two keys have the same text.
        let text = format!("{run}\0{created}\0{part}\0{line}\0{ordinal}\0{split}");
        IdempotencyKey(xxh3_128(text.as_bytes()))
    }
}

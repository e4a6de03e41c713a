//! What a segment takes in, whichever way it comes: a source's records, an edge's items, or rejects.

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
    /// Which of the pipeline's sources it belongs to.
    #[serde(default)]
    pub(in crate::pipeline) source: u32,
    #[serde(default)]
    pub(in crate::pipeline) in_sequence: bool,
}

impl SplitName {
    /// In format 1, a file's name stood for its split.
    pub(super) fn of_format1(file: Option<String>) -> Self {
        Self {
            id: file.clone().unwrap_or_default(),
            file,
            ..Self::default()
        }
    }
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

    /// The [choices](super::lineage::Choice) that the item made before that edge, encoded.
    fn earlier_path(&self, index: usize) -> &[u8] {
        let _ = index;
        &[]
    }
}

/// Some entries, and their split.
pub(in crate::pipeline) struct Span {
    pub(in crate::pipeline) split: Arc<SplitName>,
    pub(in crate::pipeline) entries: Box<dyn Entries>,
}

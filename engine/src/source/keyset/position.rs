//! Where a range of keys stands.

use braidway_store::Key;
use serde::{Deserialize, Serialize};

use super::witness::Witness;

/// A point between two rows of a [`Keyset`](super::Keyset), in one range of its keys.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct KeysetPosition {
    pub(super) after: Option<Key>,
    /// The rows before it, with those that the earlier ranges had when they were listed.
    pub(super) rows: u64,
    /// Those two at the end of its range. The last range has no end.
    #[serde(default)]
    pub(super) end: Option<(Key, u64)>,
    /// A hash of the query and the database whose keys these are. Format 1 has none.
    #[serde(default)]
    pub(super) input: u64,
    /// In the first range of an SQLite file that is not the engine's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) witness: Option<Witness>,
}

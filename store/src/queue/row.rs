//! A row of `river_queue`.

use jiff::Timestamp;

/// A queue as it was stored when it was read.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueueRow {
    /// The queue's name.
    pub name: String,
    /// A JSON object of facts about it.
    pub metadata: String,
    /// When it was paused, if it is.
    pub paused_at: Option<Timestamp>,
    /// When it was first worked or paused.
    pub created_at: Timestamp,
    /// When it was last changed, or found to be in use.
    pub updated_at: Timestamp,
}

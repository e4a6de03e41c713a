//! A key group that this worker has.

use braidway_store::{ClaimedGroup, Outlook};
use tokio::time::Instant;

use super::due::Due;
use crate::pipeline::state::Cache;

pub(super) struct Group {
    pub(super) number: u8,
    /// What its next commit must find.
    pub(super) version: i64,
    /// It is true for as long as the version is.
    pub(super) cache: Cache,
    pub(super) due: Due,
    /// Whether its last round left timers that were due.
    pub(super) is_behind: bool,
    /// When that round ended.
    pub(super) served_at: Option<Instant>,
}

impl Group {
    /// It begins with none of its cells, so a claim costs the same for any number of them.
    pub(super) fn new(claim: &ClaimedGroup, outlook: &Outlook) -> Self {
        Self {
            number: claim.number,
            version: claim.version,
            cache: Cache::new(outlook),
            due: Due::of(outlook),
            is_behind: false,
            served_at: None,
        }
    }
}

//! Where the next claim from a backlog begins.

use jiff::Timestamp;

use crate::{JobId, JobRow};

/// How far claims have come through a queue: for each priority, the last job that they took.
///
/// PostgreSQL's index keeps an entry for every claimed job until it is vacuumed, and a claim that
/// begins at a bookmark need not pass them. It also misses any job that has appeared behind the
/// bookmark, so begin again from the default now and then.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Bookmark(pub(crate) [Option<(Timestamp, JobId)>; 4]);

impl Bookmark {
    /// Moves it past a job that has been claimed.
    pub fn pass(&mut self, job: &JobRow) {
        if let Some(last) = self.0.get_mut(usize::from(job.priority).wrapping_sub(1)) {
            *last = (*last).max(Some((job.scheduled_at, job.id)));
        }
    }
}

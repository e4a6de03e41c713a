//! Which jobs this process is really working on.
//!
//! A job is held from the reply to its claim until its result is stored. Whatever loses it on the
//! way drops its [`Hold`] too, and the fetcher then finds a row that we own but do not hold.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use braidway_store::{JobId, JobRow};
use parking_lot::Mutex;

/// Counts, since a job can be claimed again while an older attempt at it is still held.
#[derive(Clone, Default)]
pub(crate) struct Holds(Arc<Mutex<HashMap<JobId, u32>>>);

/// A claimed job.
pub(crate) struct Hold {
    pub(crate) job: Arc<JobRow>,
    holds: Holds,
}

impl Holds {
    pub(crate) fn hold(&self, job: JobRow) -> Hold {
        *self.0.lock().entry(job.id).or_default() += 1;
        Hold {
            job: Arc::new(job),
            holds: self.clone(),
        }
    }

    pub(crate) fn ids(&self) -> Vec<JobId> {
        self.0.lock().keys().copied().collect()
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        if let Entry::Occupied(mut count) = self.holds.0.lock().entry(self.job.id) {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
    }
}

//! How an engine works one queue.

use std::time::Duration;

use braidway_actors::QueueSettings;

use crate::Error;
use crate::builder::{POLL_INTERVALS, within};
use crate::job::limits;

/// How an engine works one queue. A number of workers converts to it.
///
/// ```
/// use std::time::Duration;
///
/// use braidway::Engine;
/// use braidway::queue::QueueOptions;
///
/// let builder = Engine::builder()
///     .queue("mail", 20)
///     .queue("reports", QueueOptions::new(2).poll_interval(Duration::from_secs(30)));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QueueOptions {
    workers: usize,
    poll_interval: Option<Duration>,
    delete_completed: bool,
}

impl QueueOptions {
    /// Runs up to `workers` (1 to 10,000) of the queue's jobs at once in this engine.
    pub fn new(workers: usize) -> Self {
        Self {
            workers,
            poll_interval: None,
            delete_completed: false,
        }
    }

    /// Replaces the engine's [poll interval](crate::Builder::poll_interval) for this queue.
    #[must_use]
    pub fn poll_interval(mut self, interval: Duration) -> Self {
        self.poll_interval = Some(interval);
        self
    }

    /// Deletes each job that this engine completes, at once, which is faster than keeping it.
    /// [`JobArgs::DELETE_COMPLETED`](crate::JobArgs::DELETE_COMPLETED) does the same for one kind.
    ///
    /// Its output and its steps go with it, and a unique job no longer keeps duplicates out. Events
    /// still report it, and a parent still gets its output. Jobs that end otherwise are kept.
    #[must_use]
    pub fn delete_completed(mut self) -> Self {
        self.delete_completed = true;
        self
    }

    pub(crate) fn check(
        self,
        name: String,
        kinds: Vec<String>,
        default_interval: Duration,
    ) -> Result<QueueSettings, Error> {
        limits::queue(&name)?;
        let poll_interval = self.poll_interval.unwrap_or(default_interval);
        within("poll interval", poll_interval, POLL_INTERVALS)?;
        Ok(QueueSettings {
            name,
            kinds,
            workers: limits::workers(self.workers)?,
            poll_interval,
            transactional: Vec::new(),
            claims_ahead: true,
            delete_completed: self.delete_completed,
        })
    }
}

impl From<usize> for QueueOptions {
    fn from(workers: usize) -> Self {
        Self::new(workers)
    }
}

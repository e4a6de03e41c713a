//! How an engine works one queue.

use std::time::Duration;

use braidway_actors::QueueSettings;
use braidway_store::{Limit, QueueLimits};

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
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QueueOptions {
    workers: usize,
    poll_interval: Option<Duration>,
    delete_completed: bool,
    limits: QueueLimits,
}

impl QueueOptions {
    /// Runs up to `workers` (1 to 10,000) of the queue's jobs at once in this engine.
    pub fn new(workers: usize) -> Self {
        Self {
            workers,
            poll_interval: None,
            delete_completed: false,
            limits: QueueLimits::default(),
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

    /// Limits the queue's jobs in all engines together. Each engine that works the queue must be
    /// given the same limits.
    #[must_use]
    pub fn limit(mut self, limit: Limit) -> Self {
        self.limits.whole = limit;
        self
    }

    /// Limits the jobs of each key in all engines together, and gives the keys fair shares of the
    /// workers. A job's key is the string or number at `path` in its arguments, such as `tenant` or
    /// `customer.id`. All jobs with anything else there, or nothing, share one key.
    ///
    /// A job that waits for its key's turn is pending, and has `braidway:held` in its metadata.
    ///
    /// ```
    /// use braidway::Limit;
    /// use braidway::queue::QueueOptions;
    ///
    /// let options = QueueOptions::new(50).limit_per_key("tenant", Limit::new().concurrency(2));
    /// ```
    #[must_use]
    pub fn limit_per_key(mut self, path: impl Into<String>, limit: Limit) -> Self {
        self.limits.per_key = Some((path.into(), limit));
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
        check_limits(&name, &self.limits)?;
        Ok(QueueSettings {
            name,
            kinds,
            workers: limits::workers(self.workers)?,
            poll_interval,
            transactional: Vec::new(),
            // A job that waited for a worker would take up a place, and start off its rate.
            delete_completed: self.delete_completed,
            limits: self.limits,
        })
    }
}

fn check_limits(queue: &str, limits: &QueueLimits) -> Result<(), Error> {
    let invalid = |problem| Error::invalid(format!("a limit of the queue {queue:?}"), problem);
    limits.whole.check().map_err(invalid)?;
    let Some((path, limit)) = &limits.per_key else {
        return Ok(());
    };
    let letter = |letter: char| letter.is_alphanumeric() || "_-:@ ".contains(letter);
    let field = |field: &str| !field.is_empty() && field.chars().all(letter);
    if !path.split('.').all(field) {
        return Err(invalid(format!(
            "has the path {path:?}; use field names joined by dots, such as `customer.id`"
        )));
    }
    limit.check().map_err(invalid)
}

impl From<usize> for QueueOptions {
    fn from(workers: usize) -> Self {
        Self::new(workers)
    }
}

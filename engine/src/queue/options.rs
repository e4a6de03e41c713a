//! Which queues an engine works, and how.

use std::collections::BTreeMap;
use std::time::Duration;

use braidway_actors::QueueSettings;
use braidway_store::{Limit, QueueLimits};

use crate::batch::{BatchWorkers, TransactionalWorkers};
use crate::bounds::{INTERVALS, within};
use crate::job::{Workers, limits};
use crate::type_map::TypeMap;
use crate::{Builder, DEFAULT_QUEUE, Error};

const DEFAULT_WORKERS: usize = 100;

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
    /// A job that waits for its key's turn is throttled: it is pending, and has `braidway:held` in
    /// its metadata.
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

    /// The settings of the queue `name`, in an engine that has these `parts`.
    pub(crate) fn check(self, name: String, parts: &TypeMap) -> Result<QueueSettings, Error> {
        limits::queue(&name)?;
        let polling: &Polling = parts.get_or_default();
        let poll_interval = self.poll_interval.unwrap_or(polling.interval);
        within("poll interval", poll_interval, INTERVALS)?;
        check_limits(&name, &self.limits)?;
        let transactional: &TransactionalWorkers = parts.get_or_default();
        let queue = QueueSettings {
            kinds: parts.get_or_default::<Workers>().kinds_with_attempts(),
            workers: limits::workers(self.workers)?,
            poll_interval,
            transactional: transactional.kinds_in(&name, &self.limits)?,
            delete_completed: self.delete_completed,
            limits: self.limits,
            name,
        };
        parts.get_or_default::<BatchWorkers>().warn_if_small(&queue);
        Ok(queue)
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

/// The queues that the builder has named.
#[derive(Default)]
struct Named(BTreeMap<String, QueueOptions>);

/// The queues with which each start of an engine begins.
#[derive(Default)]
pub(crate) struct InitialQueues(pub(crate) Vec<QueueSettings>);

impl InitialQueues {
    pub(crate) fn check(parts: &TypeMap) -> Result<Self, Error> {
        let polling: &Polling = parts.get_or_default();
        within("poll interval", polling.interval, INTERVALS)?;
        let mut named = parts.get_or_default::<Named>().0.clone();
        if named.is_empty() {
            named.insert(DEFAULT_QUEUE.to_owned(), DEFAULT_WORKERS.into());
        }
        let queues = (named.into_iter()).map(|(name, options)| options.check(name, parts));
        queues.collect::<Result<_, _>>().map(Self)
    }
}

/// How an engine finds the jobs that it was not told about.
pub(crate) struct Polling {
    interval: Duration,
    /// Whether it does without notifications.
    pub(crate) only: bool,
}

impl Default for Polling {
    fn default() -> Self {
        Self {
            interval: Duration::from_secs(1),
            only: false,
        }
    }
}

impl Builder {
    /// Works a queue, running up to a number (1 to 10,000) of its jobs at once in this engine.
    /// Give that number, or [`QueueOptions`].
    ///
    /// If no queue is named, the engine works [`DEFAULT_QUEUE`] with 100.
    pub fn queue(mut self, name: impl Into<String>, workers: impl Into<QueueOptions>) -> Self {
        self.part::<Named>().0.insert(name.into(), workers.into());
        self
    }

    /// Sets how often an idle queue is checked for jobs that this engine was not told about: every
    /// second by default. Each check is one read. [`QueueOptions`] sets it for one queue.
    pub fn poll_interval(mut self, interval: Duration) -> Self {
        self.part::<Polling>().interval = interval;
        self
    }

    /// Does without listening for notifications, as PgBouncer's transaction mode requires: without
    /// this, an engine refuses to start there. The engine still sends them.
    ///
    /// Jobs from elsewhere are then found within the poll interval, and cancels and changes to
    /// queues within about 2 s. The same holds while a listening connection is down.
    pub fn poll_only(mut self) -> Self {
        self.part::<Polling>().only = true;
        self
    }
}

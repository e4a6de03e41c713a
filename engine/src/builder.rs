//! An engine's settings.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::RangeInclusive;
use std::time::Duration;

use braidway_actors::QueueSettings;
use braidway_store::{Store, new_engine_id};

use crate::extension::Extensions;
use crate::job::{InsertSettings, Workers, limits};
use crate::maintenance::Maintenance;
use crate::periodic::{PeriodicJob, PeriodicJobs};
use crate::queue::QueueOptions;
use crate::{DEFAULT_QUEUE, Database, Engine, Error, JobArgs, Worker};

const DEFAULT_WORKERS: usize = 100;
const DAY: Duration = Duration::from_secs(24 * 60 * 60);

pub(crate) const POLL_INTERVALS: RangeInclusive<Duration> = Duration::from_millis(1)..=DAY;

/// What opening an engine does about the database's schema.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Migrations {
    /// Creates or updates the tables. Several processes may do so at once.
    #[default]
    Apply,
    /// Changes nothing, and fails unless the tables are up to date.
    Check,
}

/// The settings of an [`Engine`], from [`Engine::builder`]. [`Self::open`] checks them.
#[must_use = "a builder does nothing until it is opened"]
pub struct Builder {
    id: Option<String>,
    queues: BTreeMap<String, QueueOptions>,
    pub(crate) workers: Workers,
    pub(crate) inserts: InsertSettings,
    pub(crate) extensions: Extensions,
    pub(crate) maintenance: Maintenance,
    pub(crate) periodic: Vec<PeriodicJob>,
    job_timeout: Option<Duration>,
    job_timeout_was_set: bool,
    poll_interval: Duration,
    poll_only: bool,
    lease: Duration,
    migrations: Migrations,
}

/// Settings that have been checked.
pub(crate) struct Config {
    pub(crate) id: String,
    pub(crate) queues: Vec<QueueSettings>,
    pub(crate) workers: Workers,
    pub(crate) inserts: InsertSettings,
    pub(crate) extensions: Extensions,
    pub(crate) maintenance: Maintenance,
    pub(crate) periodic: Vec<PeriodicJob>,
    pub(crate) job_timeout: Option<Duration>,
    pub(crate) poll_interval: Duration,
    pub(crate) poll_only: bool,
    pub(crate) lease: Duration,
}

impl Builder {
    pub(crate) fn new() -> Self {
        Self {
            id: None,
            queues: BTreeMap::new(),
            workers: Workers::default(),
            inserts: InsertSettings::default(),
            extensions: Extensions::default(),
            maintenance: Maintenance::default(),
            periodic: Vec::new(),
            job_timeout_was_set: false,
            job_timeout: Some(Duration::from_secs(60)),
            poll_interval: Duration::from_secs(1),
            poll_only: false,
            lease: Duration::from_secs(15),
            migrations: Migrations::default(),
        }
    }

    /// Sets the id that the engine's attempts record: 1 to 100 bytes, and not that of another
    /// engine that runs at the same time. By default each engine makes up its own, which ends with
    /// `@braidway`. That ending lets other engines recover its jobs even if its row in
    /// `braidway_process` has been removed.
    pub fn id(mut self, id: impl Into<String>) -> Self {
        self.id = Some(id.into());
        self
    }

    /// Works the jobs of kind `A` with `worker`. The engine claims only kinds that have a worker.
    pub fn worker<A: JobArgs>(mut self, worker: impl Worker<A>) -> Self {
        self.workers.add(worker);
        self
    }

    /// Works a queue, running up to a number (1 to 10,000) of its jobs at once in this engine.
    /// Give that number, or [`QueueOptions`].
    ///
    /// If no queue is named, the engine works [`DEFAULT_QUEUE`] with 100.
    pub fn queue(mut self, name: impl Into<String>, workers: impl Into<QueueOptions>) -> Self {
        self.queues.insert(name.into(), workers.into());
        self
    }

    /// Sets how long an attempt may run before it is
    /// [asked to end](crate::job::Attempt::cancelled): a minute by default, and for ever with `None`.
    pub fn job_timeout(mut self, timeout: impl Into<Option<Duration>>) -> Self {
        self.job_timeout = timeout.into();
        self.job_timeout_was_set = true;
        self
    }

    /// Sets how often an idle queue is checked for jobs that this engine was not told about: every
    /// second by default. Each check is one read. [`QueueOptions`] sets it for one queue.
    pub fn poll_interval(mut self, interval: Duration) -> Self {
        self.poll_interval = interval;
        self
    }

    /// Does without listening for notifications, as PgBouncer's transaction mode requires: without
    /// this, an engine refuses to start there. The engine still sends them.
    ///
    /// Jobs from elsewhere are then found within the poll interval, and cancels and changes to
    /// queues within about 2 s. The same holds while a listening connection is down.
    pub fn poll_only(mut self) -> Self {
        self.poll_only = true;
        self
    }

    /// Sets how long this engine keeps its jobs once PostgreSQL stops hearing from it: 15 s by
    /// default, and at least 1 s. It renews the lease five times in that time.
    ///
    /// SQLite needs no lease, and neither do processes on one machine: a file lock tells them at
    /// once that the other has died.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.lease = lease;
        self
    }

    /// Sets what [`Self::open`] does about the schema.
    pub fn migrations(mut self, migrations: Migrations) -> Self {
        self.migrations = migrations;
        self
    }

    /// Checks the settings, and connects. Fails within 10 s if the database does not answer.
    ///
    /// [`Database::schema`] puts the engine's tables in another PostgreSQL schema.
    pub async fn open(self, database: impl Into<Database>) -> Result<Engine, Error> {
        let migrations = self.migrations;
        let config = self.check()?;
        let store = Store::open(database).await?;
        match migrations {
            Migrations::Apply => store.migrate().await?,
            Migrations::Check => store.validate().await?,
        }
        Ok(Engine::new(store, config))
    }

    fn check(mut self) -> Result<Config, Error> {
        let id = self.id.unwrap_or_else(new_engine_id);
        limits::engine_id(&id)?;
        self.workers.check(self.job_timeout)?;
        self.inserts.check()?;
        let millisecond = Duration::from_millis(1);
        within("poll interval", self.poll_interval, POLL_INTERVALS)?;
        within("lease", self.lease, Duration::from_secs(1)..=DAY)?;
        if let Some(timeout) = self.job_timeout {
            within("job timeout", timeout, millisecond..=365 * DAY)?;
        }
        let maintenance = self
            .maintenance
            .check(self.job_timeout, self.job_timeout_was_set)?;
        PeriodicJobs::new(&self.periodic, maintenance.leads())?;
        if self.queues.is_empty() {
            self.queues
                .insert(DEFAULT_QUEUE.to_owned(), DEFAULT_WORKERS.into());
        }
        let kinds = self.workers.kinds();
        let queue = |(name, options): (String, QueueOptions)| {
            let queue = options.check(name, kinds.clone(), self.poll_interval)?;
            self.workers.with_batches(queue)
        };
        Ok(Config {
            id,
            queues: self
                .queues
                .into_iter()
                .map(queue)
                .collect::<Result<_, Error>>()?,
            workers: self.workers,
            inserts: self.inserts,
            extensions: self.extensions,
            maintenance,
            periodic: self.periodic,
            job_timeout: self.job_timeout,
            poll_interval: self.poll_interval,
            poll_only: self.poll_only,
            lease: self.lease,
        })
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut builder = f.debug_struct("Builder");
        builder
            .field("queues", &self.queues)
            .finish_non_exhaustive()
    }
}

pub(crate) fn within(
    setting: &str,
    value: Duration,
    range: RangeInclusive<Duration>,
) -> Result<(), Error> {
    if range.contains(&value) {
        return Ok(());
    }
    let problem = format!("must be from {:?} to {:?}", range.start(), range.end());
    Err(Error::invalid(
        format!("the {setting} of {value:?}"),
        problem,
    ))
}

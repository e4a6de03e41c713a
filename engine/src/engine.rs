use std::fmt;
use std::sync::{Arc, Weak};

use braidway_actors::{Execution, Handler, Presence, Registrar, Settings, Subscribers, Wakes};
use braidway_store::{Access, Notification, Store};
use parking_lot::Mutex;
use sqlx::SqlSafeStr;

use crate::builder::Config;
use crate::event::QueueEvent;
use crate::periodic::PeriodicJobs;
use crate::pipeline;
use crate::source::InboxWatch;
use crate::{Builder, Database, Error, ExecutionError, Running, Subscription, Transaction};

/// A database with Braidway's tables in it. Clones are cheap, and are the same engine.
///
/// An open engine inserts jobs and runs pipelines. It works jobs once it is [started](Self::start).
#[derive(Clone)]
pub struct Engine(Arc<Shared>);

struct Shared {
    store: Store,
    config: Config,
    subscribers: Subscribers,
    registrar: Registrar,
    pipelines: Mutex<Weak<pipeline::Execution>>,
    inboxes: InboxWatch,
    /// Those of the latest start.
    wakes: Mutex<Option<Wakes>>,
}

impl Engine {
    /// Opens a [`Database`] with the default settings, creating or updating Braidway's tables.
    pub async fn open(database: impl Into<Database>) -> Result<Self, Error> {
        Self::builder().open(database).await
    }

    /// Begins an engine with workers, queues or other settings.
    pub fn builder() -> Builder {
        Builder::new()
    }

    pub(crate) fn new(store: Store, config: Config) -> Self {
        Self(Arc::new(Shared {
            registrar: Registrar::new(&store, &config.id, config.lease),
            store,
            config,
            subscribers: Subscribers::default(),
            pipelines: Mutex::default(),
            inboxes: InboxWatch::default(),
            wakes: Mutex::default(),
        }))
    }

    /// The id that this engine's attempts record.
    pub fn id(&self) -> &str {
        &self.config().id
    }

    /// Runs statements such as `CREATE TABLE IF NOT EXISTS`, separated by semicolons, in one
    /// transaction. Processes that do so at once take turns.
    pub async fn define(&self, sql: impl SqlSafeStr) -> Result<(), Error> {
        Ok(self.store().define(sql.into_sql_str()).await?)
    }

    /// Opens a transaction that only reads, from one snapshot. It waits for no writer.
    pub async fn snapshot(&self) -> Result<Transaction, Error> {
        Ok(self.store().begin(Access::Read).await?)
    }

    /// Opens a transaction, waiting up to 30 s for a connection, and as long for SQLite's write lock.
    pub async fn begin(&self) -> Result<Transaction, Error> {
        Ok(self.store().begin(Access::Write).await?)
    }

    /// Connects in another way from now on, as after a change of password: by a new URL, or the
    /// application's new pool. A started engine and running pipelines carry on.
    ///
    /// Open transactions finish on the old pool, which is then closed unless it is the
    /// application's. A schema that was named when the engine was opened need not be named again.
    ///
    /// It fails, and changes nothing, if the replacement cannot connect within 10 s, cannot read
    /// the engine's tables, would make the engine read-only, or is another database or schema.
    /// It also fails once the engine is [closed](Self::close).
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped, the pool may or may not have been replaced.
    pub async fn replace_pool(&self, database: impl Into<Database>) -> Result<(), Error> {
        Ok(self.store().replace(database.into()).await?)
    }

    /// Listens to the results of this engine's attempts from now on. See [`event`](crate::event).
    pub fn subscribe(&self) -> Subscription {
        self.0.subscribers.subscribe()
    }

    /// Listens to the changes to the queues that this engine works, from now on.
    pub fn subscribe_queues(&self) -> Subscription<QueueEvent> {
        self.0.subscribers.subscribe_queues()
    }

    /// Recovers the jobs of dead processes, and begins to work jobs on the current tokio runtime.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future stops whatever it has started.
    pub async fn start(&self) -> Result<Running, Error> {
        let config = self.config();
        if config.workers.is_empty() {
            let remedy = "has no worker to start; add one with `Engine::builder().worker(..)`";
            return Err(Error::invalid("the engine", remedy));
        }
        // The tables may have been migrated, up or down, since the engine was opened.
        self.store().validate().await?;
        let periodic = PeriodicJobs::new(&config.periodic, config.maintenance.leads())?;
        let settings = Settings {
            candidacy: self.candidacy(&periodic),
            subscribers: self.0.subscribers.clone(),
            queues: config.queues.clone(),
            poll_only: config.poll_only,
            schedule_interval: config.maintenance.schedule_interval,
        };
        let handler: Arc<dyn Handler> = Arc::new(crate::job::Dispatch::new(self));
        if !config.poll_only {
            // Before there is a process to unregister.
            (self.store().check_listening()).map_err(ExecutionError::from)?;
        }
        let execution = Execution::start(self.presence().await?, settings, handler).await?;
        *self.0.wakes.lock() = Some(execution.wakes().clone());
        // A job inserted since the first claim had nobody to tell.
        config
            .queues
            .iter()
            .for_each(|queue| self.wake(&queue.name));
        Ok(Running::new(self.clone(), execution, periodic))
    }

    /// Closes the connections that the engine opened, once those in use have come back. Stop it
    /// first. A pool that the application gave it stays open.
    ///
    /// Nothing is lost without this. On SQLite it folds the write-ahead log into the database's
    /// file, which can then be copied alone.
    pub async fn close(&self) {
        self.store().close().await;
    }

    /// The one registered process in whose name this engine's jobs and pipelines are claimed. The
    /// first to ask starts it, and so does the first to ask after it has failed. It is cancel safe.
    pub(crate) async fn presence(&self) -> Result<Presence, Error> {
        Ok(self.0.registrar.presence().await?)
    }

    /// What this engine's pipelines share. The first to ask starts it, on the current runtime.
    pub(crate) fn pipelines(&self) -> Arc<pipeline::Execution> {
        let mut shared = self.0.pipelines.lock();
        let execution = shared.upgrade();
        let execution = execution.unwrap_or_else(|| pipeline::Execution::start(self.store()));
        *shared = Arc::downgrade(&execution);
        execution
    }

    pub(crate) fn inboxes(&self) -> &InboxWatch {
        &self.0.inboxes
    }

    /// Acts on a committed change of our own, without waiting for its notification to come back.
    pub(crate) fn hear(&self, news: &Notification) {
        if let Some(wakes) = &*self.0.wakes.lock() {
            wakes.hear(news);
        }
    }

    pub(crate) fn wakes(&self) -> Option<Wakes> {
        self.0.wakes.lock().clone()
    }

    pub(crate) fn wake(&self, queue: &str) {
        if let Some(wakes) = &*self.0.wakes.lock() {
            wakes.wake(queue);
        }
    }

    pub(crate) fn store(&self) -> &Store {
        &self.0.store
    }

    pub(crate) fn config(&self) -> &Config {
        &self.0.config
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut engine = f.debug_struct("Engine");
        engine.field("id", &self.id()).finish_non_exhaustive()
    }
}

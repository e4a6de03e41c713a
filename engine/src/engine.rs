//! The core of an engine: its database, its id and its registered process.
//!
//! It knows no feature. Each adds methods to [`Engine`] from its own module, and keeps its settings
//! and its state in a [part](Engine::part).

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use braidway_actors::{Presence, Registrar, Wakes};
use braidway_store::{Access, Notification, Store};
use parking_lot::Mutex;
use sqlx::SqlSafeStr;

use crate::type_map::TypeMap;
use crate::{Builder, Database, Error, Transaction};

/// A database with Braidway's tables in it. Clones are cheap, and are the same engine.
///
/// An open engine inserts jobs and runs pipelines. It works jobs once it is [started](Self::start).
#[derive(Clone)]
pub struct Engine(Arc<Shared>);

struct Shared {
    store: Store,
    id: String,
    registrar: Registrar,
    parts: TypeMap,
    /// Those of the latest start.
    wakes: Mutex<Option<Wakes>>,
}

impl Engine {
    /// Begins an engine with workers, queues or other settings.
    pub fn builder() -> Builder {
        Builder::new()
    }

    /// `settings` have been checked.
    pub(crate) fn new(store: Store, settings: Builder) -> Self {
        Self(Arc::new(Shared {
            registrar: Registrar::new(&store, &settings.id, settings.lease),
            store,
            id: settings.id,
            parts: settings.parts,
            wakes: Mutex::default(),
        }))
    }

    /// The id that this engine's attempts record.
    pub fn id(&self) -> &str {
        &self.0.id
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

    /// Acts on a committed change of our own, without waiting for its notification to come back.
    pub(crate) fn hear(&self, news: &Notification) {
        if let Some(wakes) = &*self.0.wakes.lock() {
            wakes.hear(news);
        }
    }

    /// Tells the start that has these `wakes` of every change from now on.
    pub(crate) fn set_wakes(&self, wakes: Wakes) {
        *self.0.wakes.lock() = Some(wakes);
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

    /// The settings or the state of one feature: what the builder set, or else the default.
    pub(crate) fn part<T: Any + Default + Send + Sync>(&self) -> &T {
        self.parts().get_or_default()
    }

    pub(crate) fn parts(&self) -> &TypeMap {
        &self.0.parts
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut engine = f.debug_struct("Engine");
        engine.field("id", &self.id()).finish_non_exhaustive()
    }
}

//! An open database, which lends its connections.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use braidway_admission::{Lease, Owner};
use sqlx::SqlStr;

use super::borrowed::Raw;
use super::conn::Conn;
use super::generation::{Dedicated, Generation};
use super::guards::Guards;
use super::pool::Pool;
#[cfg(feature = "postgres")]
use super::postgres;
#[cfg(feature = "sqlite")]
use super::sqlite;
use super::{Access, Purpose};
use crate::dialect::Vendor;
use crate::{Connection, Database, Error, Session, Transaction};

/// An open database. Clones share its connections.
#[derive(Clone)]
pub struct Store {
    pub(super) shared: Arc<Shared>,
    /// Its own connections, if it has any.
    dedicated: Option<Arc<Dedicated>>,
    /// Whether it admits its sessions itself.
    guarded: bool,
}

/// What a store shares with those made from it.
pub(super) struct Shared {
    /// For what no replacement changes, such as the schema. It lends no connection.
    pub(super) model: Pool,
    pub(super) generations: Owner<Pool, Generation>,
    /// Replacements take turns, so that each knows which generation it supersedes. The close takes
    /// a turn too, and sets this.
    pub(super) closed: tokio::sync::Mutex<bool>,
    pub(super) guards: Guards,
    requests: AtomicU64,
    #[cfg(feature = "postgres")]
    watchdog: postgres::Watchdog,
}

impl Store {
    /// Connects, failing within 10 s if the database does not answer.
    pub async fn open(database: impl Into<Database>) -> Result<Self, Error> {
        Self::on(Pool::open(database.into(), Purpose::Use).await?).await
    }

    /// Like [`Self::open`], for a database that is only read. It needs no right to write, and makes
    /// no file and changes no journal mode.
    pub async fn open_to_read(database: Database) -> Result<Self, Error> {
        Self::on(Pool::open(database, Purpose::Reading).await?).await
    }

    /// Like [`Self::open`], but it makes nothing, and gives `None` for a file that is missing.
    pub(crate) async fn open_to_look(database: Database) -> Result<Option<Self>, Error> {
        if database.schema.is_none() && database.is_missing_file() {
            return Ok(None);
        }
        let pool = Pool::open(database, Purpose::Looking).await?;
        Self::on(pool).await.map(Some)
    }

    async fn on(pool: Pool) -> Result<Self, Error> {
        let shared = Shared {
            model: pool.dedicated(1),
            generations: Generation::owner(pool).await?,
            closed: Default::default(),
            guards: Guards::new()?,
            requests: AtomicU64::new(0),
            #[cfg(feature = "postgres")]
            watchdog: postgres::Watchdog::new(),
        };
        Ok(Self {
            shared: Arc::new(shared),
            dedicated: None,
            guarded: true,
        })
    }

    /// The same database through at most `connections` of its own, which nobody else can exhaust.
    /// They belong to the tokio runtime that first uses them. SQLite's one writer stays shared.
    pub fn dedicated(&self, connections: u32) -> Self {
        Self {
            dedicated: Some(Arc::new(Dedicated::new(connections))),
            ..self.clone()
        }
    }

    /// The same store, for a caller that admits each use under a runtime of its own. Its sessions
    /// are not among those [in use](Self::in_use).
    pub fn admitted_by_caller(&self) -> Self {
        Self {
            guarded: false,
            ..self.clone()
        }
    }

    /// How many sessions, transactions and listeners have been asked of this store and of those
    /// made from it.
    pub fn requests(&self) -> u64 {
        self.shared.requests.load(Relaxed)
    }

    /// Closes the connections that this store opened, once those in use have come back.
    pub async fn close(&self) {
        if let Some(dedicated) = &self.dedicated {
            return dedicated.close().await;
        }
        // Dedicated connections stay open, so that an execution that is still stopping can finish.
        *self.shared.closed.lock().await = true;
        if let Ok(current) = self.current() {
            current.pool.close().await;
        }
    }

    /// Brings the schema up to date.
    pub async fn migrate(&self) -> Result<(), Error> {
        self.session(Access::Write).await?.migrator().up().await?;
        Ok(())
    }

    /// Checks that the schema is the one that this version uses.
    pub async fn validate(&self) -> Result<(), Error> {
        let mut session = self.session(Access::Read).await?;
        Ok(session.migrator().validate().await?)
    }

    /// Takes a connection, waiting in turn for up to 30 s.
    pub async fn session(&self, access: Access) -> Result<Session<'static>, Error> {
        let (lease, pool) = self.lease()?;
        let conn = pool.acquire(access).await?;
        self.admit("statement", conn, lease).await
    }

    /// Runs `call`, and drops it if it has a connection on which it makes no progress for 30 s. A
    /// statement in a transaction makes progress for as long as the server works on it or waits for a
    /// lock. Any other has to end in that time.
    ///
    /// After [`Error::Stalled`], what the call wrote may or may not have committed.
    pub async fn watched<T, E: From<Error>>(
        &self,
        call: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        #[cfg(feature = "postgres")]
        if self.vendor() == Vendor::Postgres {
            let options = || match &*self.current().ok()?.pool {
                Pool::Postgres(pool) => Some(pool.pool.connect_options()),
                #[cfg(feature = "sqlite")]
                Pool::Sqlite(_) => None,
            };
            return Box::pin(self.shared.watchdog.watch(call, options)).await?;
        }
        // A file does not fall silent.
        Box::pin(call).await
    }

    /// Runs statements that define the application's tables, in one transaction, in turn with
    /// whoever else does.
    pub async fn define(&self, sql: SqlStr) -> Result<(), Error> {
        let mut tx = self.atomic(None, Access::Write).await?;
        // Even with `IF NOT EXISTS`, two transactions that create one table collide.
        tx.take_turn("define").await?;
        tx.run_once(sql).await?;
        tx.commit().await
    }

    /// Opens a transaction.
    pub async fn begin(&self, access: Access) -> Result<Transaction, Error> {
        let (lease, pool) = self.lease()?;
        let conn = on_database!(&*pool, Pool(pool) => pool.begin(access).await?.into());
        let label = match access {
            Access::Read => "snapshot",
            Access::Write => "transaction",
        };
        Ok(Transaction::new(self.admit(label, conn, lease).await?))
    }

    /// A session on the caller's connection, inside whatever transaction is open there.
    pub fn join<'a>(&self, connection: impl Into<Connection<'a>>) -> Result<Session<'a>, Error> {
        let conn = match (self.model(), connection.into().0) {
            #[cfg(feature = "postgres")]
            (Pool::Postgres(pool), Raw::Postgres(raw)) => pool.join(raw).into(),
            #[cfg(feature = "sqlite")]
            (Pool::Sqlite(_), Raw::Sqlite(raw)) => sqlite::Conn::Borrowed(raw).into(),
            #[cfg(all(feature = "postgres", feature = "sqlite"))]
            _ => return Err(Error::ForeignTransaction),
        };
        Ok(Session::borrowing(conn))
    }

    /// For what no replacement changes. It lends no connection.
    pub(crate) fn model(&self) -> &Pool {
        &self.shared.model
    }

    pub(crate) fn vendor(&self) -> Vendor {
        self.model().vendor()
    }

    pub(crate) fn current(&self) -> Result<Lease<Generation>, Error> {
        Ok(self.shared.generations.resource().lease()?)
    }

    /// The pool that this store uses now, and the lease to keep for as long as a connection of it.
    pub(crate) fn lease(&self) -> Result<(Lease<Generation>, Arc<Pool>), Error> {
        self.shared.requests.fetch_add(1, Relaxed);
        match &self.dedicated {
            Some(dedicated) => dedicated.lease(&self.shared.generations),
            None => {
                let lease = self.current()?;
                let pool = lease.pool.clone();
                Ok((lease, pool))
            }
        }
    }

    async fn admit(
        &self,
        label: &'static str,
        conn: Conn<'static>,
        lease: Lease<Generation>,
    ) -> Result<Session<'static>, Error> {
        let mut session = Session {
            conn,
            _lease: Some(lease),
            _guard: None,
        };
        if self.guarded {
            session._guard = Some(self.shared.guards.admit(label).await?);
        }
        Ok(session)
    }

    /// A session whose writes take effect together at [`Session::commit`], and are undone if it is
    /// dropped: a savepoint of the caller's transaction, or else a transaction of its own. To only
    /// read, it needs none of its own.
    pub async fn atomic<'a>(
        &self,
        connection: Option<Connection<'a>>,
        access: Access,
    ) -> Result<Session<'a>, Error> {
        match (connection, access) {
            (Some(connection), _) => {
                let joined = self.join(connection)?.conn;
                let conn = on_database!(joined, Conn(conn) => conn.into_savepoint().await?.into());
                Ok(Session::borrowing(conn))
            }
            (None, Access::Read) => self.session(access).await,
            (None, Access::Write) => {
                let session = self.begin(access).await?.session;
                let conn = on_database!(session.conn, Conn(conn) => conn.self_ending().into());
                Ok(Session { conn, ..session })
            }
        }
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Store").finish_non_exhaustive()
    }
}

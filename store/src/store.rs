//! An open database, which lends its connections.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use sqlx::SqlStr;

use crate::database::Purpose;
use crate::generation::{Generations, Lane, Loan};
use crate::guards::Guards;
use crate::session::Link;
#[cfg(feature = "sqlite")]
use crate::sqlite;
use crate::transaction::Raw;
use crate::{Connection, Database, Error, Listener, Locks, Session, Transaction};

/// What a session is for. SQLite has one writer, and readers do not wait for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Only reads.
    Read,
    /// Reads and writes.
    Write,
}

/// An open database. Clones share its connections.
#[derive(Clone)]
pub struct Store {
    pub(crate) shared: Arc<Shared>,
    /// Its own connections, if it is dedicated.
    lane: Option<Arc<Lane>>,
    /// Whether it admits its sessions itself.
    guarded: bool,
}

/// What a store shares with those made from it.
pub(crate) struct Shared {
    /// For what no replacement changes, such as the schema. It lends no connection.
    pub(crate) model: Pools,
    pub(crate) generations: Generations,
    pub(crate) guards: Guards,
    requests: AtomicU64,
    #[cfg(feature = "postgres")]
    watchdog: crate::postgres::Watchdog,
}

per_database! {
    #[derive(Clone)]
    pub(crate) enum Pools
}

impl Pools {
    pub(crate) fn dedicated(&self, connections: u32) -> Self {
        on_database!(self, Pools(pools) => pools.dedicated(connections).into())
    }

    pub(crate) async fn acquire(&self, access: Access) -> Result<Link<'static>, Error> {
        Ok(on_database!(self, Pools(pools) => pools.acquire(access).await?.into()))
    }

    pub(crate) async fn close(&self) {
        on_database!(self, Pools(pools) => pools.close().await);
    }
}

impl Store {
    /// Connects, failing within 10 s if the database does not answer.
    pub async fn open(database: impl Into<Database>) -> Result<Self, Error> {
        let pools = Pools::open(database.into(), Purpose::Use).await?;
        let shared = Shared {
            model: pools.dedicated(1),
            generations: Generations::new(pools).await?,
            guards: Guards::new()?,
            requests: AtomicU64::new(0),
            #[cfg(feature = "postgres")]
            watchdog: crate::postgres::Watchdog::new(),
        };
        Ok(Self {
            shared: Arc::new(shared),
            lane: None,
            guarded: true,
        })
    }

    /// The same database through at most `connections` of its own, which nobody else can exhaust.
    /// They belong to the tokio runtime that first uses them. SQLite's one writer stays shared.
    pub fn dedicated(&self, connections: u32) -> Self {
        Self {
            lane: Some(Arc::new(Lane::new(connections))),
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
        match &self.lane {
            Some(lane) => lane.close().await,
            None => self.shared.generations.close().await,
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
        let loan = self.borrow()?;
        let link = loan.pools().acquire(access).await?;
        self.lend("statement", link, loan).await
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
        if matches!(self.shared.model, Pools::Postgres(_)) {
            let pools = || match self.shared.generations.borrow(None).ok()?.pools() {
                Pools::Postgres(pools) => Some(pools.clone()),
                #[cfg(feature = "sqlite")]
                Pools::Sqlite(_) => None,
            };
            return Box::pin(self.shared.watchdog.watch(call, pools)).await?;
        }
        // A file does not fall silent.
        Box::pin(call).await
    }

    /// Runs statements that define the application's tables, in one transaction, in turn with
    /// whoever else does.
    pub async fn define(&self, sql: SqlStr) -> Result<(), Error> {
        let mut tx = self.atomic(None, Access::Write).await?;
        on_database!(&mut tx.link, Link(link) => link.define(sql).await)?;
        tx.commit().await
    }

    /// Opens a transaction.
    pub async fn begin(&self, access: Access) -> Result<Transaction, Error> {
        let loan = self.borrow()?;
        let link = on_database!(loan.pools(), Pools(pools) => pools.begin(access).await?.into());
        let label = match access {
            Access::Read => "snapshot",
            Access::Write => "transaction",
        };
        Ok(Transaction::new(self.lend(label, link, loan).await?))
    }

    /// A session on the caller's connection, inside whatever transaction is open there.
    pub fn join<'a>(&self, connection: impl Into<Connection<'a>>) -> Result<Session<'a>, Error> {
        let link = match (&self.shared.model, connection.into().0) {
            #[cfg(feature = "postgres")]
            (Pools::Postgres(pools), Raw::Postgres(raw)) => Link::Postgres(pools.join(raw)),
            #[cfg(feature = "sqlite")]
            (Pools::Sqlite(_), Raw::Sqlite(raw)) => Link::Sqlite(sqlite::Link::join(raw)),
            #[cfg(all(feature = "postgres", feature = "sqlite"))]
            _ => return Err(Error::ForeignTransaction),
        };
        Ok(Session::within(link))
    }

    /// Fails if no notification could be heard, since a transaction pooler is in the path.
    pub fn check_listening(&self) -> Result<(), Error> {
        match self.shared.generations.borrow(None)?.pools() {
            #[cfg(feature = "postgres")]
            Pools::Postgres(pools) if pools.is_behind_pooler() => Err(Error::PoolerCannotListen),
            _ => Ok(()),
        }
    }

    /// Begins to listen for notifications, on a connection of its own that belongs to the current
    /// tokio runtime. Those sent after this returns are heard.
    pub async fn listen(&self) -> Result<Listener, Error> {
        self.check_listening()?;
        let loan = self.borrow()?;
        let feed = on_database!(loan.pools(), Pools(pools) => pools.listen().await?.into());
        Ok(Listener { feed, loan })
    }

    /// The files whose locks show which processes live.
    pub fn locks(&self) -> Locks {
        on_database!(&self.shared.model, Pools(pools) => pools.locks())
    }

    fn borrow(&self) -> Result<Loan, Error> {
        self.shared.requests.fetch_add(1, Relaxed);
        self.shared.generations.borrow(self.lane.as_deref())
    }

    async fn lend(
        &self,
        label: &'static str,
        link: Link<'static>,
        mut loan: Loan,
    ) -> Result<Session<'static>, Error> {
        if self.guarded {
            loan.guard = Some(self.shared.guards.hold(label).await?);
        }
        let loan = Some(loan);
        Ok(Session { link, loan })
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Store").finish_non_exhaustive()
    }
}

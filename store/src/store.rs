//! Opening a database, and the connections to it.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

#[cfg(feature = "sqlite")]
use sqlx::sqlite::SqliteConnectOptions;

use sqlx::SqlStr;

use crate::generation::{Generations, Lane, Loan};
use crate::guards::Guards;
#[cfg(feature = "postgres")]
use crate::postgres;
use crate::session::Link;
#[cfg(feature = "sqlite")]
use crate::sqlite;
use crate::transaction::Raw;
use crate::{Connection, Error, Listener, Locks, Session, Transaction};

/// A database to open: a URL, the `&Path` of an SQLite file, or the application's own sqlx pool.
///
/// An SQLite file is created if it is missing, and put in WAL mode. On PostgreSQL, the tables are
/// in the connection's current schema unless [another](Self::schema) is named. A pool is never closed.
#[derive(Clone)]
pub struct Database {
    given: Given,
    pub(crate) schema: Option<String>,
}

impl Database {
    fn new(given: Given) -> Self {
        let schema = None;
        Self { given, schema }
    }

    /// Names the PostgreSQL schema of River's tables and Braidway's: 1 to 46 bytes, taken literally.
    /// Migrating creates it. Connections are not changed, so the application's own tables are found
    /// as before.
    ///
    /// SQLite has no schemas, and opening it with one fails.
    #[must_use]
    pub fn schema(mut self, name: impl Into<String>) -> Self {
        self.schema = Some(name.into());
        self
    }
}

#[derive(Clone)]
enum Given {
    Url(String),
    #[cfg(feature = "postgres")]
    Postgres(sqlx::PgPool),
    #[cfg(feature = "sqlite")]
    Sqlite(Box<SqliteConnectOptions>),
}

impl From<String> for Database {
    fn from(url: String) -> Self {
        Self::new(Given::Url(url))
    }
}

impl From<&String> for Database {
    fn from(url: &String) -> Self {
        url.clone().into()
    }
}

impl From<&str> for Database {
    fn from(url: &str) -> Self {
        url.to_owned().into()
    }
}

#[cfg(feature = "postgres")]
impl From<sqlx::PgPool> for Database {
    fn from(pool: sqlx::PgPool) -> Self {
        Self::new(Given::Postgres(pool))
    }
}

#[cfg(feature = "sqlite")]
impl From<sqlx::SqlitePool> for Database {
    fn from(pool: sqlx::SqlitePool) -> Self {
        Self::new(Given::Sqlite(Box::new((*pool.connect_options()).clone())))
    }
}

#[cfg(feature = "sqlite")]
impl From<&std::path::Path> for Database {
    fn from(file: &std::path::Path) -> Self {
        let options = SqliteConnectOptions::new().filename(file);
        Self::new(Given::Sqlite(Box::new(options.create_if_missing(true))))
    }
}

impl fmt::Debug for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A URL may hold a password.
        f.debug_struct("Database").finish_non_exhaustive()
    }
}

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
}

per_database! {
    #[derive(Clone)]
    pub(crate) enum Pools
}

/// Why a database is opened.
#[derive(Clone, Copy)]
pub(crate) enum Purpose {
    Use,
    /// It may yet be refused, so opening must leave no trace.
    Replacement,
}

impl Pools {
    #[cfg_attr(not(feature = "sqlite"), expect(unused_variables))]
    pub(crate) async fn open(database: Database, purpose: Purpose) -> Result<Self, Error> {
        let Database { given, schema } = database;
        Ok(match given {
            #[cfg(feature = "postgres")]
            Given::Postgres(pool) => Pools::Postgres(postgres::Pools::adopt(pool, schema).await?),
            #[cfg(feature = "sqlite")]
            Given::Sqlite(options) => {
                Pools::Sqlite(sqlite::Pools::open(&options, schema, purpose).await?)
            }
            Given::Url(url) => match url.split_once(':').map(|(scheme, _)| scheme) {
                #[cfg(feature = "postgres")]
                Some("postgres" | "postgresql") => {
                    Pools::Postgres(postgres::Pools::open(parse(&url)?, schema).await?)
                }
                #[cfg(feature = "sqlite")]
                Some("sqlite") => {
                    let options = parse::<SqliteConnectOptions>(&url)?.create_if_missing(true);
                    Pools::Sqlite(sqlite::Pools::open(&options, schema, purpose).await?)
                }
                _ => {
                    let problem = "names no database that this build supports".to_owned();
                    return Err(Error::Url { problem });
                }
            },
        })
    }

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

fn parse<Options: std::str::FromStr<Err = sqlx::Error>>(url: &str) -> Result<Options, Error> {
    url.parse().map_err(|error| {
        let problem = match error {
            sqlx::Error::Configuration(cause) => format!("is malformed ({cause})"),
            other => format!("is malformed ({other})"),
        };
        Error::Url { problem }
    })
}

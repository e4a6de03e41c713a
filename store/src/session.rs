//! A connection with the store's verbs on it.

use std::fmt;
use std::ops::{Deref, DerefMut};

use sqlx::pool::PoolConnection;
use sqlx::{AssertSqlSafe, Connection as _, Database};

use crate::generation::Loan;
#[cfg(feature = "postgres")]
use crate::postgres::sealed::{OPEN, Sealed, Watched};
use crate::{Access, Connection, Error, Query, Store};

/// One connection, on which the store's verbs run. Outside a transaction, each verb commits by
/// itself.
pub struct Session<'a> {
    pub(crate) link: Link<'a>,
    /// Dropped after the connection. A session on another's connection has none.
    pub(crate) loan: Option<Loan>,
}

per_database!(pub(crate) enum Link<'a>);

impl Store {
    /// A session whose writes take effect together at [`Session::commit`], and are undone if it is
    /// dropped: a savepoint of the caller's transaction, or else a transaction of its own. To only
    /// read, it needs none of its own.
    pub async fn atomic<'a>(
        &self,
        connection: Option<Connection<'a>>,
        access: Access,
    ) -> Result<Session<'a>, Error> {
        match (connection, access) {
            (Some(connection), _) => on_database!(self.join(connection)?.link, Link(mut link) => {
                link.handle = link.handle.savepoint().await?;
                Ok(Session::within(link.into()))
            }),
            (None, Access::Read) => self.session(access).await,
            (None, Access::Write) => {
                let Session { link, loan } = self.begin(access).await?.session;
                let link = match link {
                    #[cfg(feature = "postgres")]
                    Link::Postgres(link) => link.into(),
                    #[cfg(feature = "sqlite")]
                    Link::Sqlite(link) => link.self_ending().into(),
                };
                Ok(Session { link, loan })
            }
        }
    }
}

impl<'a> Session<'a> {
    pub(crate) fn within(link: Link<'a>) -> Self {
        Self { link, loan: None }
    }

    /// Opens a transaction, or a savepoint if one is open. Dropping it rolls it back.
    pub async fn begin(&mut self) -> Result<Session<'_>, Error> {
        let link = on_database!(&mut self.link, Link(link) => link.begin().await?.into());
        Ok(Session::within(link))
    }

    /// Like [`Self::begin`], but a statement that has waited 200 ms for a locked row fails, and
    /// [`Error::is_locked`] says so.
    pub async fn begin_impatiently(&mut self) -> Result<Session<'_>, Error> {
        let link = match &mut self.link {
            #[cfg(feature = "postgres")]
            Link::Postgres(link) => link.begin_impatiently().await?.into(),
            #[cfg(feature = "sqlite")]
            Link::Sqlite(link) => link.begin().await?.into(),
        };
        Ok(Session::within(link))
    }

    /// Commits what [`Self::begin`] opened. After an error, the outcome is unknown.
    pub async fn commit(self) -> Result<(), Error> {
        Ok(on_database!(self.link, Link(link) => link.handle.commit().await)?)
    }

    /// Gives up a connection whose last call was cut short. It is closed instead of reused, since
    /// the pool would wait without limit for that call's reply.
    pub fn abandon(self) {
        on_database!(self.link, Link(link) => link.handle.abandon());
    }

    /// Ends the session after a call with this outcome. A connection to a server that is read-only is
    /// not used again, since after a failover a new one leads to the new primary.
    pub fn end<T>(self, outcome: Result<T, Error>) -> Result<T, Error> {
        if outcome.as_ref().is_err_and(Error::is_read_only) {
            self.abandon();
        }
        outcome
    }

    /// A migrator on this session, which must not be in a transaction.
    pub fn migrator(&mut self) -> braidway_migrations::Migrator<'_> {
        on_database!(&mut self.link, Link(link) => link.migrator())
    }

    /// Its connection, for calls that are to join what is open on it.
    pub fn connection(&mut self) -> Connection<'_> {
        on_database!(&mut self.link, Link(link) => (&mut *link.handle).into())
    }

    /// A connection's buffers otherwise stay as large as the largest message that it has carried.
    pub(crate) fn shrink_buffers(&mut self) {
        on_database!(&mut self.link, Link(link) => link.handle.shrink_buffers());
    }

    /// A statement that both databases understand, once `{schema}` and `{now}` are filled in.
    pub(crate) fn query(&mut self, template: &str) -> Query<'_> {
        let sql = on_database!(&self.link, Link(link) => link.fill(template));
        Query::new(self.connection(), AssertSqlSafe(sql))
    }
}

impl fmt::Debug for Session<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session").finish_non_exhaustive()
    }
}

/// A connection, however it is held.
pub(crate) enum Handle<'a, DB: Database> {
    Pooled(PoolConnection<DB>),
    Borrowed(&'a mut DB::Connection),
    Transaction(sqlx::Transaction<'a, DB>),
    #[cfg(feature = "postgres")]
    Sealed(Sealed<DB>),
    #[cfg(feature = "postgres")]
    Watched(Watched<DB>),
}

impl<DB: Database> Handle<'_, DB> {
    /// sqlx knows only of the transactions that it began. Inside any other, its `begin` and
    /// `commit` would commit the caller's work too.
    async fn savepoint(self) -> Result<Self, Error> {
        match self {
            Self::Borrowed(connection) if connection.is_in_transaction() => {
                Ok(Self::Transaction(connection.begin().await?))
            }
            _ => Err(Error::NoTransaction),
        }
    }

    pub(crate) async fn commit(self) -> sqlx::Result<()> {
        match self {
            Self::Transaction(transaction) => transaction.commit().await,
            #[cfg(feature = "postgres")]
            Self::Sealed(transaction) => transaction.commit().await,
            _ => Ok(()),
        }
    }

    /// Keeps a pooled connection that is in no transaction from going back to its pool.
    pub(crate) fn close_on_drop(&mut self) {
        match self {
            Self::Pooled(connection) => connection.close_on_drop(),
            #[cfg(feature = "postgres")]
            Self::Watched(watched) => watched.0.as_mut().expect(OPEN).close_on_drop(),
            _ => {}
        }
    }

    fn abandon(self) {
        match self {
            Self::Pooled(connection) => drop(connection.detach()),
            #[cfg(feature = "postgres")]
            Self::Watched(mut watched) => drop(watched.0.take().map(PoolConnection::detach)),
            _ => {}
        }
    }
}

impl<DB: Database> Deref for Handle<'_, DB> {
    type Target = DB::Connection;

    fn deref(&self) -> &DB::Connection {
        match self {
            #[cfg(feature = "postgres")]
            Self::Sealed(transaction) => transaction.0.as_deref().expect(OPEN),
            #[cfg(feature = "postgres")]
            Self::Watched(watched) => watched.0.as_deref().expect(OPEN),
            Self::Pooled(connection) => connection,
            Self::Borrowed(connection) => connection,
            Self::Transaction(transaction) => transaction,
        }
    }
}

impl<DB: Database> DerefMut for Handle<'_, DB> {
    fn deref_mut(&mut self) -> &mut DB::Connection {
        match self {
            #[cfg(feature = "postgres")]
            Self::Sealed(transaction) => transaction.0.as_deref_mut().expect(OPEN),
            #[cfg(feature = "postgres")]
            Self::Watched(watched) => watched.0.as_deref_mut().expect(OPEN),
            Self::Pooled(connection) => connection,
            Self::Borrowed(connection) => connection,
            Self::Transaction(transaction) => transaction,
        }
    }
}

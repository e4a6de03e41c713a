//! A connection with the store's verbs on it.

use std::fmt;
use std::ops::{Deref, DerefMut};

use sqlx::pool::PoolConnection;
use sqlx::{AssertSqlSafe, Database};

use crate::{Connection, Error, Query};

/// One connection, on which the store's verbs run. Outside a transaction, each verb commits by
/// itself.
pub struct Session<'a> {
    pub(crate) link: Link<'a>,
}

per_database!(pub(crate) enum Link<'a>);

impl Session<'_> {
    /// Opens a transaction, or a savepoint if one is open. Dropping it rolls it back.
    pub async fn begin(&mut self) -> Result<Session<'_>, Error> {
        let link = on_database!(&mut self.link, Link(link) => link.begin().await?.into());
        Ok(Session { link })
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

    pub(crate) fn connection(&mut self) -> Connection<'_> {
        on_database!(&mut self.link, Link(link) => (&mut *link.handle).into())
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
}

impl<DB: Database> Handle<'_, DB> {
    async fn commit(self) -> sqlx::Result<()> {
        match self {
            Self::Transaction(transaction) => transaction.commit().await,
            Self::Pooled(_) | Self::Borrowed(_) => Ok(()),
        }
    }

    fn abandon(self) {
        if let Self::Pooled(connection) = self {
            drop(connection.detach());
        }
    }
}

impl<DB: Database> Deref for Handle<'_, DB> {
    type Target = DB::Connection;

    fn deref(&self) -> &DB::Connection {
        match self {
            Self::Pooled(connection) => connection,
            Self::Borrowed(connection) => connection,
            Self::Transaction(transaction) => transaction,
        }
    }
}

impl<DB: Database> DerefMut for Handle<'_, DB> {
    fn deref_mut(&mut self) -> &mut DB::Connection {
        match self {
            Self::Pooled(connection) => connection,
            Self::Borrowed(connection) => connection,
            Self::Transaction(transaction) => transaction,
        }
    }
}

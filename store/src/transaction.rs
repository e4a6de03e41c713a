//! The transaction that applications hold, on either database.

use std::time::Duration;

use sqlx::SqlSafeStr;

#[cfg(feature = "postgres")]
use crate::session::Link;
use crate::{Error, Query, Session};

/// An open transaction on the engine's database. Dropping it rolls it back.
///
/// On PostgreSQL it is read-committed, and the server ends it if it sits idle for 30 s, so that a
/// frozen process blocks nobody; dropping it closes its connection. On SQLite it holds the one
/// write lock from its start.
#[derive(Debug)]
pub struct Transaction {
    pub(crate) session: Session<'static>,
}

impl Transaction {
    /// How long a transaction on PostgreSQL may go without a statement.
    pub const IDLE_LIMIT: Duration = Duration::from_secs(30);

    pub(crate) fn new(session: Session<'static>) -> Self {
        Self { session }
    }

    /// Begins a statement. Both databases number their parameters `$1`, `$2` and so on.
    pub fn query(&mut self, sql: impl SqlSafeStr) -> Query<'_> {
        Query::new(self.into(), sql)
    }

    /// The sqlx connection, if the database is PostgreSQL.
    #[cfg(feature = "postgres")]
    pub fn postgres(&mut self) -> Option<&mut sqlx::PgConnection> {
        self.session.connection().into_postgres()
    }

    /// The sqlx connection, if the database is SQLite.
    #[cfg(feature = "sqlite")]
    pub fn sqlite(&mut self) -> Option<&mut sqlx::SqliteConnection> {
        self.session.connection().into_sqlite()
    }

    /// Fails if PostgreSQL has ended the transaction, or an earlier error has made it abort.
    pub async fn check(&mut self) -> Result<(), Error> {
        self.query("SELECT 1").execute().await.map(drop)
    }

    /// Commits. Fails if an earlier error has made the database abort the transaction.
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped or the connection is lost, the transaction may or may not have
    /// committed.
    #[cfg_attr(not(feature = "postgres"), expect(unused_mut))]
    pub async fn commit(mut self) -> Result<(), Error> {
        // PostgreSQL answers the COMMIT of an aborted transaction by rolling back, without an
        // error. Any other statement reports the abort. SQLite refuses the COMMIT itself.
        #[cfg(feature = "postgres")]
        if matches!(self.session.link, Link::Postgres(_)) {
            self.check().await?;
        }
        self.session.commit().await
    }

    /// Rolls back. Unlike dropping, this keeps a PostgreSQL connection for its next user, so drop
    /// the transaction instead if a `COPY` on it was cut short.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future rolls back too.
    pub async fn rollback(self) -> Result<(), Error> {
        #[cfg(feature = "postgres")]
        if matches!(self.session.link, Link::Postgres(_)) {
            // Only a commit returns the connection, so this leaves it an empty transaction.
            let mut session = self.session;
            session.query("ROLLBACK AND CHAIN").execute().await?;
            return session.commit().await;
        }
        Ok(())
    }
}

/// A connection with a transaction open on it, which a call can join.
///
/// Made from a `&mut` to a [`Transaction`], an sqlx transaction, the connection of one, or another
/// of these.
#[derive(Debug)]
pub struct Connection<'a>(pub(crate) Raw<'a>);

#[derive(Debug)]
pub(crate) enum Raw<'a> {
    #[cfg(feature = "postgres")]
    Postgres(&'a mut sqlx::PgConnection),
    #[cfg(feature = "sqlite")]
    Sqlite(&'a mut sqlx::SqliteConnection),
}

impl<'a> Connection<'a> {
    /// Begins a statement. Both databases number their parameters `$1`, `$2` and so on.
    pub fn query(&mut self, sql: impl SqlSafeStr) -> Query<'_> {
        Query::new(self.into(), sql)
    }

    /// The sqlx connection, if the database is PostgreSQL.
    #[cfg(feature = "postgres")]
    pub fn postgres(&mut self) -> Option<&mut sqlx::PgConnection> {
        Connection::from(self).into_postgres()
    }

    /// The sqlx connection, if the database is SQLite.
    #[cfg(feature = "sqlite")]
    pub fn sqlite(&mut self) -> Option<&mut sqlx::SqliteConnection> {
        Connection::from(self).into_sqlite()
    }

    #[cfg(feature = "postgres")]
    fn into_postgres(self) -> Option<&'a mut sqlx::PgConnection> {
        match self.0 {
            Raw::Postgres(connection) => Some(connection),
            #[cfg(feature = "sqlite")]
            Raw::Sqlite(_) => None,
        }
    }

    #[cfg(feature = "sqlite")]
    fn into_sqlite(self) -> Option<&'a mut sqlx::SqliteConnection> {
        match self.0 {
            Raw::Sqlite(connection) => Some(connection),
            #[cfg(feature = "postgres")]
            Raw::Postgres(_) => None,
        }
    }
}

impl<'a> From<&'a mut Connection<'_>> for Connection<'a> {
    fn from(connection: &'a mut Connection<'_>) -> Self {
        on_database!(&mut connection.0, Raw(raw) => Self::from(&mut **raw))
    }
}

impl<'a> From<&'a mut Transaction> for Connection<'a> {
    fn from(transaction: &'a mut Transaction) -> Self {
        transaction.session.connection()
    }
}

#[cfg(feature = "postgres")]
impl<'a> From<&'a mut sqlx::PgConnection> for Connection<'a> {
    fn from(connection: &'a mut sqlx::PgConnection) -> Self {
        Self(Raw::Postgres(connection))
    }
}

#[cfg(feature = "postgres")]
impl<'a> From<&'a mut sqlx::Transaction<'_, sqlx::Postgres>> for Connection<'a> {
    fn from(transaction: &'a mut sqlx::Transaction<'_, sqlx::Postgres>) -> Self {
        Self(Raw::Postgres(transaction))
    }
}

#[cfg(feature = "sqlite")]
impl<'a> From<&'a mut sqlx::SqliteConnection> for Connection<'a> {
    fn from(connection: &'a mut sqlx::SqliteConnection) -> Self {
        Self(Raw::Sqlite(connection))
    }
}

#[cfg(feature = "sqlite")]
impl<'a> From<&'a mut sqlx::Transaction<'_, sqlx::Sqlite>> for Connection<'a> {
    fn from(transaction: &'a mut sqlx::Transaction<'_, sqlx::Sqlite>) -> Self {
        Self(Raw::Sqlite(transaction))
    }
}

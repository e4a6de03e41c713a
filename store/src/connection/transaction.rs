//! The transaction that applications hold, on either database.

use std::time::Duration;

use sqlx::SqlSafeStr;

use super::IDLE_LIMIT;
use crate::dialect::Vendor;
use crate::{Connection, Error, Query, Session};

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
    pub const IDLE_LIMIT: Duration = IDLE_LIMIT;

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
    pub async fn commit(mut self) -> Result<(), Error> {
        // PostgreSQL answers the COMMIT of an aborted transaction by rolling back, without an
        // error. Any other statement reports the abort. SQLite refuses the COMMIT itself.
        if self.session.vendor() == Vendor::Postgres {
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
        if self.session.vendor() == Vendor::Postgres {
            // Only a commit returns the connection, so this leaves it an empty transaction.
            let mut session = self.session;
            session.query("ROLLBACK AND CHAIN").execute().await?;
            return session.commit().await;
        }
        Ok(())
    }
}

impl<'a> From<&'a mut Transaction> for Connection<'a> {
    fn from(transaction: &'a mut Transaction) -> Self {
        transaction.session.connection()
    }
}

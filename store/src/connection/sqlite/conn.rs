//! One connection, however it was come by.

use braidway_migrations::Migrator;
use sqlx::pool::PoolConnection;
use sqlx::query::Query;
use sqlx::sqlite::SqliteArguments;
use sqlx::{AssertSqlSafe, Connection, Sqlite, SqliteConnection, Transaction};

use super::writer::{BEGIN, OpenTurn};
use crate::Error;
use crate::dialect::{Dialect, Vendor};

pub(crate) enum Conn<'a> {
    Pooled(PoolConnection<Sqlite>),
    Borrowed(&'a mut SqliteConnection),
    /// In a transaction or a savepoint.
    Transaction(Transaction<'a, Sqlite>),
    /// The writer, in a transaction that only the task which began it will end.
    Writer {
        _turn: OpenTurn,
        transaction: Transaction<'a, Sqlite>,
    },
}

impl Conn<'_> {
    pub(crate) fn raw(&mut self) -> &mut SqliteConnection {
        match self {
            Self::Pooled(connection) => connection,
            Self::Borrowed(connection) => connection,
            Self::Transaction(transaction) | Self::Writer { transaction, .. } => transaction,
        }
    }

    pub(crate) fn vendor(&self) -> Vendor {
        Vendor::Sqlite
    }

    pub(crate) fn dialect(&self) -> Dialect {
        Dialect::new(self.vendor(), "main")
    }

    pub(crate) fn migrator(&mut self) -> Migrator<'_> {
        Migrator::sqlite(self.raw())
    }

    /// Opens a transaction, or a savepoint if one is open.
    pub(crate) async fn begin(&mut self) -> sqlx::Result<Conn<'_>> {
        let raw = self.raw();
        Ok(Conn::Transaction(match raw.is_in_transaction() {
            true => raw.begin().await?,
            false => raw.begin_with(BEGIN).await?,
        }))
    }

    /// The one writer waits for no row.
    pub(crate) async fn begin_impatiently(&mut self) -> sqlx::Result<Conn<'_>> {
        self.begin().await
    }

    /// A savepoint on a borrowed connection. sqlx knows only of the transactions that it began.
    /// Inside any other, its `begin` and `commit` would commit the caller's work too.
    pub(crate) async fn into_savepoint(self) -> Result<Self, Error> {
        match self {
            Self::Borrowed(raw) if raw.is_in_transaction() => {
                Ok(Self::Transaction(raw.begin().await?))
            }
            _ => Err(Error::NoTransaction),
        }
    }

    /// Marks a transaction that ends without its task's help, so that the task may wait behind it.
    pub(crate) fn self_ending(self) -> Self {
        match self {
            Self::Writer { transaction, .. } => Self::Transaction(transaction),
            other => other,
        }
    }

    pub(crate) async fn commit(self) -> sqlx::Result<()> {
        match self {
            Self::Transaction(transaction) | Self::Writer { transaction, .. } => {
                transaction.commit().await
            }
            Self::Pooled(_) | Self::Borrowed(_) => Ok(()),
        }
    }

    /// A transaction that writes has every turn.
    pub(crate) async fn take_turn(&mut self, _: &str) -> sqlx::Result<()> {
        Ok(())
    }

    /// Keeps a pooled connection that is in no transaction from going back to its pool.
    pub(crate) fn close_on_drop(&mut self) {
        if let Self::Pooled(connection) = self {
            connection.close_on_drop();
        }
    }

    pub(crate) fn abandon(self) {
        if let Self::Pooled(connection) = self {
            drop(connection.detach());
        }
    }
}

/// A statement made of this crate's own text.
pub(crate) fn statement(sql: String) -> Query<'static, Sqlite, SqliteArguments> {
    sqlx::query(AssertSqlSafe(sql))
}

//! One statement for whichever database is open.

use std::fmt;

use sqlx::{Database, FromRow, SqlSafeStr};

use super::borrowed::Raw;
use super::parameter::{Postgres, Sqlite};
use crate::{Connection, Error, Parameter};

/// A row that sqlx can read from every enabled database, such as a tuple of `i64` and `String`.
pub trait Row:
    for<'r> FromRow<'r, <Postgres as Database>::Row> + for<'r> FromRow<'r, <Sqlite as Database>::Row>
{
}

impl<T> Row for T where
    T: for<'r> FromRow<'r, <Postgres as Database>::Row>
        + for<'r> FromRow<'r, <Sqlite as Database>::Row>
{
}

/// A statement and its parameters, from [`Transaction::query`](crate::Transaction::query).
#[must_use = "a query does nothing until it is executed or fetched"]
pub struct Query<'a>(pub(crate) Bound<'a>);

pub(crate) type Statement<DB> = sqlx::query::Query<'static, DB, <DB as Database>::Arguments>;

pub(crate) enum Bound<'a> {
    #[cfg(feature = "postgres")]
    Postgres(Statement<Postgres>, &'a mut sqlx::PgConnection),
    #[cfg(feature = "sqlite")]
    Sqlite(Statement<Sqlite>, &'a mut sqlx::SqliteConnection),
}

impl<'a> Query<'a> {
    pub(crate) fn new(connection: Connection<'a>, sql: impl SqlSafeStr) -> Self {
        Self(match connection.0 {
            #[cfg(feature = "postgres")]
            Raw::Postgres(connection) => Bound::Postgres(sqlx::query(sql), connection),
            #[cfg(feature = "sqlite")]
            Raw::Sqlite(connection) => Bound::Sqlite(sqlx::query(sql), connection),
        })
    }

    /// Binds the next parameter.
    pub fn bind<As>(self, value: impl Parameter<As>) -> Self {
        let value = value.encodable();
        Self(match self.0 {
            #[cfg(feature = "postgres")]
            Bound::Postgres(query, connection) => Bound::Postgres(query.bind(value), connection),
            #[cfg(feature = "sqlite")]
            Bound::Sqlite(query, connection) => Bound::Sqlite(query.bind(value), connection),
        })
    }

    /// Runs the statement, and returns how many rows it changed.
    pub async fn execute(self) -> Result<u64, Error> {
        on_database!(self.0, Bound(query, connection) => {
            Ok(query.execute(connection).await?.rows_affected())
        })
    }

    /// Runs the statement, and returns all its rows.
    pub async fn fetch<R: Row>(self) -> Result<Vec<R>, Error> {
        on_database!(self.0, Bound(query, connection) => {
            let rows = query.fetch_all(connection).await?;
            Ok(rows.iter().map(R::from_row).collect::<Result<_, _>>()?)
        })
    }
}

impl fmt::Debug for Query<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Query").finish_non_exhaustive()
    }
}

impl<'a> Connection<'a> {
    /// Begins a statement. Both databases number their parameters `$1`, `$2` and so on.
    pub fn query(&mut self, sql: impl SqlSafeStr) -> Query<'_> {
        Query::new(self.into(), sql)
    }
}

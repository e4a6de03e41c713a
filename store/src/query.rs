//! One statement for whichever database is open.

use std::fmt;

use sqlx::{Database, FromRow, Row as _, SqlSafeStr};

use crate::transaction::Raw;
use crate::{Connection, Error, Key, Parameter};

// With one feature off, both names stand for the remaining database, so that each bound below is
// written once.
#[cfg(feature = "postgres")]
pub(crate) type Postgres = sqlx::Postgres;
#[cfg(not(feature = "postgres"))]
pub(crate) type Postgres = sqlx::Sqlite;
#[cfg(feature = "sqlite")]
pub(crate) type Sqlite = sqlx::Sqlite;
#[cfg(not(feature = "sqlite"))]
pub(crate) type Sqlite = sqlx::Postgres;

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
pub struct Query<'a>(Bound<'a>);

type Statement<DB> = sqlx::query::Query<'static, DB, <DB as Database>::Arguments>;

enum Bound<'a> {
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

    /// Like [`Self::fetch`], with each row's value in the column `key`.
    pub(crate) async fn fetch_keyed<R: Row>(self, key: &str) -> Result<Vec<(Key, R)>, Error> {
        on_database!(self.0, Bound(query, connection) => {
            let mut keyed = Vec::new();
            for row in query.fetch_all(connection).await? {
                let value = (row.try_get(key).map(Key::Integer))
                    .or_else(|_| row.try_get(key).map(Key::Text))
                    .or_else(|_| row.try_get(key).map(|n: i32| Key::Integer(n.into())))
                    .or_else(|_| row.try_get(key).map(|n: i16| Key::Integer(n.into())));
                let value = value.map_err(|_| {
                    let problem = format!("the key `{key}` is not an integer or text column");
                    sqlx::Error::Decode(problem.into())
                })?;
                let item = R::from_row(&row).map_err(|cause| {
                    sqlx::Error::Decode(format!("in the row with key {value}, {cause}").into())
                })?;
                keyed.push((value, item));
            }
            Ok(keyed)
        })
    }
}

impl fmt::Debug for Query<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Query").finish_non_exhaustive()
    }
}

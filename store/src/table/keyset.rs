//! Paging through the application's query by a key.

use std::fmt;

use serde::{Deserialize, Serialize};
use sqlx::Row as _;

use super::Tables;
use crate::connection::Bound;
use crate::connection::parameter::Untyped;
use crate::{Error, Query, Row};

/// A row's value in the column by which a query is paged.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Key {
    /// Of an integer column.
    Integer(i64),
    /// Of a text column.
    Text(String),
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Integer(key) => key.fmt(f),
            Self::Text(key) => write!(f, "{key:?}"),
        }
    }
}

/// A query, and the name of its key column.
#[derive(Clone, Debug)]
pub struct Keyed {
    /// The `SELECT`, with no parameters.
    pub sql: String,
    /// The column.
    pub key: String,
}

impl Keyed {
    /// The query as a table, and its key as a column of that.
    fn parts(&self) -> (String, String) {
        let sql = self.sql.trim_end().trim_end_matches(';');
        // Unqualified, SQLite would take a misspelt name for a string.
        let key = format!("page.\"{}\"", self.key.replace('"', "\"\""));
        (format!("(\n{sql}\n) AS page"), key)
    }
}

impl<'a> Query<'a> {
    /// Like [`Self::fetch`], with each row's value in the column `key`.
    async fn fetch_keyed<R: Row>(self, key: &str) -> Result<Vec<(Key, R)>, Error> {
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

impl Tables<'_, '_> {
    /// The first `limit` rows whose key is greater than `after`, in its order.
    pub async fn page<R: Row>(
        mut self,
        query: &Keyed,
        after: Option<&Key>,
        limit: usize,
    ) -> Result<Vec<(Key, R)>, Error> {
        let (table, key) = query.parts();
        let filter = after.map_or(String::new(), |_| format!("WHERE {key} > $1"));
        let sql = format!("SELECT * FROM {table} {filter} ORDER BY {key} LIMIT {limit}");
        self.keyed(sql, after).fetch_keyed(&query.key).await
    }

    /// How many rows have a key that the database takes to equal `value`, or else a null key. It
    /// counts no further than 2.
    pub async fn count_key(mut self, query: &Keyed, value: Option<&Key>) -> Result<usize, Error> {
        let (table, key) = query.parts();
        let test = value.map_or("IS NULL", |_| "= $1");
        let sql = format!("SELECT 1 FROM {table} WHERE {key} {test} LIMIT 2");
        Ok(self.keyed(sql, value).fetch::<(i32,)>().await?.len())
    }

    /// The key is compared in its column's own type, which need not order as text does.
    fn keyed(&mut self, sql: String, key: Option<&Key>) -> Query<'_> {
        let query = self.query(&sql);
        match key {
            Some(Key::Integer(key)) => query.bind(*key),
            Some(Key::Text(key)) => query.bind(Untyped(key)),
            None => query,
        }
    }
}

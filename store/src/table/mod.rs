//! Rows for an application's table, taken apart ahead of the transaction that loads them.

mod cell;
mod row;
mod values;

use std::fmt;

use serde::Serialize;

pub(crate) use self::cell::Cell;
pub(crate) use self::values::Row;
use self::values::Values;
use crate::session::Link;
use crate::store::Pools;
use crate::{Error, Session, Store};

per_database!(
    /// Which cells a database can store faithfully.
    #[derive(Clone, Copy)]
    pub(crate) enum Cells
);

/// Rows that their database can represent, from [`Store::rows`].
pub struct Rows {
    /// The fields of the first row, which every other must share.
    columns: Vec<&'static str>,
    values: Values,
}

/// Why a value cannot be a row.
#[derive(Debug, thiserror::Error)]
pub enum UnfitRow {
    /// This value cannot be stored, though others of its type can.
    #[error("{0}")]
    Value(String),
    /// Its type has not the shape of a row.
    #[error("{0}")]
    Shape(&'static str),
}

impl serde::ser::Error for UnfitRow {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self::Value(message.to_string())
    }
}

impl Store {
    /// No rows yet. They will take only values that this database can store.
    pub fn rows(&self) -> Rows {
        Rows::new(match self.shared.model {
            #[cfg(feature = "postgres")]
            Pools::Postgres(_) => crate::postgres::Cells.into(),
            #[cfg(feature = "sqlite")]
            Pools::Sqlite(_) => crate::sqlite::Cells.into(),
        })
    }
}

impl Session<'_> {
    /// No rows yet for one of our own tables, and its name as [`Self::load_into`] takes it.
    pub(crate) fn rows_for(&self, table: &str) -> (Rows, String) {
        let storable = match self.link {
            #[cfg(feature = "postgres")]
            Link::Postgres(_) => crate::postgres::Cells.into(),
            #[cfg(feature = "sqlite")]
            Link::Sqlite(_) => crate::sqlite::Cells.into(),
        };
        let table = on_database!(&self.link, Link(link) => link.fill(table));
        (Rows::new(storable), table)
    }
}

impl Rows {
    fn new(storable: Cells) -> Self {
        Self {
            columns: Vec::new(),
            values: Values::new(storable),
        }
    }

    /// Adds a struct as a row, each field in the column of its name. After an error, the rows are
    /// as they were.
    pub fn push<T: Serialize>(&mut self, row: &T) -> Result<(), UnfitRow> {
        let (known_columns, known_values) = (self.columns.len(), self.values.len());
        let written = row::write(row, &mut self.columns, &mut self.values);
        if written.is_err() {
            self.values.truncate(known_values);
            self.columns.truncate(known_columns);
        }
        written
    }

    /// Makes room for this many more rows, once there is one to tell their width.
    pub fn reserve(&mut self, rows: usize) {
        self.values.reserve(rows * self.columns.len());
    }

    /// The number of rows.
    pub fn len(&self) -> usize {
        self.values.len() / self.columns.len().max(1)
    }

    /// Whether there are no rows.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// A copy of the rows at these indices, in the order given.
    ///
    /// # Panics
    ///
    /// If an index is not below [`Self::len`].
    pub fn select(&self, indices: impl IntoIterator<Item = usize>) -> Self {
        let mut values = Values::new(self.values.storable);
        for index in indices {
            assert!(index < self.len(), "no row {index} among {}", self.len());
            for cell in self.row(index) {
                values.push(cell).expect("it has been pushed before");
            }
        }
        Self {
            columns: self.columns.clone(),
            values,
        }
    }

    #[inline]
    fn row(&self, index: usize) -> Row<'_> {
        let width = self.columns.len();
        self.values.row(index * width..(index + 1) * width)
    }
}

impl fmt::Debug for Rows {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut rows = f.debug_struct("Rows");
        rows.field("columns", &self.columns).finish_non_exhaustive()
    }
}

/// At least one row on its way into a table. All have the same columns.
pub(crate) struct Load<'a> {
    /// As SQL.
    pub(crate) table: &'a str,
    pub(crate) columns: &'a [&'static str],
    /// The columns that identify the row to replace. Without any, rows are only inserted.
    pub(crate) key: &'a [&'a str],
    batches: &'a [&'a Rows],
}

impl Load<'_> {
    pub(crate) fn rows(&self) -> impl Iterator<Item = Row<'_>> + Send {
        let mut at = (0, 0);
        std::iter::from_fn(move || {
            let (batch, row) = at;
            let rows = self.batches.get(batch)?;
            let last = (row + 1) * self.columns.len() == rows.values.len();
            at = if last {
                (batch + 1, 0)
            } else {
                (batch, row + 1)
            };
            Some(rows.row(row))
        })
    }

    #[cfg(feature = "sqlite")]
    pub(crate) fn len(&self) -> usize {
        self.batches.iter().map(|rows| rows.len()).sum()
    }

    /// The table and its columns, as `INSERT` and `COPY` name them.
    pub(crate) fn target(&self) -> String {
        format!("{} ({})", self.table, list(self.columns))
    }

    /// The clause that makes an `INSERT` replace by the key, if there is one.
    pub(crate) fn on_conflict(&self) -> String {
        if self.key.is_empty() {
            return String::new();
        }
        let others = self.columns.iter().filter(|name| !self.key.contains(name));
        let updates: Vec<_> = others
            .map(|name| format!("{0} = excluded.{0}", quote(name)))
            .collect();
        let action = match updates.is_empty() {
            true => "NOTHING".to_owned(),
            false => format!("UPDATE SET {}", updates.join(", ")),
        };
        format!("ON CONFLICT ({}) DO {action}", list(self.key))
    }
}

impl Session<'_> {
    /// Inserts rows into the application's table of exactly this name. Call it in a transaction.
    pub async fn load(&mut self, table: &str, batches: &[&Rows]) -> Result<(), Error> {
        self.load_into(&quote(table), batches).await
    }

    /// Like [`Self::load`], but a row whose `key` the table already holds updates that row's other
    /// loaded columns. Of several rows with one key, the last wins. The key's columns must be
    /// fields of the rows and have a unique index; an empty key only inserts.
    ///
    /// On PostgreSQL rows are written in key order, so that two calls cannot deadlock.
    pub async fn upsert(
        &mut self,
        table: &str,
        key: &[impl AsRef<str> + Sync],
        batches: &[&Rows],
    ) -> Result<(), Error> {
        let key: Vec<_> = key.iter().map(AsRef::as_ref).collect();
        self.write_rows(&quote(table), &key, batches).await
    }

    /// `table` is SQL.
    pub(crate) async fn load_into(&mut self, table: &str, batches: &[&Rows]) -> Result<(), Error> {
        self.write_rows(table, &[], batches).await
    }

    async fn write_rows(
        &mut self,
        table: &str,
        key: &[&str],
        batches: &[&Rows],
    ) -> Result<(), Error> {
        let mut batches = batches.to_vec();
        batches.retain(|rows| !rows.is_empty());
        let alike: Vec<_> = batches.chunk_by(|a, b| a.columns == b.columns).collect();
        for batches in alike {
            let columns = &batches[0].columns;
            if let Some(&column) = key.iter().find(|name| !columns.contains(name)) {
                let column = column.to_owned();
                return Err(Error::KeyNotInRow { column });
            }
            let load = Load {
                table,
                columns,
                key,
                batches,
            };
            on_database!(&mut self.link, Link(link) => link.load(&load).await)?;
        }
        Ok(())
    }
}

fn list(identifiers: &[&str]) -> String {
    let quoted: Vec<_> = identifiers.iter().map(|name| quote(name)).collect();
    quoted.join(", ")
}

fn quote(identifier: &str) -> String {
    format!("\"{}\"", identifier.replace('"', "\"\""))
}

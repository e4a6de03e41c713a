//! Rows for an application's table, encoded ahead of the transaction that loads them.

mod cell;
mod row;

use std::fmt;

use serde::Serialize;

pub(crate) use self::cell::Cell;
use crate::session::Link;
use crate::{Error, Session};

per_database!(pub(crate) enum Cells);

/// Rows in the form that their database loads fastest, from [`Store::rows`](crate::Store::rows).
pub struct Rows {
    /// The fields of the first row, which every other must share.
    columns: Vec<&'static str>,
    cells: Cells,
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

impl Rows {
    pub(crate) fn new(cells: Cells) -> Self {
        Self {
            columns: Vec::new(),
            cells,
        }
    }

    /// Adds a struct as a row, each field in the column of its name. After an error, the rows are
    /// as they were.
    pub fn push<T: Serialize>(&mut self, row: &T) -> Result<(), UnfitRow> {
        let known_columns = self.columns.len();
        on_database!(&mut self.cells, Cells(cells) => {
            let mark = cells.len();
            let written = row::write(row, &mut self.columns, |cell| cells.push(cell));
            match written {
                Ok(()) => cells.end_row(),
                Err(_) => {
                    cells.truncate(mark);
                    self.columns.truncate(known_columns);
                }
            }
            written
        })
    }
}

impl fmt::Debug for Rows {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut rows = f.debug_struct("Rows");
        rows.field("columns", &self.columns).finish_non_exhaustive()
    }
}

impl Session<'_> {
    /// Inserts rows into the application's table of exactly this name. Call it in a transaction.
    pub async fn load(&mut self, table: &str, batches: &[&Rows]) -> Result<(), Error> {
        self.load_into(&quote(table), batches).await
    }

    /// `table` is SQL.
    pub(crate) async fn load_into(&mut self, table: &str, batches: &[&Rows]) -> Result<(), Error> {
        for alike in batches.chunk_by(|a, b| a.columns == b.columns) {
            let columns: Vec<_> = alike[0].columns.iter().map(|name| quote(name)).collect();
            if columns.is_empty() {
                continue;
            }
            let cells: Vec<_> = alike.iter().map(|rows| &rows.cells).collect();
            on_database!(&mut self.link, Link(link) => link.load(table, &columns, &cells).await)?;
        }
        Ok(())
    }
}

fn quote(identifier: &str) -> String {
    format!("\"{}\"", identifier.replace('"', "\"\""))
}

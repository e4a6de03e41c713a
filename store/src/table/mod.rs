//! Rows for an application's table, taken apart ahead of the transaction that loads them.

mod cell;
mod finite;
mod fit;
mod load;
mod replace;
mod row;
mod values;

use std::fmt;

use serde::Serialize;

pub(crate) use self::cell::{Cell, Form, Kinds};
pub(crate) use self::fit::{Column, Content, Fitted};
pub(crate) use self::load::Load;
pub use self::load::{Blame, RefusedRow, Upsert};
pub(crate) use self::replace::Reference;
pub use self::replace::{Replacing, Staging};
pub(crate) use self::values::Row;
use self::values::Values;
use crate::session::Link;
use crate::store::Pools;
use crate::{Session, Store};

/// Rows with more text than this take no further one. That leaves room for the largest value that a
/// database stores, and to fit cells to their columns.
const MAX_CONTENTS: usize = 2 << 30;

per_database!(
    /// Which cells a database can store faithfully.
    #[derive(Clone, Copy)]
    pub(crate) enum Cells
);

/// Rows that their database can represent, from [`Store::rows`].
#[derive(Clone)]
pub struct Rows {
    /// The fields of the first row, which every other must share.
    columns: Vec<&'static str>,
    /// The kinds of cell that each may have.
    kinds: Vec<Kinds>,
    values: Values,
}

/// Why a value cannot be a row.
#[derive(Debug, thiserror::Error)]
pub enum UnfitRow {
    /// This value cannot be stored, though others of its type can.
    #[error("{0}")]
    Value(String),
    /// No value of its type can be: that has not the shape of a row, or the rows are full.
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
            kinds: Vec::new(),
            values: Values::new(storable),
        }
    }

    /// Adds a struct as a row, each field in the column of its name. After an error, the rows are
    /// as they were.
    pub fn push<T: Serialize>(&mut self, row: &T) -> Result<(), UnfitRow> {
        if self.values.contents() > MAX_CONTENTS {
            return Err(UnfitRow::Shape(
                "the rows of one chunk take over 2 GiB; lower `chunk_size`",
            ));
        }
        let (known_columns, known_values) = (self.columns.len(), self.values.len());
        let written = row::write(row, self);
        if written.is_err() {
            self.values.truncate(known_values);
            self.columns.truncate(known_columns);
            self.kinds.truncate(known_columns);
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
            kinds: self.kinds.clone(),
            values,
        }
    }

    fn set(&mut self, index: usize, cell: Cell<'_>) -> Result<(), String> {
        let kinds = &mut self.kinds[index % self.columns.len()];
        *kinds = *kinds | Kinds::of(cell);
        self.values.set(index, cell)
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

pub(crate) fn list(identifiers: &[impl AsRef<str>]) -> String {
    let quoted: Vec<_> = identifiers
        .iter()
        .map(|name| quote(name.as_ref()))
        .collect();
    quoted.join(", ")
}

pub(crate) fn quote(identifier: &str) -> String {
    format!("\"{}\"", identifier.replace('"', "\"\""))
}

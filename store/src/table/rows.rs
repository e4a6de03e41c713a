//! Rows that their database can represent.

use std::borrow::Cow;
use std::fmt;

use super::cell::{Cell, Kinds};
use super::values::{Row, Values};
use crate::Store;
use crate::dialect::Vendor;

/// The name of a field, and so of its column.
pub(crate) type Field = Cow<'static, str>;

/// Rows that their database can represent, from [`Store::rows`].
#[derive(Clone)]
pub struct Rows {
    /// The fields of all the rows. Each row has a cell for each, which may be absent.
    pub(crate) columns: Vec<Field>,
    /// The kinds of cell that each may have.
    pub(super) kinds: Vec<Kinds>,
    pub(super) values: Values,
    /// The indexes of the rows that are to be deleted, in order.
    pub(super) deletions: Vec<usize>,
    /// Whether other rows of their type may have other fields, as maps may.
    pub(super) is_open: bool,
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
        Rows::new(self.vendor())
    }
}

impl Rows {
    pub(crate) fn new(vendor: Vendor) -> Self {
        Self {
            columns: Vec::new(),
            kinds: Vec::new(),
            values: Values::new(vendor),
            deletions: Vec::new(),
            is_open: false,
        }
    }

    /// Says that their values may be of narrower types than their columns. In a column for text, each
    /// is then spelt as [widening](Store::widen_table) would spell it.
    pub fn untyped(&mut self) {
        self.values.is_untyped = true;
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
        let mut values = self.values.alike();
        let mut deletions = Vec::new();
        for (new, index) in indices.into_iter().enumerate() {
            deletions.extend(self.is_deletion(index).then_some(new));
            assert!(index < self.len(), "no row {index} among {}", self.len());
            for cell in self.row(index) {
                values.push(cell).expect("it has been pushed before");
            }
        }
        Self {
            columns: self.columns.clone(),
            kinds: self.kinds.clone(),
            values,
            deletions,
            is_open: self.is_open,
        }
    }

    /// The index of the field that the database takes `name` for.
    pub(super) fn position(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|it| self.is_same(it, name))
    }

    /// Whether the database takes two names for the same column's.
    pub(super) fn is_same(&self, one: &str, other: &str) -> bool {
        match self.values.vendor {
            Vendor::Postgres => one == other,
            Vendor::Sqlite => one.eq_ignore_ascii_case(other),
        }
    }

    /// How many rows have the field of this name.
    pub(crate) fn count(&self, name: &str) -> usize {
        let has = |field| (0..self.len()).filter(move |&row| !self.cell(row, field).is_absent());
        match self.position(name) {
            Some(field) if self.kinds[field].meets(Kinds::ABSENT) => has(field).count(),
            Some(_) => self.len(),
            None => 0,
        }
    }

    pub(super) fn is_deletion(&self, row: usize) -> bool {
        self.deletions.binary_search(&row).is_ok()
    }

    #[inline]
    pub(super) fn cell(&self, row: usize, field: usize) -> Cell<'_> {
        self.values.get(row * self.columns.len() + field)
    }

    pub(super) fn set(&mut self, index: usize, cell: Cell<'_>) -> Result<(), String> {
        let kinds = &mut self.kinds[index % self.columns.len()];
        *kinds = *kinds | Kinds::of(cell);
        self.values.set(index, cell)
    }

    #[inline]
    pub(super) fn row(&self, index: usize) -> Row<'_> {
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

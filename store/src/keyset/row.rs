//! A row as the driver gave it.

use std::fmt;

use sqlx::{TypeInfo, ValueRef};

#[cfg(feature = "postgres")]
use super::postgres;
#[cfg(feature = "sqlite")]
use super::sqlite;
use super::value::Value;
use crate::{Error, Row};

per_database! {
    pub(super) enum Fetched
}

/// A row of a page.
pub struct PageRow(pub(super) Fetched);

impl PageRow {
    /// Reads a row that has its columns' [own types](super::Shape::Typed).
    pub fn decode<R: Row>(&self) -> Result<R, Error> {
        Ok(on_database!(&self.0, Fetched(row) => R::from_row(row))?)
    }

    pub(super) fn len(&self) -> usize {
        on_database!(&self.0, Fetched(row) => sqlx::Row::len(row))
    }

    pub(super) fn place(&self, column: &str) -> sqlx::Result<usize> {
        on_database!(&self.0, Fetched(row) => sqlx::ColumnIndex::index(&column, row))
    }

    pub(super) fn is_text(&self, place: usize) -> bool {
        on_database!(&self.0, Fetched(row) => {
            sqlx::Row::try_get_raw(row, place).is_ok_and(|it| it.type_info().name() == "TEXT")
        })
    }

    pub(super) fn value(&self, place: usize) -> sqlx::Result<Value> {
        match &self.0 {
            #[cfg(feature = "postgres")]
            Fetched::Postgres(row) => postgres::value(row, place),
            #[cfg(feature = "sqlite")]
            Fetched::Sqlite(row) => sqlite::value(row, place),
        }
    }
}

impl fmt::Debug for PageRow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PageRow").finish_non_exhaustive()
    }
}

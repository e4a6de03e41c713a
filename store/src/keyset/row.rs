//! A row as the driver gave it.

use std::fmt;
use std::ops::Range;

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

    pub(super) fn values(&self, columns: Range<usize>) -> Result<Vec<Value>, Error> {
        let values = columns.map(|index| match &self.0 {
            #[cfg(feature = "postgres")]
            Fetched::Postgres(row) => postgres::value(row, index),
            #[cfg(feature = "sqlite")]
            Fetched::Sqlite(row) => sqlite::value(row, index),
        });
        Ok(values.collect::<Result<_, _>>()?)
    }
}

impl fmt::Debug for PageRow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PageRow").finish_non_exhaustive()
    }
}

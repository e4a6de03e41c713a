//! Items as the rows of a table.

use std::sync::Arc;

use braidway_store::UnfitRow;
use serde::Serialize;

use super::{Flaw, Sink};
use crate::pipeline::batch::Action;

/// A table in the engine's database, which takes each item as a row.
///
/// The item is a struct, and each field goes into the column of its serde name. `None` and skipped
/// fields are null; sequences, maps and nested structs are JSON text; use `serde_bytes` for a blob.
/// Rows are loaded with `COPY` on PostgreSQL, and with multi-row inserts on SQLite.
///
/// An item is rejected if the database [refuses it](Sink#refused-items), or could not store one of
/// its values faithfully: text with a NUL on PostgreSQL; NaN, or an integer beyond `i64`, on SQLite.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Table {
    pub(in crate::pipeline) name: String,
    pub(in crate::pipeline) key: Vec<String>,
}

impl Table {
    /// The existing table of exactly this name, to insert into.
    pub fn named(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            key: Vec::new(),
        }
    }

    /// Makes an item update the row that has its values in the columns of `key`, if there is one.
    ///
    /// The columns must be fields of the item, and have a unique index. Of several items with one
    /// key, the last to commit wins: without a durable edge, the last in the source.
    #[must_use]
    pub fn upsert(mut self, key: impl IntoIterator<Item: Into<String>>) -> Self {
        self.key = key.into_iter().map(Into::into).collect();
        self
    }
}

impl<T: Serialize> From<Table> for Sink<T> {
    fn from(table: Table) -> Self {
        let table = Arc::new(table);
        Self::new(move |offer| {
            let mut rows = offer.ledger.ticket.engine.store().rows();
            let mut left = offer.items.len();
            offer.each(|item| {
                rows.reserve(left);
                left -= 1;
                rows.push(item).map_err(|unfit| match unfit {
                    UnfitRow::Value(why) => Flaw::Value(why),
                    UnfitRow::Shape(why) => Flaw::Shape(why.to_owned()),
                })
            })?;
            Ok(Action::Load(table.clone(), rows))
        })
    }
}

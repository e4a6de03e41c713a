//! A table's columns, and changes to them.

use std::time::Duration;

use crate::DataType;

/// How long widening waits for the transactions that use its table.
pub(super) const LOCK_WAIT: Duration = Duration::from_secs(30);

/// The comment that marks a table as ours to widen. It is stored, so it must stay the same.
pub(super) const GUESSED: &str =
    "Braidway guessed these types, and widens them while this comment stays.";

/// What an insert needs to know of a table.
#[derive(Clone, Debug)]
pub struct Layout {
    /// Those that it can write.
    pub columns: Vec<TableColumn>,
    /// The columns of the primary key.
    pub key: Vec<String>,
    /// The columns that are part of a unique index.
    pub(super) unique: Vec<String>,
    /// Whether [`Store::create_table`](crate::Store::create_table) made it.
    pub is_guessed: bool,
    /// Whether it is on PostgreSQL.
    pub is_postgres: bool,
}

/// A column of a table or a query.
#[derive(Clone, Debug)]
pub struct TableColumn {
    /// Its name.
    pub name: String,
    /// What it holds. That is text for any type that we do not know.
    pub data_type: DataType,
    /// Whether its declared type leaves open which values are meant, as SQLite's `DATETIME` does, and
    /// the lack of any type there.
    pub is_open: bool,
    /// Whether an insert must give it a value.
    pub is_required: bool,
    /// The digits after the point to which the database rounds, or below zero those before it.
    pub decimals: Option<i32>,
    /// Its type as PostgreSQL spells it, if that is built in.
    pub declared: Option<String>,
}

/// A column that is to have another type.
#[derive(Clone, Debug)]
pub(super) struct Change {
    pub(super) name: String,
    pub(super) from: DataType,
    pub(super) to: DataType,
}

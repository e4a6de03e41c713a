//! The application's tables: rows that are taken apart ahead of the transaction that loads them.

mod cell;
mod data_type;
mod fields;
mod fit;
pub(crate) mod load;
mod name;
mod parts;
#[cfg(feature = "postgres")]
mod postgres;
mod rows;
mod scalar;
#[cfg(feature = "sqlite")]
pub(crate) mod sqlite;
mod values;
mod write;

pub(crate) use self::cell::{Cell, Form};
pub use self::data_type::DataType;
pub(crate) use self::load::Load;
pub use self::load::{Blame, Upsert};
pub(crate) use self::name::{TableName, bare_on_sqlite};
pub use self::rows::{Rows, UnfitRow};

view! {
    /// The application's tables.
    Tables, tables
}

//! Reading the application's query in the order of a key, on a database that may be another's.
//!
//! Every statement runs in a transaction that only reads, and none stays open between two calls.

mod deserialize;
mod horizon;
mod pager;
#[cfg(feature = "postgres")]
mod postgres;
mod query;
mod row;
#[cfg(feature = "sqlite")]
mod sqlite;
mod value;

pub use self::deserialize::NamedValues;
pub use self::horizon::Horizon;
pub use self::pager::{Pager, Shape};
pub use self::query::Keyed;
pub use self::row::PageRow;
pub use self::value::{Key, Value};

/// The database's [`Error`](crate::Error), or a sentence on what is wrong with the query or its rows.
type Failure = Box<dyn std::error::Error + Send + Sync>;

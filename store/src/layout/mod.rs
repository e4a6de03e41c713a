//! The columns of the application's tables: describing them, making a table, and widening them.
//!
//! Names are always quoted, and no other text of the caller's becomes SQL unless the server has read
//! it as the name of a type.

mod column;
mod create;
mod describe;
#[cfg(feature = "postgres")]
pub(crate) mod postgres;
#[cfg(feature = "sqlite")]
pub(crate) mod sqlite;
mod widen;

pub use self::column::{Layout, TableColumn};

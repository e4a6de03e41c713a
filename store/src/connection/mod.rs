//! The way from a caller to a connection, which knows no subject beyond one table that a
//! replacement must be able to read.
//!
//! A [`Store`] lends [`Session`]s. Each has one connection of the current pool, with a lease that
//! keeps that pool open and a guard by which admission supervises it.

mod address;
mod borrowed;
mod bounds;
mod clock;
mod conn;
mod database;
mod generation;
mod guards;
mod outstanding;
mod parameter;
mod pool;
#[cfg(feature = "postgres")]
pub(crate) mod postgres;
mod query;
mod replacement;
pub(crate) mod savepoint;
mod session;
#[cfg(feature = "sqlite")]
pub(crate) mod sqlite;
mod store;
mod transaction;

use std::time::Duration;

pub use self::borrowed::Connection;
pub(crate) use self::clock::read_time;
pub(crate) use self::conn::Conn;
pub use self::database::Database;
pub(crate) use self::generation::Generation;
pub use self::outstanding::{Outstanding, OutstandingWork};
pub use self::parameter::Parameter;
pub(crate) use self::pool::Pool;
pub(crate) use self::query::Bound;
pub use self::query::{Query, Row};
pub use self::session::Session;
pub use self::store::Store;
pub use self::transaction::Transaction;

/// How long a transaction on PostgreSQL may go without a statement.
const IDLE_LIMIT: Duration = Duration::from_secs(30);

/// What a session is for. SQLite has one writer, and readers do not wait for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Only reads.
    Read,
    /// Reads and writes.
    Write,
}

/// Why a database is opened.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Use,
    /// It may yet be refused, so opening must leave no trace.
    Replacement,
    /// It is another's, so nothing in it may be made or changed.
    Reading,
    /// It is to be used, but for now its tables are only looked at.
    Looking,
}

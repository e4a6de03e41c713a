//! Connections to SQLite.
//!
//! All writes of one store go through one connection, granted in order, and take the write lock
//! when they begin. Readers have a pool of their own, and in WAL mode never wait for it.

mod bounds;
mod conn;
mod pool;
pub(crate) mod time;
mod writer;

pub(crate) use self::conn::{Conn, statement};
pub(crate) use self::pool::{Pool, lazy_pool};

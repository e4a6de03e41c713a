//! Connections to PostgreSQL.

mod bounds;
mod conn;
mod identity;
mod pool;
mod pooler;
pub(crate) mod time;
pub(crate) mod url;
mod watchdog;

pub(crate) use self::conn::{Conn, column};
pub(crate) use self::pool::Pool;
pub(crate) use self::pooler::Route;
pub(crate) use self::time::Time;
pub(crate) use self::watchdog::Watchdog;

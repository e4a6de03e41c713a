//! The connection beneath a session, on which a subject runs the statements of one database.

#[cfg(feature = "postgres")]
use super::postgres;
#[cfg(feature = "sqlite")]
use super::sqlite;

per_database! {
    /// A connection to either database.
    pub(crate) enum Conn<'a>
}

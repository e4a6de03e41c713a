//! A connection that has been lent, and the transactions on it.

use std::fmt;

use braidway_admission::{Guard, Lease};
use sqlx::{AssertSqlSafe, Connection as _, SqlSafeStr};

use super::conn::Conn;
use super::generation::Generation;
use crate::dialect::{Dialect, Vendor};
use crate::{Connection, Error, Query};

/// One connection, which lends itself to a view of each subject, as in
/// `session.jobs().insert(..)`. Outside a transaction, each verb commits by itself.
pub struct Session<'a> {
    pub(crate) conn: Conn<'a>,
    /// These are dropped after the connection. A session on another's connection has neither.
    pub(super) _lease: Option<Lease<Generation>>,
    pub(super) _guard: Option<Guard>,
}

impl<'a> Session<'a> {
    pub(crate) fn borrowing(conn: Conn<'a>) -> Self {
        Self {
            conn,
            _lease: None,
            _guard: None,
        }
    }

    /// Opens a transaction, or a savepoint if one is open. Dropping it rolls it back.
    pub async fn begin(&mut self) -> Result<Session<'_>, Error> {
        let conn = on_database!(&mut self.conn, Conn(conn) => conn.begin().await?.into());
        Ok(Session::borrowing(conn))
    }

    /// Like [`Self::begin`], but a statement that has waited 200 ms for a locked row fails, and
    /// [`Error::is_locked`] says so.
    pub async fn begin_impatiently(&mut self) -> Result<Session<'_>, Error> {
        let conn =
            on_database!(&mut self.conn, Conn(conn) => conn.begin_impatiently().await?.into());
        Ok(Session::borrowing(conn))
    }

    /// Commits what [`Self::begin`] opened. After an error, the outcome is unknown.
    pub async fn commit(self) -> Result<(), Error> {
        Ok(on_database!(self.conn, Conn(conn) => conn.commit().await)?)
    }

    /// Gives up a connection whose last call was cut short. It is closed instead of reused, since
    /// the pool would wait without limit for that call's reply.
    pub fn abandon(self) {
        on_database!(self.conn, Conn(conn) => conn.abandon());
    }

    /// Ends the session after a call with this outcome. A connection to a server that is read-only is
    /// not used again, since after a failover a new one leads to the new primary.
    pub fn end<T>(self, outcome: Result<T, Error>) -> Result<T, Error> {
        if outcome.as_ref().is_err_and(Error::is_read_only) {
            self.abandon();
        }
        outcome
    }

    /// A migrator on this session, which must not be in a transaction.
    pub fn migrator(&mut self) -> braidway_migrations::Migrator<'_> {
        on_database!(&mut self.conn, Conn(conn) => conn.migrator())
    }

    /// Its connection, for calls that are to join what is open on it.
    pub fn connection(&mut self) -> Connection<'_> {
        on_database!(&mut self.conn, Conn(conn) => conn.raw().into())
    }

    /// A connection's buffers otherwise stay as large as the largest message that it has carried.
    pub(crate) fn shrink_buffers(&mut self) {
        on_database!(&mut self.conn, Conn(conn) => conn.raw().shrink_buffers());
    }

    /// Which kind of database this is.
    pub(crate) fn vendor(&self) -> Vendor {
        on_database!(&self.conn, Conn(conn) => conn.vendor())
    }

    /// How to write a statement for this database.
    pub(crate) fn dialect(&self) -> Dialect {
        on_database!(&self.conn, Conn(conn) => conn.dialect())
    }

    /// Begins a statement that has been written in the session's [dialect](Self::dialect).
    pub(crate) fn query(&mut self, sql: &str) -> Query<'_> {
        Query::new(self.connection(), AssertSqlSafe(sql))
    }

    /// Runs statements that take no parameters, without keeping them prepared.
    pub(crate) async fn run_once(&mut self, sql: impl SqlSafeStr) -> Result<(), Error> {
        let sql = sqlx::raw_sql(sql);
        Ok(on_database!(&mut self.conn, Conn(conn) => sql.execute(conn.raw()).await.map(drop))?)
    }

    /// Waits until no other transaction in this schema has the turn at `task`, and keeps it until
    /// this one ends.
    pub(crate) async fn take_turn(&mut self, task: &str) -> Result<(), Error> {
        Ok(on_database!(&mut self.conn, Conn(conn) => conn.take_turn(task).await)?)
    }
}

impl fmt::Debug for Session<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session").finish_non_exhaustive()
    }
}

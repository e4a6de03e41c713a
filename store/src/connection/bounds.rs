//! Keeping a read on the indexes, and within its time.

use std::time::Duration;

use futures_util::future::BoxFuture;

use super::Access;
use super::conn::Conn;
use crate::dialect::Vendor;
use crate::{Error, Session, Store};

impl Store {
    /// Runs `read` on a connection of its own, and fails with [`Error::TimedOut`] after `limit`.
    /// The database ends the statement too, whether or not this future is still there.
    pub async fn read_within<'a, T>(
        &self,
        limit: Duration,
        read: impl for<'s> FnOnce(&'s mut Session<'a>) -> BoxFuture<'s, Result<T, Error>>,
    ) -> Result<T, Error> {
        let start = std::time::Instant::now();
        let limited = async {
            let mut session = match self.vendor() {
                Vendor::Postgres => self.begin(Access::Read).await?.session,
                Vendor::Sqlite => self.session(Access::Read).await?,
            };
            on_database!(&mut session.conn, Conn(conn) => conn.set_timer(limit).await)?;
            let mut timed = Timed {
                session,
                cut_short: true,
            };
            let value = read(&mut timed.session).await?;
            on_database!(&mut timed.session.conn, Conn(conn) => conn.clear_timer().await)?;
            timed.cut_short = false;
            Ok(value)
        };
        match tokio::time::timeout(limit, limited).await {
            Ok(Err(_)) if start.elapsed() >= limit => Err(Error::TimedOut { limit }),
            Ok(result) => result,
            Err(_) => Err(Error::TimedOut { limit }),
        }
    }
}

/// A session whose connection must not be used again while its timer is set.
struct Timed<'a> {
    session: Session<'a>,
    cut_short: bool,
}

impl Drop for Timed<'_> {
    fn drop(&mut self) {
        if self.cut_short {
            on_database!(&mut self.session.conn, Conn(conn) => conn.close_on_drop());
        }
    }
}

impl Session<'_> {
    /// A session for reading, whose statements follow an index wherever there is one, whatever
    /// the statistics say. Dropping it restores the settings.
    pub(crate) async fn on_indexes(&mut self) -> Result<Session<'_>, Error> {
        let conn = on_database!(&mut self.conn, Conn(conn) => conn.on_indexes().await?.into());
        Ok(Session::borrowing(conn))
    }
}

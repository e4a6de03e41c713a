//! Keeping a read on the indexes, and within its time.

use std::time::Duration;

use futures_util::future::BoxFuture;

use crate::session::Link;
use crate::{Access, Error, Session, Store};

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
            let Session { link, loan } = match self.has_server() {
                true => self.begin(Access::Read).await?.session,
                false => self.session(Access::Read).await?,
            };
            let mut session = Session { link, loan };
            on_database!(&mut session.link, Link(link) => link.set_timer(limit).await)?;
            let mut timed = Timed {
                session,
                cut_short: true,
            };
            let value = read(&mut timed.session).await?;
            on_database!(&mut timed.session.link, Link(link) => link.clear_timer().await)?;
            timed.cut_short = false;
            Ok(value)
        };
        match tokio::time::timeout(limit, limited).await {
            Ok(Err(_)) if start.elapsed() >= limit => Err(Error::TimedOut { limit }),
            Ok(result) => result,
            Err(_) => Err(Error::TimedOut { limit }),
        }
    }

    /// Whether it is PostgreSQL.
    pub(crate) fn has_server(&self) -> bool {
        self.locks().has_leases()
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
            on_database!(&mut self.session.link, Link(link) => link.handle.close_on_drop());
        }
    }
}

impl Session<'_> {
    /// A session for reading, whose statements follow an index wherever there is one, whatever
    /// the statistics say. Dropping it restores the settings.
    pub(crate) async fn on_indexes(&mut self) -> Result<Session<'_>, Error> {
        let link = on_database!(&mut self.link, Link(link) => link.on_indexes().await?.into());
        Ok(Session::within(link))
    }
}

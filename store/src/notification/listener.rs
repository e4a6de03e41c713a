//! Hearing the notifications that any client of the database sends.

use std::fmt;

use braidway_admission::Lease;

#[cfg(feature = "postgres")]
use super::postgres;
#[cfg(feature = "sqlite")]
use super::sqlite;
use crate::connection::{Generation, Pool};
use crate::{Error, Notification, Store};

/// A connection that receives notifications, from [`Store::listen`](crate::Store::listen).
///
/// It never reconnects: after an error, some may have been missed, and its user must know that.
pub struct Listener {
    feed: Feed,
    lease: Lease<Generation>,
}

impl Listener {
    /// Waits for notifications. None at all means only that the connection still works. One that
    /// has died without a word fails within 10 s.
    ///
    /// # Cancel safety
    ///
    /// No notification is lost by dropping the future.
    pub async fn recv(&mut self) -> Result<Vec<Notification>, Error> {
        Ok(on_database!(&mut self.feed, Feed(feed) => feed.next().await)?)
    }

    /// Ends when the store's pool has been replaced, and another listener should take over.
    pub fn superseded(&self) -> impl Future<Output = ()> + use<> {
        self.lease.superseded.clone().cancelled_owned()
    }

    /// Closes the connection. If that has died without a word, this may wait for long.
    pub async fn close(self) {
        on_database!(self.feed, Feed(feed) => feed.close().await);
    }
}

impl fmt::Debug for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Listener").finish_non_exhaustive()
    }
}

per_database!(enum Feed);

impl Store {
    /// Fails if no notification could be heard, since a transaction pooler is in the path.
    pub fn check_listening(&self) -> Result<(), Error> {
        match &*self.current()?.pool {
            #[cfg(feature = "postgres")]
            Pool::Postgres(pool) if pool.is_behind_pooler() => Err(Error::PoolerCannotListen),
            _ => Ok(()),
        }
    }

    /// Begins to listen for notifications, on a connection of its own that belongs to the current
    /// tokio runtime. Those sent after this returns are heard.
    pub async fn listen(&self) -> Result<Listener, Error> {
        self.check_listening()?;
        let (lease, pool) = self.lease()?;
        let feed = on_database!(&*pool, Pool(pool) => pool.listen().await?.into());
        Ok(Listener { feed, lease })
    }
}

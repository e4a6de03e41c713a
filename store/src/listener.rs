//! Hearing the notifications that any client of the database sends.

use std::fmt;

use crate::generation::Loan;
use crate::{Error, Notification};

/// A connection that receives notifications, from [`Store::listen`](crate::Store::listen).
///
/// It never reconnects: after an error, some may have been missed, and its user must know that.
pub struct Listener {
    pub(crate) feed: Feed,
    pub(crate) loan: Loan,
}

per_database!(pub(crate) enum Feed);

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
        self.loan.superseded()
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

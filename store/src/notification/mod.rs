//! What the clients of a database tell each other, in the form that River's do.
//!
//! A notification is a hint. It is sent in the transaction of the change that it reports, and may
//! be lost, so whoever acts on one also polls.

mod listener;
mod message;
#[cfg(feature = "postgres")]
mod postgres;
#[cfg(feature = "sqlite")]
pub(crate) mod sqlite;

pub use self::listener::Listener;
pub use self::message::{MAX_NOTIFICATION_AGE, Notification};
use crate::{Error, Session};

impl Session<'_> {
    /// Sends notifications in one statement. In a transaction, they go out when it commits.
    pub async fn notify(&mut self, notifications: &[Notification]) -> Result<(), Error> {
        if notifications.is_empty() {
            return Ok(());
        }
        by_database!(self, notify(notifications))
    }
}

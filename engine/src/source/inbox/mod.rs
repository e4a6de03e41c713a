//! The endless source, which the application feeds.

mod receiver;
mod sender;
mod watch;

use std::time::Duration;

pub use self::sender::Inbox;
pub(crate) use self::watch::InboxWatch;

/// How often an engine looks for items for its idle readers, and a sender for room.
const POLL: Duration = Duration::from_millis(50);

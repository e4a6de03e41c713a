//! The endless source, which the application feeds.

mod receiver;
mod sender;
mod watch;

pub use self::sender::Inbox;

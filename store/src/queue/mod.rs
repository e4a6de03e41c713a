//! Queues: their rows, their pauses, and when their jobs fall due.

mod manage;
mod outlook;
#[cfg(feature = "postgres")]
mod postgres;
mod row;
#[cfg(feature = "sqlite")]
mod sqlite;

pub use self::row::QueueRow;

view! {
    /// The queues.
    Queues, queues
}

//! Which starts of an engine exist, and whether they live.
//!
//! An engine id has at most one row, and a claim needs that row. So a running job whose last
//! claimant has a row belongs to that start, and the row outlives every job that the start claimed.

mod lock_file;
#[cfg(feature = "postgres")]
mod postgres;
mod registry;
pub(crate) mod row;
#[cfg(feature = "sqlite")]
mod sqlite;

pub use self::lock_file::{LockFile, LockState, Locks};
pub use self::row::{Death, Process, ProcessRow, new_engine_id};

view! {
    /// The registered processes.
    Processes, processes
}

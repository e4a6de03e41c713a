//! The reads with which operators look at a database.
//!
//! None writes, and none reads more for there being more jobs: each follows an index, and stops at
//! a cap.

mod processes;
mod queues;
mod snapshots;
mod stuck;
mod throughput;
mod unserved;

use jiff::Timestamp;

pub use self::processes::{Leader, Liveness, ProcessInfo};
pub use self::queues::{Count, QueueStats};
pub use self::snapshots::{Snapshot, SnapshotHolder};
pub use self::stuck::Stuck;
pub use self::throughput::{Bucket, Throughput};
pub use self::unserved::Unserved;

view! {
    /// What operators read.
    Inspection, inspection
}

/// Reads what [`millis`](crate::dialect::Dialect::millis) has written.
fn instant(millis: i64) -> Timestamp {
    Timestamp::from_millisecond(millis).unwrap_or_default()
}

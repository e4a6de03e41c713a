//! The reads with which operators look at a database.
//!
//! None writes, and none reads more for there being more jobs: each follows an index, and stops at
//! a cap.

mod bounds;
mod processes;
mod queues;
mod snapshots;
mod stuck;
mod throughput;

pub use self::processes::{Leader, Liveness, ProcessInfo};
pub(crate) use self::queues::WAITING;
pub use self::queues::{Count, QueueStats};
pub use self::snapshots::{Snapshot, SnapshotHolder};
pub use self::stuck::Stuck;
pub use self::throughput::{Bucket, Throughput};

use jiff::Timestamp;

/// Reads what [`Session::millis`](crate::Session::millis) selected.
fn instant(millis: i64) -> Timestamp {
    Timestamp::from_millisecond(millis).unwrap_or_default()
}

impl crate::Session<'_> {
    /// An expression for a time, as milliseconds since 1970. An infinite one becomes a distant one.
    fn millis(&self, time: &str) -> String {
        match self.is_postgres() {
            true => format!(
                "CAST(floor(CASE WHEN isfinite({time}) THEN extract(epoch FROM {time})
                                 WHEN {time} < 'epoch' THEN 0
                                 WHEN {time} > 'epoch' THEN 2e11 END * 1000) AS bigint)"
            ),
            false => format!("CAST(round(unixepoch({time}, 'subsec') * 1000) AS integer)"),
        }
    }
}

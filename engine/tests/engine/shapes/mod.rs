//! Sources and sinks shaped like other systems, built on the public traits alone.

mod log;
mod sinks;
mod splits;

use braidway::pipeline::{Run, Status};

/// Crashes a run after each of its commits, until it has nothing left to do for its `records`.
/// Returns the number of crashes.
async fn crash_at_every_commit<'a>(records: u64, mut run: impl FnMut() -> Run<'a>) -> usize {
    for crashes in 1.. {
        let report = run().crash_after_commit(1).await.unwrap();
        if (report.account.read, report.account.held) == (records, 0) {
            run().until_idle().await.unwrap();
            return crashes;
        }
        assert_eq!(report.status, Status::Stopped);
    }
    unreachable!()
}

//! Ending a call as a crash would, after a number of commits that a test has chosen.

use std::future::pending;

use tokio::sync::{Mutex, MutexGuard};
use tokio_util::sync::CancellationToken;

/// Counts a call's commits down to its crash. Unless it is to crash, it holds up nothing.
/// Otherwise commits and publishing pass one by one, and none after the last commit.
pub(in crate::pipeline) struct CrashCounter {
    commits_left: Option<Mutex<u64>>,
    /// Ends the call at once.
    pub(super) crashed: CancellationToken,
}

/// Keeps the others out until it is dropped.
pub(super) struct CrashGuard<'a> {
    commits_left: Option<MutexGuard<'a, u64>>,
    crashed: &'a CancellationToken,
}

impl CrashCounter {
    pub(in crate::pipeline) fn new(commits: Option<u64>) -> Self {
        Self {
            commits_left: commits.map(Mutex::new),
            crashed: CancellationToken::new(),
        }
    }

    pub(super) fn is_armed(&self) -> bool {
        self.commits_left.is_some()
    }

    pub(super) async fn pass(&self) -> CrashGuard<'_> {
        let commits_left = match &self.commits_left {
            Some(left) => Some(left.lock().await),
            None => None,
        };
        let crashed = &self.crashed;
        // The last commit lets go of its guard when the call's tasks are dropped.
        if crashed.is_cancelled() {
            return pending().await;
        }
        CrashGuard {
            commits_left,
            crashed,
        }
    }
}

impl CrashGuard<'_> {
    /// Counts this many commits. If none is then left, it never returns.
    pub(super) async fn count(&mut self, commits: u64) {
        if let Some(left) = &mut self.commits_left {
            **left -= commits;
            if **left == 0 {
                self.crashed.cancel();
                pending().await
            }
        }
    }
}

//! Ending a call as a crash would, after a number of commits that a test has chosen.

use std::future::pending;

use tokio::sync::{Mutex, MutexGuard};
use tokio_util::sync::CancellationToken;

/// The gate that a call's commits and publishing pass. Unless it is to crash, it is always open.
/// Otherwise they pass one by one, and none after the last commit.
pub(in crate::pipeline) struct CrashGate {
    commits_left: Option<Mutex<u64>>,
    /// Ends the call at once.
    pub(super) crashed: CancellationToken,
}

/// Keeps the others out until it is dropped.
pub(super) struct Turn<'a> {
    commits_left: Option<MutexGuard<'a, u64>>,
    crashed: &'a CancellationToken,
}

impl CrashGate {
    pub(in crate::pipeline) fn new(commits: Option<u64>) -> Self {
        Self {
            commits_left: commits.map(Mutex::new),
            crashed: CancellationToken::new(),
        }
    }

    pub(super) fn is_armed(&self) -> bool {
        self.commits_left.is_some()
    }

    pub(super) async fn pass(&self) -> Turn<'_> {
        let commits_left = match &self.commits_left {
            Some(left) => Some(left.lock().await),
            None => None,
        };
        let crashed = &self.crashed;
        // The last commit lets go of its turn when the call's tasks are dropped.
        if crashed.is_cancelled() {
            return pending().await;
        }
        Turn {
            commits_left,
            crashed,
        }
    }
}

impl Turn<'_> {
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

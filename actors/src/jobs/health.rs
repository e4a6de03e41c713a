//! Whether an execution can work jobs, judged from what its liveness calls have met.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::Error;

/// Failed calls in a row that make the database unreachable. One may be a stale connection.
const FAILURES: u32 = 2;

/// Whether an engine could work jobs at one moment. It displays as a line for a probe's reply.
#[derive(Clone, Debug)]
pub struct Health {
    pub(super) unready: Option<Unready>,
    pub(super) listening: Listening,
}

/// Whether notifications are being received.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Listening {
    /// The engine is poll-only, or its first try is still under way.
    Untried,
    Yes,
    No,
}

/// Why an engine is not ready. It recovers by itself from the first two.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Unready {
    /// Its latest calls to the database failed, the last with this error.
    #[error("the database is unreachable: {0}")]
    Unreachable(Error),
    /// It has not renewed its lease in time, or was taken for dead, so others may take its jobs.
    /// It starts none until it has a lease again.
    #[error("the engine has lost its lease")]
    LeaseLost,
    /// It claims no more jobs, and is waiting for those under way.
    #[error("the engine is stopping")]
    Stopping,
    /// It was stopped.
    #[error("the engine has stopped")]
    Stopped,
    /// It has ended with this error.
    #[error("the engine has failed: {0}")]
    Failed(Error),
}

impl Health {
    /// Whether it is working jobs, even if [degraded](Self::is_degraded).
    pub fn is_ready(&self) -> bool {
        self.unready.is_none()
    }

    /// Why it is not ready.
    pub fn unready(&self) -> Option<&Unready> {
        self.unready.as_ref()
    }

    /// Whether it is receiving notifications. If not, it polls, and keeps trying to listen unless
    /// it is poll-only. A connection that dies without a word is noticed within 10 s.
    pub fn is_listening(&self) -> bool {
        self.listening == Listening::Yes
    }

    /// Whether it is ready, but finds new jobs late because it has tried to listen and cannot.
    pub fn is_degraded(&self) -> bool {
        self.is_ready() && self.listening == Listening::No
    }
}

impl fmt::Display for Health {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.unready {
            Some(why) => write!(f, "not ready: {why}"),
            None if self.is_degraded() => f.write_str("ready, but polling while it cannot listen"),
            None => f.write_str("ready"),
        }
    }
}

/// What liveness has seen. Clones share it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Vitals(Arc<Mutex<Seen>>);

#[derive(Debug, Default)]
struct Seen {
    /// How many calls in a row have failed, and the latest error.
    failing: Option<(u32, Error)>,
    /// `None` if the registration lasts as long as the process.
    lease_ends: Option<Deadline>,
    epoch: Epoch,
}

impl Seen {
    fn has_lapsed(&self) -> bool {
        self.lease_ends.is_some_and(Deadline::has_passed)
    }
}

/// A stretch of time in which the lease never lapsed. Jobs that were claimed in an earlier one may
/// have passed to another process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Epoch(u64);

/// A moment by two clocks, since the steady one stands still while the machine is suspended.
#[derive(Clone, Copy, Debug)]
pub(super) struct Deadline(Instant, SystemTime);

impl Deadline {
    pub(super) fn after(wait: Duration) -> Self {
        Self(Instant::now() + wait, SystemTime::now() + wait)
    }

    fn has_passed(self) -> bool {
        self.0 <= Instant::now() || self.1 <= SystemTime::now()
    }
}

impl Vitals {
    pub(super) fn note_call<T>(&self, result: &Result<T, Error>) {
        let failing = &mut self.0.lock().failing;
        let before = failing.as_ref().map_or(0, |&(failures, _)| failures);
        let error = result.as_ref().err();
        *failing = error.map(|error| (before.saturating_add(1), error.clone()));
    }

    /// Returns whether the lease before had lapsed.
    pub(super) fn note_lease(&self, ends: Option<Deadline>) -> bool {
        let mut seen = self.0.lock();
        let lapsed = seen.has_lapsed();
        seen.epoch.0 += u64::from(lapsed);
        seen.lease_ends = ends;
        lapsed
    }

    /// The present one, unless the lease has lapsed.
    pub(super) fn epoch(&self) -> Option<Epoch> {
        let seen = self.0.lock();
        (!seen.has_lapsed()).then_some(seen.epoch)
    }

    /// The lease is compared with the clock here, so it lapses even if liveness is stuck.
    pub(super) fn trouble(&self) -> Option<Unready> {
        let seen = self.0.lock();
        match &seen.failing {
            Some((FAILURES.., error)) => Some(Unready::Unreachable(error.clone())),
            _ => seen.has_lapsed().then_some(Unready::LeaseLost),
        }
    }
}

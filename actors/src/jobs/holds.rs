//! Which jobs this process is really working on, and the signal that asks each to end.
//!
//! A job is held from the reply to its claim until its result is stored. Whatever loses it on the
//! way drops its [`Hold`] too, and the fetcher then finds a row that we own but do not hold.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use braidway_store::{JobId, JobRow};
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::limiter::Place;

/// Why the engine asked an attempt to end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CancelReason {
    /// Somebody cancelled the job.
    Remote,
    /// The execution is stopping, and will not wait.
    Shutdown,
}

#[derive(Clone)]
pub(crate) struct Holds(Arc<Table>);

struct Table {
    /// A job can be claimed again while an older attempt at it is still held.
    jobs: Mutex<HashMap<JobId, Vec<Arc<Signal>>>>,
    shutdown: CancellationToken,
}

struct Signal {
    job: Arc<JobRow>,
    since: Instant,
    token: CancellationToken,
    /// Set before the token fires.
    remote: AtomicBool,
}

/// A claimed job.
pub(crate) struct Hold {
    pub(crate) job: Arc<JobRow>,
    /// When the attempt began or, until it has, when the claim's reply came.
    pub(crate) since: Instant,
    signal: Arc<Signal>,
    holds: Holds,
    _place: Option<Place>,
}

impl Holds {
    /// `shutdown` asks every attempt to end.
    pub(crate) fn new(shutdown: CancellationToken) -> Self {
        let jobs = Mutex::default();
        Self(Arc::new(Table { jobs, shutdown }))
    }

    pub(crate) fn hold(&self, job: JobRow, place: Option<Place>) -> Hold {
        let (job, since) = (Arc::new(job), Instant::now());
        let signal = Arc::new(Signal {
            job: job.clone(),
            since,
            token: self.0.shutdown.child_token(),
            remote: AtomicBool::new(false),
        });
        let mut jobs = self.0.jobs.lock();
        jobs.entry(job.id).or_default().push(signal.clone());
        Hold {
            job,
            since,
            signal,
            holds: self.clone(),
            _place: place,
        }
    }

    /// Tells one attempt that its job has been cancelled, and returns whether it is held.
    pub(crate) fn cancel(&self, job: JobId, attempted_at: Option<Timestamp>) -> bool {
        let jobs = self.0.jobs.lock();
        let mut attempts = jobs.get(&job).into_iter().flatten();
        let held = attempts.find(|signal| signal.job.attempted_at == attempted_at);
        if let Some(signal) = held {
            signal.remote.store(true, SeqCst);
            signal.token.cancel();
        }
        held.is_some()
    }

    /// A label for each attempt, and its age.
    pub(crate) fn attempts(&self) -> Vec<(String, Duration)> {
        let jobs = self.0.jobs.lock();
        let label = |held: &Signal| format!("attempt at {}", held.job.kind);
        let held = jobs.values().flatten();
        held.map(|held| (label(held), held.since.elapsed()))
            .collect()
    }

    pub(crate) fn ids(&self) -> Vec<JobId> {
        self.0.jobs.lock().keys().copied().collect()
    }
}

impl Hold {
    /// Fires when the attempt is asked to end, which may be before it starts. It is this attempt's
    /// own, so firing it, as a timeout does, affects no other.
    pub(crate) fn cancel_token(&self) -> &CancellationToken {
        &self.signal.token
    }

    /// Why the engine fired [`Self::cancel_token`], if it did. A cancelled job outranks a shutdown.
    pub(crate) fn cancel_reason(&self) -> Option<CancelReason> {
        if self.signal.remote.load(SeqCst) {
            return Some(CancelReason::Remote);
        }
        let stopping = self.holds.0.shutdown.is_cancelled();
        stopping.then_some(CancelReason::Shutdown)
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        if let Entry::Occupied(mut held) = self.holds.0.jobs.lock().entry(self.job.id) {
            held.get_mut()
                .retain(|signal| !Arc::ptr_eq(signal, &self.signal));
            if held.get().is_empty() {
                held.remove();
            }
        }
    }
}

impl std::fmt::Debug for Holds {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Holds").finish_non_exhaustive()
    }
}

//! The attempts that this process really has under way, and the signal that asks each to end.
//!
//! An attempt is under way from the reply to its claim until its result is stored. Whatever loses
//! it on the way drops its [`Attempt`] too. Its job is then a *stray*, a row that we own and do not
//! work on, which the fetcher gives back.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use braidway_store::{JobId, JobRow};
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::queue::Queue;

/// Those of one execution. Clones share them.
#[derive(Clone)]
pub(super) struct Attempts(Arc<Table>);

struct Table {
    /// A job can be claimed again while an older attempt at it is still under way.
    jobs: Mutex<HashMap<JobId, Vec<Arc<Signal>>>>,
    shutdown: CancellationToken,
}

struct Signal {
    job: Arc<JobRow>,
    since: Instant,
    token: CancellationToken,
    /// Set before the token fires.
    job_cancelled: AtomicBool,
}

/// A claimed job.
pub(super) struct Attempt {
    pub(super) job: Arc<JobRow>,
    /// When the attempt began or, until it has, when the claim's reply came.
    pub(super) since: Instant,
    signal: Arc<Signal>,
    attempts: Attempts,
    /// Its queue, if a limit of that lets another job start when this one ends.
    limited: Option<Arc<Queue>>,
}

impl Attempts {
    /// `shutdown` asks every attempt to end.
    pub(super) fn new(shutdown: CancellationToken) -> Self {
        let jobs = Mutex::default();
        Self(Arc::new(Table { jobs, shutdown }))
    }

    pub(super) fn add(&self, job: JobRow, queue: &Arc<Queue>) -> Attempt {
        let (job, since) = (Arc::new(job), Instant::now());
        let signal = Arc::new(Signal {
            job: job.clone(),
            since,
            token: self.0.shutdown.child_token(),
            job_cancelled: AtomicBool::new(false),
        });
        let limits = &queue.settings.limits;
        let mut jobs = self.0.jobs.lock();
        jobs.entry(job.id).or_default().push(signal.clone());
        Attempt {
            job,
            since,
            signal,
            attempts: self.clone(),
            limited: limits.bound_concurrency().then(|| queue.clone()),
        }
    }

    /// Tells one attempt that its job has been cancelled, and returns whether it is under way.
    pub(super) fn cancel(&self, job: JobId, attempted_at: Option<Timestamp>) -> bool {
        let jobs = self.0.jobs.lock();
        let mut signals = jobs.get(&job).into_iter().flatten();
        let found = signals.find(|signal| signal.job.attempted_at == attempted_at);
        if let Some(signal) = found {
            signal.job_cancelled.store(true, SeqCst);
            signal.token.cancel();
        }
        found.is_some()
    }

    /// The label and age of each.
    pub(super) fn under_way(&self) -> Vec<(String, Duration)> {
        let describe = |signal: &Arc<Signal>| {
            let label = format!("attempt at {}", signal.job.kind);
            (label, signal.since.elapsed())
        };
        self.0
            .jobs
            .lock()
            .values()
            .flatten()
            .map(describe)
            .collect()
    }

    pub(super) fn job_ids(&self) -> Vec<JobId> {
        self.0.jobs.lock().keys().copied().collect()
    }
}

impl Attempt {
    /// Fires when its job is cancelled or the execution will not wait, which may be before it starts.
    pub(super) fn cancel_token(&self) -> &CancellationToken {
        &self.signal.token
    }

    pub(super) fn is_job_cancelled(&self) -> bool {
        self.signal.job_cancelled.load(SeqCst)
    }
}

impl Drop for Attempt {
    fn drop(&mut self) {
        if let Entry::Occupied(mut entry) = self.attempts.0.jobs.lock().entry(self.job.id) {
            let signals = entry.get_mut();
            signals.retain(|signal| !Arc::ptr_eq(signal, &self.signal));
            if signals.is_empty() {
                entry.remove();
            }
        }
        if let Some(queue) = &self.limited {
            queue.free_limit();
        }
    }
}

impl fmt::Debug for Attempts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Attempts").finish_non_exhaustive()
    }
}

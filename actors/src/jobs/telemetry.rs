//! The spans and metrics of attempts.
//!
//! The engine's own kinds have spans and no metrics: their queues are named after runs, which have
//! metrics of their own.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use braidway_store::{JobRow, Taken, Transition};
use jiff::Timestamp;
use metrics::Histogram;
use tracing::{Span, field::Empty};

use super::queue::Queues;
use crate::QueueSettings;
use crate::telemetry::catalog::{
    ATTEMPT_SECONDS, ATTEMPT_WAIT_SECONDS, ATTEMPTS, BATCHES, JOBS_RUNNING, WORKERS,
};
use crate::telemetry::{KINDS, Label, QUEUES, Watch, shielded};

const COMPLETED: &str = "completed";

/// What spans and metrics call the end of an attempt. `None` if it never began.
fn outcome(transition: &Transition) -> Option<&'static str> {
    Some(match transition {
        Transition::Complete => COMPLETED,
        Transition::Retry { .. } => "failed",
        Transition::Discard { .. } => "discarded",
        Transition::Cancel { .. } => "cancelled",
        Transition::Snooze { .. } => "snoozed",
        Transition::Suspend => "suspended",
        Transition::Park { .. } => "parked",
        Transition::Release => "interrupted",
        Transition::Unclaim => return None,
    })
}

pub(super) fn attempt_span(job: &JobRow) -> Span {
    let open = || {
        tracing::info_span!(
            parent: None,
            "attempt",
            job.id = job.id.0,
            job.kind = &*job.kind,
            job.queue = &*job.queue,
            job.attempt = job.attempt,
            outcome = Empty,
        )
    };
    shielded(open).unwrap_or_else(Span::none)
}

pub(super) fn close_attempt_span(span: Span, transition: &Transition) {
    shielded(move || {
        span.record("outcome", outcome(transition));
    });
}

/// The span of one call of a batch worker, of either sort.
pub fn batch_span(queue: &str, kind: &str, jobs: usize) -> Span {
    let open = || {
        tracing::info_span!(
            parent: None,
            "batch",
            job.kind = kind,
            job.queue = queue,
            jobs,
            outcome = Empty,
        )
    };
    shielded(open).unwrap_or_else(Span::none)
}

/// Keeps label values for the names that an execution starts with.
pub(super) fn declare(queue: &QueueSettings) {
    QUEUES.declare(&queue.name);
    queue.served().iter().for_each(|kind| KINDS.declare(kind));
}

pub(super) fn watch_queues(queues: &Queues) -> Watch {
    let table = queues.follow();
    Watch::new(move |reading| {
        let queues = table.borrow().clone();
        for queue in queues.values() {
            let labels = [("queue", QUEUES.value(&queue.settings.name))];
            let workers = queue.settings.workers.get();
            let busy = workers.saturating_sub(queue.slots.workers.available_permits());
            reading.level(JOBS_RUNNING, &labels, busy as u64);
            reading.level(WORKERS, &labels, workers as u64);
        }
    })
}

/// The ended attempts of one kind in one queue.
struct Tally {
    labels: [Label; 2],
    outcomes: BTreeMap<&'static str, u64>,
    ran: Histogram,
    waited: Histogram,
}

impl Tally {
    fn new(queue: &str, kind: &str) -> Self {
        let labels = [("queue", QUEUES.value(queue)), ("kind", KINDS.value(kind))];
        Self {
            outcomes: BTreeMap::new(),
            ran: ATTEMPT_SECONDS.with(&labels),
            waited: ATTEMPT_WAIT_SECONDS.with(&labels),
            labels,
        }
    }

    fn add(&mut self, outcome: &'static str, ran: Duration, due: Timestamp, began: Timestamp) {
        *self.outcomes.entry(outcome).or_default() += 1;
        self.ran.record(ran);
        (self.waited).record(began.duration_since(due).as_secs_f64().max(0.0));
    }

    fn and(&self, outcome: &'static str) -> [Label; 3] {
        [self.labels[0], self.labels[1], ("outcome", outcome)]
    }

    fn publish(self) {
        for (outcome, &count) in &self.outcomes {
            ATTEMPTS.with(&self.and(outcome)).increment(count);
        }
    }
}

/// Counts attempts, each by its job, its result and how long it ran.
pub(super) fn count_attempts<'a>(
    attempts: impl IntoIterator<Item = (&'a JobRow, &'a Transition, Duration)>,
) {
    shielded(|| {
        let mut tallies = BTreeMap::new();
        for (job, transition, ran) in attempts {
            let tally = tallies.entry((&job.queue, &job.kind));
            let tally = tally.or_insert_with(|| Tally::new(&job.queue, &job.kind));
            if let Some(outcome) = outcome(transition) {
                let began = job.attempted_at.unwrap_or(job.scheduled_at);
                tally.add(outcome, ran, job.scheduled_at, began);
            }
        }
        tallies.into_values().for_each(Tally::publish);
    });
}

/// Measures the transactional batches of one kind in one queue.
pub(super) struct BatchMeter {
    queue: String,
    kind: String,
    /// The jobs in open batches, which add to the queue's running jobs.
    running: Arc<AtomicUsize>,
    _watch: Watch,
}

impl BatchMeter {
    pub(super) fn new(queue: &str, kind: &str) -> Self {
        let labels = [("queue", QUEUES.value(queue))];
        let running = Arc::<AtomicUsize>::default();
        Self {
            queue: queue.to_owned(),
            kind: kind.to_owned(),
            running: running.clone(),
            _watch: Watch::new(move |reading| {
                reading.level(JOBS_RUNNING, &labels, running.load(Relaxed) as u64);
            }),
        }
    }

    pub(super) fn open<'a>(&'a self, jobs: &'a [Taken]) -> OpenBatch<'a> {
        self.running.fetch_add(jobs.len(), Relaxed);
        OpenBatch {
            span: batch_span(&self.queue, &self.kind, jobs.len()),
            meter: self,
            jobs,
            began: Timestamp::now(),
        }
    }
}

/// A transactional batch, whose jobs count as running until this is dropped.
pub(super) struct OpenBatch<'a> {
    pub(super) span: Span,
    meter: &'a BatchMeter,
    jobs: &'a [Taken],
    began: Timestamp,
}

impl OpenBatch<'_> {
    /// Only a commit ends the attempts of its jobs.
    pub(super) fn end(self, committed: bool, ran: Duration) {
        let outcome = if committed {
            "committed"
        } else {
            "rolled_back"
        };
        shielded(|| {
            self.span.record("outcome", outcome);
            let mut tally = Tally::new(&self.meter.queue, &self.meter.kind);
            BATCHES.with(&tally.and(outcome)).increment(1);
            for job in self.jobs.iter().filter(|_| committed) {
                tally.add(COMPLETED, ran, job.rank.scheduled_at, self.began);
            }
            tally.publish();
        });
    }
}

impl Drop for OpenBatch<'_> {
    fn drop(&mut self) {
        self.meter.running.fetch_sub(self.jobs.len(), Relaxed);
    }
}

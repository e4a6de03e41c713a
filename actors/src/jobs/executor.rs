//! Runs each attempt as a task on the application's runtime, in order, as workers come free.
//!
//! Every attempt yields exactly one result, whether its handler returns or panics. Each task
//! has an end of the results edge, which therefore closes when the last attempt has ended.

use std::sync::Arc;
use std::task::{self, Poll, ready};
use std::time::{Duration, Instant};

use actix::{Actor, Context, Supervised};
use braidway_graph::{Emitter, Inlet};
use braidway_store::{Settlement, Transition};
use futures_util::future::OptionFuture;
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, oneshot};
use tokio::time::timeout_at;
use tracing::{Instrument, Span};

use super::attempts::Attempt;
use super::health::Vitals;
use super::messages::{Claim, Claimed, Finished};
use super::node::Node;
use super::queue::{PerQueue, Slots};
use super::telemetry::{attempt_span, close_attempt_span};
use crate::{Cancellation, Handler, Outcome, Reason, Report, catch_panic};

/// Claims started in one turn, before the other actors get theirs.
const TURN: usize = 64;

/// How long a job that was claimed ahead waits for a worker before it is given back.
const PATIENCE: Duration = Duration::from_millis(250);

pub(super) struct Executor {
    jobs: Inlet<Claimed>,
    results: Emitter<Finished>,
    handler: Arc<dyn Handler>,
    runtime: Handle,
    vitals: Vitals,
    /// Closes when the jobs of the queue's latest claim have all been started or given back.
    latest: PerQueue<Option<oneshot::Receiver<()>>>,
}

impl Executor {
    pub(super) fn new(
        (jobs, results): (Inlet<Claimed>, Emitter<Finished>),
        handler: Arc<dyn Handler>,
        runtime: Handle,
        vitals: Vitals,
    ) -> Self {
        Self {
            jobs,
            results,
            handler,
            runtime,
            vitals,
            latest: PerQueue::new(),
        }
    }

    fn start(&mut self, claimed: Claimed) {
        let (launching, launched) = oneshot::channel::<()>();
        let latest = self.latest.get_or(&claimed.claim.queue, || None);
        let earlier = latest.replace(launched);
        let runner = Arc::new(Runner {
            claim: claimed.claim,
            handler: self.handler.clone(),
            results: self.results.clone(),
            vitals: self.vitals.clone(),
        });
        // A spawn from outside the runtime takes a lock and wakes a thread; one from inside does not.
        self.runtime.spawn(async move {
            OptionFuture::from(earlier).await;
            runner.launch(claimed.attempts, claimed.slots).await;
            drop(launching);
        });
    }
}

impl Actor for Executor {
    type Context = Context<Self>;
}

impl Supervised for Executor {}

impl Node for Executor {
    const NAME: &'static str = "executor";

    fn poll_edges(&mut self, cx: &mut task::Context<'_>) -> Poll<()> {
        let mut claims = Vec::new();
        if ready!(self.jobs.poll_recv_many(cx, &mut claims, TURN)) == 0 {
            return Poll::Ready(());
        }
        claims.into_iter().for_each(|claimed| self.start(claimed));
        // A removed queue needs no order: each of its jobs is recalled, or has a worker free.
        self.latest.forget_removed();
        cx.waker().wake_by_ref();
        Poll::Pending
    }
}

/// What the tasks of one claim share.
struct Runner {
    claim: Claim,
    handler: Arc<dyn Handler>,
    results: Emitter<Finished>,
    vitals: Vitals,
}

impl Runner {
    async fn launch(self: Arc<Self>, attempts: Vec<Attempt>, mut slots: Slots) {
        for attempt in attempts {
            let slot = slots.split(1);
            match self.worker(&attempt).await {
                Some(worker) => drop(tokio::spawn(self.clone().run(attempt, worker, slot))),
                None => self.give_back(attempt, slot).await,
            }
        }
    }

    /// Waits for a worker. `None` says to give the job back.
    async fn worker(&self, attempt: &Attempt) -> Option<OwnedSemaphorePermit> {
        let (workers, recall) = (&self.claim.queue.slots.workers, &self.claim.recall);
        let free = || workers.clone().acquire_owned();
        if !self.claim.ahead {
            return free().await.ok();
        } else if recall.is_cancelled() {
            return None;
        } else if let Ok(worker) = workers.clone().try_acquire_owned() {
            return Some(worker);
        }
        let deadline = (attempt.since + PATIENCE).into();
        match timeout_at(deadline, recall.run_until_cancelled(free())).await {
            Ok(worker) => worker?.ok(),
            Err(_) => {
                self.recall();
                None
            }
        }
    }

    /// At once, and not by a message, so that no later job starts before one that is given back.
    fn recall(&self) {
        self.claim.recall.cancel();
        self.claim.queue.wake();
    }

    async fn give_back(&self, attempt: Attempt, slot: Slots) {
        let settlement = Settlement::new(&attempt.job, Transition::Unclaim);
        self.finish(settlement, attempt, Some(slot)).await;
    }

    async fn run(self: Arc<Self>, mut attempt: Attempt, worker: OwnedSemaphorePermit, slot: Slots) {
        // The job may be another process's by now, and then the fence makes this do nothing.
        if self.vitals.epoch() != Some(self.claim.epoch) {
            drop(worker);
            self.recall();
            return self.give_back(attempt, slot).await;
        }
        attempt.since = Instant::now();
        let span = attempt_span(&attempt.job);
        let mut report = self.work(&attempt, &span).await;
        drop(worker);
        report.delete_completed |= self.claim.queue.settings.delete_completed;
        let settlement = report.settlement(&attempt.job);
        close_attempt_span(span, &settlement.transition);
        self.finish(settlement, attempt, None).await;
        // Only now, so that slow storage slows the claims too.
        slot.end();
    }

    async fn finish(&self, settlement: Settlement, attempt: Attempt, slot: Option<Slots>) {
        let finished = Finished {
            settlement,
            attempt,
            ended: Instant::now(),
            _slot: slot,
        };
        // If the completer has failed, the engine's last act is to give this job back.
        let _ = self.results.send(finished).await;
    }

    async fn work(&self, attempt: &Attempt, span: &Span) -> Report {
        let mut report = if attempt.cancel_token().is_cancelled() {
            Outcome::Interrupted.into()
        } else {
            let ended = catch_panic(self.handle(attempt).instrument(span.clone())).await;
            ended.unwrap_or_else(|panic| {
                Outcome::failure(format!("panicked: {}", panic.message())).into()
            })
        };
        if report.outcome != Outcome::Success && attempt.is_job_cancelled() {
            let error = "JobCancelError: job cancelled remotely".to_owned();
            report.outcome = Outcome::Cancel { error };
        }
        report
    }

    /// The handler has a signal of its own, which cannot fire once it has returned.
    async fn handle(&self, attempt: &Attempt) -> Report {
        let cancel = Cancellation::default();
        let mut work = self.handler.work(attempt.job.clone(), cancel.clone());
        tokio::select! {
            biased;
            report = &mut work => return report,
            () = attempt.cancel_token().cancelled() => {}
        }
        cancel.request(match attempt.is_job_cancelled() {
            true => Reason::Remote,
            false => Reason::Shutdown,
        });
        work.await
    }
}

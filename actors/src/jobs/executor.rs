//! Runs each attempt as a task on the application's runtime, in order, as workers come free.
//!
//! Every attempt yields exactly one result, whether its handler returns or panics. Each task
//! has an end of the results edge, which therefore closes when the last attempt has ended.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{self, Poll, ready};
use std::time::{Duration, Instant};

use actix::{Actor, Context, Supervised};
use braidway_graph::{Emitter, Inlet};
use braidway_store::{Settlement, Transition};
use futures_util::FutureExt;
use futures_util::future::OptionFuture;
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, oneshot};
use tokio::time::timeout_at;
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, Span};

use super::completer::Finished;
use super::health::{Tenure, Vitals};
use super::holds::{CancelReason, Hold};
use super::node::Node;
use super::queues::{Queue, Slots};
use super::telemetry::{attempt_span, close_attempt_span};
use crate::{Cancellation, Handler, Outcome, Reason, Report, panic_message};

/// Claims started in one turn, before the other actors get theirs.
const TURN: usize = 64;

/// How long a job that was claimed ahead waits for a worker before it is given back.
const PATIENCE: Duration = Duration::from_millis(250);

/// The jobs of one claim.
pub(crate) struct Claimed {
    pub(crate) holds: Vec<Hold>,
    /// One for each.
    pub(crate) slots: Slots,
    /// Only jobs that were claimed ahead of the workers can be recalled.
    pub(crate) recalled: Option<CancellationToken>,
    /// The one in which they were asked for.
    pub(crate) tenure: Tenure,
}

pub(crate) struct Executor {
    pub(crate) attempts: Inlet<Claimed>,
    pub(crate) runner: Arc<Runner>,
    pub(crate) runtime: Handle,
}

/// What the tasks share.
pub(crate) struct Runner {
    pub(crate) handler: Arc<dyn Handler>,
    pub(crate) results: Emitter<Finished>,
    pub(crate) vitals: Vitals,
}

impl Actor for Executor {
    type Context = Context<Self>;
}

impl Supervised for Executor {}

impl Node for Executor {
    const NAME: &'static str = "executor";

    fn poll_edges(&mut self, cx: &mut task::Context<'_>) -> Poll<()> {
        let mut claims = Vec::new();
        if ready!(self.attempts.poll_recv_many(cx, &mut claims, TURN)) == 0 {
            return Poll::Ready(());
        }
        for claimed in claims {
            let (turn, over) = oneshot::channel::<()>();
            let earlier = claimed.slots.queue().turn.lock().replace(over);
            let runner = self.runner.clone();
            // A spawn from outside the runtime takes a lock and wakes a thread; one from inside does not.
            self.runtime.spawn(async move {
                OptionFuture::from(earlier).await;
                runner.launch(claimed).await;
                drop(turn);
            });
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }
}

impl Runner {
    async fn launch(
        self: Arc<Self>,
        Claimed {
            holds,
            mut slots,
            recalled,
            tenure,
        }: Claimed,
    ) {
        let queue = slots.queue().clone();
        for hold in holds {
            let slot = slots.split(1);
            match worker(&queue, &hold, recalled.as_ref()).await {
                Some(worker) => drop(tokio::spawn(self.clone().run(hold, worker, slot, tenure))),
                None => self.give_back(hold, slot).await,
            }
        }
    }

    /// The slot is kept until this is stored, so that the next claim finds the job.
    async fn give_back(&self, hold: Hold, slot: Slots) {
        let settlement = Settlement::new(&hold.job, Transition::Unclaim);
        self.finish(settlement, hold, Some(slot)).await;
    }

    async fn run(
        self: Arc<Self>,
        mut hold: Hold,
        worker: OwnedSemaphorePermit,
        slot: Slots,
        tenure: Tenure,
    ) {
        // The job may be another process's by now, and then the fence makes this do nothing.
        if self.vitals.tenure() != Some(tenure) {
            drop(worker);
            slot.queue().recall();
            return self.give_back(hold, slot).await;
        }
        hold.since = Instant::now();
        let span = attempt_span(&hold.job);
        let mut report = self.work(&hold, &span).await;
        drop(worker);
        report.delete_completed |= slot.queue().settings.delete_completed;
        let settlement = report.settlement(&hold.job);
        close_attempt_span(span, &settlement.transition);
        self.finish(settlement, hold, None).await;
        // Only now, so that slow storage slows the claims too.
        slot.queue().ended.fetch_add(1, Relaxed);
        drop(slot);
    }

    async fn finish(&self, settlement: Settlement, hold: Hold, slot: Option<Slots>) {
        let finished = Finished {
            settlement,
            hold,
            ended: Instant::now(),
            _slot: slot,
        };
        // If the completer has failed, the engine's last act is to give this job back.
        let _ = self.results.send(finished).await;
    }

    async fn work(&self, hold: &Hold, span: &Span) -> Report {
        let mut report = if hold.cancel_token().is_cancelled() {
            Outcome::Interrupted.into()
        } else {
            let handled = self.handle(hold).instrument(span.clone());
            let ended = AssertUnwindSafe(handled).catch_unwind().await;
            ended.unwrap_or_else(|panic| {
                Outcome::failure(format!("panicked: {}", panic_message(&*panic))).into()
            })
        };
        if report.outcome != Outcome::Success && hold.cancel_reason() == Some(CancelReason::Remote)
        {
            let error = "JobCancelError: job cancelled remotely".to_owned();
            report.outcome = Outcome::Cancel { error };
        }
        report
    }

    /// The handler has a signal of its own, which cannot fire once it has returned.
    async fn handle(&self, hold: &Hold) -> Report {
        let cancel = Cancellation::default();
        let mut work = self.handler.work(hold.job.clone(), cancel.clone());
        tokio::select! {
            biased;
            report = &mut work => return report,
            () = hold.cancel_token().cancelled() => {}
        }
        cancel.request(match hold.cancel_reason() {
            Some(CancelReason::Remote) => Reason::Remote,
            _ => Reason::Shutdown,
        });
        work.await
    }
}

/// Waits for a worker. `None` says to give the job back.
async fn worker(
    queue: &Queue,
    hold: &Hold,
    recalled: Option<&CancellationToken>,
) -> Option<OwnedSemaphorePermit> {
    let free = || queue.workers.clone().acquire_owned();
    let Some(recalled) = recalled else {
        return free().await.ok();
    };
    if recalled.is_cancelled() {
        return None;
    } else if let Ok(worker) = queue.workers.clone().try_acquire_owned() {
        return Some(worker);
    }
    let deadline = (hold.since + PATIENCE).into();
    match timeout_at(deadline, recalled.run_until_cancelled(free())).await {
        Ok(worker) => worker?.ok(),
        Err(_) => {
            queue.recall();
            None
        }
    }
}

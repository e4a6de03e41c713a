//! Runs each attempt as a task on the application's runtime.
//!
//! Every attempt yields exactly one result, whether its handler returns or panics. Each task
//! has an end of the results edge, which therefore closes when the last attempt has ended.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::task::{self, Poll, ready};

use actix::{Actor, Context, Supervised};
use braidway_graph::{Emitter, Inlet};
use futures_util::FutureExt;
use tokio::runtime::Handle;

use super::completer::Finished;
use super::holds::{CancelReason, Hold};
use super::node::Node;
use super::queues::Slots;
use crate::{Cancellation, Handler, Outcome, Reason, Report, panic_message};

/// Attempts started in one turn, before the other actors get theirs.
const TURN: usize = 1024;

/// A claimed job, and the slot that it runs in.
pub(crate) struct Attempt {
    pub(crate) hold: Hold,
    pub(crate) slot: Slots,
}

pub(crate) struct Executor {
    pub(crate) attempts: Inlet<Attempt>,
    pub(crate) runner: Arc<Runner>,
    pub(crate) runtime: Handle,
}

/// What the tasks share.
pub(crate) struct Runner {
    pub(crate) handler: Arc<dyn Handler>,
    pub(crate) results: Emitter<Finished>,
}

impl Actor for Executor {
    type Context = Context<Self>;
}

impl Supervised for Executor {}

impl Node for Executor {
    const NAME: &'static str = "executor";

    fn poll_edges(&mut self, cx: &mut task::Context<'_>) -> Poll<()> {
        let mut attempts = Vec::new();
        if ready!(self.attempts.poll_recv_many(cx, &mut attempts, TURN)) == 0 {
            return Poll::Ready(());
        }
        // A spawn from outside the runtime takes a lock and wakes a thread; one from inside does not.
        let runner = self.runner.clone();
        self.runtime.spawn(async move {
            for attempt in attempts {
                tokio::spawn(runner.clone().run(attempt));
            }
        });
        cx.waker().wake_by_ref();
        Poll::Pending
    }
}

impl Runner {
    async fn run(self: Arc<Self>, Attempt { hold, slot }: Attempt) {
        let settlement = self.work(&hold).await.settlement(&hold.job);
        let finished = Finished {
            settlement,
            hold,
            ended: std::time::Instant::now(),
        };
        // If the completer has failed, the engine's last act is to give this job back.
        let _ = self.results.send(finished).await;
        // Only now, so that slow storage slows the claims too.
        drop(slot);
    }

    async fn work(&self, hold: &Hold) -> Report {
        let mut report = if hold.cancel_token().is_cancelled() {
            Outcome::Interrupted.into()
        } else {
            let ended = AssertUnwindSafe(self.handle(hold)).catch_unwind().await;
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

//! Runs each attempt as a task on the application's runtime.
//!
//! Every attempt yields exactly one result, whether its handler returns, panics or hangs. Each task
//! has an end of the results edge, which therefore closes when the last attempt has ended.

use std::future::pending;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::task::{self, Poll, ready};
use std::time::Duration;

use actix::{Actor, Context, Supervised};
use braidway_graph::{Emitter, Inlet};
use braidway_store::{JobRow, Settlement};
use futures_util::FutureExt;
use tokio::runtime::Handle;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::completer::Finished;
use super::holds::Hold;
use super::node::Node;
use super::queues::Slots;
use crate::{Handler, Outcome, panic_message};

/// Attempts started in one turn, before the other actors get theirs.
const TURN: usize = 1024;

/// How long a handler has to end once it has been asked to.
const GRACE: Duration = Duration::from_secs(10);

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
    /// Asks every attempt to end.
    pub(crate) cancel: CancellationToken,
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
        let job = &hold.job;
        let outcome = AssertUnwindSafe(self.work(job)).catch_unwind().await;
        let outcome = outcome.unwrap_or_else(|panic| {
            Outcome::failure(format!("panicked: {}", panic_message(&*panic)))
        });
        let settlement = Settlement::new(job, outcome.transition(job));
        // If the completer has failed, the engine's last act is to give this job back.
        let _ = self.results.send(Finished { settlement, hold }).await;
        // Only now, so that slow storage slows the claims too.
        drop(slot);
    }

    async fn work(&self, job: &Arc<JobRow>) -> Outcome {
        let cancel = self.cancel.child_token();
        if cancel.is_cancelled() {
            return Outcome::Interrupted;
        }
        let limit = self.handler.timeout(job);
        let mut work = self.handler.work(job.clone(), cancel.clone());
        let expiry = async {
            let Some(limit) = limit else { pending().await };
            sleep(limit).await;
            limit
        };
        let expired = tokio::select! {
            biased;
            outcome = &mut work => return outcome,
            () = cancel.cancelled() => None,
            limit = expiry => Some(limit),
        };
        cancel.cancel();
        match (timeout(GRACE, work).await.ok(), expired) {
            (None | Some(Outcome::Interrupted), Some(limit)) => {
                Outcome::failure(format!("timed out after {limit:?}"))
            }
            (Some(outcome), _) => outcome,
            (None, None) => {
                Outcome::failure(format!("did not end within {GRACE:?} of being asked to"))
            }
        }
    }
}

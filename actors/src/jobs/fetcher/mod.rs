//! Claims jobs for every queue, at the queue's own pace. No queue waits for another, and nothing is
//! claimed while the lease has lapsed.
//!
//! It also inserts a lone job for an idle queue, already claimed. That is a claim like any other: no
//! sweep runs meanwhile, and one of unknown outcome is followed by a sweep.

mod claimer;
mod pace;

use std::sync::Arc;
use std::task::{self, Poll};
use std::time::{Duration, Instant};

use actix::{Actor, Context, Handler, Supervised};
use braidway_graph::{Inlet, Outlet};
use braidway_store::{JobRow, Process, Session};
use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::time::Interval;

use self::claimer::{Claimer, Found};
use self::pace::Order;
use super::attempts::Attempts;
use super::database::Database;
use super::health::Vitals;
use super::messages::{Claim, Claimed, Insert, Recall};
use super::node::Node;
use super::queue::{PerQueue, Queue, Queues, Slots};
use super::timer::every;
use crate::{Error, QueueSettings};

/// How often to look for strays, when nothing suggests there are any.
const SWEEP_INTERVAL: Duration = Duration::from_secs(30);

/// How soon to sweep, and to claim again, after a call has failed.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Fetcher {
    tokens: Inlet<()>,
    inserts: Inlet<Insert>,
    jobs: Outlet<Claimed>,
    database: Database,
    process: Arc<Process>,
    queues: Queues,
    attempts: Attempts,
    vitals: Vitals,
    claimers: PerQueue<Claimer>,
    calls: FuturesUnordered<LocalBoxFuture<'static, Reply>>,
    /// Claimed, and not yet on the edge.
    unsent: Vec<Claimed>,
    sweep: Sweep,
    retry_timer: Interval,
    sweep_timer: Interval,
}

enum Reply {
    Claim(Claim, Slots, Order, Result<Found, Error>),
    Insert(Claim, Slots, Result<Option<JobRow>, Error>),
    Sweep(Result<u64, Error>),
}

/// The search for [strays](super::attempts). It would take the rows of a claim in flight for such,
/// so claims and sweeps exclude each other.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Sweep {
    Idle,
    /// A call's outcome is unknown. Waiting a moment keeps an outage from becoming a spin.
    Soon,
    Due,
    InFlight,
}

impl Fetcher {
    pub(super) fn new(
        (tokens, inserts, jobs): (Inlet<()>, Inlet<Insert>, Outlet<Claimed>),
        database: Database,
        process: Arc<Process>,
        queues: Queues,
        attempts: Attempts,
        vitals: Vitals,
    ) -> Self {
        Self {
            tokens,
            inserts,
            jobs,
            database,
            process,
            queues,
            attempts,
            vitals,
            claimers: PerQueue::new(),
            calls: FuturesUnordered::new(),
            unsent: Vec::new(),
            sweep: Sweep::Idle,
            retry_timer: every(RETRY_INTERVAL),
            sweep_timer: every(SWEEP_INTERVAL),
        }
    }

    fn claimer(&mut self, queue: &Arc<Queue>) -> &mut Claimer {
        self.claimers.get_or(queue, || Claimer::new(queue))
    }

    /// Returns whether the edge is still open.
    fn take_tokens(&mut self, cx: &mut task::Context<'_>) -> bool {
        loop {
            match self.tokens.poll_recv_many(cx, &mut Vec::new(), usize::MAX) {
                Poll::Ready(0) => return false,
                Poll::Ready(_) => {}
                Poll::Pending => return true,
            }
        }
    }

    fn check_timers(&mut self, cx: &mut task::Context<'_>) {
        while self.retry_timer.poll_tick(cx).is_ready() {
            if self.sweep == Sweep::Soon {
                let table = self.queues.table();
                table.values().for_each(|queue| queue.mark.set());
                self.sweep = Sweep::Due;
            }
        }
        while self.sweep_timer.poll_tick(cx).is_ready() {
            if self.sweep == Sweep::Idle {
                self.sweep = Sweep::Due;
            }
        }
    }

    fn take_inserts(&mut self, cx: &mut task::Context<'_>, open: bool) {
        let mut inserts = Vec::new();
        while let Poll::Ready(1..) = self.inserts.poll_recv_many(cx, &mut inserts, usize::MAX) {}
        for insert in inserts {
            if open
                && self.sweep == Sweep::Idle
                && let Some(epoch) = self.vitals.epoch()
                && let Some(queue) = self.queues.get(&insert.job.queue)
                && queue.is_idle()
                && let Some(slot) = queue.take_slots(1)
                && let Some((job, answer)) = insert.accept()
            {
                let claim = self.claimer(&queue).claim(epoch, false);
                let (database, process) = (self.database.clone(), self.process.clone());
                let call = async move {
                    let rows = database.write("jobs.insert", async move |session| {
                        session.attempts().insert_claimed(&process, &job).await
                    });
                    let rows = rows.await.map(Option::unzip);
                    let _ = answer.send(rows.clone().map(|(inserted, _)| inserted));
                    Reply::Insert(claim, slot, rows.map(|(_, claimed)| claimed))
                };
                self.calls.push(call.boxed_local());
            }
        }
    }

    fn start_calls(&mut self, cx: &mut task::Context<'_>) {
        match self.sweep {
            Sweep::Due if self.calls.is_empty() => self.start_sweep(),
            Sweep::Due | Sweep::InFlight => {}
            Sweep::Idle | Sweep::Soon => self.start_claims(cx),
        }
    }

    fn start_claims(&mut self, cx: &mut task::Context<'_>) {
        let Some(epoch) = self.vitals.epoch() else {
            return;
        };
        self.claimers.forget_removed();
        let (table, now) = (self.queues.table(), Instant::now());
        for queue in table
            .values()
            .filter(|queue| !queue.settings.kinds.is_empty())
        {
            while let Some((order, slots)) = self.claimer(queue).next(now, cx) {
                let claim = self.claimer(queue).claim(epoch, order.ahead);
                let (database, process) = (self.database.clone(), self.process.clone());
                let queue = queue.clone();
                let call = async move {
                    let found = database.write("jobs.claim", async move |session| {
                        fetch(session, &process, &queue.settings, order).await
                    });
                    let found = found.await;
                    Reply::Claim(claim, slots, order, found)
                };
                self.calls.push(call.boxed_local());
            }
        }
    }

    fn start_sweep(&mut self) {
        self.sweep = Sweep::InFlight;
        let (database, process) = (self.database.clone(), self.process.clone());
        let claimed = self.attempts.job_ids();
        let call = async move {
            let released = database.write("jobs.sweep", async move |session| {
                session.attempts().release_strays(&process, &claimed).await
            });
            Reply::Sweep(released.await)
        };
        self.calls.push(call.boxed_local());
    }

    fn receive(&mut self, reply: Reply) {
        match reply {
            Reply::Claim(claim, slots, order, found) => {
                if let Some(claimer) = self.claimers.get(&claim.queue) {
                    claimer.filled(&order, found.as_ref().ok());
                }
                self.pass_on(claim, slots, found.map(|found| found.jobs));
            }
            Reply::Insert(claim, slot, job) => self.pass_on(claim, slot, job.map(Vec::from_iter)),
            Reply::Sweep(Ok(0)) => self.sweep = Sweep::Idle,
            Reply::Sweep(Ok(jobs)) => {
                tracing::warn!(jobs, "gave back jobs whose claim or result was lost");
                self.queues.wake_all();
                self.sweep = Sweep::Soon;
            }
            Reply::Sweep(Err(_)) => self.sweep = Sweep::Soon,
        }
    }

    fn pass_on(&mut self, claim: Claim, mut slots: Slots, jobs: Result<Vec<JobRow>, Error>) {
        match jobs {
            Err(_) => self.sweep = Sweep::Soon,
            Ok(jobs) if jobs.is_empty() => {}
            Ok(jobs) => {
                let slots = slots.split(jobs.len());
                let add = |job| self.attempts.add(job, &claim.queue);
                let attempts = jobs.into_iter().map(add).collect();
                self.unsent.push(Claimed {
                    claim,
                    attempts,
                    slots,
                });
            }
        }
    }
}

async fn fetch(
    session: &mut Session<'_>,
    process: &Process,
    queue: &QueueSettings,
    order: Order,
) -> Result<Found, braidway_store::Error> {
    let (name, kinds, from, most) = (&queue.name, &queue.kinds, &order.bookmark, order.jobs);
    let (jobs, again) = if !queue.limits.is_empty() {
        let claim = session
            .limits()
            .claim_limited(process, name, kinds, &queue.limits, most);
        let claim = claim.await?;
        (claim.jobs, claim.again)
    } else if order.ahead {
        let jobs = session
            .attempts()
            .claim_ahead(from, process, name, kinds, most);
        (jobs.await?, None)
    } else {
        (
            session
                .attempts()
                .claim(from, process, name, kinds, most)
                .await?,
            None,
        )
    };
    Ok(Found { jobs, again })
}

impl Actor for Fetcher {
    type Context = Context<Self>;
}

impl Supervised for Fetcher {
    fn restarting(&mut self, _: &mut Context<Self>) {
        self.calls.clear();
        self.claimers.clear();
        self.sweep = Sweep::Soon;
    }
}

impl Handler<Recall> for Fetcher {
    type Result = ();

    fn handle(&mut self, Recall(queue): Recall, _: &mut Context<Self>) {
        if let Some(claimer) = self.claimers.get(&queue) {
            claimer.recall();
        }
    }
}

impl Node for Fetcher {
    const NAME: &'static str = "fetcher";

    fn poll_edges(&mut self, cx: &mut task::Context<'_>) -> Poll<()> {
        let open = self.take_tokens(cx);
        if !open {
            // That recalls what was claimed ahead.
            self.claimers.clear();
        }
        self.check_timers(cx);
        self.take_inserts(cx, open);
        loop {
            if open {
                self.start_calls(cx);
            }
            match self.calls.poll_next_unpin(cx) {
                Poll::Ready(Some(reply)) => self.receive(reply),
                Poll::Ready(None) | Poll::Pending => break,
            }
        }
        match self.jobs.poll_send_all(cx, &mut self.unsent) {
            Poll::Ready(Ok(())) if !open && self.calls.is_empty() => Poll::Ready(()),
            Poll::Ready(Err(_)) => Poll::Ready(()),
            Poll::Ready(Ok(())) | Poll::Pending => Poll::Pending,
        }
    }
}

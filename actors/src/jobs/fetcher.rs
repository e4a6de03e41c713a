//! Claims jobs for every queue, at the queue's own pace. No queue waits for another, and nothing is
//! claimed while the lease has lapsed.

use std::collections::HashMap;
use std::sync::Arc;
use std::task::{self, Poll};
use std::time::{Duration, Instant};

use actix::{Actor, Context, Supervised};
use braidway_graph::{Inlet, Outlet};
use braidway_store::{Access, JobRow, Process};
use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::time::Interval;
use tokio_util::sync::CancellationToken;

use super::database::Database;
use super::executor::Claimed;
use super::health::{Tenure, Vitals};
use super::holds::Holds;
use super::lane::{Claim, Lane};
use super::limiter::{self, Place};
use super::node::Node;
use super::offer::Offer;
use super::queues::Slots;
use super::wiring::every;
use crate::{Error, QueueSettings, Wakes};

/// How often to look for rows that we own but do not hold, when nothing suggests there are any.
const SWEEP_INTERVAL: Duration = Duration::from_secs(30);

/// How soon to sweep, and to claim again, after a call has failed.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct Fetcher {
    tokens: Inlet<()>,
    offers: Inlet<Offer>,
    attempts: Outlet<Claimed>,
    database: Database,
    process: Arc<Process>,
    wakes: Wakes,
    holds: Holds,
    vitals: Vitals,
    /// Claimed, and not yet on the edge.
    ready: Vec<Claimed>,
    calls: FuturesUnordered<LocalBoxFuture<'static, Reply>>,
    lanes: HashMap<String, Lane>,
    sweep: Sweep,
    retry_timer: Interval,
    sweep_timer: Interval,
}

enum Reply {
    Claim(Claim, Tenure, Result<Vec<JobRow>, Error>),
    Insert(Slots, Tenure, Result<Option<JobRow>, Error>),
    Sweep(Result<u64, Error>),
}

/// The search for rows that we own but do not hold. It would take the rows of a claim in flight
/// for such, so claims and sweeps exclude each other.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Sweep {
    Idle,
    /// A call's outcome is unknown. Waiting a moment keeps an outage from becoming a spin.
    Soon,
    Due,
    InFlight,
}

impl Fetcher {
    pub(crate) fn new(
        (tokens, offers): (Inlet<()>, Inlet<Offer>),
        attempts: Outlet<Claimed>,
        database: Database,
        process: Arc<Process>,
        wakes: Wakes,
        holds: Holds,
        vitals: Vitals,
    ) -> Self {
        Self {
            tokens,
            offers,
            attempts,
            database,
            process,
            wakes,
            holds,
            vitals,
            ready: Vec::new(),
            calls: FuturesUnordered::new(),
            lanes: HashMap::new(),
            sweep: Sweep::Idle,
            retry_timer: every(RETRY_INTERVAL),
            sweep_timer: every(SWEEP_INTERVAL),
        }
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
                self.wakes.table().values().for_each(|queue| queue.mark());
                self.sweep = Sweep::Due;
            }
        }
        while self.sweep_timer.poll_tick(cx).is_ready() {
            if self.sweep == Sweep::Idle {
                self.sweep = Sweep::Due;
            }
        }
    }

    fn start_calls(&mut self) {
        match self.sweep {
            Sweep::Due if self.calls.is_empty() => self.start_sweep(),
            Sweep::Due | Sweep::InFlight => {}
            Sweep::Idle | Sweep::Soon => {
                let Some(tenure) = self.vitals.tenure() else {
                    return;
                };
                let (table, now) = (self.wakes.table(), Instant::now());
                self.lanes
                    .retain(|_, lane| !lane.queue.removed.is_cancelled());
                for (name, queue) in table.iter() {
                    if queue.settings.kinds.is_empty() {
                        continue;
                    }
                    if !self.lanes.contains_key(name) {
                        self.lanes.insert(name.clone(), Lane::new(queue, now));
                    }
                    while let Some(claim) = self.lanes.get_mut(name).and_then(|lane| lane.next(now))
                    {
                        self.start_claim(claim, tenure);
                    }
                }
            }
        }
    }

    fn start_claim(&mut self, claim: Claim, tenure: Tenure) {
        let (database, process) = (self.database.clone(), self.process.clone());
        let (queue, order) = (claim.slots.queue().clone(), claim.order);
        let call = async move {
            let jobs = database.call("jobs.claim", Access::Write, async move |session| {
                if !queue.settings.limits.is_empty() {
                    return limiter::claim(session, &process, &queue, order.jobs).await;
                }
                let QueueSettings { name, kinds, .. } = &queue.settings;
                let (from, most) = (&order.bookmark, order.jobs);
                match order.ahead {
                    true => session.claim_ahead(from, &process, name, kinds, most).await,
                    false => session.claim(from, &process, name, kinds, most).await,
                }
            });
            Reply::Claim(claim, tenure, jobs.await)
        };
        self.calls.push(call.boxed_local());
    }

    fn take_offers(&mut self, cx: &mut task::Context<'_>, open: bool) {
        let mut offers = Vec::new();
        while let Poll::Ready(1..) = self.offers.poll_recv_many(cx, &mut offers, usize::MAX) {}
        for offer in offers {
            if open
                && self.sweep == Sweep::Idle
                && let Some(tenure) = self.vitals.tenure()
                && let Some(queue) = self
                    .wakes
                    .get(&offer.job.queue)
                    .filter(|queue| queue.is_idle())
                && let Some(slot) = queue.take_slots(1)
                && let Some((job, answer)) = offer.accept()
            {
                let (database, process) = (self.database.clone(), self.process.clone());
                let call = async move {
                    let rows = database.call("jobs.insert", Access::Write, async move |session| {
                        session.insert_claimed(&process, &job).await
                    });
                    let rows = rows.await.map(Option::unzip);
                    let _ = answer.send(rows.clone().map(|(inserted, _)| inserted));
                    Reply::Insert(slot, tenure, rows.map(|(_, claimed)| claimed))
                };
                self.calls.push(call.boxed_local());
            }
        }
    }

    fn start_sweep(&mut self) {
        self.sweep = Sweep::InFlight;
        let (database, process, held) = (
            self.database.clone(),
            self.process.clone(),
            self.holds.ids(),
        );
        let call = async move {
            let released = database.call("jobs.sweep", Access::Write, async move |session| {
                session.release_strays(&process, &held).await
            });
            Reply::Sweep(released.await)
        };
        self.calls.push(call.boxed_local());
    }

    fn receive(&mut self, reply: Reply) {
        if let Reply::Claim(.., Err(_)) | Reply::Insert(.., Err(_)) = reply {
            self.sweep = Sweep::Soon;
        }
        match reply {
            Reply::Claim(claim, tenure, jobs) => self.receive_jobs(claim, tenure, jobs.ok()),
            Reply::Insert(slot, tenure, job) => {
                self.pass_on(job.into_iter().flatten().collect(), slot, None, tenure)
            }
            Reply::Sweep(Ok(0)) => self.sweep = Sweep::Idle,
            Reply::Sweep(Ok(jobs)) => {
                tracing::warn!(jobs, "gave back jobs whose claim or result was lost");
                self.wakes.wake_all();
                self.sweep = Sweep::Soon;
            }
            Reply::Sweep(Err(_)) => self.sweep = Sweep::Soon,
        }
    }

    fn receive_jobs(&mut self, claim: Claim, tenure: Tenure, jobs: Option<Vec<JobRow>>) {
        let (queue, answered) = (claim.slots.queue(), jobs.is_some());
        let jobs = jobs.unwrap_or_default();
        if let Some(lane) = self.lanes.get_mut(&queue.settings.name)
            && Arc::ptr_eq(&lane.queue, queue)
            && lane.pace.filled(&claim.order, &jobs, Instant::now())
            && answered
        {
            queue.mark();
        }
        self.pass_on(
            jobs,
            claim.slots,
            claim.order.ahead.then_some(claim.recalled),
            tenure,
        );
    }

    fn pass_on(
        &mut self,
        jobs: Vec<JobRow>,
        mut slots: Slots,
        recalled: Option<CancellationToken>,
        tenure: Tenure,
    ) {
        if !jobs.is_empty() {
            let slots = slots.split(jobs.len());
            let hold = |job| self.holds.hold(job, Place::of(slots.queue()));
            let holds = jobs.into_iter().map(hold).collect();
            self.ready.push(Claimed {
                holds,
                slots,
                recalled,
                tenure,
            });
        }
    }
}

impl Actor for Fetcher {
    type Context = Context<Self>;
}

impl Supervised for Fetcher {
    fn restarting(&mut self, _: &mut Context<Self>) {
        self.calls.clear();
        self.lanes.clear();
        self.sweep = Sweep::Soon;
    }
}

impl Node for Fetcher {
    const NAME: &'static str = "fetcher";

    fn poll_edges(&mut self, cx: &mut task::Context<'_>) -> Poll<()> {
        let open = self.take_tokens(cx);
        if !open {
            self.lanes.drain().for_each(|(_, lane)| lane.queue.recall());
        }
        self.check_timers(cx);
        self.take_offers(cx, open);
        loop {
            if open {
                self.start_calls();
            }
            match self.calls.poll_next_unpin(cx) {
                Poll::Ready(Some(reply)) => self.receive(reply),
                Poll::Ready(None) | Poll::Pending => break,
            }
        }
        match self.attempts.poll_send_all(cx, &mut self.ready) {
            Poll::Ready(Ok(())) if !open && self.calls.is_empty() => Poll::Ready(()),
            Poll::Ready(Err(_)) => Poll::Ready(()),
            Poll::Ready(Ok(())) | Poll::Pending => Poll::Pending,
        }
    }
}

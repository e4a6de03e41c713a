//! Claims jobs for every queue, never more than the queue has free slots.
//!
//! Each queue has at most one claim in flight, and does not wait for the others.

use std::collections::HashSet;
use std::sync::Arc;
use std::task::{self, Poll};
use std::time::Duration;

use actix::{Actor, Context, Supervised};
use braidway_graph::{Inlet, Outlet};
use braidway_store::{Access, JobRow, Process};
use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::time::Interval;

use super::database::Database;
use super::executor::Attempt;
use super::holds::Holds;
use super::node::Node;
use super::queues::{Queue, Slots};
use super::wiring::every;
use crate::{Error, Wakes};

/// How often to look for rows that we own but do not hold, when nothing suggests there are any.
const SWEEP_INTERVAL: Duration = Duration::from_secs(30);

/// How soon to sweep, and to claim again, after a call has failed.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct Fetcher {
    tokens: Inlet<()>,
    attempts: Outlet<Attempt>,
    database: Database,
    process: Arc<Process>,
    wakes: Wakes,
    holds: Holds,
    /// Claimed, and not yet on the edge.
    ready: Vec<Attempt>,
    calls: FuturesUnordered<LocalBoxFuture<'static, Reply>>,
    claiming: HashSet<String>,
    sweep: Sweep,
    retry_timer: Interval,
    sweep_timer: Interval,
}

enum Reply {
    Claim(Arc<Queue>, Slots, Result<Vec<JobRow>, Error>),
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
        tokens: Inlet<()>,
        attempts: Outlet<Attempt>,
        database: Database,
        process: Arc<Process>,
        wakes: Wakes,
        holds: Holds,
    ) -> Self {
        Self {
            tokens,
            attempts,
            database,
            process,
            wakes,
            holds,
            ready: Vec::new(),
            calls: FuturesUnordered::new(),
            claiming: HashSet::new(),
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
                for queue in self.wakes.table().values() {
                    if !self.claiming.contains(&queue.settings.name)
                        && let Some(slots) = queue.take_slots()
                    {
                        self.start_claim(queue.clone(), slots);
                    }
                }
            }
        }
    }

    fn start_claim(&mut self, queue: Arc<Queue>, slots: Slots) {
        self.claiming.insert(queue.settings.name.clone());
        let (database, process) = (self.database.clone(), self.process.clone());
        let call = async move {
            let (claimed, limit) = (queue.clone(), slots.count());
            let jobs = database.call("jobs.claim", Access::Write, async move |session| {
                let settings = &claimed.settings;
                session
                    .claim(&process, &settings.name, &settings.kinds, limit)
                    .await
            });
            Reply::Claim(queue, slots, jobs.await)
        };
        self.calls.push(call.boxed_local());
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
        match reply {
            Reply::Claim(queue, mut slots, jobs) => {
                self.claiming.remove(&queue.settings.name);
                match jobs {
                    Ok(jobs) => {
                        if jobs.len() == slots.count() {
                            queue.mark();
                        }
                        self.ready.extend(jobs.into_iter().map(|job| Attempt {
                            hold: self.holds.hold(job),
                            slot: slots.split_one(),
                        }));
                    }
                    Err(_) if self.sweep == Sweep::Idle => self.sweep = Sweep::Soon,
                    Err(_) => {}
                }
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
}

impl Actor for Fetcher {
    type Context = Context<Self>;
}

impl Supervised for Fetcher {
    fn restarting(&mut self, _: &mut Context<Self>) {
        self.calls.clear();
        self.claiming.clear();
        self.sweep = Sweep::Soon;
    }
}

impl Node for Fetcher {
    const NAME: &'static str = "fetcher";

    fn poll_edges(&mut self, cx: &mut task::Context<'_>) -> Poll<()> {
        let open = self.take_tokens(cx);
        self.check_timers(cx);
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

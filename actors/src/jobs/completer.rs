//! Stores the results of attempts.
//!
//! It never waits to fill a batch: what arrives during one write goes into the next. A write is
//! fenced, so trying it again after an unknown outcome is safe.

use std::collections::{BTreeSet, HashMap};
use std::mem;
use std::task::{self, Poll};
use std::time::{Duration, Instant};

use actix::{Actor, Context, Supervised};
use braidway_graph::{Inlet, Outlet};
use braidway_store::{JobRow, Notification, Session, Transition};
use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio_util::sync::CancellationToken;

use super::database::Database;
use super::messages::Finished;
use super::node::Node;
use super::outcome::parent;
use super::queue::Queues;
use super::telemetry::count_attempts;
use crate::{Backoff, Error, Event, Outcome, Report, Subscribers, Timings};

/// The most results in one statement.
const BATCH: usize = 5_000;

/// Writes in flight. A second one works while the first waits for the disk.
const WRITES: usize = 2;

/// Parts of split batches at which no more results are taken.
const PARTS: usize = 256;

/// How long a write is tried again after the engine has been cancelled.
const LAST_TRIES: Duration = Duration::from_secs(30);

pub(super) struct Completer {
    results: Inlet<Finished>,
    events: Outlet<Event>,
    writer: Writer,
    writes: FuturesUnordered<LocalBoxFuture<'static, Written>>,
    /// Writes of the parts of split batches, which do not hold up new results.
    parts: FuturesUnordered<LocalBoxFuture<'static, Written>>,
    /// Stored, and not yet on the edge.
    unsent: Vec<Event>,
}

enum Written {
    Stored(Vec<Event>),
    /// One of the rows is locked or refused, and must not hold up the others.
    Split([Vec<Finished>; 2]),
}

#[derive(Clone)]
pub(super) struct Writer {
    pub(super) database: Database,
    pub(super) subscribers: Subscribers,
    pub(super) queues: Queues,
    /// Ends the wait for a database that is down.
    pub(super) cancel: CancellationToken,
}

impl Completer {
    pub(super) fn new((results, events): (Inlet<Finished>, Outlet<Event>), writer: Writer) -> Self {
        Self {
            results,
            events,
            writer,
            writes: FuturesUnordered::new(),
            parts: FuturesUnordered::new(),
            unsent: Vec::new(),
        }
    }

    fn next_written(&mut self, cx: &mut task::Context<'_>) -> Option<Written> {
        [&mut self.writes, &mut self.parts]
            .into_iter()
            .find_map(|writes| match writes.poll_next_unpin(cx) {
                Poll::Ready(written) => written,
                Poll::Pending => None,
            })
    }
}

impl Actor for Completer {
    type Context = Context<Self>;
}

impl Supervised for Completer {}

impl Node for Completer {
    const NAME: &'static str = "completer";

    fn poll_edges(&mut self, cx: &mut task::Context<'_>) -> Poll<()> {
        loop {
            while let Some(written) = self.next_written(cx) {
                match written {
                    Written::Stored(events) => self.unsent.extend(events),
                    Written::Split(halves) => self
                        .parts
                        .extend(halves.map(|half| self.writer.clone().write(half).boxed_local())),
                }
            }
            match self.events.poll_send_all(cx, &mut self.unsent) {
                Poll::Pending => return Poll::Pending,
                // Results matter more than a publisher that has failed.
                Poll::Ready(_) => self.unsent.clear(),
            }
            if self.writes.len() == WRITES || self.parts.len() >= PARTS {
                return Poll::Pending;
            }
            let mut batch = Vec::new();
            match self.results.poll_recv_many(cx, &mut batch, BATCH) {
                Poll::Ready(0) if self.writes.is_empty() && self.parts.is_empty() => {
                    return Poll::Ready(());
                }
                Poll::Ready(0) | Poll::Pending => return Poll::Pending,
                Poll::Ready(_) => {
                    count_attempts(batch.iter().map(|result: &Finished| {
                        (
                            &*result.attempt.job,
                            &result.settlement.transition,
                            result.ran(),
                        )
                    }));
                    let write = self.writer.clone().write(batch);
                    self.writes.push(write.boxed_local());
                }
            }
        }
    }
}

impl Writer {
    /// If it gives up, the jobs are strays, so they are given back and run again.
    async fn write(self, mut batch: Vec<Finished>) -> Written {
        let (mut backoff, mut cancelled, mut replaced) = (Backoff::default(), None, false);
        loop {
            let error = match self.settle(&batch).await {
                Ok(rows) => return Written::Stored(self.follow_up(&batch, rows).await),
                Err(error) => error,
            };
            let lasting = !error.is_transient();
            if (lasting || error.is_locked()) && batch.len() > 1 {
                let second = batch.split_off(batch.len() / 2);
                return Written::Split([batch, second]);
            }
            if lasting && !mem::replace(&mut replaced, true) {
                let error = format!("the result cannot be stored: {error}");
                let failure = Outcome::failure(error.escape_default().to_string());
                batch[0].settlement = Report::from(failure).settlement(&batch[0].attempt.job);
                continue;
            }
            let out_of_time = self.cancel.is_cancelled()
                && cancelled.get_or_insert_with(Instant::now).elapsed() > LAST_TRIES;
            if lasting || out_of_time {
                tracing::error!(%error, jobs = batch.len(), "results were not stored");
                return Written::Stored(Vec::new());
            }
            backoff.pause().await;
        }
    }

    /// Returns the changed rows, if anybody listens.
    async fn settle(&self, batch: &[Finished]) -> Result<Vec<JobRow>, Error> {
        let settlements = Vec::from_iter(batch.iter().map(|result| result.settlement.clone()));
        let watched = self.subscribers.any();
        let settle = async move |session: &mut Session<'_>| {
            let mut tx = session.begin_impatiently().await?;
            let rows = if watched {
                tx.attempts().settle_returning(&settlements).await?
            } else {
                tx.attempts()
                    .settle(&settlements)
                    .await
                    .map(|_| Vec::new())?
            };
            tx.commit().await.map(|()| rows)
        };
        self.database.write("jobs.settle", settle).await
    }

    /// Tells the queues that have work again, and makes the events.
    async fn follow_up(&self, batch: &[Finished], rows: Vec<JobRow>) -> Vec<Event> {
        let stored = Instant::now();
        let mut released = BTreeSet::new();
        for result in batch {
            let queue = &result.attempt.job.queue;
            match result.settlement.transition {
                Transition::Retry { .. } | Transition::Snooze { .. } | Transition::Suspend => {
                    self.queues.wake(queue);
                }
                Transition::Release | Transition::Unclaim => drop(released.insert(queue)),
                _ => {}
            }
        }
        self.announce(released).await;
        self.wake_parents(batch).await;

        let mut rows: HashMap<_, _> = rows
            .into_iter()
            .map(|job| ((job.id, job.attempted_at), job))
            .collect();
        let event = |result: &Finished| {
            let claimed = &result.attempt.job;
            let job = rows.remove(&(claimed.id, claimed.attempted_at))?;
            let timings = Timings::new(claimed, result.ran(), stored - result.ended)?;
            Event::new(job, &result.settlement.transition, timings)
        };
        batch.iter().filter_map(event).collect()
    }

    /// Wakes the parents whose last children these were, and winds up the jobs that were given up or
    /// called off. If that fails, the scheduler does it.
    async fn wake_parents(&self, batch: &[Finished]) {
        let parents = batch
            .iter()
            .filter_map(|result| parent(&result.attempt.job));
        let failed = batch
            .iter()
            .filter_map(|result| match result.settlement.transition {
                Transition::Discard { .. } | Transition::Cancel { .. } => {
                    Some(result.attempt.job.id)
                }
                _ => None,
            });
        let parents = Vec::from_iter(BTreeSet::from_iter(parents.chain(failed)));
        if !parents.is_empty() {
            let queues = self.database.write("jobs.rouse", async move |session| {
                session.workflows().wake_parents(&parents).await
            });
            for queue in queues.await.iter().flatten() {
                self.queues.wake(queue);
            }
        }
    }

    /// Tells other engines of jobs that this one has given back. If that fails, they poll.
    async fn announce(&self, queues: BTreeSet<&String>) {
        let news = |queue: &String| Notification::Insert {
            queue: queue.clone(),
        };
        let news = Vec::from_iter(queues.into_iter().map(news));
        if !news.is_empty() {
            let notify = self.database.write("jobs.announce", async move |session| {
                session.notify(&news).await
            });
            let _ = notify.await;
        }
    }
}

//! Stores the results of attempts.
//!
//! It never waits to fill a batch: what arrives during one write goes into the next. A write is
//! fenced, so trying it again after an unknown outcome is safe.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::task::{self, Poll};
use std::time::Instant;

use actix::{Actor, Context, Supervised};
use braidway_graph::{Inlet, Outlet};
use braidway_store::{Access, JobState, Notification, Session, Settlement, Transition};
use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio_util::sync::CancellationToken;

use super::database::Database;
use super::holds::Hold;
use super::node::Node;
use crate::{Backoff, Event, EventKind, Subscribers, Timings, Wakes};

/// The most results in one statement.
const BATCH: usize = 5_000;

/// Writes in flight. A second one works while the first waits for the disk.
const WRITES: usize = 2;

/// Tries of a write that fails for a reason that will not pass by itself.
const LASTING_FAILURE_TRIES: u32 = 10;

/// The result of an attempt. The job stays held until that is stored.
pub(crate) struct Finished {
    pub(crate) settlement: Settlement,
    pub(crate) hold: Hold,
    pub(crate) ended: Instant,
}

pub(crate) struct Completer {
    results: Inlet<Finished>,
    events: Outlet<Event>,
    writer: Writer,
    writes: FuturesUnordered<LocalBoxFuture<'static, Vec<Event>>>,
    /// Stored, and not yet on the edge.
    unsent: Vec<Event>,
}

#[derive(Clone)]
pub(crate) struct Writer {
    pub(crate) database: Database,
    pub(crate) subscribers: Subscribers,
    pub(crate) wakes: Wakes,
    /// Ends the wait for a database that is down.
    pub(crate) cancel: CancellationToken,
}

impl Completer {
    pub(crate) fn new(results: Inlet<Finished>, events: Outlet<Event>, writer: Writer) -> Self {
        Self {
            results,
            events,
            writer,
            writes: FuturesUnordered::new(),
            unsent: Vec::new(),
        }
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
            while let Poll::Ready(Some(events)) = self.writes.poll_next_unpin(cx) {
                self.unsent.extend(events);
            }
            match self.events.poll_send_all(cx, &mut self.unsent) {
                Poll::Pending => return Poll::Pending,
                // Results matter more than a publisher that has failed.
                Poll::Ready(_) => self.unsent.clear(),
            }
            if self.writes.len() == WRITES {
                return Poll::Pending;
            }
            let mut batch = Vec::new();
            match self.results.poll_recv_many(cx, &mut batch, BATCH) {
                Poll::Ready(0) if self.writes.is_empty() => return Poll::Ready(()),
                Poll::Ready(0) | Poll::Pending => return Poll::Pending,
                Poll::Ready(_) => self
                    .writes
                    .push(self.writer.clone().write(batch).boxed_local()),
            }
        }
    }
}

impl Writer {
    /// If it gives up, the jobs are no longer held, so they are given back and run again.
    async fn write(self, batch: Vec<Finished>) -> Vec<Event> {
        let (settlements, attempts): (Vec<_>, Vec<_>) = batch
            .into_iter()
            .map(|result| (result.settlement, (result.hold, result.ended)))
            .unzip();
        let settlements = Arc::new(settlements);
        let mut backoff = Backoff::default();
        let rows = loop {
            let (settlements, watched) = (settlements.clone(), self.subscribers.any());
            let written = self
                .database
                .call("jobs.settle", Access::Write, async move |session| {
                    if watched {
                        session.settle_returning(&settlements).await
                    } else {
                        session.settle(&settlements).await.map(|_| Vec::new())
                    }
                });
            match written.await {
                Ok(rows) => break rows,
                Err(error) => {
                    let hopeless =
                        !error.is_transient() && backoff.tries() >= LASTING_FAILURE_TRIES;
                    if hopeless || self.cancel.is_cancelled() {
                        tracing::error!(%error, jobs = attempts.len(), "results were not stored");
                        return Vec::new();
                    }
                    backoff.pause().await;
                }
            }
        };

        let stored = Instant::now();

        let results = || settlements.iter().zip(&attempts);
        let mut released = BTreeSet::new();
        for (settlement, (hold, _)) in results() {
            let queue = &hold.job.queue;
            match settlement.transition {
                Transition::Retry { .. } | Transition::Snooze { .. } => self.wakes.wake(queue),
                Transition::Release => drop(released.insert(queue)),
                _ => {}
            }
        }
        self.announce(released).await;

        let mut rows: HashMap<_, _> = rows
            .into_iter()
            .map(|job| ((job.id, job.attempted_at), job))
            .collect();
        let event = |(settlement, (hold, ended)): (&Settlement, &(Hold, Instant))| {
            let claimed = &hold.job;
            let job = rows.remove(&(claimed.id, claimed.attempted_at))?;
            let waited = claimed.attempted_at?.duration_since(claimed.scheduled_at);
            Some(Event {
                kind: kind(job.state, &settlement.transition)?,
                job: Arc::new(job),
                timings: Timings {
                    queue_wait: waited.try_into().unwrap_or_default(),
                    run: *ended - hold.since,
                    completion: stored - *ended,
                },
            })
        };
        results().filter_map(event).collect()
    }

    /// Tells other engines of jobs that this one has given back. If that fails, they poll.
    async fn announce(&self, queues: BTreeSet<&String>) {
        let news = |queue: &String| Notification::Insert {
            queue: queue.clone(),
        };
        let news = Vec::from_iter(queues.into_iter().map(news));
        if !news.is_empty() {
            let notify = async move |session: &mut Session<'_>| session.notify(&news).await;
            let _ = self
                .database
                .call("jobs.announce", Access::Write, notify)
                .await;
        }
    }
}

/// An event follows the stored state, which a cancel or the handler's own transaction may have made
/// other than the attempt's result.
fn kind(stored: JobState, result: &Transition) -> Option<EventKind> {
    Some(match (stored, result) {
        (JobState::Pending | JobState::Running, _) => return None,
        (JobState::Completed, _) => EventKind::Completed,
        (JobState::Cancelled, _) => EventKind::Cancelled,
        (JobState::Scheduled, _) | (JobState::Available, Transition::Snooze { .. }) => {
            EventKind::Snoozed
        }
        (JobState::Available, Transition::Release) => EventKind::Interrupted,
        (JobState::Available | JobState::Retryable | JobState::Discarded, _) => EventKind::Failed,
    })
}

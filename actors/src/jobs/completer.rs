//! Stores the results of attempts.
//!
//! It never waits to fill a batch: what arrives during one write goes into the next. A write is
//! fenced, so trying it again after an unknown outcome is safe.

use std::sync::Arc;
use std::task::{self, Poll};
use std::time::Duration;

use actix::{Actor, Context, Supervised};
use braidway_graph::{Inlet, Outlet};
use braidway_store::{Access, JobState, Settlement, Transition};
use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio_util::sync::CancellationToken;

use super::database::Database;
use super::holds::Hold;
use super::node::Node;
use crate::{Backoff, Event, EventKind, Subscribers, Wakes};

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
        let (settlements, holds): (Vec<_>, Vec<_>) = batch
            .into_iter()
            .map(|result| (result.settlement, result.hold))
            .unzip();
        let settlements = Arc::new(settlements);
        let mut backoff = Backoff::default();
        let mut rows = loop {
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
                        tracing::error!(%error, jobs = holds.len(), "results were not stored");
                        return Vec::new();
                    }
                    backoff.pause().await;
                }
            }
        };

        let mut released = Vec::new();
        for (settlement, hold) in settlements.iter().zip(&holds) {
            match settlement.transition {
                Transition::Retry {
                    delay: Duration::ZERO,
                    ..
                } => self.wakes.wake(&hold.job.queue),
                Transition::Release => released.push(hold.job.id),
                _ => {}
            }
        }
        released.sort_unstable();
        rows.sort_unstable_by_key(|job| job.id);
        let event = |job: braidway_store::JobRow| Event {
            kind: match job.state {
                JobState::Completed => EventKind::Completed,
                JobState::Cancelled => EventKind::Cancelled,
                _ if released.binary_search(&job.id).is_ok() => EventKind::Interrupted,
                _ => EventKind::Failed,
            },
            job: Arc::new(job),
        };
        rows.into_iter().map(event).collect()
    }
}

//! Notices what others do to this execution's jobs and queues: cancels, pauses and new metadata. It
//! also keeps the execution's own rows fresh, and warns of jobs that nobody serves.
//!
//! It believes only rows. A notification makes it read them sooner, and one that comes late, after
//! the job has been retried or the queue resumed, does no harm.

mod limits;

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;

use actix::Recipient;
use braidway_graph::Emitter;
use braidway_store::{Process, QueueRow};
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::attempts::Attempts;
use super::database::Database;
use super::health::Listening;
use super::messages::{Hints, Recall};
use super::node::Routine;
use super::queue::{PerQueue, Queues, rows};
use super::timer::jittered;
use crate::{Error, QueueEvent, QueueEventKind};

/// How often rows are read without notifications, or after a failure.
const POLL: Duration = Duration::from_secs(2);

/// How often they are read in case a notification was lost.
const RECHECK: Duration = Duration::from_secs(30);

/// The least time between two reads of the same rows.
const SPACING: Duration = Duration::from_millis(25);

/// How often our rows are written again. A queue's row that is not is cleaned away in the end.
const REFRESH: Duration = Duration::from_secs(30);

/// How often to warn of waiting jobs that nobody serves.
const WARN: Duration = Duration::from_secs(5 * 60);

pub(super) struct Watcher {
    pub(super) events: Emitter<QueueEvent>,
    pub(super) recalls: Recipient<Recall>,
    pub(super) hints: Arc<Hints>,
    pub(super) listening: watch::Receiver<Listening>,
    pub(super) database: Database,
    pub(super) process: Arc<Process>,
    pub(super) queues: Queues,
    pub(super) attempts: Attempts,
    /// How long engines that start together get before their kinds count as unserved.
    pub(super) grace: Duration,
    pub(super) drained: CancellationToken,
    /// Each queue's row, as last seen.
    pub(super) seen: RefCell<PerQueue<Option<QueueRow>>>,
}

impl Routine for Watcher {
    const NAME: &'static str = "watcher";

    async fn run(&self) {
        let all = async {
            tokio::join!(
                self.repeat(&self.hints.cancels, async || self.read_cancels().await),
                self.repeat(&self.hints.queues, async || self.read_queues().await),
                self.warn_of_unserved(),
                self.refresh_rows(),
                limits::attend(&self.database, &self.queues),
            )
        };
        self.drained.run_until_cancelled(all).await;
        limits::leave(&self.database, &self.queues).await;
    }
}

impl Watcher {
    async fn repeat(&self, hint: &Notify, read: impl AsyncFn() -> Result<(), Error>) {
        let mut listening = self.listening.clone();
        let mut failed = false;
        loop {
            let informed = *listening.borrow_and_update() == Listening::Yes && !failed;
            let pause = jittered(if informed { RECHECK } else { POLL });
            tokio::select! {
                _ = timeout(pause, hint.notified()) => {}
                Ok(()) = listening.changed() => {}
            }
            // The failure itself is in the call's evidence.
            failed = read().await.is_err();
            sleep(SPACING).await;
        }
    }

    async fn read_cancels(&self) -> Result<(), Error> {
        let process = self.process.clone();
        let cancelled = self.database.read("jobs.cancelled", async move |session| {
            session.attempts().cancelled_attempts(&process).await
        });
        for (job, attempted_at) in cancelled.await? {
            // One that is unknown may be in the reply to a claim, which is still on its way.
            if !self.attempts.cancel(job, attempted_at) {
                self.hints.cancels.notify_one();
            }
        }
        Ok(())
    }

    async fn read_queues(&self) -> Result<(), Error> {
        self.seen.borrow_mut().forget_removed();
        let table = self.queues.table();
        let names = Vec::from_iter(table.keys().cloned());
        let rows = self.database.read("queue.read", async move |session| {
            rows::read(session, &names).await
        });
        for row in rows.await? {
            let queue = &table[&row.name];
            let first = || queue.first_row.clone();
            let before = (self.seen.borrow_mut().get_or(queue, first)).replace(row.clone());
            let row = Arc::new(row);
            for kind in before.iter().flat_map(|before| changes(before, &row)) {
                if kind == QueueEventKind::Paused {
                    // Awaited, so that the event comes after it. A fetcher that has ended has
                    // recalled everything.
                    let _ = self.recalls.send(Recall(queue.clone())).await;
                }
                self.queues.wake(&row.name);
                let queue = row.clone();
                let _ = self.events.send(QueueEvent { kind, queue }).await;
            }
        }
        Ok(())
    }

    async fn refresh_rows(&self) {
        let mut tables = self.queues.follow();
        loop {
            let _ = timeout(jittered(REFRESH), tables.changed()).await;
            // A notification about a queue that was just being added found nobody to tell.
            self.hints.queues.notify_one();
            let (process, queues) = (self.process.clone(), self.queues.clone());
            let refresh = self.database.write("queue.refresh", async move |session| {
                rows::advertise(session, &process, &queues).await?;
                let names = Vec::from_iter(queues.table().keys().cloned());
                session.queues().touch_queues(&names).await
            });
            // A failure is in the call's evidence, and the next round makes up for it.
            let _ = refresh.await;
        }
    }

    async fn warn_of_unserved(&self) {
        sleep(self.grace).await;
        loop {
            let database = &self.database;
            let unserved = database.read("jobs.unserved", async |session| {
                session.inspection().unserved().await
            });
            for waiting in unserved.await.unwrap_or_default() {
                tracing::warn!(
                    kind = waiting.kind,
                    queue = waiting.queue,
                    jobs = waiting.jobs,
                    "jobs are waiting that no running Braidway engine serves; \
                     start one with that worker and queue"
                );
            }
            sleep(jittered(WARN)).await;
        }
    }
}

/// A new time of pausing means that the queue was resumed in between.
fn changes(before: &QueueRow, after: &QueueRow) -> impl Iterator<Item = QueueEventKind> + use<> {
    let toggled = before.paused_at != after.paused_at;
    [
        (toggled && before.paused_at.is_some()).then_some(QueueEventKind::Resumed),
        (toggled && after.paused_at.is_some()).then_some(QueueEventKind::Paused),
        (before.metadata != after.metadata).then_some(QueueEventKind::MetadataChanged),
    ]
    .into_iter()
    .flatten()
}

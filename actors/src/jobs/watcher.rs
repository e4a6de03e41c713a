//! Notices what others do to this execution's jobs and queues: cancels, pauses and new metadata.
//!
//! It believes only rows. A notification makes it read them sooner, and one that comes late, after
//! the job has been retried or the queue resumed, does no harm.

use std::sync::Arc;
use std::time::Duration;

use braidway_graph::Emitter;
use braidway_store::{Access, Process, QueueRow, Session};
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::database::Database;
use super::holds::Holds;
use super::limiter;
use super::roster::{self, Roster};
use super::routine::Routine;
use super::wiring::jittered;
use crate::{Error, QueueEvent, QueueEventKind, Wakes};

/// How often rows are read without notifications, or after a failure.
const POLL: Duration = Duration::from_secs(2);

/// How often they are read in case a notification was lost.
const RECHECK: Duration = Duration::from_secs(30);

/// The least time between two reads of the same rows.
const SPACING: Duration = Duration::from_millis(25);

/// Reasons to read rows now. However many come during a read, one more read follows.
#[derive(Default)]
pub(crate) struct Hints {
    pub(crate) cancels: Notify,
    pub(crate) queues: Notify,
}

pub(crate) struct Watcher {
    pub(crate) events: Emitter<QueueEvent>,
    pub(crate) database: Database,
    pub(crate) process: Arc<Process>,
    pub(crate) wakes: Wakes,
    pub(crate) holds: Holds,
    pub(crate) roster: Roster,
    pub(crate) hints: Arc<Hints>,
    pub(crate) listening: watch::Receiver<bool>,
    pub(crate) drained: CancellationToken,
}

impl Routine for Watcher {
    const NAME: &'static str = "watcher";

    async fn run(&self) {
        let cancels = self.repeat(&self.hints.cancels, async || self.read_cancels().await);
        let queues = self.repeat(&self.hints.queues, async || self.read_queues().await);
        let unserved = self.roster.report_unserved(&self.database);
        let refresh = self.roster.keep_fresh(&self.database, &self.hints);
        let limits = limiter::attend(&self.database, &self.wakes);
        let all = async { tokio::join!(cancels, queues, unserved, refresh, limits) };
        self.drained.run_until_cancelled(all).await;
        limiter::take_leave(&self.database, &self.wakes).await;
    }
}

impl Watcher {
    async fn repeat(&self, hint: &Notify, read: impl AsyncFn() -> Result<(), Error>) {
        let mut listening = self.listening.clone();
        let mut failed = false;
        loop {
            let informed = *listening.borrow_and_update() && !failed;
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
        let read =
            async move |session: &mut Session<'_>| session.cancelled_attempts(&process).await;
        let cancelled = self.database.call("jobs.cancelled", Access::Read, read);
        for (job, attempted_at) in cancelled.await? {
            // One that is not held may be in the reply to a claim, which is still on its way.
            if !self.holds.cancel(job, attempted_at) {
                self.hints.cancels.notify_one();
            }
        }
        Ok(())
    }

    async fn read_queues(&self) -> Result<(), Error> {
        let table = self.wakes.table();
        let names = Vec::from_iter(table.keys().cloned());
        let read = async move |session: &mut Session<'_>| roster::rows(session, &names).await;
        for row in self.database.call("queue.read", Access::Read, read).await? {
            let before = table[&row.name].row.lock().replace(row.clone());
            let row = Arc::new(row);
            for kind in before.iter().flat_map(|before| changes(before, &row)) {
                match kind {
                    QueueEventKind::Paused => table[&row.name].recall(),
                    _ => self.wakes.wake(&row.name),
                }
                let queue = row.clone();
                let _ = self.events.send(QueueEvent { kind, queue }).await;
            }
        }
        Ok(())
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

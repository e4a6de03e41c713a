//! Wakes each queue when it has a job that is due.
//!
//! It looks at a queue every poll interval, after a wake, and at the moment when the last look said
//! that a job would fall due. So a retry, a snooze or a scheduled job starts on time.

use std::sync::Arc;
use std::time::Duration;

use braidway_graph::Emitter;
use futures_util::future::join_all;
use tokio::time::{Instant, sleep, timeout_at};
use tokio_util::sync::CancellationToken;

use super::database::Database;
use super::node::Routine;
use super::queue::{Queue, Queues};
use super::timer::jittered;
use crate::Error;

/// The least time between two looks at a queue, unless it is polled more often than that.
const SPACING: Duration = Duration::from_millis(25);

/// How soon to look again after a look has failed, at the latest.
const RETRY: Duration = Duration::from_secs(1);

pub(super) struct Poller {
    pub(super) tokens: Emitter<()>,
    pub(super) database: Database,
    pub(super) queues: Queues,
    pub(super) stop: CancellationToken,
}

impl Routine for Poller {
    const NAME: &'static str = "poller";

    async fn run(&self) {
        let mut tables = self.queues.follow();
        loop {
            let table = tables.borrow_and_update().clone();
            let polls = join_all(table.values().map(|queue| self.poll(queue)));
            tokio::select! {
                biased;
                () = self.stop.cancelled() => return,
                _ = tables.changed() => {}
                // Polls never end, so this only drives them.
                _ = polls, if !table.is_empty() => {}
            }
        }
    }
}

impl Poller {
    async fn poll(&self, queue: &Arc<Queue>) {
        let interval = queue.settings.poll_interval;
        loop {
            // A failure is in the call's evidence.
            let next = self.look(queue).await.unwrap_or(RETRY);
            let alarm = Instant::now() + next.min(jittered(interval));
            sleep(SPACING.min(interval)).await;
            let _ = timeout_at(alarm, queue.changed.notified()).await;
        }
    }

    /// Returns how soon there is reason to look again.
    async fn look(&self, queue: &Arc<Queue>) -> Result<Duration, Error> {
        let (database, seen, moved) = (&self.database, queue.clone(), queue.clone());
        let outlook = database.read("queue.poll", async move |session| {
            let queue = &seen.settings;
            let mut outlook = session
                .queues()
                .outlook(&queue.name, &queue.served())
                .await?;
            if !outlook.due && queue.limits.per_key.is_some() {
                outlook.due = session.limits().has_throttled(&queue.name).await?;
            }
            Ok(outlook)
        });
        let outlook = outlook.await?;
        if outlook.due {
            self.wake(queue);
        }
        if !outlook.overdue {
            return Ok(outlook.next.unwrap_or(Duration::MAX));
        }
        let promoted = database.write("jobs.promote", async move |session| {
            let queue = &moved.settings;
            session.queues().promote(&queue.name, &queue.served()).await
        });
        let promoted = promoted.await?;
        self.wake(queue);
        // There may be more than one call moves. If it moved none, somebody else has them locked.
        Ok(match promoted {
            0 => outlook.next.unwrap_or(RETRY).min(RETRY),
            _ => Duration::ZERO,
        })
    }

    fn wake(&self, queue: &Queue) {
        queue.mark_due();
        let _ = self.tokens.try_send(());
    }
}

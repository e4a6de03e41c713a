//! Wakes each queue when it has a job that is due.
//!
//! It looks at a queue every poll interval, after a wake, and at the moment when the last look said
//! that a job would fall due. So a retry, a snooze or a scheduled job starts on time.

use std::sync::Arc;
use std::time::Duration;

use braidway_graph::Emitter;
use braidway_store::Access;
use futures_util::future::join_all;
use tokio::time::{Instant, sleep, timeout_at};
use tokio_util::sync::CancellationToken;

use super::database::Database;
use super::queues::Queue;
use super::routine::Routine;
use super::wiring::jittered;
use crate::{Error, Wakes};

/// The least time between two looks at a queue, unless it is polled more often than that.
const SPACING: Duration = Duration::from_millis(25);

/// How soon to look again after a look has failed, at the latest.
const RETRY: Duration = Duration::from_secs(1);

pub(crate) struct Poller {
    pub(crate) tokens: Emitter<()>,
    pub(crate) database: Database,
    pub(crate) wakes: Wakes,
    pub(crate) stop: CancellationToken,
}

impl Routine for Poller {
    const NAME: &'static str = "poller";

    async fn run(&self) {
        let mut tables = self.wakes.follow();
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
        let outlook = database.call("queue.poll", Access::Read, async move |session| {
            let queue = &seen.settings;
            let mut outlook = session.outlook(&queue.name, &queue.served()).await?;
            if !outlook.due && queue.limits.per_key.is_some() {
                outlook.due = session.holds_jobs(&queue.name).await?;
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
        let promoted = database.call("jobs.promote", Access::Write, async move |session| {
            let queue = &moved.settings;
            session.promote(&queue.name, &queue.served()).await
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
        queue.mark_all();
        let _ = self.tokens.try_send(());
    }
}

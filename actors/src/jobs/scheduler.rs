//! Makes scheduled and retryable jobs available shortly before their time, and wakes the parents
//! whose children have ended without anybody saying so.
//!
//! Every execution runs it, so that jobs stay on time while there is no leader. That is safe: each
//! skips the rows that another has locked.

use std::time::Duration;

use braidway_graph::Emitter;
use braidway_store::{JobId, SCHEDULE_AHEAD};
use tokio_util::sync::CancellationToken;

use super::database::Database;
use super::node::Routine;
use super::queue::Queues;
use super::timer::every;
use crate::Error;

/// The most jobs that one statement moves.
const BATCH: usize = 10_000;

pub(super) struct Scheduler {
    pub(super) tokens: Emitter<()>,
    pub(super) database: Database,
    pub(super) queues: Queues,
    pub(super) interval: Duration,
    pub(super) stop: CancellationToken,
}

impl Routine for Scheduler {
    const NAME: &'static str = "scheduler";

    async fn run(&self) {
        tokio::select! {
            biased;
            () = self.stop.cancelled() => {}
            () = self.keep_scheduling() => {}
        }
    }
}

impl Scheduler {
    async fn keep_scheduling(&self) {
        let (mut timer, mut swept) = (every(self.interval), None);
        loop {
            // A failure is in the call's evidence, and the next round makes up for it.
            let names = self.round(&mut swept).await.unwrap_or_default();
            for queue in names.iter().filter_map(|name| self.queues.get(name)) {
                queue.mark_due();
            }
            let _ = self.tokens.try_send(());
            if names.len() < BATCH {
                timer.tick().await;
            }
        }
    }

    /// Returns the queues of the jobs that it moved. `swept` is how far the sweep of workflows has come.
    async fn round(&self, swept: &mut Option<JobId>) -> Result<Vec<String>, Error> {
        let after = *swept;
        let woken = self.database.write("jobs.rouse", async move |session| {
            session.workflows().wake_ready_parents(after).await
        });
        let (woken, last) = woken.await.unwrap_or((Vec::new(), after));
        *swept = last;

        // Past the next round, so that no job's time passes between two.
        let ahead = SCHEDULE_AHEAD.max(self.interval.mul_f64(1.25));
        let scheduled = self.database.write("jobs.schedule", async move |session| {
            session.maintenance().schedule(ahead, BATCH).await
        });
        let mut names = scheduled.await?;
        names.extend(woken);
        Ok(names)
    }
}

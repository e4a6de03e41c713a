//! What an execution serves, as the database shows it to others, and the warning about what nobody
//! serves.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use braidway_store::{Access, Error, Process, QueueRow, Session};
use tokio::time::{sleep, timeout};

use super::database::Database;
use super::gate::Gate;
use super::watcher::Hints;
use super::wiring::jittered;
use crate::{QueueSettings, Wakes};

/// How often the rows are written again. A queue's row that is not is cleaned away in the end.
const REFRESH: Duration = Duration::from_secs(30);

/// How often to warn of waiting jobs that nobody serves.
const WARN: Duration = Duration::from_secs(5 * 60);

#[derive(Clone, Debug)]
pub(crate) struct Roster {
    pub(crate) process: Arc<Process>,
    pub(crate) wakes: Wakes,
    /// How long engines that start together get before their kinds count as unserved.
    pub(crate) grace: Duration,
}

impl Roster {
    /// Begins to work a queue, unless it is worked already. Its row is read first, so that every
    /// later change is seen as one.
    pub(crate) async fn add(&self, gate: &Gate, queue: QueueSettings) -> Result<bool, Error> {
        let name = std::slice::from_ref(&queue.name);
        let mut visit = gate.visit("queue.add").await?;
        visit.session.touch_queues(name).await?;
        let row = rows(&mut visit.session, name).await?.pop();
        drop(visit);
        Ok(self.wakes.add(queue, row))
    }

    /// Records the queues and kinds that are served now, and keeps every pause from expiring.
    pub(crate) async fn advertise(&self, session: &mut Session<'_>) -> Result<(), Error> {
        let table = self.wakes.table();
        let queues = Vec::from_iter(table.keys().cloned());
        let kinds = table.values().flat_map(|queue| queue.settings.served());
        let kinds = Vec::from_iter(BTreeSet::from_iter(kinds));
        session.keep_pauses().await?;
        session.advertise(&self.process, &queues, &kinds).await
    }

    pub(crate) async fn keep_fresh(&self, database: &Database, hints: &Hints) {
        let mut tables = self.wakes.follow();
        loop {
            let _ = timeout(jittered(REFRESH), tables.changed()).await;
            // A notification about a queue that was just being added found nobody to tell.
            hints.queues.notify_one();
            let roster = self.clone();
            let refresh = database.call("queue.refresh", Access::Write, async move |session| {
                roster.advertise(session).await?;
                let names = Vec::from_iter(roster.wakes.table().keys().cloned());
                session.touch_queues(&names).await
            });
            // A failure is in the call's evidence, and the next round makes up for it.
            let _ = refresh.await;
        }
    }

    pub(crate) async fn report_unserved(&self, database: &Database) {
        sleep(self.grace).await;
        loop {
            let find = async |session: &mut Session<'_>| session.unserved().await;
            let unserved = database.call("jobs.unserved", Access::Read, find).await;
            for waiting in unserved.unwrap_or_default() {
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

/// The rows of those queues that have one.
pub(crate) async fn rows(
    session: &mut Session<'_>,
    names: &[String],
) -> Result<Vec<QueueRow>, Error> {
    let mut rows = Vec::new();
    for name in names {
        rows.extend(session.queue(name).await?);
    }
    Ok(rows)
}

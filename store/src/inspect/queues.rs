//! What each queue holds, read from River's index on state and queue.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;

use super::{Inspection, instant};
use crate::job::WAITING;
use crate::json::to_json;
use crate::{Error, JobState};

/// The most queues that are described.
const QUEUES: u32 = 1000;

/// A count that reaches one of these is tried again with the next.
const CAPS: [u64; 4] = [100, 1000, 10_000, 100_000];

/// The most jobs that all the counts together may pass with one cap.
const BUDGET: u64 = 1_000_000;

/// A number of jobs, counted up to a cap.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Count {
    /// How many were counted.
    pub jobs: u64,
    /// Whether counting stopped there, so that there may be more.
    pub capped: bool,
}

/// What a queue holds.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueueStats {
    /// The queue's name.
    pub name: String,
    /// When it was paused, if it is.
    pub paused_at: Option<Timestamp>,
    /// How long ago the time came of its oldest available, retryable or scheduled job, if that of
    /// any has.
    pub oldest_due: Option<Duration>,
    counts: [Count; JobState::ALL.len()],
}

impl QueueStats {
    /// Its jobs in a state.
    pub fn count(&self, state: JobState) -> Count {
        self.counts[state as usize]
    }
}

impl Inspection<'_, '_> {
    /// Describes the first 1,000 queues, by name, that have a row or unfinished jobs.
    pub async fn queue_stats(self) -> Result<Vec<QueueStats>, Error> {
        let mut session = self.session.on_indexes().await?;
        let rows = session.queues().list(QUEUES).await?.into_iter();
        let mut pauses = BTreeMap::from_iter(rows.map(|row| (row.name, row.paused_at)));
        for state in JobState::ALL.into_iter().filter(|state| !state.is_final()) {
            for name in session.jobs().queues_with(state).await? {
                pauses.entry(name).or_default();
            }
        }
        let first = pauses.into_iter().take(QUEUES as usize);
        let mut queues = Vec::from_iter(first.map(|(name, paused_at)| QueueStats {
            name,
            paused_at,
            ..QueueStats::default()
        }));
        session.inspection().count_states(&mut queues).await?;
        session.inspection().find_oldest_due(&mut queues).await?;
        Ok(queues)
    }

    /// Raises the cap for as long as the counts that reached the last one fit the budget.
    async fn count_states(&mut self, queues: &mut [QueueStats]) -> Result<(), Error> {
        let unknown = Count {
            jobs: 0,
            capped: true,
        };
        queues
            .iter_mut()
            .for_each(|queue| queue.counts.fill(unknown));
        let dialect = self.dialect();
        let schema = &dialect.schema;
        let texts = dialect.texts("$1");
        for cap in CAPS {
            let counts = queues.iter().flat_map(|queue| queue.counts);
            if counts.filter(|count| count.capped).count() as u64 * cap > BUDGET {
                break;
            }
            for state in JobState::ALL {
                let open = queues.iter_mut().filter(|queue| queue.count(state).capped);
                let mut open = BTreeMap::from_iter(open.map(|queue| (queue.name.clone(), queue)));
                if open.is_empty() {
                    continue;
                }
                let sql = format!(
                    "SELECT list.value, (SELECT count(*) FROM (
                         SELECT 1 FROM {schema}.river_job
                         WHERE state = '{state}' AND queue = list.value
                         ORDER BY priority, scheduled_at LIMIT $2) AS counted)
                     FROM {texts}"
                );
                let names = to_json(&Vec::from_iter(open.keys()));
                let query = self.query(&sql).bind(names).bind(cap as i64 + 1);
                for (name, jobs) in query.fetch::<(String, i64)>().await? {
                    if let Some(queue) = open.get_mut(&name) {
                        queue.counts[state as usize] = Count {
                            jobs: cap.min(jobs as u64),
                            capped: jobs as u64 > cap,
                        };
                    }
                }
            }
        }
        Ok(())
    }

    async fn find_oldest_due(&mut self, queues: &mut [QueueStats]) -> Result<(), Error> {
        let names = to_json(&Vec::from_iter(queues.iter().map(|queue| &queue.name)));
        let now = self.session.clock().await?;
        let dialect = self.dialect();
        let schema = &dialect.schema;
        let texts = dialect.texts("$1");
        for state in WAITING {
            let sql = format!(
                "WITH urgency (level) AS (VALUES (1), (2), (3), (4))
                 SELECT list.value, min((
                     SELECT {} FROM {schema}.river_job
                     WHERE state = '{state}' AND queue = list.value AND priority = level
                     ORDER BY scheduled_at LIMIT 1))
                 FROM {texts} CROSS JOIN urgency GROUP BY list.value",
                dialect.millis("scheduled_at")
            );
            let query = self.query(&sql).bind(&*names);
            let firsts = BTreeMap::<String, Option<i64>>::from_iter(query.fetch().await?);
            for queue in &mut *queues {
                let first = firsts.get(&queue.name).copied().flatten().map(instant);
                let age = first.and_then(|first| now.duration_since(first).try_into().ok());
                queue.oldest_due = queue.oldest_due.max(age);
            }
        }
        Ok(())
    }
}

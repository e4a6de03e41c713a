//! Work that is not getting on.

use std::time::Duration;

use super::{Inspection, instant};
use crate::limit::IS_THROTTLED;
use crate::{Error, JobId};

/// The most running jobs, and the most pending ones, that are looked at.
const SAMPLE: i64 = 100_000;

/// Stuck jobs that have a queue and a kind in common.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stuck {
    /// Their queue.
    pub queue: String,
    /// Their kind.
    pub kind: String,
    /// How many they are.
    pub jobs: u64,
    /// The lowest of their ids.
    pub first: JobId,
    /// How long ago the oldest of their latest attempts began.
    pub age: Duration,
    /// Whether the last to claim them is not registered, as River's clients are not.
    pub foreign: bool,
}

impl Inspection<'_, '_> {
    /// The jobs that have been running for that long, oldest first.
    pub async fn running_jobs(mut self, for_at_least: Duration) -> Result<Vec<Stuck>, Error> {
        let before = self.session.clock().await?.as_millisecond() - for_at_least.as_millis() as i64;
        let dialect = self.dialect();
        let condition = format!("{} <= {before}", dialect.millis("attempted_at"));
        self.groups("running", &condition).await
    }

    /// The pending jobs that have failed and that are not throttled, oldest first.
    pub async fn parked_jobs(mut self) -> Result<Vec<Stuck>, Error> {
        let dialect = self.dialect();
        let schema = &dialect.schema;
        let last_error = dialect.last_error();
        let condition = format!(
            "{last_error} IS NOT NULL
             AND NOT EXISTS (SELECT 1 FROM {schema}.braidway_held AS throttled
               WHERE {IS_THROTTLED})"
        );
        self.groups("pending", &condition).await
    }

    async fn groups(&mut self, state: &str, condition: &str) -> Result<Vec<Stuck>, Error> {
        let dialect = self.dialect();
        let schema = &dialect.schema;
        let job_owner = dialect.owner();
        let sql = format!(
            "SELECT queue, kind, count(*), min(id), min({}), NOT EXISTS (
                 SELECT 1 FROM {schema}.braidway_process WHERE engine_id = {job_owner})
             FROM (SELECT * FROM {schema}.river_job WHERE state = '{state}'
                   ORDER BY queue, priority LIMIT {SAMPLE}) AS job
             WHERE {condition} GROUP BY 1, 2, 6 ORDER BY 5, 4",
            dialect.millis("attempted_at")
        );
        let now = self.session.clock().await?;
        let rows = self.session.on_indexes().await?.query(&sql).fetch().await?;
        let stuck = |(queue, kind, jobs, first, since, foreign): (_, _, i64, _, Option<_>, _)| {
            let age = now.duration_since(since.map_or(now, instant));
            Stuck {
                queue,
                kind,
                jobs: jobs.unsigned_abs(),
                first: JobId(first),
                age: age.try_into().unwrap_or_default(),
                foreign,
            }
        };
        Ok(rows.into_iter().map(stuck).collect())
    }
}

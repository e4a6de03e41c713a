//! A claim from a queue that has limits.
//!
//! What runs is counted from the queue's running jobs, so whatever ends an attempt frees its slot.

use std::collections::HashMap;

use super::scope::Scope;
use super::start::LimitedClaim;
use super::throttled::due;
use super::{Limit, Limits};
use crate::{Error, JobRow, Process};

/// The limits of a queue. The default has none.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct QueueLimits {
    /// On all its jobs together.
    pub whole: Limit,
    /// The field names that lead to a job's key in its arguments, joined by dots, and the limit on
    /// each key.
    pub per_key: Option<(String, Limit)>,
}

impl QueueLimits {
    /// Whether a plain claim will do.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Whether the end of one job can let another start.
    pub fn bound_concurrency(&self) -> bool {
        let per_key = self.per_key.as_ref();
        let count = per_key.and_then(|(_, limit)| limit.concurrency);
        count.or(self.whole.concurrency).is_some()
    }
}

pub(super) fn scope_of(queue: &str) -> String {
    format!("queue:{queue}")
}

impl Limits<'_, '_> {
    /// Starts an attempt at up to `wanted` due jobs of these kinds, as far as `limits` allow.
    pub async fn claim_limited(
        mut self,
        process: &Process,
        queue: &str,
        kinds: &[String],
        limits: &QueueLimits,
        wanted: usize,
    ) -> Result<LimitedClaim, Error> {
        let path = limits.per_key.as_ref().map_or("", |(path, _)| path);
        let mut scope = self.lock_scope(scope_of(queue)).await?.over(kinds, path);
        let (whole, name, now) = (limits.whole, scope.name.clone(), scope.now);
        let Some(rested_at) = scope.admit(process, queue).await? else {
            scope.tx.commit().await?;
            return Ok(LimitedClaim::default());
        };
        let running = scope.running(queue, limits).await?;
        let room = wanted.min(whole.room(running.values().sum(), rested_at, now));

        let mut claim = match limits.per_key {
            Some((_, limit)) => scope.serve(process, queue, limit, &running, room).await?,
            None => scope.serve_in_order(process, queue, room).await?,
        };
        if let Some(rate) = whole.rate {
            let rested_at = rate.spend(rested_at, now, claim.jobs.len());
            scope.set_rates(&[(&*name, rested_at)].into()).await?;
            if claim.jobs.len() == room && rate.starts(rested_at, now) == 0 {
                let next = scope.until(rate.next(rested_at, now));
                claim.again = claim.again.or(Some(next));
            }
        }
        scope.tx.commit().await?;
        let urgency = |job: &JobRow| (job.priority, job.scheduled_at, job.id);
        claim.jobs.sort_unstable_by_key(urgency);
        Ok(claim)
    }
}

impl Scope<'_> {
    /// When the queue as a whole has rested, unless it is paused or `process` is not registered.
    async fn admit(&mut self, process: &Process, queue: &str) -> Result<Option<i64>, Error> {
        let dialect = self.tx.dialect();
        let schema = &dialect.schema;
        let for_key_share = dialect.for_key_share;
        let sql = format!(
            "SELECT coalesce((SELECT rested_at FROM {schema}.braidway_rate WHERE lane = $1), 0)
             FROM {schema}.braidway_process
             WHERE engine_id = $6 AND token = $7 AND NOT EXISTS (
                 SELECT 1 FROM {schema}.river_queue WHERE name = $5 AND paused_at IS NOT NULL)
             {for_key_share}"
        );
        let query = self.query(&sql, &()).bind(queue).bind(&process.engine_id);
        let rows: Vec<(i64,)> = query.bind(process.token).fetch().await?;
        Ok(rows.first().map(|row| row.0))
    }

    /// How many jobs run with each key.
    async fn running(
        &mut self,
        queue: &str,
        limits: &QueueLimits,
    ) -> Result<HashMap<String, usize>, Error> {
        let dialect = self.tx.dialect();
        let schema = &dialect.schema;
        let key = match (&limits.per_key, limits.whole.concurrency) {
            (Some(_), _) => dialect.job_key(),
            (None, Some(_)) => "queue",
            (None, None) => return Ok(HashMap::new()),
        };
        let sql = format!(
            "SELECT {key}, count(*) FROM {schema}.river_job AS job
             WHERE state = 'running' AND queue = $5 GROUP BY 1"
        );
        let rows: Vec<(String, i64)> = self.query(&sql, &()).bind(queue).fetch().await?;
        let count = |(key, jobs)| (key, jobs as usize);
        Ok(rows.into_iter().map(count).collect())
    }

    async fn serve_in_order(
        &mut self,
        process: &Process,
        queue: &str,
        room: usize,
    ) -> Result<LimitedClaim, Error> {
        let dialect = self.tx.dialect();
        let due = due(&dialect);
        let skip_locked = dialect.skip_locked;
        let sql =
            format!("SELECT id {due} ORDER BY priority, scheduled_at, id LIMIT $6 {skip_locked}");
        let first = self.query(&sql, &()).bind(queue).bind(room as i64);
        let ids = Vec::from_iter(first.fetch().await?.into_iter().map(|(id,): (i64,)| id));
        let all = format!("SELECT CAST(value AS bigint) FROM {}", dialect.texts("$2"));
        let jobs = self.start(process, &all, &ids).await?;
        Ok(LimitedClaim { jobs, again: None })
    }
}

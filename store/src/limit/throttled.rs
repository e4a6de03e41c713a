//! The jobs that wait behind the limits of their keys.
//!
//! River's index cannot find one key's job behind another's backlog. So the due jobs of a queue
//! with keys are *throttled*: made pending, and listed by key. Each is read once on its way there.

use std::collections::{HashMap, HashSet};

use super::scope::{Scope, TICK};
use crate::Error;
use crate::dialect::Dialect;

/// Whether the row `throttled` still speaks for `job`. The cast keeps the planner off the state's
/// index.
pub(crate) const IS_THROTTLED: &str =
    "job.id = throttled.job_id AND CAST(job.state AS text) = 'pending'
       AND job.scheduled_at = throttled.scheduled_at";

/// The jobs of the queue `$5` that a claim could take.
pub(super) fn due(dialect: &Dialect) -> String {
    let Dialect { schema, now, .. } = dialect;
    let is_known = dialect.is_known();
    format!(
        "FROM {schema}.river_job AS job
         WHERE state = 'available' AND queue = $5 AND scheduled_at <= {now} AND {is_known}"
    )
}

/// How many jobs one claim throttles from the front of the queue, and looks at from its back.
pub(super) const FRONT: usize = 1000;
const BACK: i64 = 100;

/// A throttled job near the front of those with its key.
pub(super) struct Throttled {
    pub(super) id: i64,
    pub(super) key: String,
    pub(super) priority: i64,
    /// False if it has been changed or deleted since, or the path of the key is now another.
    pub(super) belongs: bool,
}

impl Scope<'_> {
    /// Throttles the first due jobs. If there are more, it also throttles those of the last whose
    /// keys are new, so that they need not wait until a backlog has been gone through.
    ///
    /// If due jobs may be left, returns the most urgent priority that they can have.
    pub(super) async fn throttle(&mut self, queue: &str) -> Result<Option<i64>, Error> {
        let dialect = self.tx.dialect();
        let schema = &dialect.schema;
        let due = due(&dialect);
        let job_key = dialect.job_key();
        let skip_locked = dialect.skip_locked;
        let sql = format!(
            "SELECT id, {job_key}, CAST(priority AS bigint) {due}
             ORDER BY job.priority, scheduled_at, id LIMIT {FRONT} {skip_locked}"
        );
        let mut jobs: Vec<(i64, String, i64)> = self.query(&sql, &()).bind(queue).fetch().await?;
        let unseen = jobs.get(FRONT - 1).map(|&(.., priority)| priority);
        if let Some(priority) = unseen {
            let sql = format!(
                "SELECT * FROM (
                     SELECT id, {job_key} AS lane, $6 {due} AND priority = $6
                     ORDER BY scheduled_at DESC, id DESC LIMIT {BACK} {skip_locked}) AS newest
                 WHERE (SELECT 1 FROM {schema}.braidway_lane WHERE lane = newest.lane) IS NULL"
            );
            let newest = self.query(&sql, &()).bind(queue).bind(priority);
            let mut newest: Vec<(i64, String, i64)> = newest.fetch().await?;
            let seen: HashSet<_> = jobs.iter().map(|(_, key, _)| key).collect();
            newest.retain(|(_, key, _)| !seen.contains(key));
            jobs.extend(newest.into_iter().rev());
        }
        if !jobs.is_empty() {
            self.enter(&jobs).await?;
        }
        Ok(unseen)
    }

    async fn enter(&mut self, jobs: &[(i64, String, i64)]) -> Result<(), Error> {
        let keys: HashMap<_, _> = jobs.iter().map(|(id, key, _)| (id, key)).collect();
        let dialect = self.tx.dialect();
        let schema = &dialect.schema;
        let members = dialect.members("$4");
        let sql = format!(
            "INSERT INTO {schema}.braidway_held (job_id, lane, kind, priority, scheduled_at)
             SELECT job.id, entry.value, kind, priority, scheduled_at
             FROM {members} AS entry CROSS JOIN {schema}.river_job AS job
             WHERE job.id = CAST(entry.key AS bigint)
             ON CONFLICT (job_id) DO UPDATE SET lane = excluded.lane, kind = excluded.kind,
                 priority = excluded.priority, scheduled_at = excluded.scheduled_at"
        );
        self.query(&sql, &keys).execute().await?;

        let entered = format!("SELECT CAST(key AS bigint) FROM {members}");
        let marked = dialect.marked();
        let sql = format!(
            "UPDATE {schema}.river_job SET state = 'pending', metadata = {marked}
             WHERE id {}",
            dialect.among(&entered)
        );
        self.query(&sql, &keys).execute().await?;

        // Behind the keys that are waiting, and ahead of those that this claim serves.
        let mut turns = HashMap::new();
        for ((_, key, _), turn) in jobs.iter().zip(self.now - TICK + 1..) {
            turns.entry(key).or_insert(turn);
        }
        let sql = format!(
            "INSERT INTO {schema}.braidway_lane (lane, scope, turn)
             SELECT key, $1, CAST(value AS bigint) FROM {members} WHERE TRUE
             ON CONFLICT (lane) DO NOTHING"
        );
        self.query(&sql, &turns).execute().await.map(drop)
    }

    /// The first `depth` jobs of each key, in order.
    pub(super) async fn fronts(
        &mut self,
        keys: &[&str],
        depth: usize,
    ) -> Result<Vec<Throttled>, Error> {
        let dialect = self.tx.dialect();
        let schema = &dialect.schema;
        let is_known = dialect.is_known();
        let first = dialect.among(&format!(
            "SELECT job_id FROM {schema}.braidway_held WHERE lane = list.value AND {is_known}
             ORDER BY priority, scheduled_at, job_id LIMIT $5"
        ));
        let job_key = dialect.job_key();
        let given = dialect.texts("$4");
        let sql = format!(
            "SELECT throttled.job_id, throttled.lane, CAST(throttled.priority AS bigint), (
                 SELECT {job_key} FROM {schema}.river_job AS job WHERE {IS_THROTTLED})
             FROM {given} CROSS JOIN {schema}.braidway_held AS throttled
             WHERE throttled.job_id {first}
             ORDER BY throttled.priority, throttled.scheduled_at, throttled.job_id"
        );
        let rows = self.query(&sql, &keys).bind(depth as i64).fetch().await?;
        let throttled = |(id, key, priority, current): (_, String, _, Option<String>)| Throttled {
            belongs: current.as_ref() == Some(&key),
            id,
            key,
            priority,
        };
        Ok(rows.into_iter().map(throttled).collect())
    }

    /// Makes those of these jobs that are throttled available again, unless they are locked.
    pub(super) async fn give_back(&mut self, ids: &[i64]) -> Result<(), Error> {
        let dialect = self.tx.dialect();
        let schema = &dialect.schema;
        let unmarked = dialect.unmarked();
        let sql = format!(
            "UPDATE {schema}.river_job SET state = 'available', metadata = {unmarked}
             WHERE id {}",
            dialect.among(&still_throttled(&dialect, "$4"))
        );
        self.query(&sql, &ids).execute().await.map(drop)
    }

    /// Drops the rows of those `ids` that are throttled no longer, and then those `keys` that have
    /// no jobs left. Returns how many rows went.
    pub(super) async fn forget(&mut self, ids: &[i64], keys: &[&str]) -> Result<u64, Error> {
        let dialect = self.tx.dialect();
        let schema = &dialect.schema;
        let sql = format!(
            "DELETE FROM {schema}.braidway_held AS throttled
             WHERE {}
               AND (SELECT 1 FROM {schema}.river_job AS job WHERE {IS_THROTTLED}) IS NULL",
            dialect.is_among_numbers("job_id", "$4")
        );
        let jobs = self.query(&sql, &ids).execute().await?;
        let is_given = dialect.is_among_texts("lane", "$4");
        let sql = format!(
            "DELETE FROM {schema}.braidway_lane AS own
             WHERE {is_given} AND (
                 SELECT 1 FROM {schema}.braidway_held WHERE lane = own.lane
                 ORDER BY priority LIMIT 1) IS NULL"
        );
        Ok(jobs + self.query(&sql, &keys).execute().await?)
    }
}

/// Selects and locks the jobs in `parameter` that are still throttled, and that nobody has locked.
pub(super) fn still_throttled(dialect: &Dialect, parameter: &str) -> String {
    let schema = &dialect.schema;
    let skip_locked = dialect.skip_locked;
    format!(
        "SELECT id FROM {schema}.river_job AS job
         WHERE {}
           AND (SELECT 1 FROM {schema}.braidway_held AS throttled WHERE {IS_THROTTLED}) = 1
         {skip_locked}",
        dialect.is_among_numbers("id", parameter)
    )
}

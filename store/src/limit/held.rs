//! The jobs that wait in lanes.
//!
//! River's index cannot find one key's job behind another's backlog. So the due jobs of a queue
//! with keys are *held*: made pending, and listed by lane. Each is read once on its way there.

use std::collections::{HashMap, HashSet};

use super::scope::{Scope, TICK};
use crate::Error;

/// The key in a held job's metadata that tells it from other pending jobs.
pub(crate) const HELD_MARK: &str = "braidway:held";

/// Whether the row `held` still speaks for `job`. The cast keeps the planner off the state's index.
pub(crate) const IS_HELD: &str = "job.id = held.job_id AND CAST(job.state AS text) = 'pending'
                                  AND job.scheduled_at = held.scheduled_at";

/// The jobs of the queue `$5` that a claim could take.
pub(super) const DUE: &str = "FROM {schema}.river_job AS job
    WHERE state = 'available' AND queue = $5 AND scheduled_at <= {now} AND {known}";

/// How many jobs one claim holds from the front of the queue, and looks at from its back.
pub(super) const FRONT: usize = 1000;
const BACK: i64 = 100;

/// A held job near the front of its lane.
pub(super) struct Held {
    pub(super) id: i64,
    pub(super) lane: String,
    pub(super) priority: i64,
    /// False if it has been changed or deleted since, or the path of the key is now another.
    pub(super) belongs: bool,
}

impl Scope<'_> {
    /// Holds the first due jobs. If there are more, it also holds those of the last whose keys are
    /// new, so that they need not wait until a backlog has been gone through.
    ///
    /// If due jobs may be left, returns the most urgent priority that they can have.
    pub(super) async fn hold(&mut self, queue: &str) -> Result<Option<i64>, Error> {
        let sql = format!(
            "SELECT id, {{lane}}, CAST(priority AS bigint) {DUE}
             ORDER BY job.priority, scheduled_at, id LIMIT {FRONT} {{skip_locked}}"
        );
        let mut jobs: Vec<(i64, String, i64)> = self.query(&sql, &()).bind(queue).fetch().await?;
        let unseen = jobs.get(FRONT - 1).map(|&(.., priority)| priority);
        if let Some(priority) = unseen {
            let sql = format!(
                "SELECT * FROM (
                     SELECT id, {{lane}} AS lane, $6 {DUE} AND priority = $6
                     ORDER BY scheduled_at DESC, id DESC LIMIT {BACK} {{skip_locked}}) AS newest
                 WHERE (SELECT 1 FROM {{schema}}.braidway_lane WHERE lane = newest.lane) IS NULL"
            );
            let newest = self.query(&sql, &()).bind(queue).bind(priority);
            let mut newest: Vec<(i64, String, i64)> = newest.fetch().await?;
            let seen: HashSet<_> = jobs.iter().map(|(_, lane, _)| lane).collect();
            newest.retain(|(_, lane, _)| !seen.contains(lane));
            jobs.extend(newest.into_iter().rev());
        }
        if !jobs.is_empty() {
            self.enter(&jobs).await?;
        }
        Ok(unseen)
    }

    async fn enter(&mut self, jobs: &[(i64, String, i64)]) -> Result<(), Error> {
        let lanes: HashMap<_, _> = jobs.iter().map(|(id, lane, _)| (id, lane)).collect();
        let sql = "
            INSERT INTO {schema}.braidway_held (job_id, lane, kind, priority, scheduled_at)
            SELECT job.id, entry.value, kind, priority, scheduled_at
            FROM {map} AS entry CROSS JOIN {schema}.river_job AS job
            WHERE job.id = CAST(entry.key AS bigint)
            ON CONFLICT (job_id) DO UPDATE SET lane = excluded.lane, kind = excluded.kind,
                priority = excluded.priority, scheduled_at = excluded.scheduled_at";
        self.query(sql, &lanes).execute().await?;

        let sql = "UPDATE {schema}.river_job SET state = 'pending', metadata = {marked}
                   WHERE id {among} SELECT CAST(key AS bigint) FROM {map} {end}";
        self.query(sql, &lanes).execute().await?;

        // Behind the lanes that are waiting, and ahead of those that this claim serves.
        let mut turns = HashMap::new();
        for ((_, lane, _), turn) in jobs.iter().zip(self.now - TICK + 1..) {
            turns.entry(lane).or_insert(turn);
        }
        let sql = "INSERT INTO {schema}.braidway_lane (lane, scope, turn)
                   SELECT key, $1, CAST(value AS bigint) FROM {map} WHERE TRUE
                   ON CONFLICT (lane) DO NOTHING";
        self.query(sql, &turns).execute().await.map(drop)
    }

    /// The first `depth` jobs of each lane, in order.
    pub(super) async fn fronts(
        &mut self,
        lanes: &[&str],
        depth: usize,
    ) -> Result<Vec<Held>, Error> {
        let sql = format!(
            "SELECT held.job_id, held.lane, CAST(held.priority AS bigint), (
                 SELECT {{lane}} FROM {{schema}}.river_job AS job WHERE {IS_HELD})
             FROM {{list}} AS entry CROSS JOIN {{schema}}.braidway_held AS held
             WHERE held.job_id {{among}}
                 SELECT job_id FROM {{schema}}.braidway_held WHERE lane = entry.value AND {{known}}
                 ORDER BY priority, scheduled_at, job_id LIMIT $5 {{end}}
             ORDER BY held.priority, held.scheduled_at, held.job_id"
        );
        let rows = self.query(&sql, &lanes).bind(depth as i64).fetch().await?;
        let held = |(id, lane, priority, current): (_, String, _, Option<String>)| Held {
            belongs: current.as_ref() == Some(&lane),
            id,
            lane,
            priority,
        };
        Ok(rows.into_iter().map(held).collect())
    }

    /// Makes those of these jobs that are held available again, unless they are locked.
    pub(super) async fn give_back(&mut self, ids: &[i64]) -> Result<(), Error> {
        let sql = format!(
            "UPDATE {{schema}}.river_job SET state = 'available', metadata = {{unmarked}}
             WHERE id {{among}} {} {{end}}",
            still_held()
        );
        self.query(&sql, &ids).execute().await.map(drop)
    }

    /// Drops the rows of those `ids` that are held no longer, and then those `lanes` that are
    /// empty. Returns how many rows went.
    pub(super) async fn forget(&mut self, ids: &[i64], lanes: &[&str]) -> Result<u64, Error> {
        let sql = format!(
            "DELETE FROM {{schema}}.braidway_held AS held
             WHERE job_id {{among}} SELECT CAST(value AS bigint) FROM {{list}} {{end}}
               AND (SELECT 1 FROM {{schema}}.river_job AS job WHERE {IS_HELD}) IS NULL"
        );
        let jobs = self.query(&sql, &ids).execute().await?;
        let sql = "DELETE FROM {schema}.braidway_lane AS own
                   WHERE lane {among} SELECT value FROM {list} {end} AND (
                       SELECT 1 FROM {schema}.braidway_held WHERE lane = own.lane
                       ORDER BY priority LIMIT 1) IS NULL";
        Ok(jobs + self.query(sql, &lanes).execute().await?)
    }
}

/// Selects and locks the jobs in the batch that are still held, and that nobody has locked.
pub(super) fn still_held() -> String {
    format!(
        "SELECT id FROM {{schema}}.river_job AS job
         WHERE id {{among}} SELECT CAST(value AS bigint) FROM {{list}} {{end}}
           AND (SELECT 1 FROM {{schema}}.braidway_held AS held WHERE {IS_HELD}) = 1
         {{skip_locked}}"
    )
}

//! The statements by which a running engine keeps up.

use jiff::Timestamp;

use super::Link;
use super::jobs::OWNER;
use super::time::Time;
use crate::{JobId, Process};

/// Due jobs of queue `$1` and kinds `$2`. Naming every priority lets the index stop at `now()`.
const DUE: &str = "queue = $1 AND priority IN (1, 2, 3, 4) AND scheduled_at <= now()
    AND array_position($2::text[], kind) IS NOT NULL";

/// Jobs that wait for their time, and cannot collide when they become available.
const WAITING: &str = "state IN ('retryable', 'scheduled')
    AND {schema}.river_job_state_in_bitmask(unique_states, state) IS NOT FALSE";

/// The order of the index, which keeps the planner on it.
const INDEXED: &str = "ORDER BY state, queue, priority, scheduled_at";

impl Link<'_> {
    pub(crate) async fn outlook(
        &mut self,
        queue: &str,
        kinds: &[String],
    ) -> sqlx::Result<(bool, bool, Option<f64>)> {
        let sql = self.sql(&format!(
            "SELECT
                 (SELECT id FROM {{schema}}.river_job
                  WHERE state = 'available' AND {DUE} {INDEXED} LIMIT 1) IS NOT NULL,
                 (SELECT id FROM {{schema}}.river_job
                  WHERE {WAITING} AND {DUE} {INDEXED} LIMIT 1) IS NOT NULL,
                 (SELECT 1000 * (date_part('epoch', min(first)) - date_part('epoch', now()))
                  FROM unnest('{{available,retryable,scheduled}}'::{{schema}}.river_job_state[])
                           AS waiting,
                       generate_series(1, 4) AS urgency,
                       LATERAL (
                           SELECT scheduled_at FROM {{schema}}.river_job
                           WHERE state = waiting AND queue = $1 AND priority = urgency
                             AND scheduled_at > now()
                           ORDER BY scheduled_at LIMIT 1) AS job (first))"
        ));
        let query = sqlx::query_as(sql).bind(queue).bind(kinds);
        query.fetch_one(&mut *self.handle).await
    }

    pub(crate) async fn promote(
        &mut self,
        queue: &str,
        kinds: &[String],
        limit: i64,
    ) -> sqlx::Result<u64> {
        let sql = self.sql(&format!(
            "UPDATE {{schema}}.river_job SET state = 'available'
             WHERE id = ANY (ARRAY (
                 SELECT id FROM {{schema}}.river_job WHERE {WAITING} AND {DUE}
                 {INDEXED} LIMIT $3 FOR UPDATE SKIP LOCKED))"
        ));
        let query = sqlx::query(sql).bind(queue).bind(kinds).bind(limit);
        Ok(query.execute(&mut *self.handle).await?.rows_affected())
    }

    pub(crate) async fn cancelled_attempts(
        &mut self,
        process: &Process,
    ) -> sqlx::Result<Vec<(JobId, Option<Timestamp>)>> {
        // `IS TRUE` keeps the planner off the index on `metadata`, which has finished jobs too.
        let sql = self.sql(&format!(
            "SELECT id, attempted_at FROM {{schema}}.river_job AS job
             WHERE state = 'running' AND {OWNER} = $1
               AND (metadata ? 'cancel_attempted_at') IS TRUE"
        ));
        let query = sqlx::query_as(sql).bind(&process.engine_id);
        let rows = query.fetch_all(&mut *self.handle).await?;
        let attempt = |(id, at): (i64, Option<Time>)| (JobId(id), at.map(|at| at.0));
        Ok(rows.into_iter().map(attempt).collect())
    }

    pub(crate) async fn advertise(
        &mut self,
        process: &Process,
        queues: &[String],
        kinds: &[String],
    ) -> sqlx::Result<()> {
        let sql = "UPDATE {schema}.braidway_process SET queues = $3, kinds = $4
                   WHERE engine_id = $1 AND token = $2";
        let query = sqlx::query(self.sql(sql)).bind(&process.engine_id);
        let query = query.bind(process.token).bind(queues).bind(kinds);
        query.execute(&mut *self.handle).await.map(drop)
    }
}

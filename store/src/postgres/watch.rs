//! The statements by which a running engine keeps up.

use jiff::Timestamp;

use super::Link;
use super::jobs::OWNER;
use super::time::Time;
use crate::{JobId, Process};

/// Jobs of the kinds `$2` whose time has come.
const DUE: &str = "scheduled_at <= now() AND array_position($2::text[], kind) IS NOT NULL";

/// Jobs that cannot collide when they become available.
const SAFE: &str = "{schema}.river_job_state_in_bitmask(unique_states, state) IS NOT FALSE";

/// The earliest jobs of queue `$1` in each of `states` and each priority. Each pair is one range of
/// the index, already in order; asked for together, a whole backlog would be sorted.
fn earliest(states: &str, condition: &str, limit: &str) -> String {
    format!(
        "FROM unnest('{{{states}}}'::{{schema}}.river_job_state[]) AS stage,
              generate_series(1, 4) AS urgency,
              LATERAL (
                  SELECT id, scheduled_at FROM {{schema}}.river_job
                  WHERE state = stage AND queue = $1 AND priority = urgency AND {condition}
                  ORDER BY scheduled_at LIMIT {limit}) AS job"
    )
}

fn overdue(limit: &str) -> String {
    earliest("retryable,scheduled", &format!("{DUE} AND {SAFE}"), limit)
}

impl Link<'_> {
    pub(crate) async fn outlook(
        &mut self,
        queue: &str,
        kinds: &[String],
    ) -> sqlx::Result<(bool, bool, Option<f64>)> {
        let (due, overdue) = (earliest("available", DUE, "1"), overdue("1"));
        let coming = earliest("available,retryable,scheduled", "scheduled_at > now()", "1");
        let sql = self.sql(&format!(
            "SELECT EXISTS (SELECT {due}), EXISTS (SELECT {overdue}),
                    1000 * (date_part('epoch', (SELECT min(scheduled_at) {coming}))
                            - date_part('epoch', now()))"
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
             WHERE id = ANY (ARRAY (SELECT id {} LIMIT $3))",
            overdue("$3 FOR UPDATE SKIP LOCKED")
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

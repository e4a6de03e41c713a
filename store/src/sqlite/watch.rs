//! The statements by which a running engine keeps up.

use jiff::Timestamp;
use serde_json::json;
use sqlx::{AssertSqlSafe, query_as};

use super::jobs::{OWNER, statement};
use super::json::METADATA;
use super::{Link, NOW, time};
use crate::{JobId, Process};

/// Jobs that wait for their time, and cannot collide when they become available.
const WAITING: &str = "state IN ('retryable', 'scheduled')
    AND (unique_states & iif(state = 'retryable', 32, 128)) IS NOT 0";

/// Due jobs of queue `$1` and kinds `$2`. Naming every priority lets the index stop at the present.
fn due() -> String {
    format!(
        "queue = $1 AND priority IN (1, 2, 3, 4) AND scheduled_at <= {NOW}
         AND +kind IN (SELECT value FROM json_each($2))"
    )
}

impl Link<'_> {
    pub(crate) async fn outlook(
        &mut self,
        queue: &str,
        kinds: &[String],
    ) -> sqlx::Result<(bool, bool, Option<f64>)> {
        let due = due();
        let sql = format!(
            r#"SELECT
                 EXISTS (SELECT 1 FROM river_job WHERE state = 'available' AND {due}),
                 EXISTS (SELECT 1 FROM river_job WHERE {WAITING} AND {due}),
                 (SELECT 1000.0 * (unixepoch(min((
                             SELECT scheduled_at FROM river_job
                             WHERE state = waiting.value AND queue = $1
                               AND priority = urgency.value AND scheduled_at > {NOW}
                             ORDER BY scheduled_at LIMIT 1)), 'subsec') - unixepoch('subsec'))
                  FROM json_each('["available", "retryable", "scheduled"]') AS waiting,
                       json_each('[1, 2, 3, 4]') AS urgency)"#
        );
        let query = query_as(AssertSqlSafe(sql)).bind(queue);
        let query = query.bind(json!(kinds).to_string());
        query.fetch_one(&mut *self.handle).await
    }

    pub(crate) async fn promote(
        &mut self,
        queue: &str,
        kinds: &[String],
        limit: i64,
    ) -> sqlx::Result<u64> {
        let query = statement(format!(
            "UPDATE river_job SET state = 'available'
             WHERE id IN (SELECT id FROM river_job WHERE {WAITING} AND {} LIMIT $3)",
            due()
        ));
        let query = query.bind(queue).bind(json!(kinds).to_string()).bind(limit);
        Ok(query.execute(&mut *self.handle).await?.rows_affected())
    }

    pub(crate) async fn cancelled_attempts(
        &mut self,
        process: &Process,
    ) -> sqlx::Result<Vec<(JobId, Option<Timestamp>)>> {
        let sql = format!(
            "SELECT id, attempted_at FROM river_job
             WHERE state = 'running' AND {OWNER} = $1
               AND json_type({METADATA}, '$.cancel_attempted_at') IS NOT NULL"
        );
        let query = query_as(AssertSqlSafe(sql)).bind(&process.engine_id);
        let rows = query.fetch_all(&mut *self.handle).await?;
        let attempt =
            |(id, at): (i64, Option<String>)| (JobId(id), at.as_deref().and_then(time::read));
        Ok(rows.into_iter().map(attempt).collect())
    }

    pub(crate) async fn advertise(
        &mut self,
        process: &Process,
        queues: &[String],
        kinds: &[String],
    ) -> sqlx::Result<()> {
        let sql = "UPDATE braidway_process SET queues = $3, kinds = $4
                   WHERE engine_id = $1 AND token = $2";
        sqlx::query(sql)
            .bind(&process.engine_id)
            .bind(process.token)
            .bind(json!(queues).to_string())
            .bind(json!(kinds).to_string())
            .execute(&mut *self.handle)
            .await
            .map(drop)
    }
}

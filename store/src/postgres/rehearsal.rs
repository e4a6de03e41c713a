//! The statements of the test kit.

use super::Link;
use super::jobs::{COLUMNS, EARLIER_OWNERS, NEXT_ATTEMPT, decode};
use crate::{JobId, JobRow};

const WAITING: &str = "state IN ('available', 'retryable', 'scheduled')";

impl Link<'_> {
    pub(crate) async fn claim_job(&mut self, owner: &str, id: JobId) -> sqlx::Result<Vec<JobRow>> {
        let sql = self.sql(&format!(
            "UPDATE {{schema}}.river_job AS job SET
                 state = 'running', attempt = {NEXT_ATTEMPT}, attempted_at = now(),
                 attempted_by = {EARLIER_OWNERS} || $1::text
             WHERE id = $2 AND {WAITING} AND scheduled_at <= now()
             RETURNING {COLUMNS}"
        ));
        let query = sqlx::query(sql).bind(owner).bind(id.0).try_map(decode);
        query.fetch_all(&mut *self.handle).await
    }

    pub(crate) async fn bring_forward(&mut self, seconds: f64) -> sqlx::Result<Vec<String>> {
        let sql = self.sql(&format!(
            "UPDATE {{schema}}.river_job SET scheduled_at = scheduled_at - $1 * interval '1 second'
             WHERE {WAITING} RETURNING queue"
        ));
        let query = sqlx::query_scalar(sql).bind(seconds);
        query.fetch_all(&mut *self.handle).await
    }
}

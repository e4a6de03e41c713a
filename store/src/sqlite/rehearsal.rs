//! The statements of the test kit.

use sqlx::Row;

use super::jobs::{COLUMNS, NEXT_ATTEMPT, decode, signed, statement};
use super::{Link, NOW};
use crate::{JobId, JobRow};

const WAITING: &str = "state IN ('available', 'retryable', 'scheduled')";

impl Link<'_> {
    pub(crate) async fn claim_job(&mut self, owner: &str, id: JobId) -> sqlx::Result<Vec<JobRow>> {
        let signed = signed("$1");
        let query = statement(format!(
            "UPDATE river_job SET
                 state = 'running', attempt = {NEXT_ATTEMPT}, attempted_at = {NOW},
                 attempted_by = {signed}
             WHERE id = $2 AND {WAITING} AND scheduled_at <= {NOW}
             RETURNING {COLUMNS}"
        ));
        let query = query.bind(owner).bind(id.0).try_map(decode);
        query.fetch_all(&mut *self.handle).await
    }

    pub(crate) async fn bring_forward(&mut self, seconds: f64) -> sqlx::Result<Vec<String>> {
        let query = statement(format!(
            "UPDATE river_job SET scheduled_at = datetime(scheduled_at, $1, 'subsec')
             WHERE {WAITING} RETURNING queue"
        ));
        let query = query.bind(format!("-{seconds:.3} seconds"));
        let queues = query.try_map(|row| row.try_get_unchecked(0));
        queues.fetch_all(&mut *self.handle).await
    }
}

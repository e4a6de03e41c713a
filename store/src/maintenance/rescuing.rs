//! Rescuing by age the jobs of clients that give no sign of life.
//!
//! A job whose owner has a row in `braidway_process` is never touched here: that owner either lives,
//! or is about to be recovered.

use std::time::Duration;

use serde_json::{Map, Value};

use super::Maintenance;
use crate::dialect::Dialect;
use crate::json::to_json;
use crate::{AttemptError, Error, JobId, JobRow, JobState, MAX_DELAY};

fn stuck(dialect: &Dialect) -> String {
    let schema = &dialect.schema;
    let job_owner = dialect.owner();
    format!(
        "state = 'running' AND NOT EXISTS (
         SELECT 1 FROM {schema}.braidway_process WHERE engine_id = {job_owner})"
    )
}

/// The end of a stuck attempt.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rescue {
    /// The job.
    pub job: JobId,
    /// Retryable, cancelled or discarded.
    pub state: JobState,
    /// How long from now a retryable job runs again.
    pub delay: Duration,
    /// What to add to its errors.
    pub error: AttemptError,
    /// Keys to set in its metadata.
    pub metadata: Map<String, Value>,
}

impl Maintenance<'_, '_> {
    /// Up to `limit` jobs, in the order of their ids from `after`, that another client claimed more
    /// than `age` ago.
    pub async fn stuck(
        mut self,
        age: Duration,
        after: JobId,
        limit: usize,
    ) -> Result<Vec<JobRow>, Error> {
        let dialect = self.dialect();
        let schema = &dialect.schema;
        let stuck = stuck(&dialect);
        let then = dialect.now_plus("$1");
        let sql = format!(
            "SELECT id FROM {schema}.river_job
             WHERE {stuck} AND attempted_at < {then} AND id > $2
             ORDER BY id LIMIT $3"
        );
        let query = self.query(&sql).bind(-age.as_secs_f64()).bind(after.0);
        let mut jobs = Vec::new();
        for (id,) in query.bind(limit as i64).fetch().await? {
            jobs.extend(self.session.jobs().job(JobId(id)).await?);
        }
        Ok(jobs)
    }

    /// Ends those of the attempts that are still [stuck](Self::stuck), and returns how many.
    pub async fn rescue(self, age: Duration, rescues: &[Rescue]) -> Result<u64, Error> {
        let dialect = self.dialect();
        let Dialect { schema, now, .. } = &dialect;
        let stuck = stuck(&dialect);
        let state_type = dialect.state_type();
        let retry_at = dialect.now_plus("$5");
        let errors = dialect.errors_with("$4");
        let new_metadata = dialect.metadata_with("$2");
        let then = dialect.now_plus("$1");
        let skip_locked = dialect.skip_locked;
        let sql = format!(
            "UPDATE {schema}.river_job SET
                 state = CAST($3 AS {state_type}),
                 scheduled_at = CASE WHEN $3 = 'retryable' THEN {retry_at} ELSE scheduled_at END,
                 finalized_at = CASE WHEN $3 <> 'retryable' THEN {now} END,
                 errors = {errors},
                 metadata = {new_metadata}
             WHERE id = (
                 SELECT id FROM {schema}.river_job
                 WHERE id = $6 AND {stuck} AND attempted_at < {then} {skip_locked})"
        );
        let mut tx = self.session.begin().await?;
        let mut rescued = 0;
        for rescue in rescues {
            rescued += tx
                .query(&sql)
                .bind(-age.as_secs_f64())
                .bind(to_json(&rescue.metadata))
                .bind(rescue.state.as_str())
                .bind(to_json(&rescue.error))
                .bind(rescue.delay.min(MAX_DELAY).as_secs_f64())
                .bind(rescue.job.0)
                .execute()
                .await?;
        }
        tx.commit().await?;
        Ok(rescued)
    }
}

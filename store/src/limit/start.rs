//! Starting the jobs that a claim under limits has chosen.

use std::time::Duration;

use super::scope::Scope;
use crate::job::fetch_jobs;
use crate::json::to_json;
use crate::{Error, JobRow, Process};

/// What [`claim_limited`](crate::Limits::claim_limited) got.
#[derive(Debug, Default)]
pub struct LimitedClaim {
    /// The jobs that it started an attempt at, most urgent first.
    pub jobs: Vec<JobRow>,
    /// How soon another claim may get more, even if no job ends and none is inserted.
    pub again: Option<Duration>,
}

impl Scope<'_> {
    /// Starts an attempt at each job that `chosen` selects from `ids`, which are its `$2`.
    pub(super) async fn start(
        &mut self,
        process: &Process,
        chosen: &str,
        ids: &[i64],
    ) -> Result<Vec<JobRow>, Error> {
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        let dialect = self.tx.dialect();
        let schema = &dialect.schema;
        let begin_attempt = dialect.begin_attempt();
        let unmarked = dialect.unmarked();
        let columns = dialect.job_columns();
        let sql = format!(
            "UPDATE {schema}.river_job AS job SET {begin_attempt},
                 metadata = CASE state WHEN 'pending' THEN {unmarked} ELSE metadata END
             WHERE id {}
             RETURNING {columns}",
            dialect.among(chosen)
        );
        fetch_jobs(
            self.tx
                .query(&sql)
                .bind(&process.engine_id)
                .bind(to_json(&ids)),
        )
        .await
    }
}

//! Signals that have been sent to a job and not yet received. Every verb needs that job locked.

use super::Workflows;
use crate::json::to_json;
use crate::{Error, JobId};

impl Workflows<'_, '_> {
    /// Keeps a signal for a job, unless it has `limit` already. Returns whether it was kept.
    pub async fn add_signal(
        mut self,
        job: JobId,
        name: &str,
        payload: &str,
        limit: u32,
    ) -> Result<bool, Error> {
        let schema = self.dialect().schema;
        let sql = format!(
            "INSERT INTO {schema}.braidway_signal (job_id, name, payload) SELECT $1, $2, $3
             WHERE (SELECT count(*) FROM {schema}.braidway_signal WHERE job_id = $1) < $4"
        );
        let add = self.query(&sql).bind(job.0).bind(name).bind(payload);
        Ok(add.bind(i64::from(limit)).execute().await? == 1)
    }

    /// Which of these names a job's oldest signal among them has.
    pub async fn first_signal(
        mut self,
        job: JobId,
        names: &[&str],
    ) -> Result<Option<String>, Error> {
        let dialect = self.dialect();
        let schema = &dialect.schema;
        let texts = dialect.texts("$1");
        let sql = format!(
            "SELECT name FROM {schema}.braidway_signal
             WHERE job_id = $2 AND name IN (SELECT value FROM {texts}) ORDER BY id LIMIT 1"
        );
        let first = self.query(&sql).bind(to_json(&names)).bind(job.0);
        Ok(first.fetch::<(String,)>().await?.pop().map(|(name,)| name))
    }

    /// Removes a job's oldest signal of this name, and returns its payload.
    pub async fn take_signal(mut self, job: JobId, name: &str) -> Result<Option<String>, Error> {
        let schema = self.dialect().schema;
        let sql = format!(
            "DELETE FROM {schema}.braidway_signal WHERE job_id = $1 AND name = $2 AND id = (
                 SELECT min(id) FROM {schema}.braidway_signal WHERE job_id = $1 AND name = $2)
             RETURNING payload"
        );
        let mut taken: Vec<(String,)> = self.query(&sql).bind(job.0).bind(name).fetch().await?;
        Ok(taken.pop().map(|(payload,)| payload))
    }
}

//! What can be asked and written while an attempt runs.

use jiff::Timestamp;
use serde_json::{Map, Value};

use super::Attempts;
#[cfg(feature = "postgres")]
use super::postgres;
#[cfg(feature = "sqlite")]
use super::sqlite;
use crate::json::to_json;
use crate::{Error, Fence, JobId, Process};

impl Attempts<'_, '_> {
    /// The running jobs of `process` that somebody has cancelled, each with its `attempted_at`.
    pub async fn cancelled_attempts(
        self,
        process: &Process,
    ) -> Result<Vec<(JobId, Option<Timestamp>)>, Error> {
        by_database!(self.session, cancelled_attempts(process))
    }

    /// Locks a job's row until the transaction ends. Returns `false` if the attempt has been
    /// superseded. One that has completed its job has not.
    pub async fn lock_attempt(mut self, fence: &Fence) -> Result<bool, Error> {
        let dialect = self.dialect();
        let schema = &dialect.schema;
        let fenced = dialect.fenced();
        let for_no_key_update = dialect.for_no_key_update;
        let sql = format!(
            "SELECT id FROM {schema}.river_job
             WHERE state IN ('running', 'completed') AND {fenced} {for_no_key_update}"
        );
        let rows: Vec<(i64,)> = fence.bind(self.query(&sql)).fetch().await?;
        Ok(!rows.is_empty())
    }

    /// Sets top-level keys in the metadata of a running job. Returns `false`, and changes nothing,
    /// if the attempt has been superseded.
    pub async fn checkpoint(self, fence: &Fence, keys: &Map<String, Value>) -> Result<bool, Error> {
        let keys = to_json(keys);
        by_database!(self.session, checkpoint(fence, &keys))
    }

    /// Allows a job `attempts` more after the current one, and locks its row until the transaction
    /// ends. Returns `false` if the attempt has been superseded.
    pub async fn extend(mut self, fence: &Fence, attempts: u16) -> Result<bool, Error> {
        let max_attempts = fence.attempt.saturating_add(attempts).min(i16::MAX as u16);
        let dialect = self.dialect();
        let schema = &dialect.schema;
        let fenced = dialect.fenced();
        let sql = format!(
            "UPDATE {schema}.river_job SET max_attempts = $5
             WHERE state = 'running' AND {fenced}"
        );
        let extend = fence.bind(self.query(&sql)).bind(max_attempts as i16);
        Ok(extend.execute().await? == 1)
    }

    /// Makes the open transaction fail when it commits, whatever is done in it meanwhile.
    pub async fn veto(mut self) -> Result<(), Error> {
        let schema = self.dialect().schema;
        let sql = format!("INSERT INTO {schema}.braidway_veto VALUES ($1, 0)");
        self.query(&sql).bind(fastrand::i32(1..)).execute().await?;
        Ok(())
    }
}

//! Changing jobs from outside their attempts.
//!
//! A change takes the row that [`lock_job`](crate::Jobs::lock_job) gave, in the same transaction,
//! so it decides on a state that cannot move under it.

use std::collections::BTreeMap;

use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Map, Value, json};

use super::Jobs;
use super::read::fetch_jobs;
use super::row::THROTTLED_MARK;
use crate::dialect::Dialect;
use crate::id::id_list;
use crate::json::{from_stored_json, to_json};
use crate::{Error, JobId, JobRow, JobState, Notification};

const CANCEL_MARK: &str = "cancel_attempted_at";

/// A job's metadata, with values as text so that those not touched keep every digit.
struct Metadata(BTreeMap<String, Box<RawValue>>);

impl Metadata {
    fn of(job: &JobRow) -> Self {
        Self(from_stored_json(Some(&job.metadata)))
    }

    fn set(&mut self, key: &str, value: &Value) {
        let value = to_raw_value(value).expect("a JSON value can be written as JSON");
        self.0.insert(key.to_owned(), value);
    }
}

impl Jobs<'_, '_> {
    /// Cancels a locked job that is not final, or marks it if it is running, and touches no other.
    pub(crate) async fn cancel_row(mut self, job: JobRow) -> Result<JobRow, Error> {
        let mut metadata = Metadata::of(&job);
        metadata.0.remove(THROTTLED_MARK);
        metadata.set(CANCEL_MARK, &self.session.clock().await?.to_string().into());
        let now = self.dialect().now;
        let changes = match job.state {
            JobState::Running => String::new(),
            _ => format!("state = 'cancelled', finalized_at = {now},"),
        };
        self.change(job, &changes, metadata, "TRUE").await
    }

    /// Does to each of these locked jobs, which are not final, what [`Self::cancel_row`] does,
    /// and tells the owners of those that are running.
    pub(crate) async fn cancel_rows(mut self, jobs: &[JobId]) -> Result<(), Error> {
        let marks =
            json!({CANCEL_MARK: self.session.clock().await?.to_string(), THROTTLED_MARK: null});
        let dialect = self.dialect();
        let Dialect { schema, now, .. } = &dialect;
        let unmark = dialect.without_null(THROTTLED_MARK);
        let new_metadata = dialect.metadata_with("$2");
        let among_ids = dialect.among_ids("$1");
        let sql = format!(
            "UPDATE {schema}.river_job SET
                 state = CASE WHEN state = 'running' THEN state ELSE 'cancelled' END,
                 finalized_at = CASE WHEN state <> 'running' THEN {now} END,
                 metadata = {new_metadata} {unmark}
             WHERE id {among_ids} RETURNING id, queue, state = 'running'"
        );
        let cancel = self.query(&sql).bind(id_list(jobs)).bind(marks.to_string());
        let rows: Vec<(i64, String, bool)> = cancel.fetch().await?;
        let news = rows.into_iter().filter_map(|(id, queue, running)| {
            running.then_some(Notification::Cancel {
                job: JobId(id),
                queue,
            })
        });
        self.session.notify(&Vec::from_iter(news)).await
    }

    /// Replaces the arguments of a locked job with this JSON.
    pub async fn replace_args(mut self, job: JobId, args: String) -> Result<(), Error> {
        let dialect = self.dialect();
        let schema = &dialect.schema;
        let json = dialect.json("$1");
        let sql = format!("UPDATE {schema}.river_job SET args = {json} WHERE id = $2");
        let replace = self.query(&sql).bind(args).bind(job.0);
        replace.execute().await.map(drop)
    }

    /// Makes a locked job available now, unless it is running, or available and due already.
    pub async fn retry_job(mut self, job: JobRow) -> Result<JobRow, Error> {
        let mut metadata = Metadata::of(&job);
        metadata.0.remove(CANCEL_MARK);
        metadata.0.remove(THROTTLED_MARK);
        let now = self.dialect().now;
        let changes = format!(
            "state = 'available', scheduled_at = {now}, finalized_at = NULL,
             max_attempts = CASE WHEN max_attempts = attempt AND attempt < 32767
                                 THEN attempt + 1 ELSE max_attempts END,"
        );
        let applies =
            format!("state <> 'running' AND (state <> 'available' OR scheduled_at > {now})");
        self.change(job, &changes, metadata, &applies).await
    }

    /// Completes a locked job if it is running, whichever attempt has it.
    pub async fn complete_job(mut self, job: JobRow) -> Result<JobRow, Error> {
        let now = self.dialect().now;
        let (changes, metadata) = (
            format!("state = 'completed', finalized_at = {now},"),
            Metadata::of(&job),
        );
        self.change(job, &changes, metadata, "state = 'running'")
            .await
    }

    /// Sets top-level keys of a locked job's metadata. Each is replaced whole, and null is a value.
    pub async fn update_job(
        mut self,
        job: JobRow,
        keys: &Map<String, Value>,
    ) -> Result<JobRow, Error> {
        let mut metadata = Metadata::of(&job);
        keys.iter()
            .for_each(|(key, value)| metadata.set(key, value));
        self.change(job, "", metadata, "TRUE").await
    }

    /// Returns the job as it is afterwards, whether or not the change `applies`.
    async fn change(
        &mut self,
        job: JobRow,
        changes: &str,
        metadata: Metadata,
        applies: &str,
    ) -> Result<JobRow, Error> {
        let dialect = self.dialect();
        let schema = &dialect.schema;
        let json = dialect.json("$2");
        let columns = dialect.job_columns();
        let sql = format!(
            "UPDATE {schema}.river_job AS job SET {changes} metadata = {json}
             WHERE id = $1 AND {applies}
             RETURNING {columns}"
        );
        let query = self.query(&sql).bind(job.id.0).bind(to_json(&metadata.0));
        Ok(fetch_jobs(query).await?.pop().unwrap_or(job))
    }
}

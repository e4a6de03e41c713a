//! Listing, counting and changing jobs from outside their attempts.
//!
//! A change takes the row that [`Session::lock_job`] gave, in the same transaction, so it decides
//! on a state that cannot move under it.

use std::collections::BTreeMap;

use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Map, Value, json};
use sqlx::FromRow;

use super::{Argument, Arguments, Dialect, Selection, StoredRow};
use crate::job::from_stored_json;
use crate::limit::HELD_MARK;
use crate::queue::to_json;
use crate::session::Link;
use crate::wait::list;
use crate::{Error, JobId, JobRow, JobState, Notification, Row, Session};

const CANCEL_MARK: &str = "cancel_attempted_at";

/// How many jobs a queue has in one state.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct JobCount {
    /// The queue.
    pub queue: String,
    /// The state.
    pub state: JobState,
    /// How many there are; never 0.
    pub jobs: u64,
}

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

impl Session<'_> {
    /// Reads the first `limit` jobs of a selection.
    pub async fn jobs(&mut self, selection: &Selection, limit: u32) -> Result<Vec<JobRow>, Error> {
        if let Some(jobs) = self.search(selection, limit).await? {
            return Ok(jobs);
        }
        let (dialect, mut arguments) = (self.dialect(), Arguments::default());
        let first = first(selection, "TRUE", limit, dialect, &mut arguments);
        let sql = format!("SELECT {} {first}", selection.columns(dialect));
        Ok(selection.finish(self.job_rows(&sql, arguments).await?))
    }

    /// Deletes the first `limit` jobs of a selection that are neither running nor locked, and
    /// returns them in its order.
    pub async fn delete_jobs(
        &mut self,
        selection: &Selection,
        limit: u32,
    ) -> Result<Vec<JobRow>, Error> {
        let (dialect, mut arguments) = (self.dialect(), Arguments::default());
        let first = first(
            selection,
            "job.state <> 'running'",
            limit,
            dialect,
            &mut arguments,
        );
        let sql = format!(
            "WITH chosen AS MATERIALIZED (SELECT job.id {first} {})
             DELETE FROM {{schema}}.river_job AS job WHERE id IN (SELECT id FROM chosen)
             RETURNING {}",
            dialect.skip_locked,
            selection.columns(dialect)
        );
        let mut jobs = self.job_rows(&sql, arguments).await?;
        selection.sort(&mut jobs);
        Ok(selection.finish(jobs))
    }

    /// Counts the jobs of a selection, sorted by queue and then by the state's label.
    pub async fn count_jobs(&mut self, selection: &Selection) -> Result<Vec<JobCount>, Error> {
        let mut arguments = Arguments::default();
        let condition = selection.condition(self.dialect(), &mut arguments);
        let table = selection.table(self.dialect());
        let sql = format!(
            "SELECT job.queue, CAST(job.state AS text), count(*) FROM {table}
             WHERE {condition} GROUP BY job.state, job.queue"
        );
        let mut counts: Vec<(String, String, i64)> = self.rows(&sql, arguments).await?;
        counts.sort_unstable();
        let count = |(queue, state, jobs): (_, String, i64)| {
            let (state, jobs) = (JobState::from_label(&state)?, jobs.unsigned_abs());
            Ok(JobCount { queue, state, jobs })
        };
        counts.into_iter().map(count).collect()
    }

    /// Reads a job, and keeps other writers off it until the transaction ends.
    pub async fn lock_job(&mut self, id: JobId) -> Result<Option<JobRow>, Error> {
        let (dialect, mut arguments) = (self.dialect(), Arguments::default());
        let sql = arguments.fill(dialect.lock_job, Argument::Integer(id.0));
        let sql = sql.replace("{job}", dialect.job);
        Ok(self.job_rows(&sql, arguments).await?.pop())
    }

    /// Cancels a locked job that is not final, with its children, and starts its compensations. One
    /// that is running is only marked, for its owner to end.
    pub async fn cancel_job(&mut self, job: JobRow) -> Result<JobRow, Error> {
        let mut metadata = Metadata::of(&job);
        metadata.0.remove(HELD_MARK);
        metadata.set(CANCEL_MARK, &self.clock().await?.to_string().into());
        let changes = match job.state {
            JobState::Running => "",
            _ => "state = 'cancelled', finalized_at = {now},",
        };
        let job = self.change(job, changes, metadata, "TRUE").await?;
        self.wind_up(&[job.id]).await?;
        Ok(job)
    }

    /// Does to each of these locked jobs, which are not final, what [`Self::cancel_job`] does to
    /// its row, and tells the owners of those that are running.
    pub(crate) async fn cancel_rows(&mut self, jobs: &[JobId]) -> Result<(), Error> {
        let marks = json!({CANCEL_MARK: self.clock().await?.to_string(), HELD_MARK: null});
        // SQLite removes a key that is set to null.
        let unheld = match self.is_postgres() {
            true => format!("- '{HELD_MARK}'"),
            false => String::new(),
        };
        let sql = format!(
            "UPDATE {{schema}}.river_job SET
                 state = CASE WHEN state = 'running' THEN state ELSE 'cancelled' END,
                 finalized_at = CASE WHEN state <> 'running' THEN {{now}} END,
                 metadata = {{metadata + $2}} {unheld}
             WHERE id {{among $1}} RETURNING id, queue, state = 'running'"
        );
        let cancel = self.phrased(&sql).bind(list(jobs)).bind(marks.to_string());
        let rows: Vec<(i64, String, bool)> = cancel.fetch().await?;
        let news = rows.into_iter().filter_map(|(id, queue, running)| {
            running.then_some(Notification::Cancel {
                job: JobId(id),
                queue,
            })
        });
        self.notify(&Vec::from_iter(news)).await
    }

    /// The job that holds a unique key.
    pub async fn key_holder(&mut self, key: &[u8]) -> Result<Option<JobId>, Error> {
        let sql = "SELECT id FROM {schema}.river_job WHERE unique_key = $1 AND {holds key}";
        let mut holders: Vec<(i64,)> = self.phrased(sql).bind(key).fetch().await?;
        Ok(holders.pop().map(|(id,)| JobId(id)))
    }

    /// Replaces the arguments of a locked job with this JSON.
    pub async fn replace_args(&mut self, job: JobId, args: String) -> Result<(), Error> {
        let json = self.dialect().json.replace("{}", "$1");
        let sql = format!("UPDATE {{schema}}.river_job SET args = {json} WHERE id = $2");
        let replace = self.query(&sql).bind(args).bind(job.0);
        replace.execute().await.map(drop)
    }

    /// Makes a locked job available now, unless it is running, or available and due already.
    pub async fn retry_job(&mut self, job: JobRow) -> Result<JobRow, Error> {
        let mut metadata = Metadata::of(&job);
        metadata.0.remove(CANCEL_MARK);
        metadata.0.remove(HELD_MARK);
        let changes = "
            state = 'available', scheduled_at = {now}, finalized_at = NULL,
            max_attempts = CASE WHEN max_attempts = attempt AND attempt < 32767
                                THEN attempt + 1 ELSE max_attempts END,";
        let applies = "state <> 'running' AND (state <> 'available' OR scheduled_at > {now})";
        self.change(job, changes, metadata, applies).await
    }

    /// Completes a locked job if it is running, whichever attempt holds it.
    pub async fn complete_job(&mut self, job: JobRow) -> Result<JobRow, Error> {
        let (changes, metadata) = (
            "state = 'completed', finalized_at = {now},",
            Metadata::of(&job),
        );
        self.change(job, changes, metadata, "state = 'running'")
            .await
    }

    /// Sets top-level keys of a locked job's metadata. Each is replaced whole, and null is a value.
    pub async fn update_job(
        &mut self,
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
        let (dialect, mut arguments) = (self.dialect(), Arguments::default());
        let id = arguments.add(Argument::Integer(job.id.0));
        let metadata = arguments.fill(dialect.json, Argument::Text(to_json(&metadata.0)));
        let sql = format!(
            "UPDATE {{schema}}.river_job AS job SET {changes} metadata = {metadata}
             WHERE id = {id} AND {applies}
             RETURNING {}",
            dialect.job
        );
        Ok(self.job_rows(&sql, arguments).await?.pop().unwrap_or(job))
    }

    pub(super) async fn job_rows(
        &mut self,
        sql: &str,
        arguments: Arguments,
    ) -> Result<Vec<JobRow>, Error> {
        Ok(on_database!(&mut self.link, Link(link) => {
            let query = link.bound(sql, arguments).try_map(StoredRow::job);
            query.fetch_all(&mut *link.handle).await
        })?)
    }

    pub(super) async fn rows<R: Row + Send + Unpin>(
        &mut self,
        sql: &str,
        arguments: Arguments,
    ) -> Result<Vec<R>, Error> {
        Ok(on_database!(&mut self.link, Link(link) => {
            let query = link.bound(sql, arguments).try_map(|row| FromRow::from_row(&row));
            query.fetch_all(&mut *link.handle).await
        })?)
    }
}

/// A `SELECT` from its `FROM` on, for the first jobs of a selection that `also` meet a condition.
fn first(
    selection: &Selection,
    also: &str,
    limit: u32,
    dialect: &Dialect,
    arguments: &mut Arguments,
) -> String {
    let condition = selection.condition(dialect, arguments);
    let limit = arguments.add(Argument::Integer(limit.into()));
    let (table, order) = (selection.table(dialect), selection.order_by(dialect));
    format!("FROM {table} WHERE {condition} AND {also} {order} LIMIT {limit}")
}

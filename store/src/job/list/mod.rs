//! Listing, counting and deleting the jobs of a selection. Whatever a caller supplies is a bound
//! value.

mod arguments;
mod conditions;
mod cursor;
mod search;
mod selection;

use self::arguments::{Argument, Arguments};
pub use self::cursor::{Cursor, CursorError, Order};
pub use self::selection::Selection;
use super::Jobs;
use super::read::fetch_jobs;
use crate::dialect::Dialect;
use crate::{Error, JobRow, JobState};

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

impl Jobs<'_, '_> {
    /// Reads the first `limit` jobs of a selection.
    pub async fn list(mut self, selection: &Selection, limit: u32) -> Result<Vec<JobRow>, Error> {
        if let Some(jobs) = self.search(selection, limit).await? {
            return Ok(jobs);
        }
        let mut arguments = Arguments::default();
        let dialect = self.dialect();
        let first = first(selection, "TRUE", limit, &dialect, &mut arguments);
        let sql = format!("SELECT {} {first}", selection.columns(&dialect));
        Ok(selection.finish(fetch_jobs(arguments.bind(self.query(&sql))).await?))
    }

    /// Deletes the first `limit` jobs of a selection that are neither running nor locked, and
    /// returns them in its order.
    pub async fn delete_jobs(
        mut self,
        selection: &Selection,
        limit: u32,
    ) -> Result<Vec<JobRow>, Error> {
        let mut arguments = Arguments::default();
        let dialect = self.dialect();
        let schema = &dialect.schema;
        let first = first(
            selection,
            "job.state <> 'running'",
            limit,
            &dialect,
            &mut arguments,
        );
        let sql = format!(
            "WITH chosen AS MATERIALIZED (SELECT job.id {first} {})
             DELETE FROM {schema}.river_job AS job WHERE id IN (SELECT id FROM chosen)
             RETURNING {}",
            dialect.skip_locked,
            selection.columns(&dialect)
        );
        let mut jobs = fetch_jobs(arguments.bind(self.query(&sql))).await?;
        selection.sort(&mut jobs);
        Ok(selection.finish(jobs))
    }

    /// Counts the jobs of a selection, sorted by queue and then by the state's label.
    pub async fn count_jobs(mut self, selection: &Selection) -> Result<Vec<JobCount>, Error> {
        let mut arguments = Arguments::default();
        let dialect = self.dialect();
        let condition = selection.condition(&dialect, &mut arguments);
        let table = selection.table(&dialect);
        let sql = format!(
            "SELECT job.queue, CAST(job.state AS text), count(*) FROM {table}
             WHERE {condition} GROUP BY job.state, job.queue"
        );
        let mut counts: Vec<(String, String, i64)> =
            arguments.bind(self.query(&sql)).fetch().await?;
        counts.sort_unstable();
        let count = |(queue, state, jobs): (_, String, i64)| {
            let (state, jobs) = (JobState::from_label(&state)?, jobs.unsigned_abs());
            Ok(JobCount { queue, state, jobs })
        };
        counts.into_iter().map(count).collect()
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

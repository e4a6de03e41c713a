//! Reading runs.

use super::{RunId, RunRow, row};
use crate::{Error, Session};

impl Session<'_> {
    /// Reads one run.
    pub async fn run(&mut self, id: RunId) -> Result<Option<RunRow>, Error> {
        let columns = self.run_columns();
        let sql = format!("SELECT {columns} FROM {{schema}}.braidway_run WHERE id = $1");
        row::one(self.query(&sql).bind(id.0)).await
    }

    /// The newest `limit` runs that are older than `before`, of one pipeline or of all.
    pub async fn runs(
        &mut self,
        pipeline: Option<&str>,
        before: RunId,
        limit: u32,
    ) -> Result<Vec<RunRow>, Error> {
        let sql = format!(
            "SELECT {} FROM {{schema}}.braidway_run
             WHERE pipeline = coalesce($1, pipeline) AND id < $2 ORDER BY id DESC LIMIT $3",
            self.run_columns()
        );
        let query = self
            .query(&sql)
            .bind(pipeline.map(str::to_owned))
            .bind(before.0);
        row::all(query.bind(i64::from(limit))).await
    }

    /// The running runs of a pipeline, oldest first.
    pub async fn running_runs(&mut self, pipeline: &str) -> Result<Vec<RunRow>, Error> {
        let sql = format!(
            "SELECT {} FROM {{schema}}.braidway_run
             WHERE pipeline = $1 AND state = 'running' ORDER BY id",
            self.run_columns()
        );
        row::all(self.query(&sql).bind(pipeline)).await
    }

    /// The newest 1,000 runs, of any pipeline, that are running or have failed.
    pub async fn runs_with_work(&mut self) -> Result<Vec<RunRow>, Error> {
        let sql = format!(
            "SELECT {} FROM {{schema}}.braidway_run
             WHERE state IN ('running', 'failed') ORDER BY id DESC LIMIT 1000",
            self.run_columns()
        );
        row::all(self.query(&sql)).await
    }
}

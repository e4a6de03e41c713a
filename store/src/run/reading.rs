//! Reading runs.

use super::{Runs, columns};
use crate::json::to_json;
use crate::{Error, RunId, RunRow};

impl Runs<'_, '_> {
    /// Reads one run.
    pub async fn run(mut self, id: RunId) -> Result<Option<RunRow>, Error> {
        let dialect = self.dialect();
        let schema = &dialect.schema;
        let columns = dialect.run_columns();
        let sql = format!("SELECT {columns} FROM {schema}.braidway_run WHERE id = $1");
        columns::one(self.query(&sql).bind(id.0)).await
    }

    /// The run that has this key among those of `pipeline`.
    pub async fn run_with_key(
        mut self,
        pipeline: &str,
        key: &str,
    ) -> Result<Option<RunRow>, Error> {
        let dialect = self.dialect();
        let schema = &dialect.schema;
        let sql = format!(
            "SELECT {} FROM {schema}.braidway_run WHERE pipeline = $1 AND key = $2",
            dialect.run_columns()
        );
        columns::one(self.query(&sql).bind(pipeline).bind(key)).await
    }

    /// Whether another run of its pipeline has finished since `run` did.
    pub async fn is_outdated(mut self, run: RunId) -> Result<bool, Error> {
        let schema = self.dialect().schema;
        let sql = format!(
            "SELECT 1
                           FROM {schema}.braidway_run AS own, {schema}.braidway_run AS other
             WHERE own.id = $1 AND other.pipeline = own.pipeline AND other.state <> 'cancelled'
               AND (other.finished_at, other.id) > (own.finished_at, own.id) LIMIT 1"
        );
        Ok(!self
            .query(&sql)
            .bind(run.0)
            .fetch::<(i32,)>()
            .await?
            .is_empty())
    }

    /// The revision of each of these runs that exists.
    pub async fn revisions(mut self, runs: &[RunId]) -> Result<Vec<(RunId, i64)>, Error> {
        let dialect = self.dialect();
        let schema = &dialect.schema;
        let among = dialect.is_among_numbers("id", "$1");
        let sql = format!("SELECT id, revision FROM {schema}.braidway_run WHERE {among}");
        let ids = Vec::from_iter(runs.iter().map(|run| run.0));
        let rows = self.query(&sql).bind(to_json(&ids)).fetch().await?;
        Ok(rows
            .into_iter()
            .map(|(id, revision)| (RunId(id), revision))
            .collect())
    }

    /// The pipeline and id of every running run of these pipelines.
    pub async fn running_runs(
        mut self,
        pipelines: &[String],
    ) -> Result<Vec<(String, RunId)>, Error> {
        let dialect = self.dialect();
        let schema = &dialect.schema;
        let sql = format!(
            "SELECT pipeline, id FROM {schema}.braidway_run WHERE {} AND state = 'running'
             ORDER BY id",
            dialect.is_among_texts("pipeline", "$1")
        );
        let rows = self.query(&sql).bind(to_json(&pipelines)).fetch().await?;
        Ok(rows
            .into_iter()
            .map(|(pipeline, id)| (pipeline, RunId(id)))
            .collect())
    }

    /// The newest `limit` runs that are older than `before`, of one pipeline or of all.
    pub async fn list(
        mut self,
        pipeline: Option<&str>,
        before: RunId,
        limit: u32,
    ) -> Result<Vec<RunRow>, Error> {
        let dialect = self.dialect();
        let schema = &dialect.schema;
        let sql = format!(
            "SELECT {} FROM {schema}.braidway_run
             WHERE pipeline = coalesce($1, pipeline) AND id < $2 ORDER BY id DESC LIMIT $3",
            dialect.run_columns()
        );
        let query = self
            .query(&sql)
            .bind(pipeline.map(str::to_owned))
            .bind(before.0);
        columns::all(query.bind(i64::from(limit))).await
    }

    /// The newest 1,000 runs, of any pipeline, that are running or have failed.
    pub async fn runs_with_work(mut self) -> Result<Vec<RunRow>, Error> {
        let dialect = self.dialect();
        let schema = &dialect.schema;
        let sql = format!(
            "SELECT {} FROM {schema}.braidway_run
             WHERE state IN ('running', 'failed') ORDER BY id DESC LIMIT 1000",
            dialect.run_columns()
        );
        columns::all(self.query(&sql)).await
    }
}

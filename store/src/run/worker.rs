//! The calls that work on a run.
//!
//! A worker lives while it has a row and its process is registered. So the death of a process frees
//! all that its workers had claimed. Whoever finds it dead also removes their rows, so that a process
//! which was only frozen commits nothing of what it had begun.

use super::Runs;
use super::claim::NOT_IDLE;
use crate::dialect::Dialect;
use crate::json::to_json;
use crate::{Error, Process, RunId, WorkerId};

/// The living workers of the run `$1`, as the table `w`.
pub(super) fn living(dialect: &Dialect) -> String {
    let schema = &dialect.schema;
    format!(
        "{schema}.braidway_worker AS w
         JOIN {schema}.braidway_process AS p ON p.token = w.process WHERE w.run_id = $1"
    )
}

/// The condition that the worker `$2` has not been dismissed.
pub(super) fn undismissed(dialect: &Dialect) -> String {
    let schema = &dialect.schema;
    format!("EXISTS (SELECT 1 FROM {schema}.braidway_worker AS w WHERE w.id = $2)")
}

/// The condition that no living worker has a split or chunk of the run `$1`.
pub(super) fn unclaimed(dialect: &Dialect) -> String {
    let living = living(dialect);
    format!("(worker IS NULL OR worker NOT IN (SELECT w.id FROM {living}))")
}

/// The condition that `worker` has not declined a split.
pub(super) fn open_to(worker: &str) -> String {
    format!("declined NOT LIKE '%,' || CAST({worker} AS bigint) || ',%'")
}

impl Runs<'_, '_> {
    /// Registers a worker, which has the input if it `reads`, and forgets those that have died.
    pub async fn join_run(
        self,
        run: RunId,
        worker: WorkerId,
        process: &Process,
        reads: bool,
    ) -> Result<(), Error> {
        let dialect = self.dialect();
        let schema = &dialect.schema;
        let living = living(&dialect);
        let mut tx = self.session.begin().await?;
        if tx.runs().lock_run(run).await?.is_some() {
            let forget = format!(
                "DELETE FROM {schema}.braidway_worker
                 WHERE run_id = $1 AND id NOT IN (SELECT w.id FROM {living})"
            );
            tx.runs().on_run(run, [forget]).await?;
            let sql = format!(
                "INSERT INTO {schema}.braidway_worker (run_id, id, process, reads)
                 VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING"
            );
            let query = tx.query(&sql).bind(run.0).bind(worker.0);
            query.bind(process.token).bind(reads).execute().await?;
        }
        tx.commit().await
    }

    pub(crate) async fn dismiss_workers(mut self, process: &Process) -> Result<(), Error> {
        let dialect = self.dialect();
        let schema = &dialect.schema;
        let skip_locked = dialect.skip_locked;
        // It may have frozen while it was changing one.
        let sql = format!(
            "DELETE FROM {schema}.braidway_worker WHERE (run_id, id) IN (
             SELECT run_id, id FROM {schema}.braidway_worker WHERE process = $1 {skip_locked})"
        );

        self.query(&sql)
            .bind(process.token)
            .execute()
            .await
            .map(drop)
    }

    /// Gives back all that a worker has claimed, and forgets it.
    pub async fn leave_run(self, run: RunId, worker: WorkerId) -> Result<(), Error> {
        let schema = self.dialect().schema;
        let mut tx = self.session.begin().await?;
        tx.runs().lock_run(run).await?;
        for sql in [
            format!(
                "UPDATE {schema}.braidway_split SET worker = NULL, deaths = 0, {NOT_IDLE}
                 WHERE run_id = $1 AND NOT ended AND worker = $2"
            ),
            // Those that had found it idle before this one did must look again.
            format!(
                "UPDATE {schema}.braidway_split SET declined = ',', {NOT_IDLE}
                 WHERE run_id = $1 AND NOT ended AND idle_for = $2"
            ),
            format!(
                "UPDATE {schema}.braidway_split
                     SET declined = replace(declined, ',' || CAST($2 AS bigint) || ',', ',')
                 WHERE run_id = $1 AND NOT ended AND declined <> ','"
            ),
            format!(
                "UPDATE {schema}.braidway_chunk SET worker = NULL
                     WHERE run_id = $1 AND worker = $2"
            ),
            format!(
                "UPDATE {schema}.braidway_key_group SET worker = NULL WHERE worker = $2
                 AND stage IN (SELECT id FROM {schema}.braidway_stage WHERE run_id = $1)"
            ),
            format!("DELETE FROM {schema}.braidway_worker WHERE run_id = $1 AND id = $2"),
        ] {
            tx.query(&sql).bind(run.0).bind(worker.0).execute().await?;
        }
        tx.commit().await
    }

    /// The processes of the other living workers that read the run's input, and have declined none
    /// of the splits with these rows.
    pub async fn other_readers(
        mut self,
        run: RunId,
        worker: WorkerId,
        splits: &[i64],
    ) -> Result<Vec<Process>, Error> {
        let dialect = self.dialect();
        let schema = &dialect.schema;
        let living = living(&dialect);
        let sql = format!(
            "SELECT p.engine_id, p.token FROM {living} AND w.reads AND w.id <> $2
             AND NOT EXISTS (SELECT 1 FROM {schema}.braidway_split WHERE {} AND NOT {})",
            dialect.is_among_numbers("id", "$3"),
            open_to("w.id"),
        );
        let query = self.query(&sql).bind(run.0).bind(worker.0);
        let rows = query.bind(to_json(&splits)).fetch().await?;
        let process = |(engine_id, token)| Process { engine_id, token };
        Ok(rows.into_iter().map(process).collect())
    }

    /// Each run that has a worker, with the id of each registered engine that works on it.
    pub async fn run_engines(mut self) -> Result<Vec<(RunId, String)>, Error> {
        let schema = self.dialect().schema;
        let sql = format!(
            "SELECT DISTINCT w.run_id, p.engine_id FROM {schema}.braidway_worker AS w
             JOIN {schema}.braidway_process AS p ON p.token = w.process"
        );
        let rows = self.query(&sql).fetch().await?;
        Ok(rows
            .into_iter()
            .map(|(run, engine)| (RunId(run), engine))
            .collect())
    }
}

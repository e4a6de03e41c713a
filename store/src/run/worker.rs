//! The calls that work on a run.
//!
//! A worker lives while it has a row and its process is registered. So the death of a process frees
//! all that its workers had claimed, without a write.

use super::RunId;
use crate::process::new_token;
use crate::{Error, Process, Session};

/// The living workers of the run `$1`, as the table `w`.
pub(super) const LIVING: &str = "{schema}.braidway_worker AS w
    JOIN {schema}.braidway_process AS p ON p.token = w.process WHERE w.run_id = $1";

/// The condition that no living worker has a split or chunk of the run `$1`.
pub(super) fn unclaimed() -> String {
    format!("(worker IS NULL OR worker NOT IN (SELECT w.id FROM {LIVING}))")
}

/// The condition that `worker` has not declined a split.
pub(super) fn open_to(worker: &str) -> String {
    format!("declined NOT LIKE '%,' || CAST({worker} AS bigint) || ',%'")
}

/// The id of one call's work on a run, or of a stage that takes permits for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WorkerId(pub(crate) i64);

impl WorkerId {
    /// One that no other worker has.
    pub fn random() -> Self {
        Self(new_token())
    }
}

impl Session<'_> {
    /// Registers a worker, which has the input if it `reads`, and forgets those that have died.
    pub async fn join_run(
        &mut self,
        run: RunId,
        worker: WorkerId,
        process: &Process,
        reads: bool,
    ) -> Result<(), Error> {
        let mut tx = self.begin().await?;
        if tx.lock_run(run).await?.is_some() {
            let forget = format!(
                "DELETE FROM {{schema}}.braidway_worker
                 WHERE run_id = $1 AND id NOT IN (SELECT w.id FROM {LIVING})"
            );
            tx.on_run(run, [&*forget]).await?;
            let sql = "INSERT INTO {schema}.braidway_worker (run_id, id, process, reads)
                       VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING";
            let query = tx.query(sql).bind(run.0).bind(worker.0);
            query.bind(process.token).bind(reads).execute().await?;
        }
        tx.commit().await
    }

    /// Gives back all that a worker has claimed, and forgets it.
    pub async fn leave_run(&mut self, run: RunId, worker: WorkerId) -> Result<(), Error> {
        let mut tx = self.begin().await?;
        tx.lock_run(run).await?;
        for sql in [
            "UPDATE {schema}.braidway_split SET worker = NULL WHERE run_id = $1 AND NOT ended AND worker = $2",
            "UPDATE {schema}.braidway_chunk SET worker = NULL WHERE run_id = $1 AND worker = $2",
            "DELETE FROM {schema}.braidway_worker WHERE run_id = $1 AND id = $2",
        ] {
            tx.query(sql).bind(run.0).bind(worker.0).execute().await?;
        }
        tx.commit().await
    }

    /// Whether a living worker other than this one reads the run's input.
    pub async fn has_other_reader(&mut self, run: RunId, worker: WorkerId) -> Result<bool, Error> {
        let sql = format!("SELECT 1 FROM {LIVING} AND w.reads AND w.id <> $2 LIMIT 1");
        let query = self.query(&sql).bind(run.0).bind(worker.0);
        Ok(!query.fetch::<(i32,)>().await?.is_empty())
    }

    /// Each run that has a worker, with the id of each registered engine that works on it.
    pub async fn run_engines(&mut self) -> Result<Vec<(RunId, String)>, Error> {
        let sql = "SELECT DISTINCT w.run_id, p.engine_id FROM {schema}.braidway_worker AS w
                   JOIN {schema}.braidway_process AS p ON p.token = w.process";
        let rows = self.query(sql).fetch().await?;
        Ok(rows
            .into_iter()
            .map(|(run, engine)| (RunId(run), engine))
            .collect())
    }
}

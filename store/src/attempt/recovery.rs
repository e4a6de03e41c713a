//! Recovering the attempts of processes that died.
//!
//! If somebody removes a process's row, only its id tells its jobs from those of River's clients.

use std::time::Duration;

use super::Attempts;
use crate::id::id_list;
use crate::job::fetch_jobs;
use crate::process::row::SIGNATURE;
use crate::{Death, Error, JobId, JobRow, Process, Settlement, Transition};

/// The most jobs that one call gives back.
const BATCH: i64 = 10_000;

/// The most ids that one look for unregistered owners gives.
const OWNERS: i64 = 1000;

/// What [`recover`](crate::Attempts::recover) achieved.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Recovery {
    /// The attempts that it ended.
    pub jobs: u64,
    /// Whether the process owns nothing more, and its row is gone.
    pub finished: bool,
}

impl Attempts<'_, '_> {
    /// Ends the attempts of a dead process as `decide` says, and forgets the process once it owns
    /// none. Locked rows are left for a later call, so this never waits for a frozen process.
    pub async fn recover(
        self,
        process: &Process,
        death: Death,
        decide: impl Fn(&JobRow) -> Settlement,
    ) -> Result<Recovery, Error> {
        let mut tx = self.session.begin().await?;
        let mut recovery = Recovery::default();
        if tx.processes().seize_process(process, death).await? {
            let jobs = tx.attempts().owned(process, &[]).await?;
            recovery.jobs = tx
                .attempts()
                .settle(&Vec::from_iter(jobs.iter().map(decide)))
                .await?;
            recovery.finished = tx.attempts().forget_process(process).await?;
        }
        if recovery.finished {
            tx.limits().delete_stray_permits().await?;
            tx.runs().dismiss_workers(process).await?;
        }
        tx.commit().await?;
        Ok(recovery)
    }

    /// The engine ids that own running jobs and have no row: `own`, and those that end as
    /// [`new_engine_id`](crate::new_engine_id)'s do. Any other may be a River client's.
    pub async fn unregistered_owners(self, own: &str) -> Result<Vec<String>, Error> {
        let dialect = self.dialect();
        let schema = &dialect.schema;
        let job_owner = dialect.owner();
        let sql = format!(
            "SELECT owner FROM (
                 SELECT DISTINCT {job_owner} AS owner FROM {schema}.river_job
                   WHERE state = 'running'
             ) AS owners
             WHERE (owner = $1 OR owner LIKE '%' || $2) AND NOT EXISTS (
                 SELECT 1 FROM {schema}.braidway_process WHERE engine_id = owner)
             LIMIT $3"
        );
        let mut reader = self.session.on_indexes().await?;
        let query = reader.query(&sql).bind(own).bind(SIGNATURE).bind(OWNERS);
        let owners: Vec<(String,)> = query.fetch().await?;
        Ok(owners.into_iter().map(|(owner,)| owner).collect())
    }

    /// Like [`Self::recover`], for an engine id that has no row. It does nothing if the id has one by
    /// now. If some jobs remain, so does a row that is dead, and they are recovered as any others.
    pub async fn recover_unregistered(
        self,
        engine_id: &str,
        decide: impl Fn(&JobRow) -> Settlement,
    ) -> Result<Recovery, Error> {
        let (stand_in, mut tx) = (Process::new(engine_id), self.session.begin().await?);
        let mut recovery = Recovery::default();
        if tx.processes().register(&stand_in, Duration::ZERO).await? {
            recovery = tx
                .attempts()
                .recover(&stand_in, Death::Certain, decide)
                .await?;
        }
        tx.commit().await?;
        Ok(recovery)
    }

    /// Gives back the jobs that `process` owns apart from `claimed`, such as those of a claim whose
    /// reply was lost. The caller must have no claim in flight. Returns how many there were.
    pub async fn release_strays(
        mut self,
        process: &Process,
        claimed: &[JobId],
    ) -> Result<u64, Error> {
        let strays = self.owned(process, claimed).await?;
        if strays.is_empty() {
            return Ok(0);
        }
        let release = |job| Settlement::new(job, Transition::Release);
        self.session
            .attempts()
            .settle(&Vec::from_iter(strays.iter().map(release)))
            .await
    }

    /// Gives back the jobs of a process that stays registered but works no more of them, and
    /// records that it serves nothing. Returns `false` if it still owns some, such as locked ones.
    pub async fn withdraw(self, process: &Process) -> Result<bool, Error> {
        let mut tx = self.session.begin().await?;
        tx.processes().advertise(process, &[], &[]).await?;
        tx.attempts().release_strays(process, &[]).await?;
        let owns = tx.attempts().owns_jobs(process).await?;
        tx.commit().await?;
        Ok(!owns)
    }

    async fn owned(&mut self, process: &Process, except: &[JobId]) -> Result<Vec<JobRow>, Error> {
        let dialect = self.dialect();
        let schema = &dialect.schema;
        let columns = dialect.job_columns();
        let job_owner = dialect.owner();
        let excepted = dialect.texts("$3");
        let skip_locked = dialect.skip_locked;
        let sql = format!(
            "SELECT {columns} FROM {schema}.river_job AS job
             WHERE state = 'running' AND {job_owner} = $1
                 AND id NOT IN (SELECT CAST(value AS bigint) FROM {excepted})
                 AND EXISTS (
                     SELECT 1 FROM {schema}.braidway_process WHERE engine_id = $1 AND token = $2)
             LIMIT $4 {skip_locked}"
        );
        let query = self
            .query(&sql)
            .bind(&process.engine_id)
            .bind(process.token);
        fetch_jobs(query.bind(id_list(except)).bind(BATCH)).await
    }

    async fn owns_jobs(&mut self, process: &Process) -> Result<bool, Error> {
        let dialect = self.dialect();
        let schema = &dialect.schema;
        let job_owner = dialect.owner();
        let sql = format!(
            "SELECT 1 FROM {schema}.river_job WHERE state = 'running' AND {job_owner} = $1 LIMIT 1"
        );
        let rows: Vec<(i32,)> = self.query(&sql).bind(&process.engine_id).fetch().await?;
        Ok(!rows.is_empty())
    }

    /// Deletes the row of a process, unless it owns a job.
    async fn forget_process(&mut self, process: &Process) -> Result<bool, Error> {
        let dialect = self.dialect();
        let schema = &dialect.schema;
        let job_owner = dialect.owner();
        let sql = format!(
            "DELETE FROM {schema}.braidway_process
             WHERE engine_id = $1 AND token = $2 AND NOT EXISTS (
                 SELECT 1 FROM {schema}.river_job WHERE state = 'running' AND {job_owner} = $1)"
        );
        let query = self
            .query(&sql)
            .bind(&process.engine_id)
            .bind(process.token);
        Ok(query.execute().await? == 1)
    }
}

//! Which starts of an engine exist, and the recovery of jobs from those that died.
//!
//! An engine id has at most one row, and a claim needs that row. So a running job whose last
//! claimant has a row belongs to that start, and the row outlives every job that the start held.
//! If somebody removes the row all the same, only the id tells its jobs from those of River's clients.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use crate::session::Link;
use crate::{Error, JobId, JobRow, Session, Settlement, Transition};

/// The most jobs that one call gives back.
const BATCH: i64 = 10_000;

/// The most ids that one look for unregistered owners gives.
const OWNERS: i64 = 1000;

/// Ends each id that an engine makes up, and none that a River client does.
const SIGNATURE: &str = "@braidway";

/// One start of an engine.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Process {
    /// The engine's id, which a later start may reuse.
    pub engine_id: String,
    /// What tells this start from the others.
    pub token: i64,
}

impl Process {
    /// A new start of the engine `engine_id`.
    pub fn new(engine_id: impl Into<String>) -> Self {
        Self {
            engine_id: engine_id.into(),
            token: new_token(),
        }
    }
}

/// A random number that is not negative.
pub(crate) fn new_token() -> i64 {
    (random() >> 1) as i64
}

/// The host, the time and a random number, so that people can tell where an attempt ran. It
/// ends with `@braidway`, which promises that it is registered for as long as it owns jobs.
pub fn new_engine_id() -> String {
    let host = gethostname::gethostname()
        .to_string_lossy()
        .replace('.', "_");
    let host = &host[..host.floor_char_boundary(50)];
    let time = jiff::Timestamp::now().strftime("%Y_%m_%dT%H_%M_%S_%6f");
    format!("{host}_{time}_{:08x}{SIGNATURE}", random() as u32)
}

/// `fastrand` may be seeded by the application; this hasher's keys come from the system.
fn random() -> u64 {
    RandomState::new().hash_one(())
}

/// A registered [`Process`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProcessRow {
    /// The start.
    pub process: Process,
    /// Whether it has failed to renew its lease in time. SQLite has no leases.
    pub lease_expired: bool,
}

/// The grounds for taking a process's jobs away.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Death {
    /// It has stopped, or its file lock was released.
    Certain,
    /// Its lease had expired. If it has renewed since, it keeps its jobs.
    Presumed,
}

/// What [`Session::recover`] achieved.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Recovery {
    /// The attempts that it ended.
    pub jobs: u64,
    /// Whether the process holds nothing more, and its row is gone.
    pub finished: bool,
}

impl Session<'_> {
    /// Registers `process`, or renews its lease. Returns `false` while another start has its id.
    pub async fn register(&mut self, process: &Process, lease: Duration) -> Result<bool, Error> {
        Ok(on_database!(&mut self.link, Link(link) => link.register(process, lease).await)?)
    }

    /// Lists the registered processes.
    pub async fn processes(&mut self) -> Result<Vec<ProcessRow>, Error> {
        let rows = on_database!(&mut self.link, Link(link) => link.processes().await)?;
        let row = |(engine_id, token, lease_expired)| ProcessRow {
            process: Process { engine_id, token },
            lease_expired,
        };
        Ok(rows.into_iter().map(row).collect())
    }

    /// Ends the attempts of a dead process as `decide` says, and forgets the process once it holds
    /// none. Locked rows are left for a later call, so this never waits for a frozen process.
    pub async fn recover(
        &mut self,
        process: &Process,
        death: Death,
        decide: impl Fn(&JobRow) -> Settlement,
    ) -> Result<Recovery, Error> {
        let mut tx = self.begin().await?;
        let mut recovery = Recovery::default();
        if on_database!(&mut tx.link, Link(link) => link.seize(process, death).await)? {
            let jobs = tx.owned(process, &[]).await?;
            recovery.jobs = tx.settle(&Vec::from_iter(jobs.iter().map(decide))).await?;
            recovery.finished =
                on_database!(&mut tx.link, Link(link) => link.forget(process).await)?;
        }
        if recovery.finished {
            tx.delete_stray_permits().await?;
            tx.dismiss_workers(process).await?;
        }
        tx.commit().await?;
        Ok(recovery)
    }

    /// The engine ids that own running jobs and have no row: `own`, and those that end as
    /// [`new_engine_id`]'s do. Any other may be a River client's.
    pub async fn unregistered_owners(&mut self, own: &str) -> Result<Vec<String>, Error> {
        let sql = "
            SELECT owner FROM (
                SELECT DISTINCT {owner} AS owner FROM {schema}.river_job WHERE state = 'running'
            ) AS owners
            WHERE (owner = $1 OR owner LIKE '%' || $2) AND NOT EXISTS (
                SELECT 1 FROM {schema}.braidway_process WHERE engine_id = owner)
            LIMIT $3";
        let mut reader = self.on_indexes().await?;
        let query = reader.phrased(sql).bind(own).bind(SIGNATURE).bind(OWNERS);
        let owners: Vec<(String,)> = query.fetch().await?;
        Ok(owners.into_iter().map(|(owner,)| owner).collect())
    }

    /// Like [`Self::recover`], for an engine id that has no row. It does nothing if the id has one by
    /// now. If some jobs remain, so does a row that is dead, and they are recovered as any others.
    pub async fn recover_unregistered(
        &mut self,
        engine_id: &str,
        decide: impl Fn(&JobRow) -> Settlement,
    ) -> Result<Recovery, Error> {
        let (stand_in, mut tx) = (Process::new(engine_id), self.begin().await?);
        let mut recovery = Recovery::default();
        if tx.register(&stand_in, Duration::ZERO).await? {
            recovery = tx.recover(&stand_in, Death::Certain, decide).await?;
        }
        tx.commit().await?;
        Ok(recovery)
    }

    /// Gives back the jobs that `process` owns but does not hold, such as those of a claim whose
    /// reply was lost. The caller must have no claim in flight. Returns how many there were.
    pub async fn release_strays(
        &mut self,
        process: &Process,
        held: &[JobId],
    ) -> Result<u64, Error> {
        let strays = self.owned(process, held).await?;
        if strays.is_empty() {
            return Ok(0);
        }
        let release = |job| Settlement::new(job, Transition::Release);
        self.settle(&Vec::from_iter(strays.iter().map(release)))
            .await
    }

    /// Gives back the jobs of a process that stays registered but works no more of them, and
    /// records that it serves nothing. Returns `false` if it still owns some, such as locked ones.
    pub async fn withdraw(&mut self, process: &Process) -> Result<bool, Error> {
        let mut tx = self.begin().await?;
        tx.advertise(process, &[], &[]).await?;
        tx.release_strays(process, &[]).await?;
        let owns = on_database!(&mut tx.link, Link(link) => link.owns_jobs(process).await)?;
        tx.commit().await?;
        Ok(!owns)
    }

    async fn owned(&mut self, process: &Process, except: &[JobId]) -> Result<Vec<JobRow>, Error> {
        let except: Vec<i64> = except.iter().map(|id| id.0).collect();
        Ok(on_database!(&mut self.link, Link(link) => link.owned(process, &except, BATCH).await)?)
    }
}

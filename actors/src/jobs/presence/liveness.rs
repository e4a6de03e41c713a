//! Shows that this process lives, and recovers the jobs of those that do not.
//!
//! It has a thread, a connection and an admission runtime of its own, so that neither job traffic
//! nor a blocked handler can make a living process look dead. Every process does this; it needs no
//! leader.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use braidway_store::{
    Death, JobRow, LockFile, LockState, Locks, Process, ProcessRow, Recovery, Settlement,
    Transition,
};
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use super::Resources;
use crate::Error;
use crate::jobs::database::Database;
use crate::jobs::health::{Deadline, Vitals};
use crate::jobs::outcome::rescue;
use crate::jobs::queue::Queues;

/// Renewals in one lease, so that several in a row can fail.
const RENEWALS: u32 = 5;

/// Looks at the other processes between two renewals.
const CHECKS: u32 = 3;

/// Looks in one lease for jobs whose owner has no row.
const SEARCHES: u32 = 3;

/// How soon to go on with a recovery that locked rows held up.
const RECHECK: Duration = Duration::from_millis(100);

/// How long leaving waits for locked rows, such as those of a transaction that is rolling back.
const LINGER: Duration = Duration::from_secs(1);

pub(super) struct Liveness {
    process: Arc<Process>,
    lease: Duration,
    jobs: Jobs,
    locks: Locks,
    database: Database,
    lock: Option<LockFile>,
    /// `None` while this process is not registered.
    renewed: Option<Instant>,
    contact: Option<Contact>,
    vitals: Vitals,
    next_round: Instant,
    /// The owners of running jobs that had no row at the latest search, and since when.
    unregistered: HashMap<String, Instant>,
    next_search: Instant,
}

/// Whether the process works jobs.
enum Jobs {
    Never,
    Worked(Queues),
    /// Its execution has ended. Nobody recovers the jobs of a living process, so it goes on giving
    /// back any that were locked, or that an abandoned claim takes late.
    Withdrawn {
        again: Instant,
    },
}

/// A stretch of time in which the database has answered without a gap.
#[derive(Clone, Copy)]
struct Contact {
    since: Instant,
    last: Instant,
}

impl Liveness {
    /// Recovers what dead processes left, and registers this one. It waits for its id only until
    /// `unwanted`.
    pub(super) async fn enter(
        resources: &Resources,
        unwanted: &CancellationToken,
    ) -> Result<Self, Error> {
        let locks = resources.store.locks();
        let mut liveness = Self {
            process: resources.process.clone(),
            lease: resources.lease,
            jobs: Jobs::Never,
            database: resources.database.clone(),
            lock: locks.lock(&resources.process)?,
            locks,
            renewed: None,
            contact: None,
            vitals: resources.vitals.clone(),
            next_round: Instant::now() + RECHECK,
            unregistered: HashMap::new(),
            next_search: Instant::now(),
        };
        match liveness.take_id(unwanted).await {
            Ok(()) => Ok(liveness),
            Err(error) => {
                liveness.locks.remove_lock(&liveness.process);
                Err(error)
            }
        }
    }

    /// An earlier start under our id may have died where we cannot see its lock. Then its lease has
    /// to run out first.
    async fn take_id(&mut self, unwanted: &CancellationToken) -> Result<(), Error> {
        // Once we have a row, whatever an earlier start left without one would pass for ours.
        self.search().await?;
        if self.unregistered.remove(&self.process.engine_id).is_some() {
            self.recover_unregistered(self.process.engine_id.clone())
                .await?;
        }
        let give_up = Instant::now() + 2 * self.lease;
        loop {
            let (others, _) = self.check().await?;
            if self.renew().await? {
                return Ok(());
            }
            let id = &self.process.engine_id;
            let rival = others.iter().find(|other| other.process.engine_id == *id);
            let alive = rival.is_some_and(|rival| {
                !rival.lease_expired && self.locks.lock_state(&rival.process) == LockState::Locked
            });
            if alive || unwanted.is_cancelled() || Instant::now() > give_up {
                return Err(Error::IdInUse(id.clone()));
            }
            sleep(self.check_interval()).await;
        }
    }

    /// Keeps the lease and watches the others until `done`. Fails only if our id has been taken.
    pub(super) async fn watch<T>(&mut self, done: impl Future<Output = T>) -> Result<T, Error> {
        let mut done = pin!(done);
        loop {
            tokio::select! {
                output = &mut done => return Ok(output),
                () = sleep_until(self.next_round) => {}
            }
            let pause = self.round().await?;
            self.next_round = Instant::now() + pause;
        }
    }

    /// Returns how soon the next is due. A failed call is in its evidence, and is made again then.
    async fn round(&mut self) -> Result<Duration, Error> {
        let due = self.vitals.epoch().is_none()
            || self.renewed.is_none_or(|renewed| {
                self.locks.has_leases() && renewed.elapsed() >= self.lease / RENEWALS
            });
        // Somebody who tidies up stale files may have removed ours.
        if self.lock.is_some()
            && self.locks.lock_state(&self.process) != LockState::Locked
            && let Ok(Some(lock)) = self.locks.lock(&self.process)
        {
            self.lock = Some(lock);
        }
        if due && matches!(self.renew().await, Ok(false)) {
            return Err(Error::IdInUse(self.process.engine_id.clone()));
        }
        if matches!(self.jobs, Jobs::Withdrawn { again } if again <= Instant::now()) {
            let _ = self.withdraw().await;
        }
        if matches!(self.jobs, Jobs::Worked(_)) && self.next_search <= Instant::now() {
            let _ = self.check_unregistered().await;
        }
        Ok(match self.check().await {
            Ok((rows, _)) if !self.is_among(&rows) => {
                // Taken for dead. Without a row this process could claim nothing.
                self.renewed = None;
                self.vitals
                    .note_lease(Some(Deadline::after(Duration::ZERO)));
                self.check_interval().min(RECHECK)
            }
            Ok((_, Recovered::NotAll)) => self.check_interval().min(RECHECK),
            Ok((_, Recovered::All)) | Err(_) => self.check_interval(),
        })
    }

    /// Makes ready for an execution's first claim: the dead are recovered, and this process has its
    /// row and no job.
    pub(super) async fn prepare(&mut self, queues: Queues) -> Result<(), Error> {
        if matches!(self.jobs, Jobs::Withdrawn { .. }) {
            self.withdraw().await?;
        }
        let (rows, _) = self.check().await?;
        if !self.is_among(&rows) && !self.renew().await? {
            return Err(Error::IdInUse(self.process.engine_id.clone()));
        }
        self.jobs = Jobs::Worked(queues);
        Ok(())
    }

    /// Gives back the jobs of an execution that has ended, and stops advertising its queues. The
    /// process stays registered, and later rounds do what this could not.
    pub(super) async fn withdraw(&mut self) -> Result<(), Error> {
        let (process, now) = (self.process.clone(), Instant::now());
        self.jobs = Jobs::Withdrawn { again: now };
        let withdraw = self
            .database
            .write("process.withdraw", async move |session| {
                session.attempts().withdraw(&process).await
            });
        if withdraw.await? {
            let again = now + self.lease;
            self.jobs = Jobs::Withdrawn { again };
        }
        Ok(())
    }

    /// Gives back whatever this process still owns, and unregisters it. If that fails, its lock is
    /// released all the same, and others recover it.
    pub(super) async fn leave(self) -> Result<(), Error> {
        let release = |job: &JobRow| Settlement::new(job, Transition::Release);
        let give_up = Instant::now() + LINGER;
        let left = loop {
            match self.recover(&self.process, Death::Certain, release).await {
                Ok(false) if Instant::now() < give_up => sleep(RECHECK).await,
                left => break left,
            }
        };
        drop(self.lock);
        left.map(drop)
    }

    fn is_among(&self, rows: &[ProcessRow]) -> bool {
        rows.iter().any(|row| row.process == *self.process)
    }

    fn check_interval(&self) -> Duration {
        self.lease / (RENEWALS * CHECKS)
    }

    async fn renew(&mut self) -> Result<bool, Error> {
        let (process, lease, asked) = (self.process.clone(), self.lease, Instant::now());
        let ends = self.locks.has_leases().then(|| Deadline::after(lease));
        let renew = self.database.write("process.renew", async move |session| {
            session.processes().register(&process, lease).await
        });
        let renewed = renew.await;
        self.vitals.note_call(&renewed);
        let renewed = renewed?;
        self.renewed = Some(asked);
        if renewed && self.vitals.note_lease(ends) {
            self.wake_all();
        }
        Ok(renewed)
    }

    /// Lists the processes, and recovers the dead among them.
    async fn check(&mut self) -> Result<(Vec<ProcessRow>, Recovered), Error> {
        let list =
            async |session: &mut braidway_store::Session<'_>| session.processes().list().await;
        let listed = self.database.read("process.list", list).await;
        self.vitals.note_call(&listed);
        let connected_for = self.note_contact(listed.is_ok());
        let rows = listed?;

        let mut recovered = Recovered::All;
        for row in rows.iter().filter(|row| row.process != *self.process) {
            let lock = self.locks.lock_state(&row.process);
            if let Some(death) = verdict(lock, row.lease_expired, connected_for >= self.lease)
                && !self.recover(&row.process, death, rescue).await?
            {
                recovered = Recovered::NotAll;
            }
        }
        Ok((rows, recovered))
    }

    /// Recovers the owners that have had no row for a whole lease, in which a living one would have
    /// registered again. As with an expired lease, that needs a witness who was connected throughout.
    async fn check_unregistered(&mut self) -> Result<(), Error> {
        self.search().await?;
        let Some(contact) = self.unbroken_contact(Instant::now()) else {
            return Ok(());
        };
        for (owner, &since) in &self.unregistered {
            if since.max(contact.since).elapsed() >= self.lease && *owner != self.process.engine_id
            {
                self.recover_unregistered(owner.clone()).await?;
            }
        }
        Ok(())
    }

    async fn search(&mut self) -> Result<(), Error> {
        let process = self.process.clone();
        let search = self.database.read("process.search", async move |session| {
            session
                .attempts()
                .unregistered_owners(&process.engine_id)
                .await
        });
        let (owners, now) = (search.await, Instant::now());
        self.next_search = now + self.lease / SEARCHES;
        let dated = |owner| {
            let since = self.unregistered.get(&owner).copied();
            (owner, since.unwrap_or(now))
        };
        self.unregistered = owners?.into_iter().map(dated).collect();
        Ok(())
    }

    async fn recover_unregistered(&self, engine_id: String) -> Result<(), Error> {
        let dead = engine_id.clone();
        let recover = self
            .database
            .write("process.recover", async move |session| {
                session.attempts().recover_unregistered(&dead, rescue).await
            });
        self.announce(&engine_id, recover.await?);
        Ok(())
    }

    fn unbroken_contact(&self, now: Instant) -> Option<Contact> {
        self.contact
            .filter(|contact| now - contact.last < self.lease / 2)
    }

    /// Returns for how long the database has answered without a gap.
    fn note_contact(&mut self, answered: bool) -> Duration {
        let now = Instant::now();
        let unbroken = self.unbroken_contact(now);
        let since = unbroken.map_or(now, |contact| contact.since);
        self.contact = answered.then_some(Contact { since, last: now });
        now - since
    }

    /// Returns whether the process is gone for good.
    async fn recover(
        &self,
        process: &Process,
        death: Death,
        decide: fn(&JobRow) -> Settlement,
    ) -> Result<bool, Error> {
        let dead = process.clone();
        let recover = self
            .database
            .write("process.recover", async move |session| {
                session.attempts().recover(&dead, death, decide).await
            });
        let recovery = recover.await?;
        self.announce(&process.engine_id, recovery);
        if recovery.finished {
            self.locks.remove_lock(process);
        }
        Ok(recovery.finished)
    }

    fn announce(&self, engine: &str, Recovery { jobs, .. }: Recovery) {
        if jobs > 0 {
            tracing::info!(engine, jobs, "recovered jobs");
            self.wake_all();
        }
    }

    fn wake_all(&self) {
        if let Jobs::Worked(queues) = &self.jobs {
            queues.wake_all();
        }
    }
}

enum Recovered {
    All,
    NotAll,
}

/// An expired lease counts only with a witness who was itself connected for a whole lease. After an
/// outage every lease has expired, and the first to reconnect must not rob the others.
fn verdict(lock: LockState, lease_expired: bool, witnessed: bool) -> Option<Death> {
    match lock {
        LockState::Released => Some(Death::Certain),
        LockState::Locked | LockState::Unknown => {
            (lease_expired && witnessed).then_some(Death::Presumed)
        }
    }
}

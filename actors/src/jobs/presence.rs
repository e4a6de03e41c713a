//! An engine's one registration as a living process, which its jobs and pipelines share.
//!
//! It lasts from the first handle to the last. A registrar never has two at once: it begins another
//! only when the thread of the one before has unregistered.

use std::fmt;
use std::sync::{Arc, Weak};
use std::time::Duration;

use braidway_store::{Access, Process, Store};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, watch};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::gate::Gate;
use super::health::Vitals;
use super::liveness::Liveness;
use super::threads::{Start, live, spawn, vanished};
use crate::Error;

/// A process that is registered and kept alive, so that work can be claimed in its name.
///
/// Clones are cheap, and are the same process. Dropping the last begins to unregister it, without
/// waiting. A process that others have taken for dead registers again, under the same token.
#[derive(Clone)]
pub struct Presence(pub(super) Arc<Shared>);

pub(super) struct Shared {
    pub(super) process: Arc<Process>,
    pub(super) store: Store,
    pub(super) gate: Gate,
    pub(super) lease: Duration,
    pub(super) vitals: Vitals,
    /// One permit, since two executions would take each other's jobs for strays.
    seat: Arc<Semaphore>,
    starts: mpsc::Sender<Start>,
    phase: watch::Receiver<Phase>,
    _wanted: DropGuard,
}

/// How far the liveness thread has come.
#[derive(Clone, Debug)]
pub(super) enum Phase {
    Entering,
    Present,
    /// It unregisters once its execution, if it has one, has drained.
    Failed(Error),
    /// While there is a handle, only a failure leads here.
    Gone(Result<(), Error>),
}

impl Phase {
    fn failure(&self) -> Option<Error> {
        match self {
            Self::Failed(error) | Self::Gone(Err(error)) => Some(error.clone()),
            Self::Entering | Self::Present | Self::Gone(Ok(())) => None,
        }
    }
}

impl Presence {
    /// The process that is registered.
    pub fn process(&self) -> &Process {
        &self.0.process
    }

    /// Waits until the process can no longer be kept alive, because another has taken its id or the
    /// liveness thread has panicked. An outage is no failure. It is cancel safe.
    pub async fn failed(&self) -> Error {
        let mut phase = self.0.phase.clone();
        let failed = phase.wait_for(|phase| phase.failure().is_some()).await;
        let failure = failed.ok().and_then(|phase| phase.failure());
        failure.unwrap_or_else(vanished)
    }

    /// Drops this handle and, if it was the last, waits until the process's row and lock file are
    /// gone. If the database does not allow that, the lock is released, and others remove both.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future drops the handle, and unregistering goes on.
    pub async fn leave(self) {
        let phase = self.0.phase.clone();
        if self.release() {
            gone(phase).await;
        }
    }

    /// Drops this handle, and returns whether it was the last.
    pub(super) fn release(self) -> bool {
        Arc::into_inner(self.0).is_some()
    }

    /// The right to be its one execution.
    pub(super) fn take_seat(&self) -> Result<OwnedSemaphorePermit, Error> {
        let seat = self.0.seat.clone().try_acquire_owned();
        seat.map_err(|_| Error::IdInUse(self.process().engine_id.clone()))
    }

    /// Hands an execution to the liveness thread.
    pub(super) async fn host(start: Start) -> Result<(), Error> {
        let starts = start.presence.0.starts.clone();
        match starts.send(start).await {
            Ok(()) => Ok(()),
            Err(refused) => Err(refused.0.presence.failed().await),
        }
    }

    fn begin(store: &Store, engine_id: &str, lease: Duration) -> Result<Self, Error> {
        let (process, gate) = (Arc::new(Process::new(engine_id)), Gate::new(store));
        let (vitals, unwanted) = (Vitals::default(), CancellationToken::new());
        let ((starts, started), (report, phase)) =
            (mpsc::channel(1), watch::channel(Phase::Entering));
        let shared = Shared {
            process: process.clone(),
            store: store.clone(),
            gate: gate.clone(),
            lease,
            vitals: vitals.clone(),
            seat: Arc::new(Semaphore::new(1)),
            starts,
            phase,
            _wanted: unwanted.clone().drop_guard(),
        };
        let progress = report.clone();
        spawn(
            "liveness",
            move || async move {
                let liveness = Liveness::enter(&gate, process, lease, vitals, &unwanted).await?;
                live(liveness, started, &progress).await
            },
            move |ended| drop(report.send_replace(Phase::Gone(ended))),
        )?;
        Ok(Self(Arc::new(shared)))
    }

    async fn entered(self) -> Result<Self, Error> {
        let mut phase = self.0.phase.clone();
        let entered = phase.wait_for(|phase| !matches!(phase, Phase::Entering));
        let failure = entered.await.map_err(|_| vanished())?.failure();
        failure.map_or(Ok(self), Err)
    }
}

impl fmt::Debug for Presence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Presence").field(self.process()).finish()
    }
}

/// Gives out the [`Presence`] of one engine id. By itself it keeps no thread, connection or row.
pub struct Registrar {
    store: Store,
    engine_id: String,
    lease: Duration,
    latest: Mutex<Option<(Weak<Shared>, watch::Receiver<Phase>)>>,
}

enum Found {
    Living(Presence),
    Leaving(watch::Receiver<Phase>),
}

impl Registrar {
    /// On PostgreSQL, `lease` is how long a silent process keeps what it has claimed.
    pub fn new(store: &Store, engine_id: impl Into<String>, lease: Duration) -> Self {
        Self {
            store: store.clone(),
            engine_id: engine_id.into(),
            lease,
            latest: Mutex::default(),
        }
    }

    /// Gives the presence that lives, or else recovers dead processes and registers a new one. It
    /// first waits for one that has failed, or has lost its last handle, to unregister.
    ///
    /// It fails with [`Error::IdInUse`] if a living process of another registrar has the id.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future is like dropping the handle that it would have given.
    pub async fn presence(&self) -> Result<Presence, Error> {
        // Registering would wait in vain for SQLite's writer if the caller has it. This says so.
        if self.store.is_used_by_caller() && !self.store.locks().has_leases() {
            let store = self.store.admitted_by_caller();
            drop(store.session(Access::Write).await?);
        }
        loop {
            match self.find_or_begin()? {
                Found::Living(presence) => return presence.entered().await,
                Found::Leaving(phase) => gone(phase).await,
            }
        }
    }

    fn find_or_begin(&self) -> Result<Found, Error> {
        let mut latest = self.latest.lock();
        if let Some((shared, phase)) = &*latest {
            let has_thread = phase.has_changed().is_ok();
            let now = phase.borrow().clone();
            match now {
                Phase::Gone(_) => {}
                _ if !has_thread => {}
                Phase::Failed(_) => return Ok(Found::Leaving(phase.clone())),
                Phase::Entering | Phase::Present => {
                    let living = shared.upgrade().map(Presence).map(Found::Living);
                    return Ok(living.unwrap_or_else(|| Found::Leaving(phase.clone())));
                }
            }
        }
        let presence = Presence::begin(&self.store, &self.engine_id, self.lease)?;
        *latest = Some((Arc::downgrade(&presence.0), presence.0.phase.clone()));
        Ok(Found::Living(presence))
    }
}

impl fmt::Debug for Registrar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Registrar").field(&self.engine_id).finish()
    }
}

/// Waits for the end of the liveness thread.
async fn gone(mut phase: watch::Receiver<Phase>) {
    let _ = phase.wait_for(|now| matches!(now, Phase::Gone(_))).await;
}

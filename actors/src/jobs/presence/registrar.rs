//! Begins presences, and never has two at once: it begins another only when the thread of the one
//! before has unregistered.

use std::fmt;
use std::sync::{Arc, Weak};
use std::time::Duration;

use braidway_store::{Access, Process, Store};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, mpsc, watch};
use tokio_util::sync::CancellationToken;

use super::thread::live;
use super::{Phase, Presence, Resources, Shared, gone};
use crate::Error;
use crate::jobs::database::{DEADLINE, Database};
use crate::jobs::health::Vitals;
use crate::jobs::threads::{spawn, vanished};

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
                Found::Living(presence) => return entered(presence).await,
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
        let presence = self.begin()?;
        *latest = Some((Arc::downgrade(&presence.0), presence.0.phase.clone()));
        Ok(Found::Living(presence))
    }

    fn begin(&self) -> Result<Presence, Error> {
        // With a lease to keep, a call that hangs must leave time for another.
        let deadline = match self.store.locks().has_leases() {
            true => self.lease / 3,
            false => DEADLINE,
        };
        let resources = Resources {
            process: Arc::new(Process::new(&*self.engine_id)),
            lease: self.lease,
            vitals: Vitals::default(),
            store: self.store.clone(),
            database: Database::new(&self.store, "liveness", 1, deadline)?,
        };
        let (requests, requested) = mpsc::channel(1);
        let (phase, unwanted) = (
            watch::Sender::new(Phase::Entering),
            CancellationToken::new(),
        );
        let shared = Shared {
            resources: resources.clone(),
            executions: Arc::new(Semaphore::new(1)),
            requests,
            phase: phase.subscribe(),
            _wanted: unwanted.clone().drop_guard(),
        };
        let end = phase.clone();
        spawn(
            "liveness",
            move || live(resources, unwanted, requested, phase),
            move |ended| drop(end.send_replace(Phase::Gone(ended))),
        )?;
        Ok(Presence(Arc::new(shared)))
    }
}

/// Waits until the process is registered, or has failed to.
async fn entered(presence: Presence) -> Result<Presence, Error> {
    let mut phase = presence.0.phase.clone();
    let entered = phase.wait_for(|phase| !matches!(phase, Phase::Entering));
    let failure = entered.await.map_err(|_| vanished())?.failure();
    failure.map_or(Ok(presence), Err)
}

impl fmt::Debug for Registrar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Registrar").field(&self.engine_id).finish()
    }
}

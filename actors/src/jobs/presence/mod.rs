//! An engine's one registration as a living process, which its jobs and pipelines share.
//!
//! It lasts from the first handle to the last. A [`Registrar`] begins it, and its [`thread`] keeps up
//! its [`liveness`] and runs its executions.

mod liveness;
mod registrar;
mod thread;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use braidway_store::{Process, Store};
use futures_util::future::LocalBoxFuture;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, watch};
use tokio_util::sync::{CancellationToken, DropGuard};

pub use self::registrar::Registrar;
use super::database::Database;
use super::health::Vitals;
use super::queue::Queues;
use super::threads::vanished;
use crate::Error;

/// A process that is registered and kept alive, so that work can be claimed in its name.
///
/// Clones are cheap, and are the same process. Dropping the last begins to unregister it, without
/// waiting. A process that others have taken for dead registers again, under the same token.
#[derive(Clone)]
pub struct Presence(Arc<Shared>);

struct Shared {
    resources: Resources,
    /// One permit, since two executions would take each other's jobs for strays.
    executions: Arc<Semaphore>,
    requests: mpsc::Sender<Request>,
    phase: watch::Receiver<Phase>,
    _wanted: DropGuard,
}

/// What a presence shares with its thread and its executions. It keeps no presence alive.
#[derive(Clone, Debug)]
pub(super) struct Resources {
    pub(super) process: Arc<Process>,
    pub(super) lease: Duration,
    pub(super) vitals: Vitals,
    /// The application's.
    pub(super) store: Store,
    /// Its connection is for liveness alone. Others make a [sibling](Database::sibling).
    pub(super) database: Database,
}

/// An execution, as the liveness thread sees it.
pub(super) struct Work {
    /// Woken when jobs have been recovered, or the lease is regained.
    pub(super) queues: Queues,
    /// Fired if liveness fails.
    pub(super) cancel: CancellationToken,
    /// Called on the liveness thread, once the dead have been recovered.
    pub(super) run: Box<dyn FnOnce() -> LocalBoxFuture<'static, Result<(), Error>> + Send>,
}

/// The right to be a presence's one execution, and the duty to report how that ended.
pub(super) struct Reservation {
    permit: OwnedSemaphorePermit,
    pub(super) ended: watch::Sender<Option<Result<(), Error>>>,
}

impl Reservation {
    fn end(self, result: Result<(), Error>) {
        // First, so that whoever hears of the end can start again.
        drop(self.permit);
        self.ended.send_replace(Some(result));
    }
}

/// Asks the liveness thread to run an execution.
struct Request {
    presence: Presence,
    reservation: Reservation,
    work: Work,
}

/// How far the liveness thread has come.
#[derive(Clone, Debug)]
enum Phase {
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
        &self.0.resources.process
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
    fn release(self) -> bool {
        Arc::into_inner(self.0).is_some()
    }

    pub(super) fn resources(&self) -> &Resources {
        &self.0.resources
    }

    pub(super) fn reserve(&self) -> Result<Reservation, Error> {
        let permit = self.0.executions.clone().try_acquire_owned();
        Ok(Reservation {
            permit: permit.map_err(|_| Error::IdInUse(self.process().engine_id.clone()))?,
            ended: watch::Sender::new(None),
        })
    }

    /// Hands an execution to the liveness thread, which keeps this handle until that has ended.
    pub(super) async fn run(self, reservation: Reservation, work: Work) -> Result<(), Error> {
        let requests = self.0.requests.clone();
        let request = Request {
            presence: self,
            reservation,
            work,
        };
        match requests.send(request).await {
            Ok(()) => Ok(()),
            Err(refused) => Err(refused.0.presence.failed().await),
        }
    }
}

impl fmt::Debug for Presence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Presence").field(self.process()).finish()
    }
}

/// Waits for the end of the liveness thread.
async fn gone(mut phase: watch::Receiver<Phase>) {
    let _ = phase.wait_for(|now| matches!(now, Phase::Gone(_))).await;
}

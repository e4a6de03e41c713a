//! The life of one accepted operation: resolved once, then released once.
//!
//! The producer, each guard and each child keep it live, and whichever leaves last releases it. Its
//! lock is taken inside the runtime's or the inbox's, never around them. Events are queued under
//! that lock, which keeps them in order.

use std::{
    fmt,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, atomic::Ordering::Relaxed},
};

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;

use crate::{
    Cancellation, Cause, Error, Event, Lease, Observer, Outcome, Phase, Reason, Snapshot,
    capacity::Slot,
    error::cause,
    identity::{Identity, Kinship},
    inbox::Custody,
};

pub(crate) struct Operation<T> {
    pub(crate) identity: Arc<Identity>,
    pub(crate) cancellation: Cancellation,
    pub(crate) custody: Custody<T>,
    /// Notified on publication and on release.
    pub(crate) changed: Notify,
    observer: Option<Observer>,
    state: Mutex<State<T>>,
}

struct State<T> {
    /// The producer, the guards and the children.
    holders: usize,
    /// Taken by whoever leaves last, after which nothing may hold the operation again.
    claims: Option<Claims>,
    outcome: Option<Arc<Outcome<T>>>,
    /// What failed after publication.
    late_errors: Vec<Cause>,
    released: bool,
}

/// What release gives back.
pub(crate) struct Claims {
    pub(crate) lease: Option<Box<dyn Send>>,
    pub(crate) slot: Slot,
    pub(crate) kinship: Option<Kinship>,
}

/// What keeps an operation live.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Holder {
    Producer,
    Guard,
    Child,
}

/// An operation without its value type, which guards and children have no use for.
pub(crate) trait Held: Send + Sync + fmt::Debug {
    fn identity(&self) -> &Arc<Identity>;
    fn cancellation(&self) -> &Cancellation;
    /// Fails as `add_child` would.
    fn check_live(&self) -> Result<(), Error>;
    fn add_child(&self) -> Result<(), Error>;
    fn leave(&self, holder: Holder);
}

impl<T> Operation<T> {
    pub(crate) fn new(
        identity: Arc<Identity>,
        cancellation: Cancellation,
        custody: Custody<T>,
        observer: Option<Observer>,
        claims: Claims,
    ) -> Arc<Self> {
        let state = Mutex::new(State {
            holders: 1,
            claims: Some(claims),
            outcome: None,
            late_errors: Vec::new(),
            released: false,
        });
        let operation = Self {
            identity,
            cancellation,
            custody,
            changed: Notify::new(),
            observer,
            state,
        };
        if let Some(observer) = &operation.observer {
            operation.offer(Phase::Admitted, &operation.state.lock());
            observer.wake();
        }
        Arc::new(operation)
    }

    pub(crate) fn snapshot(&self) -> Snapshot<T> {
        let state = self.state.lock();
        Snapshot {
            identity: Arc::clone(&self.identity),
            outcome: state.outcome.clone(),
            late_errors: state.late_errors.clone(),
            source: self.identity.root().source.get().copied(),
            released: state.released,
        }
    }

    pub(crate) fn is_released(&self) -> bool {
        self.state.lock().released
    }

    pub(crate) fn publish(&self, outcome: Outcome<T>) -> Result<(), Error> {
        let mut state = self.state.lock();
        if state.outcome.is_some() {
            let pending = !state.released;
            // Before `outcome`, whose destructor is user code.
            drop(state);
            return Err(Error::new(Reason::OutcomeSettled).about(&self.identity, pending));
        }
        state.outcome = Some(Arc::new(outcome));
        self.offer(Phase::Resolved, &state);
        drop(state);
        self.wake();
        Ok(())
    }

    /// Records the producer's own failure, as the primary error unless it comes too late for that.
    pub(crate) fn fail(&self, error: Error) {
        let error = cause(error);
        let outcome = Outcome {
            primary: Some(Arc::clone(&error)),
            ..Outcome::empty()
        };
        if self.publish(outcome).is_err() {
            self.state.lock().late_errors.push(error);
        }
    }

    /// Keeps `lease` until release.
    pub(crate) fn keep<R: Send + Sync + 'static>(&self, lease: Lease<R>) {
        self.identity.source.get_or_init(|| lease.source());
        let mut state = self.state.lock();
        let claims = state.claims.as_mut().expect("the producer holds it");
        claims.lease = Some(Box::new(lease));
    }

    pub(crate) fn add_guard(&self) -> Result<(), Error> {
        let mut state = self.state.lock();
        let error = if state.holders == 0 {
            Error::explained(
                Reason::AuthorityReleased,
                "take a guard before the producer returns",
            )
        } else if self.identity.guards.load(Relaxed) == self.identity.runtime.options.max_holds {
            Error::explained(
                Reason::LimitExceeded,
                "release a guard or raise `max_holds`",
            )
        } else {
            state.holders += 1;
            self.identity.guards.fetch_add(1, Relaxed);
            return Ok(());
        };
        Err(error.about(&self.identity, state.holders > 0))
    }

    fn lock_as_parent(&self) -> Result<MutexGuard<'_, State<T>>, Error> {
        Some(self.state.lock())
            .filter(|state| state.holders > 0)
            .ok_or_else(|| Error::explained(Reason::Closed, "the parent's work has ended"))
    }

    fn release(&self, mut claims: Claims) {
        // A lease that outlived its owner drops the instance, and that is user code.
        let returned = catch_unwind(AssertUnwindSafe(|| drop(claims.lease.take())));
        let failure = returned
            .err()
            .map(|payload| cause(Error::panicked(&*payload).about(&self.identity, false)));
        if let Some(kinship) = &mut claims.kinship {
            kinship.make_room();
        }
        claims.slot.give_back(|| {
            let mut state = self.state.lock();
            state.late_errors.extend(failure);
            state.released = true;
            self.offer(Phase::Released, &state);
        });
        self.custody.released();
        self.wake();
        // Last, so that no parent is released before its child.
        drop(claims.kinship);
    }

    fn offer(&self, phase: Phase, state: &State<T>) {
        if let Some(observer) = &self.observer {
            let failed =
                |outcome: &Outcome<T>| outcome.primary.is_some() || outcome.cleanup.is_some();
            let failed =
                state.outcome.as_deref().is_some_and(failed) || !state.late_errors.is_empty();
            observer.offer(Event {
                label: self.identity.label,
                phase,
                failed,
            });
        }
    }

    fn wake(&self) {
        self.changed.notify_waiters();
        if let Some(observer) = &self.observer {
            observer.wake();
        }
    }
}

impl<T: Send + Sync> Held for Operation<T> {
    fn identity(&self) -> &Arc<Identity> {
        &self.identity
    }

    fn cancellation(&self) -> &Cancellation {
        &self.cancellation
    }

    fn check_live(&self) -> Result<(), Error> {
        self.lock_as_parent().map(drop)
    }

    fn add_child(&self) -> Result<(), Error> {
        self.lock_as_parent().map(|mut state| state.holders += 1)
    }

    fn leave(&self, holder: Holder) {
        let mut state = self.state.lock();
        if holder == Holder::Guard {
            self.identity.guards.fetch_sub(1, Relaxed);
        }
        state.holders -= 1;
        let last = state.holders == 0;
        let Some(claims) = state.claims.take_if(|_| last) else {
            return;
        };
        if state.outcome.is_none() {
            let missing = Error::new(Reason::MissingOutcome)
                .about(&self.identity, false)
                .caused_by(self.cancellation.error().map(cause));
            state.outcome = Some(Arc::new(Outcome::error(missing)));
            self.offer(Phase::Resolved, &state);
        }
        drop(state);
        self.release(claims);
    }
}

impl<T> fmt::Debug for Operation<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.snapshot().fmt(f)
    }
}

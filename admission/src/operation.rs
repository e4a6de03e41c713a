//! The life of one accepted operation: resolved once, then released once.
//!
//! The producer, each guard and each child have a reference to it, and whichever leaves last
//! releases it. Its lock is taken inside the registry's, never around it. Events are queued under
//! that lock, which keeps them in order.

use std::{fmt, sync::Arc};

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;

use crate::{
    Cancellation, Cause, Error, Event, Lease, Observer, Outcome, Phase, Reason, Snapshot,
    error::cause,
    family::{AnyOperation, ParentLink},
    identity::Identity,
    panic::catch_panic_in,
    records::Custody,
    registry::Registration,
};

pub(crate) struct Operation<T> {
    pub(crate) identity: Arc<Identity>,
    pub(crate) cancellation: Cancellation,
    pub(crate) custody: Custody<Self>,
    /// Notified on publication and on release.
    pub(crate) changed: Notify,
    observer: Option<Observer>,
    state: Mutex<State<T>>,
}

struct State<T> {
    /// The producer, the guards and the children.
    references: usize,
    /// Given back by whoever leaves last, after which no reference is given out again.
    taken: Option<Taken>,
    outcome: Option<Arc<Outcome<T>>>,
    /// What failed after publication.
    late_errors: Vec<Cause>,
    released: bool,
}

/// What release gives back.
pub(crate) struct Taken {
    pub(crate) lease: Option<Box<dyn Send>>,
    pub(crate) registration: Registration,
    pub(crate) parent: Option<ParentLink>,
}

impl<T> Operation<T> {
    pub(crate) fn new(
        identity: Arc<Identity>,
        cancellation: Cancellation,
        custody: Custody<Self>,
        observer: Option<Observer>,
        taken: Taken,
    ) -> Arc<Self> {
        let state = Mutex::new(State {
            references: 1,
            taken: Some(taken),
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
            operation.report(Phase::Admitted, &operation.state.lock());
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
        self.report(Phase::Resolved, &state);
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
        let taken = state.taken.as_mut().expect("the producer has a reference");
        taken.lease = Some(Box::new(lease));
    }

    pub(crate) fn add_guard(&self) -> Result<(), Error> {
        let mut state = self.state.lock();
        if state.references == 0 {
            let detail = "take a guard before the producer returns";
            let ended = Error::explained(Reason::AuthorityReleased, detail);
            return Err(ended.about(&self.identity, false));
        }
        let counted = self.identity.add_guard();
        counted.map_err(|error| error.about(&self.identity, true))?;
        state.references += 1;
        Ok(())
    }

    fn lock_as_parent(&self) -> Result<MutexGuard<'_, State<T>>, Error> {
        Some(self.state.lock())
            .filter(|state| state.references > 0)
            .ok_or_else(|| Error::explained(Reason::Closed, "the parent's work has ended"))
    }

    fn release(&self, mut taken: Taken) {
        // A lease that outlived its owner drops the instance, and that is user code.
        let panic = catch_panic_in(|| drop(taken.lease.take())).err();
        let failure = panic.map(|panic| cause(panic.about(&self.identity, false)));
        if let Some(parent) = &mut taken.parent {
            parent.make_room();
        }
        taken.registration.release(|| {
            let mut state = self.state.lock();
            state.late_errors.extend(failure);
            state.released = true;
            self.report(Phase::Released, &state);
        });
        self.custody.released();
        self.wake();
        // Last, so that no parent is released before its child.
        drop(taken.parent);
    }

    fn report(&self, phase: Phase, state: &State<T>) {
        if let Some(observer) = &self.observer {
            let failed =
                |outcome: &Outcome<T>| outcome.primary.is_some() || outcome.cleanup.is_some();
            let failed =
                state.outcome.as_deref().is_some_and(failed) || !state.late_errors.is_empty();
            observer.push(Event {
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

impl<T: Send + Sync> AnyOperation for Operation<T> {
    fn identity(&self) -> &Arc<Identity> {
        &self.identity
    }

    fn cancellation(&self) -> &Cancellation {
        &self.cancellation
    }

    fn check_live(&self) -> Result<(), Error> {
        self.lock_as_parent().map(drop)
    }

    fn join(&self) -> Result<(), Error> {
        self.lock_as_parent().map(|mut state| state.references += 1)
    }

    fn leave(&self) {
        let mut state = self.state.lock();
        state.references -= 1;
        let last = state.references == 0;
        let Some(taken) = state.taken.take_if(|_| last) else {
            return;
        };
        if state.outcome.is_none() {
            let missing = Error::new(Reason::MissingOutcome)
                .about(&self.identity, false)
                .caused_by(self.cancellation.error().map(cause));
            state.outcome = Some(Arc::new(Outcome::error(missing)));
            self.report(Phase::Resolved, &state);
        }
        drop(state);
        self.release(taken);
    }
}

impl<T> fmt::Debug for Operation<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.snapshot().fmt(f)
    }
}

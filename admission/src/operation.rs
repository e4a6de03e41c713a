//! The life of one accepted operation: resolved once, then released once.
//!
//! The producer and each guard keep it live, and whichever leaves last releases it. Its lock is
//! taken inside the runtime's or the inbox's, never around them.

use std::{fmt, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::{
    Cancellation, Cause, Error, Outcome, Reason, Request, Snapshot,
    capacity::{Capacity, Slot},
    error::cause,
    inbox::Custody,
};

/// The facts that are fixed at acceptance.
pub(crate) struct Identity {
    pub(crate) runtime: Arc<Capacity>,
    pub(crate) label: &'static str,
    pub(crate) id: Option<String>,
    pub(crate) number: u64,
}

pub(crate) struct Operation<T> {
    pub(crate) identity: Arc<Identity>,
    pub(crate) cancellation: Cancellation,
    pub(crate) custody: Custody<T>,
    /// Notified on publication and on release.
    pub(crate) changed: Notify,
    state: Mutex<State<T>>,
}

struct State<T> {
    producing: bool,
    guards: usize,
    /// Taken by whoever leaves last, after which nothing may hold the operation again.
    slot: Option<Slot>,
    outcome: Option<Arc<Outcome<T>>>,
    /// How the producer failed after publication.
    late_error: Option<Cause>,
    released: bool,
}

/// What keeps an operation live.
#[derive(Clone, Copy)]
pub(crate) enum Holder {
    Producer,
    Guard,
}

/// An operation without its value type, which a guard has no use for.
pub(crate) trait Held: Send + Sync + fmt::Debug {
    fn leave(&self, holder: Holder);
}

impl<T> Operation<T> {
    pub(crate) fn new(
        runtime: Arc<Capacity>,
        request: Request,
        number: u64,
        slot: Slot,
        custody: Custody<T>,
    ) -> Self {
        Self {
            cancellation: Cancellation::new(&runtime.closing, request.token),
            identity: Arc::new(Identity {
                runtime,
                label: request.label,
                id: request.id,
                number,
            }),
            custody,
            changed: Notify::new(),
            state: Mutex::new(State {
                producing: true,
                guards: 0,
                slot: Some(slot),
                outcome: None,
                late_error: None,
                released: false,
            }),
        }
    }

    pub(crate) fn snapshot(&self) -> Snapshot<T> {
        let state = self.state.lock();
        Snapshot {
            identity: Arc::clone(&self.identity),
            outcome: state.outcome.clone(),
            late_error: state.late_error.clone(),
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
            return Err(Error::new(Reason::OutcomeSettled).about(self.identity.number, pending));
        }
        state.outcome = Some(Arc::new(outcome));
        drop(state);
        self.changed.notify_waiters();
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
            self.state.lock().late_error = Some(error);
        }
    }

    pub(crate) fn add_guard(&self) -> Result<(), Error> {
        let mut state = self.state.lock();
        let error = if state.slot.is_none() {
            Error::explained(
                Reason::AuthorityReleased,
                "take a guard before the producer returns",
            )
        } else if state.guards == self.identity.runtime.options.max_holds {
            Error::explained(
                Reason::LimitExceeded,
                "release a guard or raise `max_holds`",
            )
        } else {
            state.guards += 1;
            return Ok(());
        };
        Err(error.about(self.identity.number, state.slot.is_some()))
    }
}

impl<T: Send + Sync> Held for Operation<T> {
    fn leave(&self, holder: Holder) {
        let mut state = self.state.lock();
        match holder {
            Holder::Producer => state.producing = false,
            Holder::Guard => state.guards -= 1,
        }
        let last = !state.producing && state.guards == 0;
        let Some(mut slot) = state.slot.take_if(|_| last) else {
            return;
        };
        state.outcome.get_or_insert_with(|| {
            let missing = Error::new(Reason::MissingOutcome)
                .about(self.identity.number, false)
                .caused_by(self.cancellation.error().map(cause));
            Arc::new(Outcome::error(missing))
        });
        drop(state);

        slot.give_back(|| self.state.lock().released = true);
        self.custody.released();
        self.changed.notify_waiters();
    }
}

impl<T> fmt::Debug for Operation<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.snapshot().fmt(f)
    }
}

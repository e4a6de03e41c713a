//! A lossy feed of phases, for metrics. Evidence belongs in the inbox.

use std::{collections::VecDeque, fmt, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::{Error, Reason, options::limit, wait};

/// The steps of every operation, in their order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Phase {
    /// It was accepted.
    Admitted,
    /// Its outcome was published.
    Resolved,
    /// All its work has ended.
    Released,
}

/// One operation reaching one phase.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Event {
    /// The request's label.
    pub label: &'static str,
    /// The phase reached.
    pub phase: Phase,
    /// Whether a primary or cleanup error was known by then.
    pub failed: bool,
}

/// A bounded queue of [`Event`]s that never delays work: when full or sealed, it drops them and
/// counts that. Clones share one state.
#[derive(Clone)]
pub struct Observer(Arc<Shared>);

struct Shared {
    capacity: usize,
    changed: Notify,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    events: VecDeque<Event>,
    dropped: u64,
    sealed: bool,
}

impl Observer {
    /// Makes a queue for `capacity` events.
    ///
    /// # Errors
    ///
    /// [`Reason::InvalidOptions`] unless `capacity` is from 1 to 65,536.
    pub fn new(capacity: usize) -> Result<Self, Error> {
        if limit("capacity", capacity, 0, 65_536)? == 0 {
            let detail = "an observer's `capacity` must be at least 1";
            return Err(Error::explained(Reason::InvalidOptions, detail));
        }
        Ok(Self(Arc::new(Shared {
            capacity,
            changed: Notify::new(),
            state: Mutex::default(),
        })))
    }

    /// Takes the oldest event, or gives `None` once sealed and empty. It is cancel safe.
    pub async fn next(&self) -> Option<Event> {
        tokio::task::coop::consume_budget().await;
        wait::watch(&self.0.changed, || {
            let mut state = self.0.state.lock();
            let event = state.events.pop_front();
            (event.is_some() || state.sealed).then_some(event)
        })
        .await
    }

    /// How many events were dropped. It stops at `u64::MAX`.
    pub fn dropped(&self) -> u64 {
        self.0.state.lock().dropped
    }

    /// Drops every later event. Those already queued can still be taken.
    pub fn seal(&self) {
        self.0.state.lock().sealed = true;
        self.wake();
    }

    /// Safe under any lock. The caller calls [`wake`](Self::wake) once it holds none.
    pub(crate) fn push(&self, event: Event) {
        let mut state = self.0.state.lock();
        if state.sealed || state.events.len() == self.0.capacity {
            state.dropped = state.dropped.saturating_add(1);
        } else {
            state.events.push_back(event);
        }
    }

    pub(crate) fn wake(&self) {
        self.0.changed.notify_waiters();
    }
}

impl fmt::Debug for Observer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Observer")
            .field("capacity", &self.0.capacity)
            .field("dropped", &self.dropped())
            .finish_non_exhaustive()
    }
}

//! The operations that a runtime has accepted and not yet released.
//!
//! Acceptance and release happen under one lock, so close knows when the last has gone. The lock
//! of the slots is taken inside it, never around it.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::{
    Error, Live, Options, Reason, Statistics,
    identity::Identity,
    request::Terms,
    slots::{Slot, Slots},
    wait,
};

/// What a runtime had taken on at one moment.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// Slots taken.
    pub active: usize,
    /// Work bytes declared for those.
    pub active_bytes: u64,
    /// Requests waiting their turn.
    pub queued: usize,
    /// Work bytes declared for those.
    pub queued_bytes: u64,
    /// Operations accepted so far, which is also the number of the latest.
    pub accepted: u64,
    /// Whether close has begun.
    pub closing: bool,
    /// Whether close has begun and every accepted operation is released.
    pub closed: bool,
}

pub(crate) struct Registry {
    pub(crate) options: Arc<Options>,
    /// Cancelled when close begins. Every call's token descends from it.
    pub(crate) closing: CancellationToken,
    /// Notified when the last operation is released.
    pub(crate) idle: Notify,
    slots: Arc<Slots>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    accepted: u64,
    /// Accepted and not released, by number. Unlike the slots, it has children, and leaves out a
    /// grant not yet picked up.
    live: BTreeMap<u64, Arc<Identity>>,
    statistics: Statistics,
}

impl Registry {
    pub(crate) fn new(options: Options, closing: CancellationToken) -> Self {
        let options = Arc::new(options);
        Self {
            slots: Slots::new(Arc::clone(&options), closing.clone()),
            options,
            closing,
            idle: Notify::new(),
            state: Mutex::default(),
        }
    }

    pub(crate) fn usage(&self) -> Usage {
        let state = self.state.lock();
        let closing = self.closing.is_cancelled();
        let (active, queued) = self.slots.load();
        Usage {
            active: active.count,
            active_bytes: active.bytes,
            queued: queued.count,
            queued_bytes: queued.bytes,
            accepted: state.accepted,
            closing,
            closed: closing && state.live.is_empty(),
        }
    }

    pub(crate) fn statistics(&self) -> Statistics {
        self.state.lock().statistics.clone()
    }

    pub(crate) fn count_refusal(&self) {
        self.state.lock().statistics.refused += 1;
    }

    pub(crate) fn live(&self) -> Vec<Live> {
        let state = self.state.lock();
        state
            .live
            .values()
            .map(|identity| identity.live())
            .collect()
    }

    /// Waits for a root's turn, then accepts the request and gives it its number.
    pub(crate) async fn admit(
        self: &Arc<Self>,
        request: &mut Terms,
    ) -> Result<(Registration, Arc<Identity>), Error> {
        let mut slot = match request.parent {
            Some(_) => None,
            None => Some(self.slots.enter(request.work_bytes)?),
        };
        if let Some(slot) = slot.as_mut().filter(|slot| slot.must_wait()) {
            // Which of these ended the wait is read below, where refusals outrank a grant.
            tokio::select! {
                biased;
                () = slot.granted() => {}
                () = self.closing.cancelled() => {}
                () = wait::cancelled(request.tokens()) => {}
            }
        }
        let identity = self.accept(request)?;
        let registration = Registration {
            registry: Arc::clone(self),
            number: identity.number,
            slot,
        };
        Ok((registration, identity))
    }

    /// Refuses a request that is no longer wanted, or that comes after close began.
    pub(crate) fn check(&self, request: &Terms) -> Result<(), Error> {
        if self.closing.is_cancelled() {
            return Err(Error::explained(Reason::Closed, "the runtime is closing"));
        }
        if let Some(parent) = &request.parent
            && parent.cancellation().is_cancelled()
        {
            return Err(Error::explained(Reason::Closed, "an ancestor is cancelled"));
        }
        if request.tokens().any(CancellationToken::is_cancelled) {
            return Err(Error::new(Reason::WaitInterrupted));
        }
        Ok(())
    }

    fn accept(&self, request: &mut Terms) -> Result<Arc<Identity>, Error> {
        // Checked under the lock, so that nothing is accepted once `usage` has said closed.
        let mut state = self.state.lock();
        self.check(request)?;
        state.accepted = state.accepted.checked_add(1).ok_or_else(|| {
            Error::explained(
                Reason::LimitExceeded,
                "operation numbers ran out; make a new runtime",
            )
        })?;
        let parent = request.parent.as_ref().map(|parent| parent.identity());
        let identity = Arc::new(Identity::new(
            Arc::clone(&self.options),
            state.accepted,
            request.label,
            request.id.take(),
            parent.cloned(),
        ));
        state.live.insert(identity.number, Arc::clone(&identity));
        Ok(identity)
    }
}

/// An accepted operation's entry in the registry.
pub(crate) struct Registration {
    registry: Arc<Registry>,
    number: u64,
    /// `None` for a child, which takes no capacity.
    slot: Option<Slot>,
}

impl Registration {
    /// Removes the entry and gives back the slot. `mark` runs under the lock, so that nobody sees
    /// what it records without the capacity, or the capacity without it.
    pub(crate) fn release(mut self, mark: impl FnOnce()) {
        let mut state = self.registry.state.lock();
        if let Some(identity) = state.live.remove(&self.number) {
            state.statistics.release(identity.accepted.elapsed());
        }
        // Before the mark: whoever sees that may ask for the slot at once, and without this lock.
        let granted = self.slot.as_mut().map(Slot::give_back);
        mark();
        let idle = state.live.is_empty();
        drop(state);

        granted.unwrap_or_default().wake();
        if idle {
            self.registry.idle.notify_waiters();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn numbers_never_wrap() {
        let options = Options::default().validated().unwrap();
        let registry = Arc::new(Registry::new(options, CancellationToken::new()));
        registry.state.lock().accepted = u64::MAX - 1;
        let mut request = crate::Request::new("test", 1, 1).terms;

        assert_eq!(
            registry.admit(&mut request).await.unwrap().1.number,
            u64::MAX
        );
        let refused = registry.admit(&mut request).await.err().unwrap();
        assert_eq!(refused.reason(), Reason::LimitExceeded);
        assert_eq!(registry.usage().active, 0);
    }
}

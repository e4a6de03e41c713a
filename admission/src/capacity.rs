//! Slots and work bytes, granted strictly in order of arrival.
//!
//! A [`Slot`] is the only claim on either, from the moment it joins the queue. Dropping it gives
//! back whatever it has by then, so no path through admission can leak.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio_util::sync::CancellationToken;

use crate::{Error, Live, Options, Reason, Statistics, identity::Identity, request::Terms, wait};

/// What a runtime held at one moment.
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

pub(crate) struct Capacity {
    pub(crate) options: Options,
    /// Cancelled when close begins. Every call's token descends from it.
    pub(crate) closing: CancellationToken,
    /// Notified when the last operation is released.
    pub(crate) idle: Notify,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    active: usize,
    active_bytes: u64,
    /// By ticket, so that the head is first and any waiter can leave cheaply.
    queue: BTreeMap<u64, Waiter>,
    queued_bytes: u64,
    tickets: u64,
    accepted: u64,
    /// Accepted and not released, by number. Unlike `active`, it has children, and leaves out a
    /// grant not yet picked up.
    live: BTreeMap<u64, Arc<Identity>>,
    statistics: Statistics,
}

struct Waiter {
    bytes: u64,
    grant: oneshot::Sender<()>,
}

impl Capacity {
    pub(crate) fn new(options: Options, closing: CancellationToken) -> Self {
        Self {
            options,
            closing,
            idle: Notify::new(),
            state: Mutex::default(),
        }
    }

    pub(crate) fn usage(&self) -> Usage {
        let state = self.state.lock();
        let closing = self.closing.is_cancelled();
        Usage {
            active: state.active,
            active_bytes: state.active_bytes,
            queued: state.queue.len(),
            queued_bytes: state.queued_bytes,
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
    ) -> Result<(Slot, Arc<Identity>), Error> {
        let (mut slot, granted) = match request.parent {
            Some(_) => (self.slot(None, 0), None),
            None => self.enter(request)?,
        };
        if let Some(granted) = granted {
            // Which of these ended the wait is read below, where refusals outrank a grant.
            tokio::select! {
                biased;
                _ = granted => {}
                () = self.closing.cancelled() => {}
                () = wait::cancelled(request.tokens()) => {}
            }
        }
        let identity = self.accept(request)?;
        slot.number = Some(identity.number);
        Ok((slot, identity))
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

    fn slot(self: &Arc<Self>, ticket: Option<u64>, bytes: u64) -> Slot {
        Slot {
            capacity: Some(Arc::clone(self)),
            ticket,
            bytes,
            number: None,
        }
    }

    fn enter(
        self: &Arc<Self>,
        request: &Terms,
    ) -> Result<(Slot, Option<oneshot::Receiver<()>>), Error> {
        let exceeded = |detail| Err(Error::overloaded(Reason::LimitExceeded, detail));
        let (options, bytes) = (&self.options, request.work_bytes);
        if bytes > options.max_work_bytes {
            let detail = "the request is above `max_work_bytes`; split it or raise the limit";
            return Err(Error::explained(Reason::LimitExceeded, detail));
        }
        let mut state = self.state.lock();
        let ticket = state.tickets;
        let granted = if state.queue.is_empty() && state.take(bytes, options) {
            None
        } else if state.queue.len() >= options.max_queued {
            return exceeded("the runtime is full; retry later or raise `max_queued`");
        } else if state.queued_bytes + bytes > options.max_queued_bytes {
            return exceeded("the queue is full; retry later or raise `max_queued_bytes`");
        } else {
            let (grant, granted) = oneshot::channel();
            state.queue.insert(ticket, Waiter { bytes, grant });
            state.queued_bytes += bytes;
            Some(granted)
        };
        state.tickets += 1;
        Ok((self.slot(Some(ticket), bytes), granted))
    }

    fn accept(self: &Arc<Self>, request: &mut Terms) -> Result<Arc<Identity>, Error> {
        // Checked under the lock, so that nothing is accepted once `usage` has said closed.
        let mut state = self.state.lock();
        self.check(request)?;
        state.accepted = state.accepted.checked_add(1).ok_or_else(|| {
            Error::explained(
                Reason::LimitExceeded,
                "operation numbers ran out; make a new runtime",
            )
        })?;
        let identity = Arc::new(Identity::new(Arc::clone(self), state.accepted, request));
        state.live.insert(identity.number, Arc::clone(&identity));
        Ok(identity)
    }
}

impl State {
    fn take(&mut self, bytes: u64, options: &Options) -> bool {
        let fits =
            self.active < options.max_active && self.active_bytes + bytes <= options.max_work_bytes;
        if fits {
            self.active += 1;
            self.active_bytes += bytes;
        }
        fits
    }

    /// Moves waiters from the head of the queue into free capacity. The caller wakes them.
    fn advance(&mut self, options: &Options) -> Vec<oneshot::Sender<()>> {
        let mut grants = Vec::new();
        while let Some(bytes) = self.queue.values().next().map(|head| head.bytes)
            && self.take(bytes, options)
        {
            self.queued_bytes -= bytes;
            grants.extend(self.queue.pop_first().map(|(_, head)| head.grant));
        }
        grants
    }
}

/// A place in the queue or, once its ticket has left the queue, a slot and its bytes.
pub(crate) struct Slot {
    /// `None` once given back.
    capacity: Option<Arc<Capacity>>,
    /// `None` for a child, which takes no capacity.
    ticket: Option<u64>,
    bytes: u64,
    /// Set on acceptance.
    number: Option<u64>,
}

impl Slot {
    /// Gives everything back. `mark` runs under the lock, so that nobody sees what it records
    /// without the capacity, or the capacity without it.
    pub(crate) fn give_back(&mut self, mark: impl FnOnce()) {
        let Some(capacity) = self.capacity.take() else {
            return;
        };
        let mut state = capacity.state.lock();
        let waiter = self.ticket.and_then(|ticket| state.queue.remove(&ticket));
        if waiter.is_some() {
            state.queued_bytes -= self.bytes;
        } else if self.ticket.is_some() {
            state.active -= 1;
            state.active_bytes -= self.bytes;
        }
        if let Some(identity) = self.number.and_then(|number| state.live.remove(&number)) {
            state.statistics.release(identity.accepted.elapsed());
        }
        mark();
        let closing = capacity.closing.is_cancelled();
        let grants = if closing {
            Vec::new()
        } else {
            state.advance(&capacity.options)
        };
        let idle = state.live.is_empty();
        drop(state);

        for grant in grants {
            // A waiter that has just left gives the grant back through its own slot.
            let _ = grant.send(());
        }
        if idle {
            capacity.idle.notify_waiters();
        }
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.give_back(|| {});
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn numbers_never_wrap() {
        let options = Options::default().validated().unwrap();
        let capacity = Arc::new(Capacity::new(options, CancellationToken::new()));
        capacity.state.lock().accepted = u64::MAX - 1;
        let mut request = crate::Request::new("test", 1, 1).terms;

        assert_eq!(
            capacity.admit(&mut request).await.unwrap().1.number,
            u64::MAX
        );
        let refused = capacity.admit(&mut request).await.err().unwrap();
        assert_eq!(refused.reason(), Reason::LimitExceeded);
        assert_eq!(capacity.usage().active, 0);
    }
}

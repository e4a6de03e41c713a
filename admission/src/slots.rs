//! The bound on concurrency within a process: slots and work bytes, granted strictly in order of
//! arrival. A runtime's operations and a policy's calls both wait here.
//!
//! A [`Slot`] is the only claim on either, from the moment it joins the queue. Dropping it gives
//! back whatever it has by then, so no path through admission can leak.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use crate::{Error, Options, Reason};

pub(crate) struct Slots {
    options: Arc<Options>,
    /// Once it is cancelled, no waiter is granted anything.
    closing: CancellationToken,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    active: Load,
    /// By ticket, so that the head is first and any waiter can leave cheaply.
    queue: BTreeMap<u64, Waiter>,
    queued_bytes: u64,
    tickets: u64,
}

/// Some requests, and the work bytes that they declared.
#[derive(Clone, Copy, Default)]
pub(crate) struct Load {
    pub(crate) count: usize,
    pub(crate) bytes: u64,
}

struct Waiter {
    bytes: u64,
    grant: oneshot::Sender<()>,
}

impl Slots {
    pub(crate) fn new(options: Arc<Options>, closing: CancellationToken) -> Arc<Self> {
        Arc::new(Self {
            options,
            closing,
            state: Mutex::default(),
        })
    }

    /// `count` slots that never close, for callers that bound their own number.
    pub(crate) fn with_endless_queue(count: usize) -> Arc<Self> {
        let options = Options {
            max_active: count,
            max_queued: usize::MAX,
            ..Options::default()
        };
        Self::new(Arc::new(options), CancellationToken::new())
    }

    /// What is active, and what is queued.
    pub(crate) fn load(&self) -> (Load, Load) {
        let state = self.state.lock();
        let (count, bytes) = (state.queue.len(), state.queued_bytes);
        (state.active, Load { count, bytes })
    }

    /// Takes a slot and `bytes`, or joins the queue for them.
    pub(crate) fn enter(self: &Arc<Self>, bytes: u64) -> Result<Slot, Error> {
        let exceeded = |detail| Err(Error::overloaded(Reason::LimitExceeded, detail));
        let options = &self.options;
        if bytes > options.max_work_bytes {
            let detail = "the request is above `max_work_bytes`; split it or raise the limit";
            return Err(Error::explained(Reason::LimitExceeded, detail));
        }
        let mut state = self.state.lock();
        let ticket = state.tickets;
        let grant = if state.queue.is_empty() && state.take(bytes, options) {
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
        drop(state);
        Ok(Slot {
            slots: Some(Arc::clone(self)),
            ticket,
            bytes,
            grant,
        })
    }
}

impl State {
    fn take(&mut self, bytes: u64, options: &Options) -> bool {
        let active = &mut self.active;
        let fits =
            active.count < options.max_active && active.bytes + bytes <= options.max_work_bytes;
        if fits {
            active.count += 1;
            active.bytes += bytes;
        }
        fits
    }

    /// Moves waiters from the head of the queue into free capacity.
    fn advance(&mut self, options: &Options) -> Granted {
        let mut grants = Vec::new();
        while let Some(bytes) = self.queue.values().next().map(|head| head.bytes)
            && self.take(bytes, options)
        {
            self.queued_bytes -= bytes;
            grants.extend(self.queue.pop_first().map(|(_, head)| head.grant));
        }
        Granted(grants)
    }
}

/// A ticket in the queue or, once that has left the queue, a slot and its bytes.
pub(crate) struct Slot {
    /// `None` once given back.
    slots: Option<Arc<Slots>>,
    ticket: u64,
    bytes: u64,
    /// `None` if there is nothing to wait for.
    grant: Option<oneshot::Receiver<()>>,
}

impl Slot {
    pub(crate) fn must_wait(&self) -> bool {
        self.grant.is_some()
    }

    /// Waits until the ticket has left the queue. It is cancel safe.
    pub(crate) async fn granted(&mut self) {
        if let Some(grant) = &mut self.grant {
            grant.await.expect("only its own slot removes a waiter");
            self.grant = None;
        }
    }

    /// Gives back whatever it has, and returns the waiters that get it.
    pub(crate) fn give_back(&mut self) -> Granted {
        let Some(slots) = self.slots.take() else {
            return Granted::default();
        };
        let mut state = slots.state.lock();
        if self.must_wait() && state.queue.remove(&self.ticket).is_some() {
            state.queued_bytes -= self.bytes;
        } else {
            state.active.count -= 1;
            state.active.bytes -= self.bytes;
        }
        if state.queue.is_empty() || slots.closing.is_cancelled() {
            return Granted::default();
        }
        state.advance(&slots.options)
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.give_back().wake();
    }
}

/// Waiters that have been given a slot. They are woken once no lock is taken.
#[derive(Default)]
#[must_use]
pub(crate) struct Granted(Vec<oneshot::Sender<()>>);

impl Granted {
    pub(crate) fn wake(self) {
        for grant in self.0 {
            // A waiter that has just left gives the grant back through its own slot.
            let _ = grant.send(());
        }
    }
}

//! Custody of evidence. A record is reserved, queued or claimed, and is charged in all three
//! states. Only an acknowledgement discards one.

use std::{
    collections::BTreeMap,
    fmt,
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::{Delivery, Error, InboxOptions, Reason, operation::Operation, wait};

/// What an inbox held at one moment.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct InboxUsage {
    /// Records not yet acknowledged: the sum of the next three.
    pub outstanding: usize,
    /// Records of requests that await admission.
    pub reserved: usize,
    /// Records that a receiver may claim.
    pub queued: usize,
    /// Records that a receiver holds.
    pub claimed: usize,
    /// Evidence bytes declared for the outstanding records.
    pub bytes: u64,
    /// Whether new reservations are refused.
    pub sealed: bool,
}

/// Keeps a record of each accepted operation until a receiver acknowledges it.
///
/// When it is full, new work is refused. Clones share one state.
pub struct Inbox<T>(Arc<Shared<T>>);

struct Shared<T> {
    options: InboxOptions,
    /// Notified when a record becomes claimable, or the stream may have ended.
    changed: Notify,
    state: Mutex<State<T>>,
}

/// Records by their position in the queue.
type Records<T> = BTreeMap<u64, Arc<Operation<T>>>;

struct State<T> {
    /// One queue in two halves, so that finding the oldest released record needs no scan.
    live: Records<T>,
    released: Records<T>,
    next_position: u64,
    reserved: usize,
    claimed: usize,
    bytes: u64,
    sealed: bool,
}

impl<T> Inbox<T> {
    /// Makes an empty inbox.
    ///
    /// # Errors
    ///
    /// [`Reason::InvalidOptions`].
    pub fn new(options: InboxOptions) -> Result<Self, Error> {
        Ok(Self(Arc::new(Shared {
            options: options.validated()?,
            changed: Notify::new(),
            state: Mutex::new(State {
                live: Records::new(),
                released: Records::new(),
                next_position: 0,
                reserved: 0,
                claimed: 0,
                bytes: 0,
                sealed: false,
            }),
        })))
    }

    /// The limits, with defaults filled in.
    pub fn options(&self) -> &InboxOptions {
        &self.0.options
    }

    /// A consistent copy of the usage, which may be stale as soon as it is made.
    pub fn inspect(&self) -> InboxUsage {
        self.0.state.lock().usage()
    }

    /// Refuses new reservations, and honours those already made.
    ///
    /// Receivers get `None` once nothing is queued or reserved. A claim held elsewhere may still
    /// come back after that, so a shutdown also checks [`InboxUsage::outstanding`].
    pub fn seal(&self) {
        self.update(|state| state.sealed = true);
    }

    /// Claims the first queued record, whose work may still be live. It is cancel safe.
    pub async fn next(&self) -> Option<Delivery<T>> {
        self.claim(State::pop_first).await
    }

    /// Claims the oldest released record, passing over live ones. It is cancel safe.
    pub async fn next_released(&self) -> Option<Delivery<T>> {
        self.claim(|state| state.released.pop_first()).await
    }

    async fn claim(
        &self,
        pop: impl Fn(&mut State<T>) -> Option<(u64, Arc<Operation<T>>)>,
    ) -> Option<Delivery<T>> {
        // A receiver that always finds a record must still let other tasks run.
        tokio::task::coop::consume_budget().await;
        let claimed = wait::watch(&self.0.changed, || {
            let mut state = self.0.state.lock();
            if let Some((_, operation)) = pop(&mut state) {
                state.claimed += 1;
                return Some(Some(operation));
            }
            state.has_ended().then_some(None)
        });
        let operation = claimed.await?;
        // Taking the last record ends the stream for the other receivers.
        if self.0.state.lock().has_ended() {
            self.0.changed.notify_waiters();
        }
        Some(Delivery::new(self.clone(), operation))
    }

    pub(crate) fn reserve(&self, bytes: u64) -> Result<Reservation<'_, T>, Error> {
        let full = |detail| Err(Error::overloaded(Reason::EvidenceFailed, detail));
        let mut state = self.0.state.lock();
        if state.sealed {
            return Err(Error::explained(Reason::Closed, "the inbox is sealed"));
        }
        if bytes > self.0.options.max_bytes {
            let detail = "the record is above `max_bytes`; declare less or raise the limit";
            return Err(Error::explained(Reason::EvidenceFailed, detail));
        }
        if state.usage().outstanding == self.0.options.capacity {
            return full("the inbox is full; acknowledge its records or raise `capacity`");
        }
        if state.bytes + bytes > self.0.options.max_bytes {
            return full("the inbox is full; acknowledge its records or raise `max_bytes`");
        }
        state.reserved += 1;
        state.bytes += bytes;
        Ok(Reservation { inbox: self, bytes })
    }

    /// Ends a claim by freeing its record.
    pub(crate) fn acknowledge(&self, operation: &Operation<T>) {
        let mut state = self.0.state.lock();
        state.claimed -= 1;
        state.bytes -= operation.custody.bytes;
    }

    /// Ends a claim by putting its record at the back.
    pub(crate) fn requeue(&self, operation: Arc<Operation<T>>) {
        self.update(|state| {
            state.claimed -= 1;
            state.push(operation);
        });
    }

    fn update(&self, change: impl FnOnce(&mut State<T>)) {
        change(&mut self.0.state.lock());
        self.0.changed.notify_waiters();
    }
}

impl<T> State<T> {
    fn usage(&self) -> InboxUsage {
        let queued = self.live.len() + self.released.len();
        InboxUsage {
            outstanding: self.reserved + queued + self.claimed,
            reserved: self.reserved,
            queued,
            claimed: self.claimed,
            bytes: self.bytes,
            sealed: self.sealed,
        }
    }

    fn has_ended(&self) -> bool {
        self.sealed && self.reserved == 0 && self.live.is_empty() && self.released.is_empty()
    }

    /// An operation is marked released before it tells its [`Custody`], so either the mark is
    /// seen here, or the record is found among the live ones there.
    fn push(&mut self, operation: Arc<Operation<T>>) {
        operation
            .custody
            .position
            .store(self.next_position, Relaxed);
        let half = if operation.is_released() {
            &mut self.released
        } else {
            &mut self.live
        };
        half.insert(self.next_position, operation);
        self.next_position += 1;
    }

    fn pop_first(&mut self) -> Option<(u64, Arc<Operation<T>>)> {
        [&mut self.live, &mut self.released]
            .into_iter()
            .filter_map(Records::first_entry)
            .min_by_key(|first| *first.key())
            .map(|first| first.remove_entry())
    }
}

impl<T> Clone for Inbox<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<T> fmt::Debug for Inbox<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Inbox")
            .field("options", self.options())
            .field("usage", &self.inspect())
            .finish()
    }
}

/// Room for one record, given back if it is dropped unfilled.
pub(crate) struct Reservation<'a, T> {
    inbox: &'a Inbox<T>,
    bytes: u64,
}

impl<T> Reservation<'_, T> {
    pub(crate) fn custody(&self) -> Custody<T> {
        Custody {
            inbox: Arc::downgrade(&self.inbox.0),
            bytes: self.bytes,
            position: AtomicU64::new(0),
        }
    }

    pub(crate) fn fill(self, operation: Arc<Operation<T>>) {
        std::mem::ManuallyDrop::new(self).inbox.update(|state| {
            state.reserved -= 1;
            state.push(operation);
        });
    }
}

impl<T> Drop for Reservation<'_, T> {
    fn drop(&mut self) {
        self.inbox.update(|state| {
            state.reserved -= 1;
            state.bytes -= self.bytes;
        });
    }
}

/// An operation's way back to its record.
pub(crate) struct Custody<T> {
    /// Weak, because the inbox owns the operation.
    inbox: Weak<Shared<T>>,
    bytes: u64,
    /// Where the record was last queued. The inbox's lock orders every access.
    position: AtomicU64,
}

impl<T> Custody<T> {
    /// For an operation that leaves no record.
    pub(crate) fn none() -> Self {
        Self {
            inbox: Weak::new(),
            bytes: 0,
            position: AtomicU64::new(0),
        }
    }

    /// Offers the record to [`Inbox::next_released`], unless it is claimed.
    pub(crate) fn released(&self) {
        let Some(inbox) = self.inbox.upgrade().map(Inbox) else {
            return;
        };
        inbox.update(|state| {
            let record = state.live.remove_entry(&self.position.load(Relaxed));
            state.released.extend(record);
        });
    }
}

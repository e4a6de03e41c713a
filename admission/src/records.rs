//! The contents of an inbox. A record is reserved, queued or claimed, and is charged in all three
//! states. Only an acknowledgement discards one.

use std::{
    collections::BTreeMap,
    mem::ManuallyDrop,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
};

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::{Error, InboxOptions, Reason, wait};

/// What an inbox had at one moment.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct InboxUsage {
    /// Records not yet acknowledged: the sum of the next three.
    pub outstanding: usize,
    /// Records of requests that await admission.
    pub reserved: usize,
    /// Records that a receiver may claim.
    pub queued: usize,
    /// Records that a receiver has claimed.
    pub claimed: usize,
    /// Evidence bytes declared for the outstanding records.
    pub bytes: u64,
    /// Whether new reservations are refused.
    pub sealed: bool,
}

/// `R` is a record, which keeps its own [`Custody`].
pub(crate) struct Records<R> {
    pub(crate) options: InboxOptions,
    /// Notified when a record becomes claimable, or the stream may have ended.
    changed: Notify,
    state: Mutex<State<R>>,
}

struct State<R> {
    /// One queue in two halves, each by position, so that finding the oldest released record needs
    /// no scan.
    live: BTreeMap<u64, Arc<R>>,
    released: BTreeMap<u64, Arc<R>>,
    next_position: u64,
    reserved: usize,
    claimed: usize,
    bytes: u64,
    sealed: bool,
}

impl<R> Records<R> {
    pub(crate) fn new(options: InboxOptions) -> Self {
        Self {
            options,
            changed: Notify::new(),
            state: Mutex::new(State {
                live: BTreeMap::new(),
                released: BTreeMap::new(),
                next_position: 0,
                reserved: 0,
                claimed: 0,
                bytes: 0,
                sealed: false,
            }),
        }
    }

    pub(crate) fn usage(&self) -> InboxUsage {
        self.state.lock().usage()
    }

    pub(crate) fn seal(&self) {
        self.update(|state| state.sealed = true);
    }

    pub(crate) fn reserve(self: &Arc<Self>, bytes: u64) -> Result<Reservation<'_, R>, Error> {
        let full = |detail| Err(Error::overloaded(Reason::EvidenceFailed, detail));
        let mut state = self.state.lock();
        if state.sealed {
            return Err(Error::explained(Reason::Closed, "the inbox is sealed"));
        }
        if bytes > self.options.max_bytes {
            let detail = "the record is above `max_bytes`; declare less or raise the limit";
            return Err(Error::explained(Reason::EvidenceFailed, detail));
        }
        if state.usage().outstanding == self.options.capacity {
            return full("the inbox is full; acknowledge its records or raise `capacity`");
        }
        if state.bytes + bytes > self.options.max_bytes {
            return full("the inbox is full; acknowledge its records or raise `max_bytes`");
        }
        state.reserved += 1;
        state.bytes += bytes;
        Ok(Reservation {
            records: self,
            bytes,
        })
    }

    pub(crate) async fn claim_first(&self) -> Option<Arc<R>> {
        self.claim(State::pop_first).await
    }

    pub(crate) async fn claim_released(&self) -> Option<Arc<R>> {
        self.claim(|state| state.released.pop_first()).await
    }

    /// Gives `None` at the end of the stream.
    async fn claim(&self, pop: impl Fn(&mut State<R>) -> Option<(u64, Arc<R>)>) -> Option<Arc<R>> {
        // A receiver that always finds a record must still let other tasks run.
        tokio::task::coop::consume_budget().await;
        let claimed = wait::watch(&self.changed, || {
            let mut state = self.state.lock();
            if let Some((_, record)) = pop(&mut state) {
                state.claimed += 1;
                return Some(Some(record));
            }
            state.has_ended().then_some(None)
        });
        let record = claimed.await?;
        // Taking the last record ends the stream for the other receivers.
        if self.state.lock().has_ended() {
            self.changed.notify_waiters();
        }
        Some(record)
    }

    /// Ends a claim by freeing its record.
    pub(crate) fn acknowledge(&self, custody: &Custody<R>) {
        let mut state = self.state.lock();
        state.claimed -= 1;
        state.bytes -= custody.bytes;
    }

    /// Ends a claim by putting its record at the back.
    pub(crate) fn requeue(&self, record: &Arc<R>, custody: &Custody<R>) {
        self.update(|state| {
            state.claimed -= 1;
            state.push(record, custody);
        });
    }

    fn update(&self, change: impl FnOnce(&mut State<R>)) {
        change(&mut self.state.lock());
        self.changed.notify_waiters();
    }
}

impl<R> State<R> {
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

    fn push(&mut self, record: &Arc<R>, custody: &Custody<R>) {
        custody.position.store(self.next_position, Relaxed);
        let half = match custody.is_released.load(Relaxed) {
            true => &mut self.released,
            false => &mut self.live,
        };
        half.insert(self.next_position, Arc::clone(record));
        self.next_position += 1;
    }

    fn pop_first(&mut self) -> Option<(u64, Arc<R>)> {
        [&mut self.live, &mut self.released]
            .into_iter()
            .filter_map(BTreeMap::first_entry)
            .min_by_key(|first| *first.key())
            .map(|first| first.remove_entry())
    }
}

/// Room for one record, given back if it is dropped unfilled.
pub(crate) struct Reservation<'a, R> {
    records: &'a Arc<Records<R>>,
    bytes: u64,
}

impl<R> Reservation<'_, R> {
    pub(crate) fn custody(&self) -> Custody<R> {
        Custody {
            records: Arc::downgrade(self.records),
            bytes: self.bytes,
            ..Custody::none()
        }
    }

    pub(crate) fn fill(self, record: &Arc<R>, custody: &Custody<R>) {
        ManuallyDrop::new(self).records.update(|state| {
            state.reserved -= 1;
            state.push(record, custody);
        });
    }
}

impl<R> Drop for Reservation<'_, R> {
    fn drop(&mut self) {
        self.records.update(|state| {
            state.reserved -= 1;
            state.bytes -= self.bytes;
        });
    }
}

/// A record's way back to its inbox, whose lock orders every access to the atomics.
pub(crate) struct Custody<R> {
    /// Weak, because the inbox owns the record.
    records: Weak<Records<R>>,
    bytes: u64,
    /// Where the record was last queued.
    position: AtomicU64,
    /// Which half of the queue it belongs in.
    is_released: AtomicBool,
}

impl<R> Custody<R> {
    /// For an operation that leaves no record.
    pub(crate) fn none() -> Self {
        Self {
            records: Weak::new(),
            bytes: 0,
            position: AtomicU64::new(0),
            is_released: AtomicBool::new(false),
        }
    }

    /// Moves the record among the released ones: now, or when its claim puts it back.
    pub(crate) fn released(&self) {
        let Some(records) = self.records.upgrade() else {
            return;
        };
        records.update(|state| {
            self.is_released.store(true, Relaxed);
            let record = state.live.remove_entry(&self.position.load(Relaxed));
            state.released.extend(record);
        });
    }
}

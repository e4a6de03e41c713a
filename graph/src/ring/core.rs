//! The part of a ring that does not depend on the item type: cursors, flags and wait queues.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use crossbeam_utils::CachePadded;

use super::{
    WaitQueue, barrier,
    sync::{AtomicBool, AtomicU8, AtomicU64, Mutex},
};

/// Pushes are refused.
const CLOSED: u8 = 1;
/// Pops are refused as well.
const ABORTED: u8 = 2;
/// A sole producer's fast path fails, so that its edge sees every push.
const DIVERTED: u8 = 4;

/// How many may push into a ring at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Producers {
    One,
    Many,
}

/// What the two ends of a ring share, and all that a graph needs to close and observe it.
pub(crate) struct Core {
    pub(super) tail: CachePadded<Tail>,
    /// The next position to read. Only the consumer writes it, with a release that pairs with the
    /// producers' acquire before they reuse a slot.
    pub(super) head: CachePadded<AtomicU64>,
    /// Where the consumer waits, and producers notify.
    pub(super) items: CachePadded<WaitQueue>,
    /// Where producers wait, and the consumer notifies.
    pub(super) room: CachePadded<WaitQueue>,
    /// For a shared ring, one per slot: where the reservation that begins at this slot ends. The
    /// producer's release pairs with the consumer's acquire before it reads those slots.
    pub(super) run_ends: Option<Box<[AtomicU64]>>,
    pub(super) capacity: usize,
    status: AtomicU8,
    /// The position after the last item, once that is fixed.
    end: Mutex<Option<u64>>,
    is_opened: AtomicBool,
}

/// The producers' cache line.
pub(super) struct Tail {
    /// The next position to write. A sole producer publishes by storing it with a release that
    /// pairs with the consumer's acquire. Shared producers reserve by updating it.
    pub(super) position: AtomicU64,
    /// Shared producers' copy of `head + capacity`, which may lag. Its release and acquire pass on
    /// what the writer acquired from `head`.
    pub(super) limit: AtomicU64,
}

impl Core {
    pub(crate) fn new(capacity: usize, producers: Producers) -> Self {
        assert!(capacity.is_power_of_two());
        barrier::register();
        Self {
            tail: CachePadded::new(Tail {
                position: AtomicU64::new(0),
                limit: AtomicU64::new(capacity as u64),
            }),
            head: CachePadded::new(AtomicU64::new(0)),
            items: CachePadded::new(WaitQueue::new()),
            room: CachePadded::new(WaitQueue::new()),
            run_ends: (producers == Producers::Many)
                .then(|| (0..capacity).map(|_| AtomicU64::new(0)).collect()),
            capacity,
            status: AtomicU8::new(0),
            end: Mutex::new(None),
            is_opened: AtomicBool::new(false),
        }
    }

    /// Makes sure that the cursors govern one set of slots, with one consumer.
    pub(super) fn mark_opened(&self) {
        assert!(!self.is_opened.swap(true, Relaxed), "a ring is opened once");
    }

    /// Refuses later pushes for good, and wakes both sides. Accepted items can still be read.
    pub(crate) fn close(&self) {
        self.raise(CLOSED);
    }

    /// Closes the ring and has the consumer drop what it holds.
    pub(crate) fn abort(&self) {
        self.raise(CLOSED | ABORTED);
    }

    fn raise(&self, flags: u8) {
        if self.status.fetch_or(flags, AcqRel) & flags != flags {
            self.items.wake_all();
            self.room.wake_all();
        }
    }

    #[inline]
    pub(crate) fn is_closed(&self) -> bool {
        self.status.load(Acquire) & CLOSED != 0
    }

    /// Turns a sole producer's fast path off, or on again.
    pub(crate) fn divert(&self, diverted: bool) {
        if diverted {
            self.status.fetch_or(DIVERTED, AcqRel);
        } else {
            self.status.fetch_and(!DIVERTED, AcqRel);
        }
    }

    #[inline]
    pub(super) fn is_closed_or_diverted(&self) -> bool {
        self.status.load(Acquire) != 0
    }

    #[inline]
    pub(super) fn is_aborted(&self) -> bool {
        self.status.load(Acquire) & ABORTED != 0
    }

    /// Has every waiting producer try again.
    pub(crate) fn wake_producers(&self) {
        self.room.wake_all();
    }

    /// Fixes the position at which a closed ring ends. Only the consumer calls this.
    ///
    /// A producer may have found the ring open just before it closed, and move the tail at any
    /// later time. By the [`WaitQueue`]'s handshake, either the load below sees that move, or the
    /// producer finds the end fixed and asks [`Self::admits`]. So both sides agree on whether the
    /// item is in.
    pub(super) fn fix_end(&self) -> u64 {
        *self.end.lock().get_or_insert_with(|| {
            self.items.fix_end();
            self.tail.position.load(Acquire)
        })
    }

    /// Whether the consumer will read up to `position`, to which the caller has moved the tail.
    #[cold]
    pub(super) fn admits(&self, position: u64) -> bool {
        self.end.lock().is_none_or(|end| position <= end)
    }

    /// The first position that is not free to write, going by the consumer's cursor now.
    #[inline]
    pub(super) fn limit(&self) -> u64 {
        self.head.load(Acquire) + self.capacity as u64
    }

    pub(super) fn has_room(&self) -> bool {
        self.tail.position.load(Relaxed) < self.limit()
    }

    /// How many items the ring holds. It may be too low, but is never too high.
    pub(crate) fn depth(&self) -> u64 {
        let tail = self.tail.position.load(Acquire);
        tail.saturating_sub(self.head.load(Acquire))
    }

    /// How many items have come out of the ring, and how many have gone in. Both may be stale, but
    /// the first never exceeds the second.
    pub(crate) fn counts(&self) -> (u64, u64) {
        let head = self.head.load(Acquire);
        let end = *self.end.lock();
        (
            head,
            end.unwrap_or_else(|| self.tail.position.load(Acquire)),
        )
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use std::ptr::from_ref;

    use super::*;

    #[test]
    fn cursors_wait_queues_and_flags_are_on_separate_cache_lines() {
        let core = Core::new(8, Producers::One);
        let mut lines = [
            from_ref(&core.tail.position).addr(),
            from_ref(&*core.head).addr(),
            from_ref(&*core.items).addr(),
            from_ref(&*core.room).addr(),
            from_ref(&core.status).addr(),
        ]
        .map(|address| address / 64);
        lines.sort_unstable();
        assert!(lines.is_sorted_by(|a, b| a < b), "{lines:?}");
    }
}

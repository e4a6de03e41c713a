//! Counting on one edge. Losses are always counted, and the rest only once switched on.

use std::{
    collections::VecDeque,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::{Duration, Instant},
};

use parking_lot::Mutex;

/// The counts of one edge at about one moment: `accepted == consumed + shed() + depth`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct EdgeCounts {
    /// Items that the edge took charge of. Redirected ones count on the edge that took them.
    pub(crate) accepted: u64,
    pub(crate) consumed: u64,
    pub(crate) depth: u64,
    pub(crate) dropped_latest: u64,
    pub(crate) dropped_oldest: u64,
    pub(crate) coalesced: u64,
    pub(crate) redirected: u64,
    /// This and the rest are 0 unless counters are on.
    pub(crate) high_water: u64,
    /// Sends that ended in a refusal.
    pub(crate) failed_sends: u64,
    /// Sends that had to wait.
    pub(crate) blocked_sends: u64,
    pub(crate) blocked_time: Duration,
}

impl EdgeCounts {
    pub(crate) fn shed(&self) -> u64 {
        self.dropped_latest + self.dropped_oldest + self.coalesced
    }
}

/// A number that only grows, and orders nothing.
#[derive(Default)]
pub(crate) struct Count(AtomicU64);

impl Count {
    pub(crate) fn add(&self, count: u64) {
        self.0.fetch_add(count, Relaxed);
    }

    pub(crate) fn raise_to(&self, value: u64) {
        if self.get() < value {
            self.0.fetch_max(value, Relaxed);
        }
    }

    pub(crate) fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// What the overflow policy has done.
#[derive(Default)]
pub(crate) struct Overflows {
    pub(crate) dropped_latest: Count,
    pub(crate) dropped_oldest: Count,
    pub(crate) coalesced: Count,
    pub(crate) redirected: Count,
}

/// The counts that are kept only on request.
#[derive(Default)]
pub(crate) struct Counters {
    pub(crate) high_water: Count,
    pub(crate) failed_sends: Count,
    pub(crate) blocked_sends: Count,
    pub(crate) blocked_nanos: Count,
}

/// Times each item's stay in the ring.
pub(crate) struct Residence {
    /// When each queued item came. Producers push into the ring under this lock, so the two are
    /// in the same order and the consumer finds the time of whatever it has taken.
    pub(crate) arrivals: Mutex<VecDeque<Instant>>,
    pub(crate) record: Box<dyn Fn(Duration) + Send + Sync>,
}

impl Residence {
    /// The consumer has taken `count` items.
    pub(crate) fn depart(&self, count: usize) {
        let mut arrivals = self.arrivals.lock();
        let now = Instant::now();
        for arrival in std::iter::from_fn(|| arrivals.pop_front()).take(count) {
            (self.record)(now - arrival);
        }
    }
}

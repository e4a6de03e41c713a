//! What is known of a physical edge whatever its item type, and what it does when full.

use std::{
    sync::{
        Arc, OnceLock,
        atomic::{self, AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use crossbeam_utils::CachePadded;

use super::{
    Edge, Overflow, SendError, Sent,
    meter::{Counters, EdgeCounts, Overflows, Residence},
};
use crate::{
    Wait,
    ring::{Backlog, Core, Producers, sync::AtomicUsize},
};

pub(crate) struct EdgeState {
    pub(crate) ring: Arc<Core>,
    pub(super) wait: Wait,
    pub(super) overflow: Overflow,
    /// The claims that keep the edge open.
    pub(super) claims: AtomicUsize,
    pub(super) overflows: CachePadded<Overflows>,
    pub(super) counters: OnceLock<CachePadded<Counters>>,
    pub(super) residence: OnceLock<Residence>,
    pub(crate) on_block: OnceLock<Box<dyn Fn() + Send + Sync>>,
    /// How many sends are waiting for room.
    pub(super) blocked: CachePadded<atomic::AtomicUsize>,
    /// The consumer's last look found nothing.
    pub(super) starved: CachePadded<AtomicBool>,
}

impl EdgeState {
    pub(crate) fn new(options: Edge, producers: Producers) -> Self {
        Self {
            ring: Arc::new(Core::new(options.capacity, producers)),
            wait: options.wait,
            overflow: options.overflow,
            claims: AtomicUsize::new(0),
            overflows: CachePadded::default(),
            counters: OnceLock::new(),
            residence: OnceLock::new(),
            on_block: OnceLock::new(),
            blocked: CachePadded::default(),
            starved: CachePadded::default(),
        }
    }

    /// Has `tell` called whenever a thread begins to wait for room.
    pub(crate) fn on_block(&self, tell: impl Fn() + Send + Sync + 'static) {
        self.on_block.get_or_init(|| Box::new(tell));
    }

    /// Switches the optional counts on. Call it before the ring is opened.
    pub(crate) fn enable_counters(&self) {
        self.counters.get_or_init(CachePadded::default);
    }

    /// Has `record` told how long each item stayed in the ring. Call it before the ring is opened.
    pub(crate) fn enable_residence(&self, record: impl Fn(Duration) + Send + Sync + 'static) {
        self.residence.get_or_init(|| Residence {
            arrivals: Default::default(),
            record: Box::new(record),
        });
    }

    pub(crate) fn counts(&self) -> EdgeCounts {
        let (consumed, enqueued) = self.ring.counts();
        let mut counts = EdgeCounts {
            consumed,
            depth: enqueued - consumed,
            dropped_latest: self.overflows.dropped_latest.get(),
            dropped_oldest: self.overflows.dropped_oldest.get(),
            coalesced: self.overflows.coalesced.get(),
            redirected: self.overflows.redirected.get(),
            ..EdgeCounts::default()
        };
        counts.accepted = enqueued + counts.shed();
        if let Some(counters) = self.counters.get() {
            counts.high_water = counters.high_water.get();
            counts.failed_offers = counters.failed_offers.get();
            counts.blocked_offers = counters.blocked_offers.get();
            counts.blocked_time = Duration::from_nanos(counters.blocked_nanos.get());
        }
        counts
    }

    /// How many items the overflow policy has dropped.
    pub(crate) fn shed(&self) -> u64 {
        self.counts().shed()
    }

    /// Whether a send is waiting for room, however it waits. The answer may already be stale.
    pub(crate) fn producer_waits(&self) -> bool {
        self.blocked.load(Relaxed) > 0
    }

    /// Whether the consumer found nothing when it last looked. The answer may already be stale.
    pub(crate) fn consumer_waits(&self) -> bool {
        self.starved.load(Relaxed)
    }

    /// Applies the overflow policy to the result of a push. `Full` remains if it says to wait.
    #[inline]
    pub(super) fn settle<T>(&self, pushed: Result<(), SendError<T>>) -> Result<Sent, SendError<T>> {
        match pushed {
            Ok(()) => Ok(Sent::Enqueued),
            Err(SendError::Full(item)) => match self.overflow {
                Overflow::DropLatest => {
                    self.overflows.dropped_latest.add(1);
                    Ok(Sent::Dropped)
                }
                _ => Err(SendError::Full(item)),
            },
            Err(closed) => Err(closed),
        }
    }

    /// [`Self::settle`] for a batch, of which `rest` is still to be sent.
    pub(super) fn settle_many<T>(
        &self,
        pushed: Result<(), SendError<()>>,
        rest: &mut Backlog<'_, T>,
    ) -> Result<(), SendError<()>> {
        match (pushed, self.overflow) {
            (Err(SendError::Full(())), Overflow::DropLatest) => {
                self.overflows.dropped_latest.add(rest.len() as u64);
                rest.clear();
                Ok(())
            }
            _ => pushed,
        }
    }
}

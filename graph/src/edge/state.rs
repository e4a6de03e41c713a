//! What is known of a physical edge whatever its item type.

use std::{
    iter,
    sync::{Arc, OnceLock},
    time::Duration,
};

use crossbeam_utils::CachePadded;

use super::{
    Claim, Edge, Overflow,
    meter::{Counters, EdgeCounts, Overflows, Residence},
};
use crate::{
    Wait,
    ring::{Core, Producers, sync::AtomicUsize},
};

pub(crate) struct EdgeState {
    pub(crate) ring: Arc<Core>,
    pub(super) wait: Wait,
    pub(super) overflow: Overflow,
    /// The claims that keep the edge open.
    pub(super) claims: AtomicUsize,
    redirect: OnceLock<Arc<Claim>>,
    pub(super) overflows: CachePadded<Overflows>,
    pub(super) counters: OnceLock<CachePadded<Counters>>,
    pub(super) residence: OnceLock<Residence>,
    pub(crate) on_block: OnceLock<Box<dyn Fn() + Send + Sync>>,
}

impl EdgeState {
    pub(crate) fn new(options: Edge, producers: Producers) -> Self {
        // A ring with a lock has no use for the stamps by which shared producers publish.
        let producers = if options.overflow.evicts() {
            Producers::One
        } else {
            producers
        };
        Self {
            ring: Arc::new(Core::new(options.capacity, producers)),
            wait: options.wait,
            overflow: options.overflow,
            claims: AtomicUsize::new(0),
            redirect: OnceLock::new(),
            overflows: CachePadded::default(),
            counters: OnceLock::new(),
            residence: OnceLock::new(),
            on_block: OnceLock::new(),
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

    /// Whether every push has to be measured.
    pub(super) fn is_watched(&self) -> bool {
        self.counters.get().is_some() || self.residence.get().is_some()
    }

    /// An item has just been queued.
    pub(super) fn note_depth(&self) {
        if let Some(counters) = self.counters.get() {
            counters.high_water.raise_to(self.ring.depth().max(1));
        }
    }

    /// Ties the edge that takes this one's overflow to it, by the claim that feeds that edge.
    pub(crate) fn redirect_to(&self, claim: Arc<Claim>) {
        self.redirect.get_or_init(|| claim);
        if self.ring.is_closed() {
            self.close();
        }
    }

    /// This edge, and those that its overflow passes to in turn.
    pub(super) fn and_redirects(self: &Arc<Self>) -> impl Iterator<Item = &Arc<Self>> {
        iter::successors(Some(self), |edge| Some(&edge.redirect.get()?.edge))
    }

    /// Closes the edge, and with it the way of its overflow.
    pub(crate) fn close(&self) {
        self.ring.close();
        if let Some(claim) = self.redirect.get() {
            claim.release();
        }
    }

    /// Has every waiting producer try again, wherever it was redirected to.
    pub(super) fn wake_producers(self: &Arc<Self>) {
        for edge in self.and_redirects() {
            edge.ring.wake_producers();
        }
    }
}

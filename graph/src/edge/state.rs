//! What is known of an edge with a ring, whatever its item type. The edge stays open while it has a
//! [`Writer`], of which each producing node is one.

use std::{
    iter,
    ops::Deref,
    sync::{
        Arc, OnceLock,
        atomic::Ordering::{AcqRel, Acquire, Relaxed},
    },
    time::Duration,
};

use crossbeam_utils::CachePadded;

use super::{
    Edge, EdgeCounts, Overflow,
    counts::{Counters, Overflows, Residence},
};
use crate::{
    ring::{
        Core, Producers,
        sync::{AtomicU8, AtomicUsize},
    },
    wait::Wait,
};

pub(crate) struct EdgeState {
    pub(crate) ring: Arc<Core>,
    pub(crate) wait: Wait,
    pub(crate) overflow: Overflow,
    /// How many of its writers are open.
    writers: AtomicUsize,
    redirect: OnceLock<Arc<Writer>>,
    pub(crate) overflows: CachePadded<Overflows>,
    pub(crate) counters: OnceLock<CachePadded<Counters>>,
    pub(crate) residence: OnceLock<Residence>,
    pub(crate) on_block: OnceLock<Box<dyn Fn() + Send + Sync>>,
}

impl EdgeState {
    pub(crate) fn new(options: Edge, producers: Producers) -> Self {
        // A ring with a lock has no use for the run ends by which shared producers publish.
        let producers = if options.overflow.evicts() {
            Producers::One
        } else {
            producers
        };
        Self {
            ring: Arc::new(Core::new(options.capacity, producers)),
            wait: options.wait,
            overflow: options.overflow,
            writers: AtomicUsize::new(0),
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
            counts.failed_sends = counters.failed_sends.get();
            counts.blocked_sends = counters.blocked_sends.get();
            counts.blocked_time = Duration::from_nanos(counters.blocked_nanos.get());
        }
        counts
    }

    /// Whether every push has to be measured.
    pub(crate) fn is_watched(&self) -> bool {
        self.counters.get().is_some() || self.residence.get().is_some()
    }

    /// An item has just been queued.
    pub(crate) fn note_depth(&self) {
        if let Some(counters) = self.counters.get() {
            counters.high_water.raise_to(self.ring.depth().max(1));
        }
    }

    /// Ties the edge that takes this one's overflow to it, by the writer that feeds that edge.
    pub(crate) fn redirect_to(&self, writer: Arc<Writer>) {
        self.redirect.get_or_init(|| writer);
        if self.ring.is_closed() {
            self.close();
        }
    }

    /// This edge, and those that its overflow passes to in turn.
    pub(crate) fn and_redirects(self: &Arc<Self>) -> impl Iterator<Item = &Arc<Self>> {
        iter::successors(Some(self), |edge| Some(&edge.redirect.get()?.edge))
    }

    /// Closes the edge, and with it the way of its overflow.
    pub(crate) fn close(&self) {
        self.ring.close();
        if let Some(writer) = self.redirect.get() {
            writer.close();
        }
    }

    /// Has every waiting producer try again, wherever it was redirected to.
    fn wake_producers(self: &Arc<Self>) {
        for edge in self.and_redirects() {
            edge.ring.wake_producers();
        }
    }
}

/// The node's output is closed for good.
const CLOSED: u8 = 1;
/// The node's sends are refused for now.
const PAUSED: u8 = 2;
/// The edge measures every push.
const WATCHED: u8 = 4;

/// One node's output into an edge. Closing it closes no other node's.
pub(crate) struct Writer {
    pub(crate) edge: Arc<EdgeState>,
    /// Every reason to leave the fast path, so that one load rules them all out.
    flags: AtomicU8,
}

impl Writer {
    /// A send that races this either is delivered or, if the ring closes, is refused by the ring.
    pub(crate) fn close(&self) {
        if self.flags.fetch_or(CLOSED, AcqRel) & CLOSED != 0 {
            return;
        }
        if self.edge.writers.fetch_sub(1, AcqRel) == 1 {
            self.edge.close();
        } else {
            self.edge.wake_producers();
        }
    }

    /// Refuses this node's sends, waiting ones too, until [`Self::resume`]. One that is under way
    /// may still be accepted.
    pub(crate) fn pause(&self) {
        self.flags.fetch_or(PAUSED, AcqRel);
        self.edge.ring.divert(true);
        self.edge.wake_producers();
    }

    pub(crate) fn resume(&self) {
        self.flags.fetch_and(!PAUSED, AcqRel);
        self.edge.ring.divert(self.edge.is_watched());
    }

    /// Whether a send may go straight into the ring.
    #[inline]
    pub(crate) fn is_plain(&self) -> bool {
        self.flags.load(Acquire) == 0
    }

    #[inline]
    pub(crate) fn refuses(&self) -> bool {
        self.flags.load(Acquire) & (CLOSED | PAUSED) != 0
    }
}

/// Closes its writer when dropped, if the graph has not done so first.
pub(crate) struct WriterGuard(Arc<Writer>);

impl WriterGuard {
    pub(crate) fn new(edge: &Arc<EdgeState>) -> Self {
        edge.writers.fetch_add(1, Relaxed);
        Self(Arc::new(Writer {
            edge: Arc::clone(edge),
            flags: AtomicU8::new(if edge.is_watched() { WATCHED } else { 0 }),
        }))
    }
}

impl Deref for WriterGuard {
    type Target = Arc<Writer>;

    #[inline]
    fn deref(&self) -> &Arc<Writer> {
        &self.0
    }
}

impl Drop for WriterGuard {
    fn drop(&mut self) {
        self.close();
    }
}

//! What one node has counted.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::metrics::Counter;

/// The figures order nothing, so every access is relaxed. The lock under which a worker leaves
/// makes them exact for whoever sees the graph's end.
#[derive(Default)]
pub(crate) struct Tally {
    pub(crate) shed: AtomicU64,
    pub(crate) held: AtomicU64,
    pub(crate) emitted: AtomicU64,
    pub(crate) counters: [AtomicU64; Counter::COUNT],
}

/// Adds to a figure that one thread at a time writes, which takes no locked instruction.
#[inline]
pub(super) fn bump(figure: &AtomicU64, by: u64) {
    figure.store(figure.load(Relaxed).wrapping_add(by), Relaxed);
}

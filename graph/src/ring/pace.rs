//! Keeping one side of a ring off the other's heels.

use super::sync::pause;

const MAX_SPINS: usize = 64;
const MAX_FEW: usize = 256;

/// Decides whether to pause before reading the other side's cursor again.
///
/// Each read takes that cache line away from its writer. A side that keeps up with a stream reads
/// it every few items and slows both down manyfold, so after a read that gained few positions it
/// lets more gather. A gain of one is the mark of request and reply, where nothing would gather
/// and a pause would be pure latency.
pub(super) struct Pace {
    few: u64,
    spins: u32,
    gained: u64,
}

impl Pace {
    pub(super) fn new(capacity: usize) -> Self {
        Self {
            few: (capacity / 4).min(MAX_FEW) as u64,
            spins: (capacity / 16).min(MAX_SPINS) as u32,
            gained: 0,
        }
    }

    /// Updates `cached` to what `read` returns, which is never less.
    #[inline]
    pub(super) fn refresh(&mut self, cached: &mut u64, read: impl FnOnce() -> u64) {
        if (2..self.few).contains(&self.gained) {
            pause(self.spins);
        }
        let fresh = read();
        self.gained = fresh - *cached;
        *cached = fresh;
    }
}

//! Ways to wait, for the peers that cannot sleep. Rows try several, and the best one counts.

use disruptor::Sequence;
use disruptor::wait_strategies::WaitStrategy;

/// What a peer does between two tries.
pub trait Pause: WaitStrategy + Sync + 'static {
    /// Pauses once.
    #[inline]
    fn pause(self) {
        self.wait_for(0);
    }

    /// Tries until `attempt` succeeds. It returns true, as a send that has succeeded does.
    #[inline]
    fn until(self, mut attempt: impl FnMut() -> bool) -> bool {
        while !attempt() {
            self.pause();
        }
        true
    }
}

impl<W: WaitStrategy + Sync + 'static> Pause for W {}

/// Spins `N` times, which leaves the other side's cache line alone for that long.
#[derive(Clone, Copy, Debug)]
pub struct Spin<const N: u32>;

impl<const N: u32> WaitStrategy for Spin<N> {
    #[inline]
    fn wait_for(&self, _: Sequence) {
        for _ in 0..N {
            std::hint::spin_loop();
        }
    }
}

/// Yields the core, which wins when threads outnumber cores.
#[derive(Clone, Copy, Debug)]
pub struct Yield;

impl WaitStrategy for Yield {
    #[inline]
    fn wait_for(&self, _: Sequence) {
        std::thread::yield_now();
    }
}

//! How a thread waits.
//!
//! Every wait in the crate is a function from `Option<&Waker>` to `Poll`. A task calls it with its
//! own waker. A thread calls it with `None` while it spins and yields, which leaves no trace for
//! the other side to attend to, and then with a waker that unparks the thread. One such waker can
//! wait on any number of edges at once.

use std::{
    sync::Arc,
    task::{Poll, Wake, Waker},
    thread::{self, Thread},
    time::Instant,
};

/// How a thread waits for items or for room. Tasks never spin: they return to their executor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    /// Spins and never yields. It reacts soonest, and needs a core to itself.
    BusySpin,
    /// Spins, then yields, then parks until the other side wakes it. Each wait starts over.
    Phased {
        /// How often it looks again before it begins to yield.
        spins: u32,
        /// How often it yields before it parks.
        yields: u32,
    },
    /// Parks at once, until the other side wakes it.
    Blocking,
}

/// What a waiting thread does between two looks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Idle {
    Spin,
    Yield,
    Park,
}

impl Wait {
    /// The default: 64 spins and 32 yields.
    ///
    /// The spins cover a reply from another core. The yields let the other side run when threads
    /// outnumber cores, and outlast its wake-up, so that two busy threads do not take turns asleep.
    pub const PHASED: Self = Self::Phased {
        spins: 64,
        yields: 32,
    };

    /// What to do after `round` earlier looks have found nothing.
    #[inline]
    fn step(self, round: u64) -> Idle {
        match self {
            Self::BusySpin => Idle::Spin,
            Self::Phased { spins, .. } if round < spins.into() => Idle::Spin,
            Self::Phased { spins, yields } if round - u64::from(spins) < yields.into() => {
                Idle::Yield
            }
            Self::Phased { .. } | Self::Blocking => Idle::Park,
        }
    }

    /// Blocks until `poll` is ready.
    pub(crate) fn until<R>(self, poll: impl FnMut(Option<&Waker>) -> Poll<R>) -> R {
        self.until_deadline(None, poll)
            .expect("only a deadline ends a wait early")
    }

    /// Blocks until `poll` is ready, or returns `None` once `deadline` has passed.
    pub(crate) fn until_deadline<R>(
        self,
        deadline: Option<Instant>,
        poll: impl FnMut(Option<&Waker>) -> Poll<R>,
    ) -> Option<R> {
        self.until_observed(deadline, poll, |_| ())
    }

    /// [`Self::until_deadline`] that tells `observe` of each spin, yield and park beforehand.
    pub(crate) fn until_observed<R>(
        self,
        deadline: Option<Instant>,
        mut poll: impl FnMut(Option<&Waker>) -> Poll<R>,
        mut observe: impl FnMut(Idle),
    ) -> Option<R> {
        let mut round = 0;
        let mut waker = None;
        loop {
            if let Poll::Ready(result) = poll(waker.as_ref()) {
                return Some(result);
            }
            let left = match deadline {
                Some(deadline) => Some(deadline.checked_duration_since(Instant::now())?),
                None => None,
            };
            let step = self.step(round);
            round += 1;
            if step == Idle::Park && waker.is_none() {
                waker = Some(thread_waker());
                continue;
            }
            observe(step);
            match step {
                Idle::Spin => std::hint::spin_loop(),
                Idle::Yield => thread::yield_now(),
                Idle::Park => left.map_or_else(thread::park, thread::park_timeout),
            }
        }
    }
}

impl Default for Wait {
    fn default() -> Self {
        Self::PHASED
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

fn thread_waker() -> Waker {
    fn new() -> Waker {
        Arc::new(Unpark(thread::current())).into()
    }
    thread_local!(static WAKER: Waker = new());
    // The cached one is gone if another thread-local's destructor is what waits.
    WAKER.try_with(Waker::clone).unwrap_or_else(|_| new())
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::{Idle::*, *};

    /// The first `count` things that a wait does while nothing comes.
    fn idling(wait: Wait, count: usize) -> Vec<Idle> {
        let steps = std::cell::RefCell::new(Vec::new());
        let poll = |waker: Option<&Waker>| {
            if steps.borrow().len() == count {
                return Poll::Ready(());
            }
            waker.inspect(|waker| waker.wake_by_ref());
            Poll::Pending
        };
        wait.until_observed(None, poll, |step| steps.borrow_mut().push(step));
        steps.into_inner()
    }

    #[test]
    fn each_strategy_idles_in_its_own_way() {
        let phased = Wait::Phased {
            spins: 2,
            yields: 1,
        };
        assert_eq!(idling(phased, 5), [Spin, Spin, Yield, Park, Park]);
        assert_eq!(idling(Wait::Blocking, 2), [Park; 2]);
        assert_eq!(idling(Wait::BusySpin, 1000), [Spin; 1000]);
    }
}

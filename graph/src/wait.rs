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

/// A wait strategy: spin, then yield, then park.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Wait {
    spins: u32,
    yields: u32,
}

impl Wait {
    /// The spins cover a reply from another core. The yields let the other side run when threads
    /// outnumber cores, and outlast its wake-up, so that two busy threads do not take turns asleep.
    pub(crate) const PHASED: Self = Self {
        spins: 64,
        yields: 32,
    };

    /// Blocks until `poll` is ready.
    pub(crate) fn until<R>(self, poll: impl FnMut(Option<&Waker>) -> Poll<R>) -> R {
        self.until_deadline(None, poll)
            .expect("only a deadline ends a wait early")
    }

    /// Blocks until `poll` is ready, or returns `None` once `deadline` has passed.
    pub(crate) fn until_deadline<R>(
        self,
        deadline: Option<Instant>,
        mut poll: impl FnMut(Option<&Waker>) -> Poll<R>,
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
            if waker.is_some() {
                left.map_or_else(thread::park, thread::park_timeout);
                continue;
            }
            round += 1;
            if round <= self.spins {
                std::hint::spin_loop();
            } else if round - self.spins <= self.yields {
                thread::yield_now();
            } else {
                waker = Some(thread_waker());
            }
        }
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

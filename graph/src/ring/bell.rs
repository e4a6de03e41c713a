//! Sleeping until a cursor moves, without missing the move.

use std::{
    collections::BTreeMap,
    mem,
    sync::atomic::Ordering::{Relaxed, SeqCst},
    task::Waker,
};

use super::{
    barrier,
    sync::{AtomicU8, Mutex, fence},
};

/// Someone is in the queue.
const WAITING: u8 = 1;
/// The ringer uses a full fence, so a waiter needs no more than that.
const FENCED: u8 = 2;
/// The consumer has fixed the ring's last position. Never cleared.
const SEALED: u8 = 4;

/// How often a ringer must find nobody waiting before it stops fencing. That many fences cost
/// about as much as the one heavy barrier that the next waiter then pays.
const QUIET_RINGS: u32 = 512;

/// Wakes those who wait for one side of a ring to move its cursor.
///
/// The *ringer* moves its cursor, fences and reads the state. A *waiter* sets `WAITING`, fences and
/// reads the cursor again before it sleeps. The fences see to it that one notices the other.
///
/// A fence per item would cost a busy ring most of its speed, and a heavy [`barrier`] per sleep
/// would slow a quiet one, so the bell has two modes:
///
/// - With `FENCED`, as it begins, both sides use an ordinary fence.
/// - After [`QUIET_RINGS`] moves that nobody waited for, the ringer clears the state. From then on
///   it uses the light barrier, and the first waiter uses the heavy one and sets `FENCED` again.
///
/// The ringer skips its fence only when it reads a state of 0. Only the ringer writes 0, so that
/// read lies between its own write and the next waiter's update. That waiter finds `FENCED` clear
/// and runs the heavy barrier, and it holds the lock meanwhile, so later waiters come after it.
pub(crate) struct Bell {
    state: AtomicU8,
    queue: Mutex<Queue>,
}

#[derive(Default)]
struct Queue {
    waiters: BTreeMap<u64, Waiter>,
    arrivals: u64,
}

struct Waiter {
    waker: Waker,
    standing: bool,
}

/// One waiter's place in the queue of one bell. It keeps its turn when it has to wait again.
#[derive(Default)]
pub(crate) struct Place {
    number: Option<u64>,
    standing: bool,
}

impl Place {
    /// A place whose holder may lose interest without withdrawing. Waking it therefore does not
    /// count as one of the wake-ups owed.
    pub(crate) fn standing() -> Self {
        Self {
            number: None,
            standing: true,
        }
    }
}

/// What a ringer learnt after moving its cursor.
#[derive(Clone, Copy)]
pub(super) struct Heard(u8);

impl Heard {
    #[inline]
    pub(super) fn waiting(self) -> bool {
        self.0 & WAITING != 0
    }

    #[inline]
    pub(super) fn sealed(self) -> bool {
        self.0 & SEALED != 0
    }
}

impl Bell {
    pub(crate) fn new() -> Self {
        Self {
            state: AtomicU8::new(FENCED),
            queue: Mutex::new(Queue::default()),
        }
    }

    /// Joins the queue. The caller must check its condition once more before it sleeps.
    pub(crate) fn enlist(&self, place: &mut Place, waker: &Waker) {
        let waiter = Waiter {
            waker: waker.clone(),
            standing: place.standing,
        };
        let mut queue = self.queue.lock();
        let number = *place.number.get_or_insert_with(|| {
            queue.arrivals += 1;
            queue.arrivals
        });
        let replaced = queue.waiters.insert(number, waiter);
        self.announce(WAITING);
        // Dropping or waking a waker runs foreign code, so neither happens under the lock.
        drop(queue);
        drop(replaced);
    }

    /// Leaves the queue, and returns whether the holder of `place` had been woken.
    pub(crate) fn withdraw(&self, place: &mut Place) -> bool {
        let Some(number) = place.number.take() else {
            return false;
        };
        let waiter = self.queue.lock().waiters.remove(&number);
        waiter.is_none()
    }

    /// Afterwards, each move of the cursor is either visible to the caller or hears of the seal.
    pub(super) fn seal(&self) {
        let _queue = self.queue.lock();
        self.announce(SEALED);
    }

    /// The waiter's half of the handshake. The caller holds the lock.
    fn announce(&self, flag: u8) {
        if self.state.fetch_or(flag | FENCED, SeqCst) & FENCED == 0 {
            barrier::heavy();
        }
        fence(SeqCst);
    }

    /// The ringer's half of the handshake, when it is the only ringer. Unless this returns true,
    /// it must go on to [`Self::check`].
    #[inline]
    pub(super) fn is_silent(&self) -> bool {
        barrier::light();
        self.state.load(Relaxed) == 0
    }

    /// The fenced form of the only ringer's half. `quiet` is its count of the moves that nobody
    /// waited for.
    pub(super) fn check(&self, quiet: &mut u32) -> Heard {
        fence(SeqCst);
        let heard = Heard(self.state.load(Relaxed));
        *quiet += 1;
        if heard.waiting() {
            *quiet = 0;
        } else if *quiet >= QUIET_RINGS {
            *quiet = 0;
            if barrier::is_available() {
                // This fails if a waiter has just arrived, and then the fences rightly stay.
                let _ = self.state.compare_exchange(FENCED, 0, SeqCst, Relaxed);
            }
        }
        heard
    }

    /// The half of the handshake for one of many ringers, which has moved the cursor with a
    /// `SeqCst` update. Such a bell stays `FENCED`.
    #[inline]
    pub(super) fn listen(&self) -> Heard {
        super::sync::between_seq_cst();
        Heard(self.state.load(SeqCst))
    }

    /// The whole of a ringer's half, for one of many whose move made room for one waiter.
    pub(crate) fn ring_one(&self) {
        fence(SeqCst);
        if Heard(self.state.load(Relaxed)).waiting() {
            self.wake(1);
        }
    }

    /// Wakes the `count` who have waited longest.
    pub(super) fn wake(&self, mut count: usize) {
        while count > 0 {
            let mut queue = self.queue.lock();
            let next = queue.waiters.pop_first();
            if queue.waiters.is_empty() {
                self.state.fetch_and(!WAITING, Relaxed);
                count = 0;
            }
            drop(queue);
            if let Some((_, waiter)) = next {
                count = count.saturating_sub(usize::from(!waiter.standing));
                waiter.waker.wake();
            }
        }
    }

    /// Wakes everyone. Those who enlist later see, through the lock, what the caller did before.
    pub(crate) fn wake_all(&self) {
        let waiters = mem::take(&mut self.queue.lock().waiters);
        for waiter in waiters.into_values() {
            waiter.waker.wake();
        }
    }
}

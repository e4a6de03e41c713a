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
/// The notifier uses a full fence, so a waiter needs no more than that.
const FENCED: u8 = 2;
/// The consumer has fixed the ring's last position. Never cleared.
const END_FIXED: u8 = 4;

/// How often a notifier must find nobody waiting before it stops fencing. That many fences cost
/// about as much as the one heavy barrier that the next waiter then pays.
const QUIET_MOVES: u32 = 512;

/// Wakes those who wait for one side of a ring to move its cursor.
///
/// The *notifier* moves its cursor, fences and reads the state. A *waiter* sets `WAITING`, fences
/// and reads the cursor again before it sleeps. The fences see to it that one notices the other.
///
/// A fence per item would cost a busy ring most of its speed, and a heavy [`barrier`] per sleep
/// would slow a quiet one, so the queue has two modes:
///
/// - With `FENCED`, as it begins, both sides use an ordinary fence.
/// - After [`QUIET_MOVES`] moves that nobody waited for, the notifier clears the state. From then
///   on it uses the light barrier, and the first waiter uses the heavy one and sets `FENCED` again.
///
/// The notifier skips its fence only when it reads a state of 0. Only the notifier writes 0, so
/// that read lies between its own write and the next waiter's update. That waiter finds `FENCED`
/// clear and runs the heavy barrier under the lock, so later waiters come after it.
pub(crate) struct WaitQueue {
    state: AtomicU8,
    queue: Mutex<Waiters>,
}

#[derive(Default)]
struct Waiters {
    waiters: BTreeMap<u64, Waiter>,
    arrivals: u64,
}

struct Waiter {
    waker: Waker,
    non_exclusive: bool,
}

/// One waiter's entry in one queue. It keeps its turn when it has to wait again.
#[derive(Default)]
pub(crate) struct WaitEntry {
    number: Option<u64>,
    non_exclusive: bool,
}

impl WaitEntry {
    /// An entry whose waiter may lose interest without deregistering. Waking it therefore does not
    /// count as one of the wake-ups owed.
    pub(crate) fn non_exclusive() -> Self {
        Self {
            number: None,
            non_exclusive: true,
        }
    }
}

/// What a notifier learnt after moving its cursor.
#[derive(Clone, Copy)]
pub(super) struct Flags(u8);

impl Flags {
    #[inline]
    pub(super) fn has_waiters(self) -> bool {
        self.0 & WAITING != 0
    }

    #[inline]
    pub(super) fn is_end_fixed(self) -> bool {
        self.0 & END_FIXED != 0
    }
}

impl WaitQueue {
    pub(crate) fn new() -> Self {
        Self {
            state: AtomicU8::new(FENCED),
            queue: Mutex::new(Waiters::default()),
        }
    }

    /// Joins the queue. The caller must check its condition once more before it sleeps.
    pub(crate) fn register(&self, entry: &mut WaitEntry, waker: &Waker) {
        let waiter = Waiter {
            waker: waker.clone(),
            non_exclusive: entry.non_exclusive,
        };
        let mut queue = self.queue.lock();
        let number = *entry.number.get_or_insert_with(|| {
            queue.arrivals += 1;
            queue.arrivals
        });
        let replaced = queue.waiters.insert(number, waiter);
        self.announce(WAITING);
        // Dropping or waking a waker runs foreign code, so neither happens under the lock.
        drop(queue);
        drop(replaced);
    }

    /// Leaves the queue, and returns whether the waiter of `entry` had been woken.
    pub(crate) fn deregister(&self, entry: &mut WaitEntry) -> bool {
        let Some(number) = entry.number.take() else {
            return false;
        };
        let waiter = self.queue.lock().waiters.remove(&number);
        waiter.is_none()
    }

    /// Afterwards, each move of the cursor is either visible to the caller or finds the end fixed.
    pub(super) fn fix_end(&self) {
        let _queue = self.queue.lock();
        self.announce(END_FIXED);
    }

    /// The waiter's half of the handshake. The caller holds the lock.
    fn announce(&self, flag: u8) {
        if self.state.fetch_or(flag | FENCED, SeqCst) & FENCED == 0 {
            barrier::heavy();
        }
        fence(SeqCst);
    }

    /// The notifier's half of the handshake, when it is the only one. Unless this returns true,
    /// it must go on to [`Self::check`].
    #[inline]
    pub(super) fn is_clear(&self) -> bool {
        barrier::light();
        self.state.load(Relaxed) == 0
    }

    /// The fenced form of the only notifier's half. `quiet` is its count of the moves that nobody
    /// waited for.
    pub(super) fn check(&self, quiet: &mut u32) -> Flags {
        fence(SeqCst);
        let flags = Flags(self.state.load(Relaxed));
        *quiet += 1;
        if flags.has_waiters() {
            *quiet = 0;
        } else if *quiet >= QUIET_MOVES {
            *quiet = 0;
            if barrier::is_available() {
                // This fails if a waiter has just arrived, and then the fences rightly stay.
                let _ = self.state.compare_exchange(FENCED, 0, SeqCst, Relaxed);
            }
        }
        flags
    }

    /// The half of the handshake for one of many notifiers, which has moved the cursor with a
    /// `SeqCst` update. Such a queue stays `FENCED`.
    #[inline]
    pub(super) fn check_shared(&self) -> Flags {
        super::sync::between_seq_cst();
        Flags(self.state.load(SeqCst))
    }

    /// The whole of a notifier's half, for one of many whose move made room for one waiter.
    pub(crate) fn notify_one(&self) {
        fence(SeqCst);
        if Flags(self.state.load(Relaxed)).has_waiters() {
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
                count = count.saturating_sub(usize::from(!waiter.non_exclusive));
                waiter.waker.wake();
            }
        }
    }

    /// Wakes everyone. Those who register later see, through the lock, what the caller did before.
    pub(crate) fn wake_all(&self) {
        let waiters = mem::take(&mut self.queue.lock().waiters);
        for waiter in waiters.into_values() {
            waiter.waker.wake();
        }
    }
}

//! All that the fetcher shares about a queue with other threads: its mark, and its slots.
//!
//! The fetcher never sleeps while it could claim, and it sleeps until a token comes:
//!
//! - Whoever sets the [`Mark`] sends a token afterwards. The fetcher clears it before it claims, so
//!   a job that commits too late for that claim leaves it set.
//! - The fetcher writes `awaited` and then reads `taken`. Whoever returns slots writes `taken` and
//!   then reads `awaited`. So one of them sees the other, and the fetcher goes on or gets a token.
//!
//! Both need one order of those accesses, hence `SeqCst`. A token carries nothing, so one that is
//! dropped because another is waiting loses nothing.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use braidway_graph::Emitter;
use tokio::sync::{Notify, RwLock, RwLockReadGuard, Semaphore};

/// Whether a queue may have due jobs.
pub(crate) struct Mark(AtomicBool);

impl Mark {
    /// It begins set, since nobody has looked yet.
    pub(super) fn new() -> Self {
        Self(AtomicBool::new(true))
    }

    pub(crate) fn set(&self) {
        self.0.store(true, SeqCst);
    }

    pub(crate) fn clear(&self) {
        self.0.store(false, SeqCst);
    }

    pub(crate) fn is_set(&self) -> bool {
        self.0.load(SeqCst)
    }
}

/// Counts the work that one queue has under way.
pub(crate) struct SlotPool {
    /// A permit for each attempt that may run at once.
    pub(crate) workers: Arc<Semaphore>,
    /// The slots of the jobs that are being claimed, wait for a worker, or run.
    taken: AtomicUsize,
    /// The fetcher gets a token when `taken` falls to this.
    awaited: AtomicUsize,
    /// How many attempts have ended. It only sets the pace, and orders nothing.
    ended: AtomicUsize,
    /// Told when the last slot comes back.
    idle: Notify,
    /// Read-locked by each transactional batch, whose jobs take no slots.
    batches: RwLock<()>,
    tokens: Emitter<()>,
}

impl SlotPool {
    pub(super) fn new(workers: usize, tokens: Emitter<()>) -> Self {
        Self {
            workers: Arc::new(Semaphore::new(workers)),
            taken: AtomicUsize::new(0),
            awaited: AtomicUsize::new(0),
            ended: AtomicUsize::new(0),
            idle: Notify::new(),
            batches: RwLock::new(()),
            tokens,
        }
    }

    pub(super) fn take(self: &Arc<Self>, count: usize) -> Slots {
        self.taken.fetch_add(count, SeqCst);
        let pool = self.clone();
        Slots { pool, count }
    }

    pub(crate) fn taken(&self) -> usize {
        self.taken.load(SeqCst)
    }

    pub(crate) fn ended(&self) -> usize {
        self.ended.load(Relaxed)
    }

    /// Asks for a token when no more than `taken` slots are. Returns `false` if that is so already.
    pub(crate) fn await_room(&self, taken: usize) -> bool {
        self.awaited.store(taken, SeqCst);
        self.taken() > taken
    }

    /// Counts a transactional batch as under way, until the guard is dropped.
    pub(crate) async fn begin_batch(&self) -> RwLockReadGuard<'_, ()> {
        self.batches.read().await
    }

    /// Waits until no batch is under way, and no claim or attempt has a slot.
    pub(crate) async fn drained(&self) {
        drop(self.batches.write().await);
        loop {
            let idle = self.idle.notified();
            if self.taken() == 0 {
                return;
            }
            idle.await;
        }
    }

    pub(super) fn send_token(&self) {
        // The edge is closed only when the fetcher is to claim no more.
        let _ = self.tokens.try_send(());
    }
}

/// The right to have some jobs of a queue claimed. Dropping it gives the right back.
pub(crate) struct Slots {
    pool: Arc<SlotPool>,
    count: usize,
}

impl Slots {
    pub(crate) fn split(&mut self, count: usize) -> Self {
        let left = self.count.checked_sub(count);
        self.count = left.expect("a claim keeps to its limit");
        let pool = self.pool.clone();
        Self { pool, count }
    }

    /// Gives back the slots of attempts that have run.
    pub(crate) fn end(self) {
        self.pool.ended.fetch_add(self.count, Relaxed);
    }
}

impl Drop for Slots {
    fn drop(&mut self) {
        if self.count == 0 {
            return;
        }
        let before = self.pool.taken.fetch_sub(self.count, SeqCst);
        let after = before - self.count;
        if (after..before).contains(&self.pool.awaited.load(SeqCst)) {
            self.pool.send_token();
        }
        if after == 0 {
            self.pool.idle.notify_waiters();
        }
    }
}

//! The queues of an execution: whether each may have work, and how many workers it has free.
//!
//! A wake marks its queue and then offers the fetcher a token. The token carries nothing, so one
//! that is dropped because another is waiting loses nothing.

use std::mem;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use braidway_graph::Emitter;
use braidway_store::{QueueLimits, QueueRow};
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore, oneshot};
use tokio_util::sync::CancellationToken;

use super::limiter::Waits;
use super::transactor::Bells;

/// A queue to work.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QueueSettings {
    /// Its name.
    pub name: String,
    /// The kinds to claim from it. Others are left for whoever knows them.
    pub kinds: Vec<String>,
    /// The kinds that a [`BatchHandler`](crate::BatchHandler) takes from it, unclaimed.
    pub transactional: Vec<String>,
    /// How many of its jobs may run at once in this execution.
    pub workers: NonZeroUsize,
    /// How often it is looked at without a wake.
    pub poll_interval: Duration,
    /// Whether the row of a job that is completed is deleted.
    pub delete_completed: bool,
    /// What all executions together keep to.
    pub limits: QueueLimits,
}

impl QueueSettings {
    /// The kinds that are worked in either way.
    pub(crate) fn served(&self) -> Vec<String> {
        [&*self.kinds, &*self.transactional].concat()
    }
}

pub(crate) struct Queue {
    pub(crate) settings: QueueSettings,
    /// Its row, as last seen.
    pub(crate) row: Mutex<Option<QueueRow>>,
    /// Tells the poller that its last look may be out of date.
    pub(crate) changed: Notify,
    pub(crate) removed: CancellationToken,
    pub(crate) bells: Bells,
    pub(crate) waits: Waits,
    /// One for each attempt that may run at once.
    pub(crate) workers: Arc<Semaphore>,
    /// Closes when the jobs of the latest claim have all been started or given back.
    pub(crate) turn: Mutex<Option<oneshot::Receiver<()>>>,
    /// How many of its attempts have ended.
    pub(crate) ended: AtomicUsize,
    /// How many of its jobs are in open transactional batches. Only metrics read it.
    pub(crate) in_batches: AtomicUsize,
    /// Gives back the jobs that have been claimed ahead under it.
    recall: Mutex<CancellationToken>,
    // Whoever marks the queue, or brings `taken` down to `awaited`, offers a token afterwards. The
    // fetcher reads `taken` after setting `awaited`. So it cannot sleep while it could claim.
    marked: AtomicBool,
    /// The slots of the jobs that are being claimed, wait for a worker, or run.
    taken: AtomicUsize,
    awaited: AtomicUsize,
    /// Told when the last slot comes back.
    idle: Notify,
    tokens: Emitter<()>,
}

impl Queue {
    pub(crate) fn new(settings: QueueSettings, row: Option<QueueRow>, tokens: Emitter<()>) -> Self {
        let removed = CancellationToken::new();
        Self {
            row: Mutex::new(row),
            changed: Notify::new(),
            bells: Bells::new(&settings.transactional),
            waits: Waits::default(),
            workers: Arc::new(Semaphore::new(settings.workers.get())),
            turn: Mutex::default(),
            ended: AtomicUsize::new(0),
            in_batches: AtomicUsize::new(0),
            recall: Mutex::new(removed.child_token()),
            removed,
            marked: AtomicBool::new(true),
            taken: AtomicUsize::new(0),
            awaited: AtomicUsize::new(0),
            idle: Notify::new(),
            tokens,
            settings,
        }
    }

    /// Notes that the queue may have due jobs.
    pub(crate) fn mark(&self) {
        self.marked.store(true, SeqCst);
    }

    /// Like [`Self::mark`], for the transactional kinds too.
    pub(crate) fn mark_all(&self) {
        self.mark();
        self.bells.ring();
    }

    /// Notes that the queue may have new jobs, due now or later.
    pub(crate) fn stir(&self) {
        self.mark_all();
        self.changed.notify_one();
    }

    pub(crate) fn is_marked(&self) -> bool {
        self.marked.load(SeqCst)
    }

    /// Whether it has no job here, and no sign of any.
    pub(crate) fn is_idle(&self) -> bool {
        self.taken() == 0 && !self.is_marked()
    }

    pub(crate) fn taken(&self) -> usize {
        self.taken.load(SeqCst)
    }

    /// Asks for a token when no more than `taken` slots are. Returns `false` if that is so already.
    pub(crate) fn await_room(&self, taken: usize) -> bool {
        self.awaited.store(taken, SeqCst);
        self.taken() > taken
    }

    pub(crate) fn unmark(&self) {
        self.marked.store(false, SeqCst);
    }

    /// Takes slots for a claim, unless the queue has been removed.
    pub(crate) fn take_slots(self: &Arc<Self>, count: usize) -> Option<Slots> {
        self.taken.fetch_add(count, SeqCst);
        let queue = self.clone();
        // Only after taking them, so that a remover who saw every slot free sees no later claim.
        Some(Slots { queue, count }).filter(|_| !self.removed.is_cancelled())
    }

    /// Fires at the next [`Self::recall`], or when the queue is removed.
    pub(crate) fn recalled(&self) -> CancellationToken {
        self.recall.lock().clone()
    }

    /// Gives back the jobs that wait for a worker, and those of the claims in flight.
    pub(crate) fn recall(&self) {
        mem::replace(&mut *self.recall.lock(), self.removed.child_token()).cancel();
        self.wake();
    }

    /// Waits until no batch is open, and no claim or attempt has a slot.
    pub(crate) async fn drained(&self) {
        self.bells.drained().await;
        loop {
            let idle = self.idle.notified();
            if self.taken() == 0 {
                return;
            }
            idle.await;
        }
    }

    /// Asks for a claim, though the queue has no new jobs.
    pub(crate) fn prompt(&self) {
        self.mark();
        self.offer_token();
    }

    pub(crate) fn wake(&self) {
        self.stir();
        self.offer_token();
    }

    pub(crate) fn offer_token(&self) {
        // The edge is closed only when the fetcher is to claim no more.
        let _ = self.tokens.try_send(());
    }
}

/// The right to hold some jobs of a queue. Dropping it gives the right back.
pub(crate) struct Slots {
    queue: Arc<Queue>,
    count: usize,
}

impl Slots {
    pub(crate) fn queue(&self) -> &Arc<Queue> {
        &self.queue
    }

    pub(crate) fn split(&mut self, count: usize) -> Self {
        self.count = self
            .count
            .checked_sub(count)
            .expect("a claim keeps to its limit");
        let queue = self.queue.clone();
        Self { queue, count }
    }
}

impl Drop for Slots {
    fn drop(&mut self) {
        if self.count == 0 {
            return;
        }
        let before = self.queue.taken.fetch_sub(self.count, SeqCst);
        let after = before - self.count;
        if (after..before).contains(&self.queue.awaited.load(SeqCst)) {
            self.queue.offer_token();
        }
        if after == 0 {
            self.queue.idle.notify_waiters();
        }
    }
}

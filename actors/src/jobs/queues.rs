//! The queues of an execution: whether each may have work, and how many workers it has free.
//!
//! A wake marks its queue and then offers the fetcher a token. The token carries nothing, so one
//! that is dropped because another is waiting loses nothing.

use std::collections::BTreeMap;
use std::fmt;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use braidway_graph::Emitter;
use braidway_store::{Notification, QueueRow};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;

use super::watcher::Hints;

/// A queue to work.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QueueSettings {
    /// Its name.
    pub name: String,
    /// The kinds to claim from it. Others are left for whoever knows them.
    pub kinds: Vec<String>,
    /// How many of its jobs may run at once in this execution.
    pub workers: NonZeroUsize,
    /// How often it is looked at without a wake.
    pub poll_interval: Duration,
}

pub(crate) struct Queue {
    pub(crate) settings: QueueSettings,
    /// Its row, as last seen.
    pub(crate) row: Mutex<Option<QueueRow>>,
    /// Tells the poller that its last look may be out of date.
    pub(crate) changed: Notify,
    pub(crate) removed: CancellationToken,
    // Whoever raises either of these offers a token afterwards, and the fetcher reads both after
    // taking a token. So it cannot sleep while a marked queue has a free slot.
    marked: AtomicBool,
    free: AtomicUsize,
    /// Told when the last slot comes back.
    idle: Notify,
    tokens: Emitter<()>,
}

impl Queue {
    /// Notes that the queue may have due jobs.
    pub(crate) fn mark(&self) {
        self.marked.store(true, SeqCst);
    }

    /// Notes that the queue may have new jobs, due now or later.
    pub(crate) fn stir(&self) {
        self.mark();
        self.changed.notify_one();
    }

    /// If the queue is marked and has free slots, clears the mark and takes them all.
    pub(crate) fn take_slots(self: &Arc<Self>) -> Option<Slots> {
        let wanted = self.free.load(SeqCst) > 0 && self.marked.swap(false, SeqCst);
        let slots = wanted.then(|| Slots {
            count: self.free.swap(0, SeqCst),
            queue: self.clone(),
        });
        // Only after taking them, so that a remover who saw every slot free sees no later claim.
        slots.filter(|_| !self.removed.is_cancelled())
    }

    /// Waits until no claim or attempt has a slot.
    pub(crate) async fn drained(&self) {
        loop {
            let idle = self.idle.notified();
            if self.free.load(SeqCst) == self.settings.workers.get() {
                return;
            }
            idle.await;
        }
    }

    fn wake(&self) {
        self.stir();
        self.offer_token();
    }

    fn offer_token(&self) {
        // The edge is closed only when the fetcher is to claim no more.
        let _ = self.tokens.try_send(());
    }
}

/// The right to run some jobs of a queue. Dropping it gives the right back.
pub(crate) struct Slots {
    queue: Arc<Queue>,
    count: usize,
}

impl Slots {
    pub(crate) fn count(&self) -> usize {
        self.count
    }

    pub(crate) fn split_one(&mut self) -> Self {
        self.count = self
            .count
            .checked_sub(1)
            .expect("a claim keeps to its limit");
        let queue = self.queue.clone();
        Self { queue, count: 1 }
    }
}

impl Drop for Slots {
    fn drop(&mut self) {
        if self.count == 0 {
            return;
        }
        let free = self.queue.free.fetch_add(self.count, SeqCst);
        // While other slots are free, the fetcher has been told already.
        if free == 0 {
            self.queue.offer_token();
        }
        if free + self.count == self.queue.settings.workers.get() {
            self.queue.idle.notify_waiters();
        }
    }
}

/// The queues by name. A change makes a new table, so that a reader holds no lock.
pub(crate) type Table = Arc<BTreeMap<String, Arc<Queue>>>;

/// Tells an execution that a queue may have new work, sooner than polling would. It never waits.
#[derive(Clone)]
pub struct Wakes {
    table: watch::Sender<Table>,
    tokens: Arc<Emitter<()>>,
    pub(crate) hints: Arc<Hints>,
}

impl Wakes {
    pub(crate) fn new(tokens: Emitter<()>) -> Self {
        Self {
            table: watch::Sender::default(),
            tokens: Arc::new(tokens),
            hints: Arc::default(),
        }
    }

    /// Wakes one queue, if the execution works it. Jobs that are due start now, and others when
    /// their time comes.
    pub fn wake(&self, queue: &str) {
        if let Some(queue) = self.get(queue) {
            queue.wake();
        }
    }

    /// Acts on the news of a committed change to jobs or queues.
    pub fn hear(&self, news: &Notification) {
        match news {
            Notification::Insert { queue } => self.wake(queue),
            Notification::Cancel { .. } => self.hints.cancels.notify_one(),
            Notification::Pause { .. } | Notification::MetadataChanged { .. } => {
                self.hints.queues.notify_one();
            }
            Notification::Resume { queue } => {
                self.hints.queues.notify_one();
                // After a short pause the row reads as it did before, though a claim was refused.
                match &**queue {
                    "*" => self.wake_all(),
                    queue => self.wake(queue),
                }
            }
            Notification::Resigned { .. } | Notification::RequestResign => {}
        }
    }

    pub(crate) fn wake_all(&self) {
        self.table().values().for_each(|queue| queue.wake());
    }

    /// Returns `false`, and changes nothing, if the name is taken.
    pub(crate) fn add(&self, settings: QueueSettings, row: Option<QueueRow>) -> bool {
        let queue = Arc::new(Queue {
            row: Mutex::new(row),
            changed: Notify::new(),
            removed: CancellationToken::new(),
            marked: AtomicBool::new(true),
            free: AtomicUsize::new(settings.workers.get()),
            idle: Notify::new(),
            tokens: Emitter::clone(&self.tokens),
            settings,
        });
        let name = &queue.settings.name;
        let added = self.table.send_if_modified(|table| {
            let vacant = !table.contains_key(name);
            if vacant {
                Arc::make_mut(table).insert(name.clone(), queue.clone());
            }
            vacant
        });
        queue.offer_token();
        added
    }

    /// Ends the claims from a queue.
    pub(crate) fn remove(&self, name: &str) -> Option<Arc<Queue>> {
        let mut removed = None;
        self.table
            .send_modify(|table| removed = Arc::make_mut(table).remove(name));
        removed.inspect(|queue| queue.removed.cancel())
    }

    pub(crate) fn get(&self, queue: &str) -> Option<Arc<Queue>> {
        self.table.borrow().get(queue).cloned()
    }

    pub(crate) fn table(&self) -> Table {
        self.table.borrow().clone()
    }

    /// Follows the table as queues are added and removed.
    pub(crate) fn follow(&self) -> watch::Receiver<Table> {
        self.table.subscribe()
    }
}

impl fmt::Debug for Wakes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.table().keys()).finish()
    }
}

//! The table of an execution's queues, through which news reaches them.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use braidway_graph::Emitter;
use braidway_store::{Notification, QueueRow};
use tokio::sync::watch;

use super::offer::Offer;
use super::queues::{Queue, QueueSettings};
use super::watcher::Hints;

/// The queues by name. A change makes a new table, so that a reader holds no lock.
pub(crate) type Table = Arc<BTreeMap<String, Arc<Queue>>>;

/// Tells an execution that a queue may have new work, sooner than polling would. It never waits.
#[derive(Clone)]
pub struct Wakes {
    table: watch::Sender<Table>,
    tokens: Arc<Emitter<()>>,
    pub(crate) offers: Arc<Emitter<Offer>>,
    pub(crate) hints: Arc<Hints>,
}

impl Wakes {
    pub(crate) fn new(tokens: Emitter<()>, offers: Emitter<Offer>) -> Self {
        Self {
            table: watch::Sender::default(),
            tokens: Arc::new(tokens),
            offers: Arc::new(offers),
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
        let queue = Arc::new(Queue::new(settings, row, Emitter::clone(&self.tokens)));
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

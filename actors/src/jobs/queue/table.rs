//! The queues of an execution, which are added and removed while it runs.
//!
//! A name that is removed and added again is another queue, and starts afresh.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::Arc;

use braidway_graph::Emitter;
use braidway_store::QueueRow;
use tokio::sync::watch;

use super::{Queue, QueueSettings};

/// The queues by name. A change makes a new table, so that a reader needs no lock.
pub(crate) type Table = Arc<BTreeMap<String, Arc<Queue>>>;

/// The queues that are worked now. Clones share them.
#[derive(Clone)]
pub(crate) struct Queues {
    table: watch::Sender<Table>,
    tokens: Emitter<()>,
}

impl Queues {
    /// `tokens` leads to the fetcher.
    pub(crate) fn new(tokens: Emitter<()>) -> Self {
        let table = watch::Sender::default();
        Self { table, tokens }
    }

    /// Returns `false`, and changes nothing, if the name is taken.
    pub(crate) fn add(&self, settings: QueueSettings, row: Option<QueueRow>) -> bool {
        let queue = Arc::new(Queue::new(settings, row, self.tokens.clone()));
        let name = &queue.settings.name;
        let added = self.table.send_if_modified(|table| {
            let vacant = !table.contains_key(name);
            if vacant {
                Arc::make_mut(table).insert(name.clone(), queue.clone());
            }
            vacant
        });
        queue.slots.send_token();
        added
    }

    /// Ends the claims from a queue. It leaves the table before it counts as removed.
    pub(crate) fn remove(&self, name: &str) -> Option<Arc<Queue>> {
        let mut removed = None;
        self.table
            .send_modify(|table| removed = Arc::make_mut(table).remove(name));
        removed.inspect(|queue| queue.removed.cancel())
    }

    pub(crate) fn get(&self, name: &str) -> Option<Arc<Queue>> {
        self.table.borrow().get(name).cloned()
    }

    pub(crate) fn table(&self) -> Table {
        self.table.borrow().clone()
    }

    /// Follows the table as queues are added and removed.
    pub(crate) fn follow(&self) -> watch::Receiver<Table> {
        self.table.subscribe()
    }

    /// Wakes a queue, if it is worked.
    pub(crate) fn wake(&self, name: &str) {
        if let Some(queue) = self.get(name) {
            queue.wake();
        }
    }

    pub(crate) fn wake_all(&self) {
        self.table().values().for_each(|queue| queue.wake());
    }
}

impl fmt::Debug for Queues {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.table().keys()).finish()
    }
}

/// An actor's own state for each queue.
///
/// The key is the queue's address, which no other can have while the entry keeps it alive.
pub(crate) struct PerQueue<T>(HashMap<*const Queue, (Arc<Queue>, T)>);

impl<T> PerQueue<T> {
    pub(crate) fn new() -> Self {
        Self(HashMap::new())
    }

    pub(crate) fn get(&mut self, queue: &Arc<Queue>) -> Option<&mut T> {
        Some(&mut self.0.get_mut(&Arc::as_ptr(queue))?.1)
    }

    pub(crate) fn get_or(&mut self, queue: &Arc<Queue>, first: impl FnOnce() -> T) -> &mut T {
        let entry = self.0.entry(Arc::as_ptr(queue));
        &mut entry.or_insert_with(|| (queue.clone(), first())).1
    }

    /// None of those is in a [`Table`] that is read afterwards.
    pub(crate) fn forget_removed(&mut self) {
        self.0.retain(|_, (queue, _)| !queue.removed.is_cancelled());
    }

    pub(crate) fn clear(&mut self) {
        self.0.clear();
    }
}

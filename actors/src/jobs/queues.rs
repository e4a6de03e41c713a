//! The queues of an execution: whether each may have work, and how many workers it has free.
//!
//! A wake marks its queue and then offers the fetcher a token. The token carries nothing, so one
//! that is dropped because another is waiting loses nothing.

use std::collections::HashMap;
use std::fmt;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use braidway_graph::Emitter;

/// A queue to work.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QueueSettings {
    /// Its name.
    pub name: String,
    /// The kinds to claim from it. Others are left for whoever knows them.
    pub kinds: Vec<String>,
    /// How many of its jobs may run at once in this execution.
    pub workers: NonZeroUsize,
}

pub(crate) struct Queue {
    pub(crate) settings: QueueSettings,
    // Whoever raises either of these offers a token afterwards, and the fetcher reads both after
    // taking a token. So it cannot sleep while a marked queue has a free slot.
    marked: AtomicBool,
    free: AtomicUsize,
    tokens: Emitter<()>,
}

impl Queue {
    /// Notes that the queue may have due jobs.
    pub(crate) fn mark(&self) {
        self.marked.store(true, SeqCst);
    }

    /// If the queue is marked and has free slots, clears the mark and takes them all.
    pub(crate) fn take_slots(self: &Arc<Self>) -> Option<Slots> {
        let wanted = self.free.load(SeqCst) > 0 && self.marked.swap(false, SeqCst);
        wanted.then(|| Slots {
            count: self.free.swap(0, SeqCst),
            queue: self.clone(),
        })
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
        // While other slots are free, the fetcher has been told already.
        if self.count > 0 && self.queue.free.fetch_add(self.count, SeqCst) == 0 {
            self.queue.offer_token();
        }
    }
}

/// Tells an execution that a queue may have new work, sooner than polling would. It never waits.
#[derive(Clone)]
pub struct Wakes(Arc<HashMap<String, Arc<Queue>>>);

impl Wakes {
    pub(crate) fn new(queues: Vec<QueueSettings>, tokens: &Emitter<()>) -> Self {
        let queue = |settings: QueueSettings| {
            let name = settings.name.clone();
            let queue = Queue {
                marked: AtomicBool::new(true),
                free: AtomicUsize::new(settings.workers.get()),
                tokens: tokens.clone(),
                settings,
            };
            (name, Arc::new(queue))
        };
        Self(Arc::new(queues.into_iter().map(queue).collect()))
    }

    /// Wakes one queue, if the execution works it.
    pub fn wake(&self, queue: &str) {
        if let Some(queue) = self.get(queue) {
            queue.mark();
            queue.offer_token();
        }
    }

    pub(crate) fn wake_all(&self) {
        self.0.keys().for_each(|queue| self.wake(queue));
    }

    pub(crate) fn get(&self, queue: &str) -> Option<&Arc<Queue>> {
        self.0.get(queue)
    }

    pub(crate) fn queues(&self) -> impl Iterator<Item = &Arc<Queue>> {
        self.0.values()
    }
}

impl fmt::Debug for Wakes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}

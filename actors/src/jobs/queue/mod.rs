//! A queue, as the actors share it: its settings, its slots, and the signals that wake them.
//!
//! No signal waits or carries data, so any thread may give one, and many count as one. Whatever an
//! actor remembers of a queue is its own, in a [`PerQueue`].

pub(super) mod rows;
mod slots;
mod table;

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use braidway_graph::Emitter;
use braidway_store::{QueueLimits, QueueRow};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

pub(super) use self::slots::Slots;
use self::slots::{Mark, SlotPool};
pub(super) use self::table::{PerQueue, Queues};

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
    /// Its row from just before it was added, so that every later change is seen as one.
    pub(crate) first_row: Option<QueueRow>,
    pub(crate) slots: Arc<SlotPool>,
    pub(crate) removed: CancellationToken,
    /// Tells the fetcher that jobs may be due.
    pub(crate) mark: Mark,
    /// Tells the transactor the same, for each transactional kind.
    pub(crate) batch_due: HashMap<String, Notify>,
    /// Tells the poller that its last look may be out of date.
    pub(crate) changed: Notify,
    /// Tells the watcher that the limits have room for another job.
    pub(crate) limit_freed: Notify,
}

impl Queue {
    fn new(settings: QueueSettings, first_row: Option<QueueRow>, tokens: Emitter<()>) -> Self {
        let kinds = settings.transactional.iter();
        Self {
            first_row,
            slots: Arc::new(SlotPool::new(settings.workers.get(), tokens)),
            removed: CancellationToken::new(),
            mark: Mark::new(),
            batch_due: kinds.map(|kind| (kind.clone(), Notify::new())).collect(),
            changed: Notify::new(),
            limit_freed: Notify::new(),
            settings,
        }
    }

    /// Notes that jobs of any kind may be due. The caller then sends the fetcher a token.
    pub(crate) fn mark_due(&self) {
        self.mark.set();
        self.batch_due.values().for_each(Notify::notify_one);
    }

    /// Notes that there may be new jobs, due now or later. The caller then sends the fetcher a token.
    pub(crate) fn mark_changed(&self) {
        self.mark_due();
        self.changed.notify_one();
    }

    /// [`Self::mark_changed`], for a caller without an edge of its own to the fetcher.
    pub(crate) fn wake(&self) {
        self.mark_changed();
        self.slots.send_token();
    }

    /// Notes that a job no longer counts against the limits, so another may start.
    pub(crate) fn free_limit(&self) {
        self.mark.set();
        self.slots.send_token();
        self.limit_freed.notify_one();
    }

    /// Whether it has no job here, and no sign of any.
    pub(crate) fn is_idle(&self) -> bool {
        self.slots.taken() == 0 && !self.mark.is_set()
    }

    /// Takes slots for a claim, unless the queue has been removed.
    pub(crate) fn take_slots(&self, count: usize) -> Option<Slots> {
        let slots = self.slots.take(count);
        // Only after taking them, so that a remover who saw every slot free sees no later claim.
        (!self.removed.is_cancelled()).then_some(slots)
    }
}

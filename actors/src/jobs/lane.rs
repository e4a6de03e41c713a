//! Where a queue's shared state meets its [`Pace`].

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use tokio_util::sync::CancellationToken;

use super::pace::{Order, Pace, Step};
use super::queues::{Queue, Slots};

/// What the fetcher knows of one queue.
pub(crate) struct Lane {
    pub(crate) queue: Arc<Queue>,
    pub(crate) pace: Pace,
    recalled: CancellationToken,
}

/// A claim in flight.
pub(crate) struct Claim {
    pub(crate) order: Order,
    pub(crate) slots: Slots,
    pub(crate) recalled: CancellationToken,
}

impl Lane {
    pub(crate) fn new(queue: &Arc<Queue>, now: Instant) -> Self {
        Self {
            queue: queue.clone(),
            pace: Pace::new(queue.settings.workers.get(), now),
            recalled: queue.recalled(),
        }
    }

    /// The claim to make now, if there is one.
    pub(crate) fn next(&mut self, now: Instant) -> Option<Claim> {
        let Self {
            queue,
            pace,
            recalled,
        } = self;
        if queue.settings.limits.is_empty() {
            pace.measure(queue.ended.load(Relaxed), now);
        }
        if recalled.is_cancelled() {
            *recalled = queue.recalled();
            pace.caution(now);
        }
        loop {
            match pace.next(queue.is_marked(), queue.taken(), now) {
                Step::AwaitRoom(taken) if !queue.await_room(taken) => {}
                Step::AwaitRoom(_) | Step::Rest => return None,
                Step::Claim(order) => {
                    queue.unmark();
                    let (slots, recalled) = (queue.take_slots(order.jobs)?, recalled.clone());
                    return Some(Claim {
                        order,
                        slots,
                        recalled,
                    });
                }
            }
        }
    }
}

//! What the fetcher keeps for one queue, and where the queue's slots meet its [`Pace`].

use std::pin::Pin;
use std::sync::Arc;
use std::task;
use std::time::{Duration, Instant};

use braidway_store::JobRow;
use tokio::time::{Sleep, sleep};
use tokio_util::sync::CancellationToken;

use super::pace::{Order, Pace, Step};
use crate::jobs::health::Epoch;
use crate::jobs::messages::Claim;
use crate::jobs::queue::{Queue, Slots};

/// The least wait for a rate, so that a fast one is claimed in batches.
const LEAST_WAIT: Duration = Duration::from_millis(5);

/// Decides the claims from one queue. Dropping it recalls them, since nothing could afterwards.
pub(super) struct Claimer {
    queue: Arc<Queue>,
    pace: Pace,
    recall: CancellationToken,
    /// Ends when the queue's rate allows another claim.
    alarm: Option<Pin<Box<Sleep>>>,
}

/// What a claim brought.
pub(super) struct Found {
    pub(super) jobs: Vec<JobRow>,
    /// How soon the queue's limits may allow more, even if no attempt ends.
    pub(super) again: Option<Duration>,
}

impl Claimer {
    pub(super) fn new(queue: &Arc<Queue>) -> Self {
        Self {
            queue: queue.clone(),
            pace: Pace::new(queue.settings.workers.get(), Instant::now()),
            recall: queue.removed.child_token(),
            alarm: None,
        }
    }

    /// The claim to make now, if there is one, with its slots. Otherwise a token, a reply or the
    /// alarm wakes the task when there may be.
    pub(super) fn next(
        &mut self,
        now: Instant,
        cx: &mut task::Context<'_>,
    ) -> Option<(Order, Slots)> {
        let (queue, pace) = (&self.queue, &mut self.pace);
        let rung = self
            .alarm
            .take_if(|alarm| alarm.as_mut().poll(cx).is_ready());
        if rung.is_some() {
            queue.mark.set();
        }
        if queue.settings.limits.is_empty() {
            pace.measure(queue.slots.ended(), now);
        }
        if self.recall.is_cancelled() {
            self.recall = queue.removed.child_token();
            pace.caution(now);
        }
        loop {
            match pace.next(queue.mark.is_set(), queue.slots.taken(), now) {
                Step::AwaitRoom(taken) if !queue.slots.await_room(taken) => {}
                Step::AwaitRoom(_) | Step::Rest => return None,
                Step::Claim(order) => {
                    queue.mark.clear();
                    return Some((order, queue.take_slots(order.jobs)?));
                }
            }
        }
    }

    /// The terms of a claim that is made now.
    pub(super) fn claim(&self, epoch: Epoch, ahead: bool) -> Claim {
        Claim {
            queue: self.queue.clone(),
            epoch,
            ahead,
            recall: self.recall.clone(),
        }
    }

    /// Notes what an order brought, or that its call failed.
    pub(super) fn filled(&mut self, order: &Order, found: Option<&Found>) {
        let Some(Found { jobs, again }) = found else {
            self.pace.filled(order, &[], Instant::now());
            return;
        };
        if self.pace.filled(order, jobs, Instant::now()) {
            self.queue.mark.set();
        }
        match *again {
            Some(Duration::ZERO) => self.queue.mark.set(),
            again => self.alarm = again.map(|wait| Box::pin(sleep(wait.max(LEAST_WAIT)))),
        }
    }

    pub(super) fn recall(&self) {
        self.recall.cancel();
    }
}

impl Drop for Claimer {
    fn drop(&mut self) {
        self.recall();
    }
}

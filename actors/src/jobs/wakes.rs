//! How news of jobs and queues reaches an execution sooner than by polling.

use std::sync::Arc;

use braidway_graph::Emitter;
use braidway_store::{Due, Inserted, JobState, NewJob, Notification};

use super::messages::{Hints, Insert};
use super::queue::Queues;
use crate::Error;

/// Tells an execution that a queue may have new work. Clones share it.
#[derive(Clone, Debug)]
pub struct Wakes {
    pub(super) queues: Queues,
    pub(super) hints: Arc<Hints>,
    inserts: Emitter<Insert>,
}

impl Wakes {
    pub(super) fn new(tokens: Emitter<()>, inserts: Emitter<Insert>) -> Self {
        Self {
            queues: Queues::new(tokens),
            hints: Arc::default(),
            inserts,
        }
    }

    /// Wakes one queue, if the execution works it. Jobs that are due start now, and others when
    /// their time comes. It never waits.
    pub fn wake(&self, queue: &str) {
        self.queues.wake(queue);
    }

    /// Acts on the news of a committed change to jobs or queues. It never waits.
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
                    "*" => self.queues.wake_all(),
                    queue => self.wake(queue),
                }
            }
            Notification::Resigned { .. } | Notification::RequestResign => {}
        }
    }

    /// Inserts a job and starts it in this execution, if its queue is idle. That saves a commit
    /// before its worker starts. `None` says that nothing was inserted.
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped, or gives an error, the job may or may not have been inserted.
    pub async fn insert_and_start(&self, job: &NewJob) -> Result<Option<Inserted>, Error> {
        let plain =
            job.state == JobState::Available && job.due == Due::Now && job.unique_key.is_none();
        let idle = self.queues.get(&job.queue).is_some_and(|queue| {
            queue.is_idle()
                && queue.settings.limits.is_empty()
                && queue.settings.kinds.contains(&job.kind)
        });
        if !(plain && idle) {
            return Ok(None);
        }
        let (insert, answer) = Insert::new(job.clone());
        drop(self.inserts.try_send(insert));
        answer.await
    }
}

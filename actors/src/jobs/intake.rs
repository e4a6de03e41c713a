//! Whether more attempts can come, for a handler that keeps some waiting until others have.

use tokio_util::sync::CancellationToken;

use super::queue::Queues;

/// How an execution takes in jobs. Clones share it.
#[derive(Clone, Debug)]
pub struct Intake {
    pub(super) queues: Queues,
    pub(super) stop: CancellationToken,
}

impl Intake {
    /// How many of a queue's attempts may run at once, if it is worked.
    pub fn workers(&self, queue: &str) -> Option<usize> {
        let settings = &self.queues.get(queue)?.settings;
        Some(
            settings
                .workers
                .get()
                .min(settings.limits.whole.free_slots(0)),
        )
    }

    /// Waits until the queue is removed or the execution stops. It is cancel safe.
    pub async fn closed(&self, queue: &str) {
        if let Some(queue) = self.queues.get(queue) {
            let removed = queue.removed.cancelled();
            self.stop.run_until_cancelled(removed).await;
        }
    }
}

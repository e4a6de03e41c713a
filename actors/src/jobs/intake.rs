//! Whether more attempts can come, for a handler that holds some back until others have.

use tokio_util::sync::CancellationToken;

use crate::Wakes;

/// How an execution takes in jobs. Clones share it.
#[derive(Clone, Debug)]
pub struct Intake {
    pub(crate) wakes: Wakes,
    pub(crate) stop: CancellationToken,
}

impl Intake {
    /// How many of a queue's attempts may run at once, if it is worked.
    pub fn workers(&self, queue: &str) -> Option<usize> {
        let settings = &self.wakes.get(queue)?.settings;
        Some(settings.workers.get().min(settings.limits.whole.places(0)))
    }

    /// Waits until the queue is removed or the execution stops. It is cancel safe.
    pub async fn closed(&self, queue: &str) {
        if let Some(queue) = self.wakes.get(queue) {
            let removed = queue.removed.cancelled();
            self.stop.run_until_cancelled(removed).await;
        }
    }
}

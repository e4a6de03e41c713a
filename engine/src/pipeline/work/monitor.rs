//! A run's status, as a worker's tasks wait for it.
//!
//! Whoever knows of a change touches the monitor, and the worker's supervisor then reads the status
//! again. A task is only shown one that was read after the last touch before it asked, so it always
//! sees its own writes.

use std::sync::Arc;

use braidway_store::{RunId, RunStatus};
use tokio::sync::watch;
use tokio::time::Instant;

pub(super) struct Monitor {
    pub(super) run: RunId,
    touches: watch::Sender<u64>,
    latest: watch::Sender<Option<Seen>>,
}

#[derive(Clone)]
pub(super) struct Seen {
    /// How many touches came before it was read.
    touches: u64,
    pub(super) at: Instant,
    pub(super) status: Arc<RunStatus>,
}

impl Monitor {
    pub(super) fn new(run: RunId) -> Self {
        Self {
            run,
            touches: watch::Sender::new(0),
            latest: watch::Sender::new(None),
        }
    }

    pub(super) fn touch(&self) {
        self.touches.send_modify(|touches| *touches += 1);
    }

    pub(super) fn touches(&self) -> watch::Receiver<u64> {
        self.touches.subscribe()
    }

    /// Shows the tasks a status that was read after that many `touches`.
    pub(super) fn show(&self, touches: u64, status: Arc<RunStatus>) {
        self.latest.send_replace(Some(Seen {
            touches,
            at: Instant::now(),
            status,
        }));
    }

    pub(super) fn latest(&self) -> Option<Seen> {
        self.latest.borrow().clone()
    }

    /// The database's clock, as of the latest status and the time since, in nanoseconds since 1970.
    pub(super) fn now(&self) -> i64 {
        self.latest().map_or(0, |Seen { at, status, .. }| {
            status.run.seen_at.as_nanosecond() as i64 + at.elapsed().as_nanos() as i64
        })
    }

    /// Waits for a status that shows every change so far. It is cancel safe.
    pub(super) async fn current(&self) -> Arc<RunStatus> {
        self.until(|_| true).await
    }

    /// Waits for a status of which `holds` is true. It is cancel safe.
    pub(super) async fn until(
        &self,
        mut holds: impl FnMut(&Arc<RunStatus>) -> bool,
    ) -> Arc<RunStatus> {
        let (touches, mut latest) = (*self.touches.borrow(), self.latest.subscribe());
        loop {
            let seen = latest.borrow_and_update().clone();
            if let Some(seen) = seen.filter(|seen| seen.touches >= touches && holds(&seen.status)) {
                return seen.status;
            }
            latest
                .changed()
                .await
                .expect("the monitor keeps the sender");
        }
    }

    /// Waits for a status that was read after `seen`. It is cancel safe.
    pub(super) async fn after(&self, seen: &Arc<RunStatus>) -> Arc<RunStatus> {
        self.until(|status| !Arc::ptr_eq(status, seen)).await
    }
}

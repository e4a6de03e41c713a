//! One poll for all of an engine's idle inboxes, which runs only while a reader waits.
//!
//! However the poll ends, it wakes every reader. So each meets an outage for itself, and one that
//! still has to wait starts another poll.

use std::collections::HashMap;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use braidway_store::{Access, Store};
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::sleep;

use crate::{DatabaseError, Engine};

/// How often an engine looks for items for its idle readers, and a sender for room.
pub(super) const POLL: Duration = Duration::from_millis(50);

/// The readers of an engine that wait for items.
#[derive(Clone, Default)]
pub(crate) struct InboxWatch(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    /// By pipeline, each with the last number that it has read. Dropping its sender wakes it.
    waiters: HashMap<String, Vec<(i64, oneshot::Sender<()>)>>,
    is_polled: bool,
}

impl Engine {
    pub(crate) fn inboxes(&self) -> &InboxWatch {
        self.part()
    }
}

impl InboxWatch {
    /// Begins to listen for items beyond the number `last`.
    pub(super) fn waiter(&self, pipeline: &str, last: i64) -> Waiter {
        let (wake, woken) = oneshot::channel();
        let waiters = &mut self.0.lock().waiters;
        let own = waiters.entry(pipeline.to_owned()).or_default();
        own.push((last, wake));
        Waiter {
            watch: self.clone(),
            pipeline: pipeline.to_owned(),
            woken,
        }
    }

    /// Wakes the readers of an inbox that have not read up to `highest`, or all of them if it has
    /// items with no number yet. Those that it has only until they commit wake nobody.
    pub(super) fn wake(&self, pipeline: &str, highest: Option<i64>) {
        self.retain(pipeline, |last, _| highest.is_some_and(|it| it <= last));
    }

    fn retain(&self, pipeline: &str, keep: impl Fn(i64, &oneshot::Sender<()>) -> bool) {
        let waiters = &mut self.0.lock().waiters;
        if let Some(own) = waiters.get_mut(pipeline) {
            own.retain(|(last, wake)| keep(*last, wake));
            if own.is_empty() {
                waiters.remove(pipeline);
            }
        }
    }
}

/// A reader among those that are woken.
pub(super) struct Waiter {
    watch: InboxWatch,
    pipeline: String,
    woken: oneshot::Receiver<()>,
}

impl Waiter {
    /// Returns when the inbox may have more.
    pub(super) async fn wait(mut self, store: &Store) {
        if !mem::replace(&mut self.watch.0.lock().is_polled, true) {
            tokio::spawn(Poll(self.watch.clone()).run(store.clone()));
        }
        let _ = (&mut self.woken).await;
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        self.woken.close();
        (self.watch).retain(&self.pipeline, |_, wake| !wake.is_closed());
    }
}

struct Poll(InboxWatch);

impl Poll {
    async fn run(self, store: Store) -> Result<(), DatabaseError> {
        let Self(watch) = &self;
        loop {
            sleep(POLL).await;
            if watch.0.lock().waiters.is_empty() {
                return Ok(());
            }
            let filled = async {
                store
                    .session(Access::Read)
                    .await?
                    .inboxes()
                    .filled_inboxes()
                    .await
            };
            for (pipeline, highest) in store.watched(filled).await? {
                watch.wake(&pipeline, highest);
            }
        }
    }
}

impl Drop for Poll {
    fn drop(&mut self) {
        let Self(watch) = self;
        *watch.0.lock() = State::default();
    }
}

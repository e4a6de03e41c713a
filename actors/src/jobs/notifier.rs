//! Listens for notifications, and passes each to whoever acts on it.
//!
//! Its connection holds a guard, and is made again when the pool is replaced. Whenever it has
//! connected, everything is looked at again, since anything may have been missed before. It goes on
//! during a graceful stop, so that the attempts under way can still be cancelled.

use std::cell::RefCell;
use std::time::Duration;

use braidway_admission::Guard;
use braidway_graph::Emitter;
use braidway_store::{Error, Listener, Notification};
use tokio::sync::{broadcast, watch};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::database::Database;
use super::health::Listening;
use super::node::Routine;
use crate::telemetry::catalog::LISTENER_FAILURES;
use crate::{Backoff, Wakes};

/// How long closing waits for the connection.
const GOODBYE: Duration = Duration::from_secs(1);

pub(super) struct Notifier {
    /// Given up at `stop`, since the fetcher ends when its edge does.
    pub(super) tokens: RefCell<Option<Emitter<()>>>,
    /// `None` in poll-only mode.
    pub(super) database: Option<Database>,
    pub(super) wakes: Wakes,
    pub(super) leadership: broadcast::Sender<Notification>,
    pub(super) listening: watch::Sender<Listening>,
    pub(super) stop: CancellationToken,
    pub(super) drained: CancellationToken,
}

impl Routine for Notifier {
    const NAME: &'static str = "notifier";

    async fn run(&self) {
        let release_edge = async {
            self.stop.cancelled().await;
            self.tokens.take();
        };
        let listen = async {
            if let Some(database) = &self.database {
                self.keep_listening(database).await;
            }
        };
        tokio::join!(release_edge, listen);
    }
}

impl Notifier {
    async fn keep_listening(&self, database: &Database) {
        let (mut listener, mut backoff) = (None, Backoff::default());
        // So that the first failure shows as an increase.
        LISTENER_FAILURES.with(&[]).increment(0);
        let forever = async {
            loop {
                let Err(error) = self.listen(database, &mut listener, &mut backoff).await else {
                    close(listener.take()).await;
                    continue;
                };
                listener = None;
                self.listening.send_replace(Listening::No);
                LISTENER_FAILURES.with(&[]).increment(1);
                // Ever more rarely, while it keeps failing.
                if (backoff.tries() + 1).is_power_of_two() {
                    tracing::warn!(%error, "cannot listen for notifications; polling meanwhile");
                }
                backoff.pause().await;
            }
        };
        self.drained.run_until_cancelled(forever).await;
        self.listening.send_replace(Listening::No);
        close(listener).await;
    }

    /// Returns when the pool has been replaced.
    async fn listen(
        &self,
        database: &Database,
        listener: &mut Option<(Listener, Guard)>,
        backoff: &mut Backoff,
    ) -> Result<(), Error> {
        let (listener, _) = listener.insert(database.listen().await?);
        let mut superseded = std::pin::pin!(listener.superseded());
        self.listening.send_replace(Listening::Yes);
        self.wakes.queues.wake_all();
        self.wakes.hints.cancels.notify_one();
        self.wakes.hints.queues.notify_one();
        loop {
            let received = tokio::select! {
                biased;
                () = &mut superseded => return Ok(()),
                received = listener.recv() => received?,
            };
            for notification in received {
                self.pass_on(notification);
            }
            *backoff = Backoff::default();
            // A flood that is already buffered must not keep the thread from the other actors.
            tokio::task::consume_budget().await;
        }
    }

    fn pass_on(&self, notification: Notification) {
        match notification {
            Notification::Insert { queue } => {
                if let (Some(queue), Some(tokens)) =
                    (self.wakes.queues.get(&queue), &*self.tokens.borrow())
                {
                    queue.mark_changed();
                    let _ = tokens.try_send(());
                }
            }
            Notification::Cancel { .. }
            | Notification::Pause { .. }
            | Notification::Resume { .. }
            | Notification::MetadataChanged { .. } => self.wakes.hear(&notification),
            Notification::Resigned { .. } | Notification::RequestResign => {
                // An execution that takes no part in elections has no receiver.
                let _ = self.leadership.send(notification);
            }
        }
    }
}

async fn close(listener: Option<(Listener, Guard)>) {
    if let Some((listener, _guard)) = listener {
        let _ = timeout(GOODBYE, listener.close()).await;
    }
}

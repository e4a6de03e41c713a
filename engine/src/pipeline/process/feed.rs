//! What async stages know of the chunks that a worker feeds to their segment.
//!
//! A stop abandons the chunks that have made no call, so that its grace goes to those that have.
//! Chunks may commit in order, so a chunk counts as begun once a later one is.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

pub(in crate::pipeline) struct Feed {
    stopping: CancellationToken,
    /// The number of the latest chunk that has made a call.
    begun: Mutex<Option<i64>>,
    awaits_input: Box<dyn Fn() -> bool + Send + Sync>,
}

/// One chunk of a [`Feed`].
#[derive(Clone)]
pub(in crate::pipeline) struct Ticket {
    feed: Arc<Feed>,
    number: i64,
}

impl Feed {
    /// `awaits_input` says whether the segment would take more chunks, which may yet come.
    pub(in crate::pipeline) fn new(
        stopping: CancellationToken,
        awaits_input: impl Fn() -> bool + Send + Sync + 'static,
    ) -> Arc<Self> {
        Arc::new(Self {
            stopping,
            begun: Mutex::new(None),
            awaits_input: Box::new(awaits_input),
        })
    }

    /// Chunks are numbered in the order of their commits.
    pub(in crate::pipeline) fn ticket(self: &Arc<Self>, number: i64) -> Ticket {
        let feed = self.clone();
        Ticket { feed, number }
    }
}

impl Ticket {
    /// Returns `false` if the chunk may make no call, since it is abandoned.
    pub(super) fn begin(&self) -> bool {
        let mut begun = self.feed.begun.lock();
        if !self.feed.stopping.is_cancelled() {
            *begun = begun.max(Some(self.number));
        }
        *begun >= Some(self.number)
    }

    /// Waits for a stop that finds the chunk not begun.
    pub(in crate::pipeline) async fn abandoned(&self) {
        self.feed.stopping.cancelled().await;
        if self.begin() {
            std::future::pending().await
        }
    }

    pub(super) fn awaits_input(&self) -> bool {
        (self.feed.awaits_input)()
    }
}

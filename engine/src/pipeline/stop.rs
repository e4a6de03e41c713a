//! Telling a call to stop, and knowing what that cuts off.

use std::collections::BTreeMap;
use std::future::pending;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Fuse, FusedFuture};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

/// With the time that a call takes to end, this is within the 30 s that Kubernetes allows by default.
const GRACE: Duration = Duration::from_secs(25);

/// Items that were under way when a stop's time ran out.
///
/// None of them was committed or acknowledged. They come again when the run goes on.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CutOff {
    /// The part of the pipeline that they had last entered.
    pub part: String,
    /// How many items the chunks there had.
    pub items: u64,
}

/// When a call stops, and how long it may take over that.
pub(super) struct Stop<'a> {
    pub(super) signal: BoxFuture<'a, ()>,
    pub(super) grace: Duration,
    pub(super) abort: Fuse<BoxFuture<'a, ()>>,
}

impl Stop<'_> {
    pub(super) fn never() -> Self {
        Self {
            signal: pending().boxed(),
            grace: GRACE,
            abort: pending().boxed().fuse(),
        }
    }

    /// Waits for either signal, cancels `stopping`, and waits out the grace, unless the stop is or
    /// becomes a hard one. Returns what is then still under way.
    pub(super) async fn cut_off(
        &mut self,
        stopping: &CancellationToken,
        chunks: &InFlight,
    ) -> Vec<CutOff> {
        tokio::select! {
            biased;
            () = &mut self.abort => {}
            () = &mut self.signal => {}
        }
        if !self.grace.is_zero() && !self.abort.is_terminated() {
            stopping.cancel();
            let _ = tokio::time::timeout(self.grace, &mut self.abort).await;
        }
        let cut_off = chunks.snapshot();
        stopping.cancel();
        cut_off
    }
}

/// Where the chunks under way are.
#[derive(Clone, Default)]
pub(super) struct InFlight(Arc<Mutex<Vec<Weak<Mutex<CutOff>>>>>);

/// One chunk's entry in [`InFlight`], which lasts until this is dropped.
pub(super) struct Tracker(Arc<Mutex<CutOff>>);

impl InFlight {
    pub(super) fn track(&self) -> Tracker {
        let part = String::new();
        let tracker = Arc::new(Mutex::new(CutOff { part, items: 0 }));
        let mut all = self.0.lock();
        all.retain(|tracker| tracker.strong_count() > 0);
        all.push(Arc::downgrade(&tracker));
        Tracker(tracker)
    }

    /// The items at each part that has any, by name.
    pub(super) fn snapshot(&self) -> Vec<CutOff> {
        let mut parts = BTreeMap::<_, u64>::new();
        for tracker in self.0.lock().iter().filter_map(Weak::upgrade) {
            let CutOff { part, items } = tracker.lock().clone();
            *parts.entry(part).or_default() += items;
        }
        let occupied = parts.into_iter().filter(|&(_, items)| items > 0);
        occupied
            .map(|(part, items)| CutOff { part, items })
            .collect()
    }
}

impl Tracker {
    pub(super) fn enter(&self, part: &str, items: usize) {
        self.0.lock().items = items as u64;
        self.pass(part);
    }

    /// Moves the same items on to `part`.
    pub(super) fn pass(&self, part: &str) {
        part.clone_into(&mut self.0.lock().part);
    }
}

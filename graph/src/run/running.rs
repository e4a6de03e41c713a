//! The handle of a started graph.

use std::{
    fmt,
    future::poll_fn,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use super::{Account, Control, Failure};
use crate::{Plan, edge::Claim, wait::Wait};

/// How long an abort waits for logic that is in the middle of an item.
const ABORT_WAIT: Duration = Duration::from_secs(5);

/// A started graph. Dropping it [aborts](Self::abort) the graph.
///
/// The graph *ends* when every worker has exited and every [`Inlet`](crate::Inlet) has been read to
/// its end or dropped. After an abort or a failure, only the workers count.
#[must_use = "dropping a running graph aborts it"]
pub struct Running {
    pub(crate) control: Arc<Control>,
    pub(crate) sources: Vec<Arc<Claim>>,
    /// An abort has waited for the workers, so dropping need not wait again.
    waited: AtomicBool,
}

/// How an abort went.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Aborted {
    /// Every worker has exited, and dropped its logic and its queued items.
    Ended,
    /// A worker is still busy with an item. It cleans up when that call returns.
    WorkersRemain,
}

impl Running {
    pub(super) fn new(control: Arc<Control>) -> Self {
        Self {
            control,
            sources: Vec::new(),
            waited: AtomicBool::new(false),
        }
    }

    /// Closes the sources, without waiting. What they have accepted goes on through the graph.
    ///
    /// A send that races this is either delivered or refused with its item.
    pub fn close(&self) {
        for source in &self.sources {
            source.release();
        }
    }

    /// Closes the sources and blocks until the graph has drained and ended.
    ///
    /// This waits for hosted nodes too. A thread that drives one must call [`Self::close`] and
    /// finish that work first.
    ///
    /// # Errors
    ///
    /// The graph's first failure.
    pub fn stop(self) -> Result<Account, Failure> {
        self.close();
        let mut end = self.control.watch();
        Wait::PHASED.until(|waker| end.poll(waker));
        self.failure().map_or_else(|| Ok(self.account()), Err)
    }

    /// Waits until the graph has ended, on any async runtime. It closes nothing.
    ///
    /// # Errors
    ///
    /// The graph's first failure.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future has no effect on the graph.
    pub async fn finished(&self) -> Result<(), Failure> {
        let mut end = self.control.watch();
        poll_fn(|cx| end.poll(Some(cx.waker()))).await;
        self.failure().map_or(Ok(()), Err)
    }

    /// Closes every edge and has queued items dropped undelivered.
    ///
    /// It blocks until each worker has finished the item in hand, for at most 5 seconds. The items
    /// before a hosted node are dropped when its inlet is next used or dropped.
    pub fn abort(&self) -> Aborted {
        self.abort_within(ABORT_WAIT)
    }

    /// [`Self::abort`] with another limit on the wait. With zero it does not block, and neither
    /// does dropping the graph afterwards.
    pub fn abort_within(&self, wait: Duration) -> Aborted {
        self.control.abort();
        self.waited.store(true, Relaxed);
        let mut end = self.control.watch();
        match Wait::PHASED.until_deadline(Instant::now().checked_add(wait), |waker| end.poll(waker))
        {
            Some(()) => Aborted::Ended,
            None => Aborted::WorkersRemain,
        }
    }

    /// The first failure so far. It is on record before any edge closes because of it.
    pub fn failure(&self) -> Option<Failure> {
        self.control.failure()
    }

    /// What has become of the items so far.
    pub fn account(&self) -> Account {
        Account::of(&self.control)
    }

    /// How the graph runs.
    pub fn plan(&self) -> &Plan {
        &self.control.plan
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if !*self.waited.get_mut() {
            self.abort();
        }
    }
}

impl fmt::Debug for Running {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Running")
            .field("plan", self.plan())
            .finish_non_exhaustive()
    }
}

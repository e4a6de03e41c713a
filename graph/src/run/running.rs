//! The handle of a started graph.

use std::{
    future::poll_fn,
    ops::Deref,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::Poll,
    time::{Duration, Instant},
};

use futures_timer::Delay;

use super::{Monitor, quiesce};
use crate::{
    control::Control,
    report::{Account, ResumeError, State, StopError},
};

/// How long an abort waits for logic that is in the middle of an item.
const ABORT_WAIT: Duration = Duration::from_secs(5);

/// A started graph. Dropping it [aborts](Self::abort) the graph.
///
/// The graph *ends* when every worker has exited and every [`Inlet`](crate::Inlet) has been read to
/// its end or dropped. After an abort or a failure, only the workers count.
///
/// Any thread may call any method at any time, so one can abort a stop that another waits for.
#[derive(Debug)]
#[must_use = "dropping a running graph aborts it"]
pub struct Running {
    monitor: Monitor,
    /// Cleared by an abort, which has waited for the workers already.
    aborts_on_drop: AtomicBool,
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
            monitor: Monitor(control),
            aborts_on_drop: AtomicBool::new(true),
        }
    }

    pub(crate) fn control(&self) -> &Arc<Control> {
        &self.monitor.0
    }

    /// Leaves the graph to run until its own handles have closed it.
    pub(crate) fn detach(mut self) {
        *self.aborts_on_drop.get_mut() = false;
    }

    /// Closes the sources, without waiting. What they have accepted goes on through the graph.
    ///
    /// A send that races this is either delivered or refused with its item.
    pub fn close(&self) {
        self.control().close();
    }

    /// Closes the sources and blocks until the graph has drained and ended.
    ///
    /// This waits until every [`Inlet`](crate::Inlet) has been read to its end or dropped. A thread
    /// that reads one must call [`Self::close`] and finish that work first. In async code use
    /// [`Self::shutdown`]: async stages cannot go on while this blocks the thread of their runtime.
    ///
    /// # Errors
    ///
    /// If the graph failed, an abort cut it short, or a node was poisoned. The
    /// [account](Monitor::account) then tells what became of the items.
    pub fn stop(&self) -> Result<Account, StopError> {
        self.stop_within(Duration::MAX)
    }

    /// [`Self::stop`] that returns within `limit`.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # let mut graph = braidway_graph::Graph::builder("g");
    /// # graph.source::<u8>("in").1.sink("out", drop);
    /// # let running = graph.build()?.start()?;
    /// if let Err(error) = running.stop_within(Duration::from_secs(30)) {
    ///     eprintln!("{error}");
    ///     running.abort();
    /// }
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As [`Self::stop`], or names the nodes that were still at work, and the items they had.
    /// Running out of time does not abort the graph.
    pub fn stop_within(&self, limit: Duration) -> Result<Account, StopError> {
        self.close();
        self.ends_within(limit);
        self.control().outcome()
    }

    /// [`Self::stop_within`] for async code. It leaves the thread free, so that async stages, and
    /// tasks that read an [`Inlet`](crate::Inlet), go on while the graph drains.
    ///
    /// It works on any executor. `limit` is in real time, and [`Duration::MAX`] is no limit.
    ///
    /// # Errors
    ///
    /// As [`Self::stop_within`].
    ///
    /// # Cancel safety
    ///
    /// Once the future has been polled the sources stay closed, and the graph goes on draining.
    pub async fn shutdown(&self, limit: Duration) -> Result<Account, StopError> {
        self.close();
        // The timer adds the limit to its own reading of the clock, which must not overflow.
        let has_limit = Instant::now()
            .checked_add(limit.saturating_mul(2))
            .is_some();
        let mut timer = has_limit.then(|| Delay::new(limit));
        let mut end = self.control().watch();
        poll_fn(|cx| match (end.poll(Some(cx.waker())), &mut timer) {
            (Poll::Pending, Some(timer)) => Pin::new(timer).poll(cx),
            (ended, _) => ended,
        })
        .await;
        self.control().outcome()
    }

    /// Has the sources refuse items, and blocks until every edge is empty and every worker idle.
    /// It says whether that happened within `limit`. Either way the sources refuse until
    /// [`Self::resume`].
    ///
    /// What a window, a batch or a join holds stays there, and their timers still fire. A send that
    /// is under way may still be accepted. Of a hosted node, only the edges are seen.
    pub fn quiesce(&self, limit: Duration) -> bool {
        // In any other state the sources refuse already.
        let _ = self.control().shift(&[State::Running], State::Quiescing);
        quiesce::settle(self.control(), limit)
    }

    /// Lets the sources take items again.
    ///
    /// # Errors
    ///
    /// Unless the graph is quiescing.
    pub fn resume(&self) -> Result<(), ResumeError> {
        let resumed = self.control().shift(&[State::Quiescing], State::Running);
        resumed.map_err(|state| ResumeError { state })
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
        self.control().abort();
        self.aborts_on_drop.store(false, Relaxed);
        if self.ends_within(wait) {
            Aborted::Ended
        } else {
            Aborted::WorkersRemain
        }
    }
}

impl Deref for Running {
    type Target = Monitor;

    fn deref(&self) -> &Monitor {
        &self.monitor
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if *self.aborts_on_drop.get_mut() {
            self.abort();
        }
    }
}

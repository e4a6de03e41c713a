//! How a wait ends its attempt without cutting anything short.
//!
//! A wait suspends its job by returning an error, and `try_join!` drops every other branch when it
//! sees one. So a wait defers that error until no step or wait of the attempt is under way,
//! other than the steps that enclose it. Once it has been returned, nothing more begins, and the
//! attempt cannot succeed.
//!
//! A step defers a failure in the same way. Failures go first, so that none has to
//! wait for the job to wake.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

/// How long a failure is deferred while no step begins. The steps beside it may be waiting for it,
/// or have nobody to poll them.
const LONGEST_DEFERRAL: Duration = Duration::from_secs(30);

tokio::task_local! {
    /// The steps within which the current future is being polled, outermost first.
    static ENCLOSING: Vec<u64>;
}

/// What one attempt has under way. Clones are the same.
#[derive(Clone, Debug)]
pub(crate) struct Activity {
    tally: Arc<watch::Sender<Tally>>,
    longest_deferral: Duration,
    since: Instant,
}

#[derive(Debug, Default)]
struct Tally {
    begun: u64,
    /// Each step and wait, with how many callers within it have [stepped aside](Aside).
    under_way: HashMap<u64, usize>,
    /// How many of them have none.
    active: usize,
    /// How many failures are being deferred.
    failing: usize,
    suspended: bool,
}

struct UnderWay<'a>(&'a Activity, u64);

impl Drop for UnderWay<'_> {
    fn drop(&mut self) {
        self.0.change(|tally| {
            tally.active -= usize::from(tally.under_way.remove(&self.1) == Some(0));
        });
    }
}

/// While it lives, nobody waits for its maker's step, nor for the steps around that.
pub(crate) struct Aside<'a> {
    activity: &'a Activity,
    steps: Vec<u64>,
    failing: bool,
}

impl Drop for Aside<'_> {
    fn drop(&mut self) {
        self.activity.change(|tally| {
            tally.failing -= usize::from(self.failing);
            for step in &self.steps {
                if let Some(aside) = tally.under_way.get_mut(step) {
                    *aside -= 1;
                    tally.active += usize::from(*aside == 0);
                }
            }
        });
    }
}

impl Activity {
    /// A deferral may take half of the attempt's `timeout`, so that the failure is not lost to it.
    pub(crate) fn new(timeout: Option<Duration>) -> Self {
        Self {
            tally: Arc::default(),
            since: Instant::now(),
            longest_deferral: timeout.map_or(LONGEST_DEFERRAL, |timeout| {
                LONGEST_DEFERRAL.min(timeout / 2)
            }),
        }
    }

    /// How long ago the attempt came to its first step.
    pub(crate) fn age(&self) -> Duration {
        self.since.elapsed()
    }

    /// Whether a wait has returned its suspension.
    pub(crate) fn is_suspended(&self) -> bool {
        self.tally.borrow().suspended
    }

    /// Runs a step or a wait. Gives `None`, and runs nothing, if the attempt is suspended.
    pub(crate) async fn track<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let mut number = None;
        self.change(|tally| {
            if !tally.suspended {
                tally.begun += 1;
                tally.active += 1;
                tally.under_way.insert(tally.begun, 0);
                number = Some(tally.begun);
            }
        });
        let under_way = UnderWay(self, number?);
        let mut enclosing = ENCLOSING.try_get().unwrap_or_default();
        enclosing.push(under_way.1);
        Some(ENCLOSING.scope(enclosing, work).await)
    }

    /// Suspends the attempt for a [tracked](Self::track) wait that cannot end yet, once all else has
    /// settled or the attempt is `cancelled`.
    pub(crate) async fn suspend(&self, cancelled: impl Future) {
        let _aside = self.step_aside();
        let quiet = |tally: &Tally| tally.active == 0 && tally.failing == 0;
        self.settle(quiet, cancelled).await;
        self.tally
            .send_if_modified(|tally| !std::mem::replace(&mut tally.suspended, true));
    }

    /// Waits in a [tracked](Self::track) step that has failed, until all else has settled, the
    /// attempt is `cancelled`, or no step has begun for the longest deferral.
    pub(crate) async fn defer_failure(&self, cancelled: impl Future) {
        let _aside = self.aside(true);
        let stuck = async {
            loop {
                let begun = self.tally.borrow().begun;
                sleep(self.longest_deferral).await;
                if self.tally.borrow().begun == begun {
                    return;
                }
            }
        };
        tokio::select! {
            () = self.settle(|tally| tally.active == 0, cancelled) => {}
            () = stuck => {}
        }
    }

    /// Waits in a [tracked](Self::track) step that expects to be dropped, until the attempt is
    /// suspended or `cancelled`, or for `time` and the longest deferral.
    pub(crate) async fn stand_by(&self, time: Duration, cancelled: impl Future) {
        let _aside = self.step_aside();
        let limit = time.saturating_add(self.longest_deferral);
        let _ = timeout(limit, self.settle(|_| false, cancelled)).await;
    }

    /// For a [tracked](Self::track) caller that can do nothing until another has.
    pub(crate) fn step_aside(&self) -> Aside<'_> {
        self.aside(false)
    }

    fn aside(&self, failing: bool) -> Aside<'_> {
        let steps = ENCLOSING.try_get().unwrap_or_default();
        self.change(|tally| {
            tally.failing += usize::from(failing);
            for step in &steps {
                if let Some(aside) = tally.under_way.get_mut(step) {
                    tally.active -= usize::from(*aside == 0);
                    *aside += 1;
                }
            }
        });
        Aside {
            activity: self,
            steps,
            failing,
        }
    }

    async fn settle(&self, quiet: fn(&Tally) -> bool, cancelled: impl Future) {
        let mut news = self.tally.subscribe();
        let settled = async {
            loop {
                let seen = news.wait_for(|tally| tally.suspended || quiet(tally));
                let begun = seen.await.map_or(0, |tally| tally.begun);
                // A branch may not have been polled yet, or be between two steps.
                tokio::task::yield_now().await;
                let tally = self.tally.borrow();
                if tally.suspended || quiet(&tally) && tally.begun == begun {
                    return;
                }
            }
        };
        tokio::select! {
            () = settled => {}
            _ = cancelled => {}
        }
    }

    /// Those who wait hear of a change only if it leaves nothing active, and did not find it so.
    fn change(&self, change: impl FnOnce(&mut Tally)) {
        self.tally.send_if_modified(|tally| {
            let before = (tally.active, tally.failing);
            change(tally);
            tally.active == 0 && !tally.suspended && before != (0, tally.failing)
        });
    }
}

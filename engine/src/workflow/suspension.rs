//! How a wait ends its attempt without cutting anything short.
//!
//! A wait suspends its job by returning an error, and `try_join!` drops every other branch when it
//! sees one. So a wait holds that error back until no step or wait of the attempt is under way,
//! other than the steps that enclose it. Once it has been returned, nothing more begins, and the
//! attempt cannot succeed.

use std::collections::HashSet;
use std::sync::Arc;

use tokio::sync::watch;

tokio::task_local! {
    /// The steps within which the current future is being polled, outermost first.
    static ENCLOSING: Vec<u64>;
}

/// What one attempt has under way. Clones are the same.
#[derive(Clone, Debug, Default)]
pub(crate) struct Activity(Arc<watch::Sender<Tally>>);

#[derive(Debug, Default)]
struct Tally {
    begun: u64,
    under_way: HashSet<u64>,
    suspended: bool,
}

struct UnderWay<'a>(&'a Activity, u64);

impl Drop for UnderWay<'_> {
    fn drop(&mut self) {
        self.0.set_aside(&[self.1]);
    }
}

impl Activity {
    /// Whether a wait has returned its suspension.
    pub(crate) fn is_suspended(&self) -> bool {
        self.0.borrow().suspended
    }

    /// Runs a step or a wait. Gives `None`, and runs nothing, if the attempt is suspended.
    pub(crate) async fn track<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let mut number = None;
        self.0.send_if_modified(|tally| {
            if !tally.suspended {
                tally.begun += 1;
                tally.under_way.insert(tally.begun);
                number = Some(tally.begun);
            }
            false
        });
        let under_way = UnderWay(self, number?);
        let mut enclosing = ENCLOSING.try_get().unwrap_or_default();
        enclosing.push(under_way.1);
        Some(ENCLOSING.scope(enclosing, work).await)
    }

    /// Suspends the attempt for a [tracked](Self::track) wait that cannot end yet, once all else has
    /// settled or the attempt is `cancelled`.
    pub(crate) async fn suspend(&self, cancelled: impl Future) {
        // The steps around this wait cannot end before it does.
        self.set_aside(&ENCLOSING.try_get().unwrap_or_default());
        // The branches beside it may not have been polled yet.
        tokio::task::yield_now().await;
        let mut tally = self.0.subscribe();
        tokio::select! {
            _ = async { tally.wait_for(|tally| tally.under_way.is_empty()).await.is_ok() } => {}
            _ = cancelled => {}
        }
        self.0.send_modify(|tally| tally.suspended = true);
    }

    fn set_aside(&self, numbers: &[u64]) {
        self.0.send_if_modified(|tally| {
            for number in numbers {
                tally.under_way.remove(number);
            }
            tally.under_way.is_empty()
        });
    }
}

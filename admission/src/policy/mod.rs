//! Calls to an outside system under their limits: concurrency, rate, timeout and retries.
//!
//! Each attempt waits for room in the concurrency and then for the rate, and only then is timed.
//! That room comes from the slots of this process or, if limits are shared, from a [`PermitSource`].

mod backoff;
mod broker;
mod calls;
mod keys;
mod limit;
mod rate;
mod source;

use std::{fmt, sync::Arc, time::Duration};

use tokio::{
    runtime::Handle,
    task::coop::consume_budget,
    time::{sleep, timeout},
};

pub use self::{
    backoff::Backoff,
    broker::Permit,
    calls::{Calls, InvalidCalls},
    limit::Limit,
    rate::Rate,
    source::{Ask, Grant, PermitSource},
};
use self::{broker::Broker, rate::LocalRate};
use crate::slots::{Slot, Slots};

/// Applies [`Calls`] to any future, as async stages do. Clones share their concurrency and their
/// rate limit.
///
/// It runs on tokio's clock, which tests can pause.
///
/// ```
/// use braidway_admission::{Calls, Policy};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let policy = Policy::new(Calls::new(8).retries(2))?;
/// let mut replies = [Err("busy"), Ok(7)].into_iter();
/// let reply = policy.call(|| std::future::ready(replies.next().unwrap())).await;
/// assert_eq!(reply, Ok(7));
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Policy(Arc<Inner>);

struct Inner {
    calls: Calls,
    concurrency: Concurrency,
    rate: Option<LocalRate>,
}

enum Concurrency {
    /// A call has one slot for all its attempts, so a failing service slows its callers down.
    Local(Arc<Slots>),
    /// Each attempt has a permit of its own, which other processes can use between attempts.
    Shared(Arc<Broker>),
}

/// Why the last attempt of a call gave no result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CallError<E> {
    /// It returned this error.
    #[error(transparent)]
    Failed(E),
    /// It was cancelled after this long.
    #[error("the call timed out after {0:?}")]
    TimedOut(Duration),
}

/// What a stage counts of a call that does not go smoothly.
#[derive(Clone, Copy, Debug)]
pub enum Setback {
    /// An attempt has timed out.
    Timeout,
    /// An attempt has failed, and there will be another.
    Retry,
}

impl Policy {
    /// A policy with no call under way.
    ///
    /// # Errors
    ///
    /// If a setting is out of range.
    pub fn new(calls: impl Into<Calls>) -> Result<Self, InvalidCalls> {
        let calls = calls.into();
        calls.check()?;
        let slots = Slots::with_endless_queue(calls.concurrency);
        Ok(Self::with(calls, Concurrency::Local(slots)))
    }

    fn with(calls: Calls, concurrency: Concurrency) -> Self {
        let rate = calls
            .rate_limit
            .map(|(count, period)| LocalRate::new(count, period));
        Self(Arc::new(Inner {
            calls,
            concurrency,
            rate,
        }))
    }

    /// Waits for room in the concurrency, then runs the future that `attempt` makes until one
    /// succeeds or no retry is left. Any number of calls may wait, and they go in order of arrival.
    /// A panic passes through and is not retried.
    ///
    /// # Errors
    ///
    /// That of the last attempt.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future drops the attempt in progress, and makes room for the next call.
    pub async fn call<T, E, Fut>(&self, attempt: impl FnMut() -> Fut) -> Result<T, CallError<E>>
    where
        Fut: Future<Output = Result<T, E>>,
    {
        self.call_with(|| self.permit(""), attempt, drop).await
    }
}

/// What the async stages of graphs and pipelines need besides.
#[doc(hidden)]
impl Policy {
    /// A new policy with the same settings, whose calls also keep to limits that it shares through
    /// `source`. It asks that from a task on `runtime`.
    #[must_use]
    pub fn shared(
        &self,
        whole: Limit,
        per_key: Limit,
        source: impl PermitSource,
        runtime: Handle,
    ) -> Self {
        let calls = self.0.calls.clone();
        let broker = Broker::new(calls.concurrency, whole, per_key, Box::new(source), runtime);
        Self::with(calls, Concurrency::Shared(broker))
    }

    /// The most calls that run at once in this process.
    pub fn concurrency(&self) -> usize {
        self.0.calls.concurrency
    }

    /// Whether results should keep the order of their items, which is up to the caller.
    pub fn is_ordered(&self) -> bool {
        self.0.calls.ordered
    }

    /// How many times a call may be repeated.
    pub fn retries(&self) -> u32 {
        self.0.calls.retries
    }

    /// The runtime that was chosen for the calls, if any. Spawning them is up to the caller.
    pub fn runtime(&self) -> Option<&Handle> {
        self.0.calls.runtime.as_ref()
    }

    /// Waits until the shared limits, if there are any, allow an attempt with this key. It is cancel
    /// safe.
    pub async fn permit(&self, key: &str) -> Permit {
        match &self.0.concurrency {
            Concurrency::Local(_) => Permit::UNSHARED,
            // Boxed, so that the calls of other policies are no larger for it.
            Concurrency::Shared(broker) => Box::pin(broker.permit(key)).await,
        }
    }

    /// [`Self::call`], telling `count` of each setback. Each attempt waits for `admit`, which must
    /// get a [`permit`](Self::permit) and may wait for more, and keeps what that gives until it ends.
    pub async fn call_with<T, E, Fut, Admit>(
        &self,
        mut admit: impl FnMut() -> Admit,
        mut attempt: impl FnMut() -> Fut,
        count: impl Fn(Setback),
    ) -> Result<T, CallError<E>>
    where
        Admit: Future,
        Fut: Future<Output = Result<T, E>>,
    {
        let Inner { calls, rate, .. } = &*self.0;
        let (_slot, mut retries) = (self.slot().await, 0);
        loop {
            let admitted = admit().await;
            if let Some(rate) = rate {
                rate.start().await;
            }
            match within(calls.timeout, attempt(), &count).await {
                Err(_) if retries < calls.retries => retries += 1,
                outcome => return outcome,
            }
            drop(admitted);
            count(Setback::Retry);
            sleep(calls.backoff.after(retries)).await;
        }
    }

    async fn slot(&self) -> Option<Slot> {
        let Concurrency::Local(slots) = &self.0.concurrency else {
            return None;
        };
        let mut slot = slots.enter(0).expect("its queue has no end");
        match slot.must_wait() {
            true => slot.granted().await,
            // A caller that never has to wait must still let other tasks run.
            false => consume_budget().await,
        }
        Some(slot)
    }
}

impl fmt::Debug for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Policy").field(&self.0.calls).finish()
    }
}

async fn within<T, E>(
    limit: Option<Duration>,
    attempt: impl Future<Output = Result<T, E>>,
    count: impl Fn(Setback),
) -> Result<T, CallError<E>> {
    let outcome = match limit {
        Some(limit) => timeout(limit, attempt).await.map_err(|_| {
            count(Setback::Timeout);
            CallError::TimedOut(limit)
        })?,
        None => attempt.await,
    };
    outcome.map_err(CallError::Failed)
}

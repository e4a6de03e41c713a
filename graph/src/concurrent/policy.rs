//! One call under the limits of its stage: a permit, then for each attempt a turn and a timeout.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use tokio::{
    sync::{Mutex, Semaphore},
    time::{Instant, sleep, sleep_until, timeout},
};

use super::{Calls, InvalidCalls};
use crate::metrics::Counter;

/// Applies [`Calls`] to any future, with or without a graph. Clones share their concurrency and
/// their rate limit.
///
/// It runs on tokio's clock, which tests can pause.
///
/// ```
/// use braidway_graph::concurrent::{Calls, Policy};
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
#[derive(Clone, Debug)]
pub struct Policy(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    calls: Calls,
    permits: Semaphore,
    /// When the attempts of the last period started. Its holder waits for the next turn and the
    /// others queue for the lock, so turns are fair and a cancelled call wastes none.
    starts: Mutex<VecDeque<Instant>>,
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

impl Policy {
    /// A policy with all its permits free.
    ///
    /// # Errors
    ///
    /// If a setting is out of range.
    pub fn new(calls: impl Into<Calls>) -> Result<Self, InvalidCalls> {
        let calls = calls.into();
        calls.check()?;
        Ok(Self(Arc::new(Shared {
            permits: Semaphore::new(calls.concurrency),
            starts: Mutex::default(),
            calls,
        })))
    }

    /// The most calls that run at once.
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
    pub fn runtime(&self) -> Option<&tokio::runtime::Handle> {
        self.0.calls.runtime.as_ref()
    }

    /// Waits for a permit, then runs the future that `attempt` makes until one succeeds or no
    /// retry is left. A panic passes through and is not retried.
    ///
    /// # Errors
    ///
    /// That of the last attempt.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future drops the attempt in progress and frees the permit.
    pub async fn call<T, E, Fut>(&self, attempt: impl FnMut() -> Fut) -> Result<T, CallError<E>>
    where
        Fut: Future<Output = Result<T, E>>,
    {
        self.observed(attempt, |_| ()).await
    }

    /// [`Self::call`] for a caller that bounds the concurrency itself. In place of a permit, each
    /// attempt waits for `admit`, and keeps what that gives until it ends.
    ///
    /// # Errors
    ///
    /// That of the last attempt.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future drops the attempt in progress, and what `admit` gave for it.
    pub async fn call_admitted<T, E, Fut, Admit: Future>(
        &self,
        admit: impl FnMut() -> Admit,
        attempt: impl FnMut() -> Fut,
    ) -> Result<T, CallError<E>>
    where
        Fut: Future<Output = Result<T, E>>,
    {
        self.attempts(admit, attempt, |_| ()).await
    }

    /// [`Self::call`], telling `count` of each timeout and retry.
    pub(super) async fn observed<T, E, Fut>(
        &self,
        attempt: impl FnMut() -> Fut,
        count: impl Fn(Counter),
    ) -> Result<T, CallError<E>>
    where
        Fut: Future<Output = Result<T, E>>,
    {
        let _permit = self.0.permits.acquire().await.expect("it is never closed");
        let admit = || std::future::ready(());
        self.attempts(admit, attempt, count).await
    }

    async fn attempts<T, E, Fut, Admit: Future>(
        &self,
        mut admit: impl FnMut() -> Admit,
        mut attempt: impl FnMut() -> Fut,
        count: impl Fn(Counter),
    ) -> Result<T, CallError<E>>
    where
        Fut: Future<Output = Result<T, E>>,
    {
        let (calls, mut retries) = (&self.0.calls, 0);
        loop {
            let admitted = admit().await;
            self.turn().await;
            match within(calls.timeout, attempt(), &count).await {
                Err(_) if retries < calls.retries => retries += 1,
                outcome => return outcome,
            }
            drop(admitted);
            count(Counter::Retries);
            sleep(calls.delay(retries, fastrand::f64())).await;
        }
    }

    /// Waits until the rate limit allows another attempt, and records it.
    async fn turn(&self) {
        let Some((attempts, period)) = self.0.calls.rate_limit else {
            return;
        };
        let mut starts = self.0.starts.lock().await;
        loop {
            let now = Instant::now();
            while starts.pop_front_if(|at| *at + period <= now).is_some() {}
            if starts.len() < attempts {
                return starts.push_back(now);
            }
            sleep_until(starts[0] + period).await;
        }
    }
}

async fn within<T, E>(
    limit: Option<Duration>,
    attempt: impl Future<Output = Result<T, E>>,
    count: impl Fn(Counter),
) -> Result<T, CallError<E>> {
    let outcome = match limit {
        Some(limit) => timeout(limit, attempt).await.map_err(|_| {
            count(Counter::Timeouts);
            CallError::TimedOut(limit)
        })?,
        None => attempt.await,
    };
    outcome.map_err(CallError::Failed)
}

//! The settings of a policy, and so of an async stage.

use std::time::Duration;

use super::backoff::Backoff;

const MAX_COUNT: usize = 1_000_000;
const MAX_WAIT: Duration = Duration::from_secs(365 * 24 * 60 * 60);

/// How an async stage or a `Policy` makes its calls. A plain number converts to [`Calls::new`] of
/// it.
///
/// The concurrency and a rate limit's count must be from 1 to a million, and each duration more
/// than zero and at most a year.
#[derive(Clone, Debug)]
#[must_use]
pub struct Calls {
    pub(super) concurrency: usize,
    pub(super) ordered: bool,
    pub(super) timeout: Option<Duration>,
    pub(super) retries: u32,
    pub(super) backoff: Backoff,
    pub(super) rate_limit: Option<(usize, Duration)>,
    pub(super) runtime: Option<tokio::runtime::Handle>,
}

impl Calls {
    /// At most `concurrency` calls at once, with results in the order of their items, and no
    /// timeout, retry or rate limit.
    pub const fn new(concurrency: usize) -> Self {
        Self {
            concurrency,
            ordered: true,
            timeout: None,
            retries: 0,
            backoff: Backoff {
                first: Duration::from_millis(100),
                longest: Duration::from_secs(10),
            },
            rate_limit: None,
            runtime: None,
        }
    }

    /// Passes results on as they come, so that a slow call holds up no other.
    pub const fn unordered(mut self) -> Self {
        self.ordered = false;
        self
    }

    /// Cancels an attempt that has run for `limit`. Time spent waiting to start does not count.
    pub const fn timeout(mut self, limit: Duration) -> Self {
        self.timeout = Some(limit);
        self
    }

    /// Repeats a call that fails or times out, up to `retries` times.
    ///
    /// A call counts in the concurrency while it backs off, so a failing service slows
    /// the stream down. Return an error that is not worth repeating inside `Ok`.
    pub const fn retries(mut self, retries: u32) -> Self {
        self.retries = retries;
        self
    }

    /// Waits `first` before the first retry, and twice as long before each next, up to `longest`.
    /// The default is from 100 ms to 10 s.
    ///
    /// Each wait is shortened at random by up to half, so that calls that failed together do not
    /// return together.
    pub const fn backoff(mut self, first: Duration, longest: Duration) -> Self {
        self.backoff = Backoff { first, longest };
        self
    }

    /// Starts at most `attempts` in any `period`, retries included.
    ///
    /// They may all start at once. To space them out, allow fewer in a shorter period.
    pub const fn rate_limit(mut self, attempts: usize, period: Duration) -> Self {
        self.rate_limit = Some((attempts, period));
        self
    }

    /// Spawns the calls on `runtime`. The default is the one in which the stage is declared.
    pub fn runtime(mut self, runtime: tokio::runtime::Handle) -> Self {
        self.runtime = Some(runtime);
        self
    }

    pub(super) fn check(&self) -> Result<(), InvalidCalls> {
        count("concurrency", self.concurrency)?;
        if let Some(limit) = self.timeout {
            wait("timeout", limit)?;
        }
        if let Some((attempts, period)) = self.rate_limit {
            count("rate_limit", attempts)?;
            wait("rate_limit", period)?;
        }
        let Backoff { first, longest } = self.backoff;
        wait("backoff", first)?;
        wait("backoff", longest)?;
        require(first <= longest, "backoff", || {
            format!("begins at {first:?}; use at most its longest wait, {longest:?}")
        })
    }
}

impl From<usize> for Calls {
    fn from(concurrency: usize) -> Self {
        Self::new(concurrency)
    }
}

/// A setting of [`Calls`] is out of range.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{setting}` {problem}")]
#[non_exhaustive]
pub struct InvalidCalls {
    /// Which setting.
    pub setting: &'static str,
    /// Its value, and what is allowed.
    pub problem: String,
}

fn count(setting: &'static str, value: usize) -> Result<(), InvalidCalls> {
    require((1..=MAX_COUNT).contains(&value), setting, || {
        format!("is {value}; use from 1 to {MAX_COUNT}")
    })
}

fn wait(setting: &'static str, value: Duration) -> Result<(), InvalidCalls> {
    require(!value.is_zero() && value <= MAX_WAIT, setting, || {
        format!("is {value:?}; use more than zero and at most a year")
    })
}

fn require(
    holds: bool,
    setting: &'static str,
    problem: impl FnOnce() -> String,
) -> Result<(), InvalidCalls> {
    holds.then_some(()).ok_or_else(|| InvalidCalls {
        setting,
        problem: problem(),
    })
}

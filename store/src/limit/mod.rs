//! Limits that hold across processes: on a queue's jobs, and on the calls of a pipeline's stage.
//!
//! A *scope* is what a limit is set on, and a *key* is one part of a scope, or the whole of it. The
//! tables call a key a `lane`.
//!
//! Every decision in a scope is made under the lock of its row, by the database's clock. What is
//! under way is never kept as a total: it is counted from rows that go when their process does.

mod claim;
mod permit;
mod phrases;
mod rate;
mod scope;
mod throttled;
mod turns;
mod upkeep;

use std::time::Duration;

pub use self::claim::QueueLimits;
pub use self::permit::{Ask, Grant};
use self::rate::Rate;
pub(crate) use self::throttled::IS_THROTTLED;

const MAX_COUNT: u32 = 1_000_000_000;
const MIN_PERIOD: Duration = Duration::from_secs(1);
const MAX_PERIOD: Duration = Duration::from_secs(365 * 24 * 60 * 60);

view! {
    /// The limits on queues and on calls.
    Limits, limits
}

/// How many jobs or calls may run at once, and how often one may start, in all processes together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Limit {
    concurrency: Option<u32>,
    rate: Option<Rate>,
}

impl Limit {
    /// No limit yet. Set for each key, it gives the keys fair shares and nothing more.
    pub const fn new() -> Self {
        Self {
            concurrency: None,
            rate: None,
        }
    }

    /// Lets at most `count` (1 to a billion) run at once.
    pub const fn concurrency(mut self, count: u32) -> Self {
        self.concurrency = Some(count);
        self
    }

    /// Lets at most `count` (1 to a billion) start in any `period` (a second to a year).
    ///
    /// Starts are spread over the period. After a rest, one and a twentieth of `count` may start
    /// together, and the steady pace is slower by that twentieth to make up for it.
    pub const fn rate(mut self, count: u32, period: Duration) -> Self {
        self.rate = Some(Rate { count, period });
        self
    }

    /// Says which setting is out of range, and what is allowed.
    #[doc(hidden)]
    pub fn check(&self) -> Result<(), String> {
        let counts = [
            ("concurrency", self.concurrency),
            ("rate", self.rate.map(|rate| rate.count)),
        ];
        for (setting, count) in counts {
            if let Some(count) = count.filter(|count| !(1..=MAX_COUNT).contains(count)) {
                return Err(format!(
                    "has a {setting} of {count}; use from 1 to {MAX_COUNT}"
                ));
            }
        }
        match self.rate {
            Some(Rate { period, .. }) if !(MIN_PERIOD..=MAX_PERIOD).contains(&period) => Err(
                format!("has a period of {period:?}; use from a second to a year"),
            ),
            _ => Ok(()),
        }
    }

    /// How many more may run beside `running`.
    #[doc(hidden)]
    pub fn free_slots(&self, running: usize) -> usize {
        let free = |count: u32| (count as usize).saturating_sub(running);
        self.concurrency.map_or(usize::MAX, free)
    }

    /// How many may start at `now`.
    fn room(&self, running: usize, rested_at: i64, now: i64) -> usize {
        let starts = self.rate.map(|rate| rate.starts(rested_at, now));
        self.free_slots(running).min(starts.unwrap_or(usize::MAX))
    }
}

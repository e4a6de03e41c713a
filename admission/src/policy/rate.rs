//! A rate, kept as one time for each key: when it will have rested from the starts so far.
//!
//! Each start puts that time off by one interval, and it may be at most a burst ahead of the clock.
//! Times are in nanoseconds. The database keeps those of a shared limit, and a [`LocalRate`] those
//! of one process.

use std::{collections::VecDeque, sync::OnceLock, time::Duration};

use tokio::{
    sync::Mutex,
    time::{Instant, sleep_until},
};

/// At most `count` starts in any `period`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rate {
    pub(super) count: u32,
    pub(super) period: Duration,
}

impl Rate {
    /// Without some slack, every delay in asking would be lost from the rate.
    fn burst(self) -> i64 {
        1 + i64::from(self.count / 20)
    }

    /// Such that a burst and the starts that follow it within a period come to `count`.
    fn interval(self) -> i64 {
        let steady = u128::from(self.count - self.count / 20);
        self.period.as_nanos().div_ceil(steady) as i64
    }

    /// How far ahead of `now` the key is. More than a burst is left over from a slower rate.
    fn debt(self, rested_at: i64, now: i64) -> i64 {
        (rested_at - now).clamp(0, self.burst() * self.interval())
    }

    /// How many may start at `now`.
    pub fn starts(self, rested_at: i64, now: i64) -> usize {
        let credit = self.burst() * self.interval() - self.debt(rested_at, now);
        (credit / self.interval()) as usize
    }

    /// The key's time after `starts` at `now`.
    pub fn spend(self, rested_at: i64, now: i64, starts: usize) -> i64 {
        now + self.debt(rested_at, now) + starts as i64 * self.interval()
    }

    /// The key's time without `starts` that were granted and not made.
    pub fn refund(self, rested_at: i64, starts: usize) -> i64 {
        rested_at - starts as i64 * self.interval()
    }

    /// When the next may start, which is `now` at the earliest.
    pub fn next(self, rested_at: i64, now: i64) -> i64 {
        now + (self.debt(rested_at, now) - (self.burst() - 1) * self.interval()).max(0)
    }
}

/// A rate in memory, whose starts may all come at once.
///
/// One time cannot allow that and still keep each period within the count. So this is `count` rates
/// of one start each, and has a time for every one that has not yet rested.
pub(super) struct LocalRate {
    count: usize,
    each: Rate,
    /// Read at the first start, since the calls' runtime may have a clock of its own.
    origin: OnceLock<Instant>,
    /// Earliest first. Whoever has the lock waits for the next start and the others queue for the
    /// lock, so turns are fair and a cancelled call wastes none.
    rested_at: Mutex<VecDeque<i64>>,
}

impl LocalRate {
    pub(super) fn new(count: usize, period: Duration) -> Self {
        Self {
            count,
            each: Rate { count: 1, period },
            origin: OnceLock::new(),
            rested_at: Mutex::default(),
        }
    }

    /// Waits until another may start, and spends that start.
    pub(super) async fn start(&self) {
        let mut rested_at = self.rested_at.lock().await;
        let origin = *self.origin.get_or_init(Instant::now);
        loop {
            let now = origin.elapsed().as_nanos() as i64;
            while rested_at.pop_front_if(|at| *at <= now).is_some() {}
            if rested_at.len() < self.count {
                return rested_at.push_back(self.each.spend(now, now, 1));
            }
            let next = self.each.next(rested_at[0], now);
            sleep_until(origin + Duration::from_nanos(next.unsigned_abs())).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: i64 = 1_000_000_000;

    #[test]
    fn no_period_has_more_than_the_count_and_little_of_it_is_lost() {
        let mut random = fastrand::Rng::with_seed(7);
        for count in [1, 2, 19, 20, 21, 200, 5000] {
            let period = Duration::from_secs(1);
            let rate = Rate { count, period };
            let (mut now, mut rested_at, mut starts) = (SECOND, 0, Vec::new());
            while now < 21 * SECOND {
                let granted = rate.starts(rested_at, now);
                assert!(granted > 0, "`next` promised a start");
                starts.extend(std::iter::repeat_n(now, granted));
                rested_at = rate.spend(rested_at, now, granted);
                now = rate.next(rested_at, now) + random.i64(0..SECOND / 1000);
            }
            let mut spans = starts.windows(count as usize + 1);
            assert!(spans.all(|span| span[count as usize] - span[0] >= SECOND));
            assert!(starts.len() >= count as usize * 19, "{count}");
        }
    }
}

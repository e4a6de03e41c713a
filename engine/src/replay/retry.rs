//! A step's own retries.
//!
//! Each failure is a record, `{step}::failure {n}`, and the pause after it is a sleep,
//! `{step}::retry {n}`. So the count survives crashes, and the worker sees only the last failure.

use std::time::Duration;

/// How often a job's [step](super::Step::retry) is tried again, and after what pauses.
///
/// ```
/// use std::time::Duration;
/// use braidway::replay::{Retry, Step};
///
/// // After 10, 20, 40, 60 and 60 seconds.
/// let patient = Retry::times(5).backoff(Duration::from_secs(10), Duration::from_secs(60));
/// let ship = Step::new("ship").retry(patient);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Retry {
    times: u32,
    first: Duration,
    longest: Duration,
}

impl Retry {
    /// At most this many tries after the first. The pause doubles from a second to an hour.
    pub const fn times(times: u32) -> Self {
        Self {
            times,
            first: Duration::from_secs(1),
            longest: Duration::from_secs(3600),
        }
    }

    /// Sets the first pause, and the longest to which it doubles. An error from
    /// [`JobError::retry_after`](crate::JobError::retry_after) chooses its own. None is longer than
    /// 292 years.
    pub const fn backoff(mut self, first: Duration, longest: Duration) -> Self {
        (self.first, self.longest) = (first, longest);
        self
    }

    /// The pause after a failure that follows `earlier` others, unless it is the last.
    pub(super) fn pause(self, earlier: u32) -> Option<Duration> {
        let doubled = self.first.saturating_mul(2_u32.saturating_pow(earlier));
        (earlier < self.times).then(|| doubled.min(self.longest))
    }
}

pub(super) fn failure_id(step: &str, number: u32) -> String {
    format!("{step}::failure {number}")
}

pub(super) fn pause_id(step: &str, number: u32) -> String {
    format!("{step}::retry {number}")
}

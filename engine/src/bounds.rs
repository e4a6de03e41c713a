//! Refusing a value that is out of bounds, with an [`Error::Invalid`] that says what is allowed.

use std::ops::RangeInclusive;
use std::time::Duration;

use crate::Error;

pub(crate) const DAY: Duration = Duration::from_hours(24);

/// How often something may be set to recur.
pub(crate) const INTERVALS: RangeInclusive<Duration> = Duration::from_millis(1)..=DAY;

pub(crate) fn require(
    holds: bool,
    what: impl FnOnce() -> String,
    problem: &str,
) -> Result<(), Error> {
    if holds {
        Ok(())
    } else {
        Err(Error::invalid(what(), problem))
    }
}

pub(crate) fn within(
    setting: &str,
    value: Duration,
    range: RangeInclusive<Duration>,
) -> Result<(), Error> {
    if range.contains(&value) {
        return Ok(());
    }
    let problem = format!("must be from {:?} to {:?}", range.start(), range.end());
    Err(Error::invalid(
        format!("the {setting} of {value:?}"),
        problem,
    ))
}

pub(crate) fn count_within(
    what: impl FnOnce() -> String,
    count: usize,
    range: RangeInclusive<usize>,
) -> Result<(), Error> {
    let problem = format!("must be from {} to {}", range.start(), range.end());
    require(range.contains(&count), what, &problem)
}

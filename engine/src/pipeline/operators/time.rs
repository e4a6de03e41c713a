//! Times as users give and see them.

use std::time::Duration;

use crate::pipeline::keyed::Fate;
use crate::pipeline::state::Time;

/// The longest length in a setting, as for the graph's windows.
const MAX_LENGTH: Duration = Duration::from_hours(20 * 365 * 24);

pub(super) type TimeOf<T> = Box<dyn Fn(&T) -> Duration + Send + Sync>;

pub(super) fn nanos(duration: Duration) -> Time {
    Time::try_from(duration.as_nanos()).unwrap_or(Time::MAX)
}

/// `time`, or the epoch if it is earlier.
pub(super) fn duration(time: Time) -> Duration {
    Duration::from_nanos(time.max(0).unsigned_abs())
}

/// Checks a length that a user has set.
pub(in crate::pipeline) fn length(setting: &str, length: Duration) -> Result<Time, String> {
    match length <= MAX_LENGTH {
        true => Ok(nanos(length)),
        false => Err(format!(
            "has `{setting}` of {length:?}; use at most 20 years"
        )),
    }
}

/// The last words of a signature.
pub(super) fn clock(is_event_time: bool) -> &'static str {
    match is_event_time {
        true => "in event time",
        false => "in processing time",
    }
}

/// The fate of an item that has come after `what` happened.
#[cold]
pub(super) fn late(time: Time, watermark: Time, what: &str, remedies: &str) -> Fate {
    Fate::Late(format!(
        "it is late: {what} (its time is {:?}, and the watermark {:?}); for such events in future, \
         raise `lateness`{remedies}",
        duration(time),
        duration(watermark),
    ))
}

//! Counts, times and rates as people read them.

use std::time::Duration;

use braidway::inspect::Count;
use jiff::{Span, SpanRelativeTo, Timestamp};

/// `1,234,567`.
pub(crate) fn count(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", count(number / 1000), number % 1000),
    }
}

/// `42`, or `100,000+` if counting stopped there.
pub(crate) fn capped(Count { jobs, capped }: Count) -> String {
    count(jobs) + if capped { "+" } else { "" }
}

/// `1 job` or `1,200 jobs`.
pub(crate) fn counted(number: u64, noun: &str) -> String {
    let plural = if number == 1 { "" } else { "s" };
    format!("{} {noun}{plural}", count(number))
}

/// `250ms`, `42s`, `3m 5s` or `2d 4h`: at most two units, rounded down.
pub(crate) fn duration(duration: Duration) -> String {
    let seconds = duration.as_secs();
    let (large, unit, small, subunit) = match seconds {
        0 => return format!("{}ms", duration.as_millis()),
        1..60 => return format!("{seconds}s"),
        60..3600 => (seconds / 60, "m", seconds % 60, "s"),
        3600..86_400 => (seconds / 3600, "h", seconds / 60 % 60, "m"),
        _ => (seconds / 86_400, "d", seconds / 3600 % 24, "h"),
    };
    match small {
        0 => format!("{}{unit}", count(large)),
        _ => format!("{}{unit} {small}{subunit}", count(large)),
    }
}

/// A [`duration`] in whole seconds, rounded up, so that it is never nothing.
pub(crate) fn time_left(left: Duration) -> String {
    duration(Duration::from_secs(left.as_secs().saturating_add(1)))
}

/// Reads `90s`, `1h30m` or `2d`.
pub(crate) fn read_duration(text: &str) -> Result<Duration, &'static str> {
    let days = SpanRelativeTo::days_are_24_hours();
    let signed = text.parse().and_then(|span: Span| span.to_duration(days));
    let duration = signed.ok().and_then(|signed| signed.try_into().ok());
    duration.ok_or("write a number and a unit, such as 90s, 15m, 1h30m or 2d")
}

/// `3m 5s ago`, `in 2h` or `just now`.
pub(crate) fn age(time: Timestamp, now: Timestamp) -> String {
    let since = now.duration_since(time);
    match since.as_secs() {
        0 => "just now".to_owned(),
        1.. => format!("{} ago", duration(since.unsigned_abs())),
        _ => format!("in {}", duration(since.unsigned_abs())),
    }
}

/// `2026-01-02 03:04:05 UTC`.
pub(crate) fn time(time: Timestamp) -> String {
    time.strftime("%Y-%m-%d %H:%M:%S UTC").to_string()
}

/// `2026-01-02 03:04:05.25`, for a time of a keyed stage. Its epoch is taken to be 1970, in any zone.
pub(crate) fn event_time(since: Duration) -> String {
    let time = Timestamp::UNIX_EPOCH.checked_add(since);
    let time = time.unwrap_or(Timestamp::MAX);
    time.strftime("%Y-%m-%d %H:%M:%S%.f").to_string()
}

/// `2026-01-02 03:04:05 UTC (3m 5s ago)`.
pub(crate) fn time_and_age(moment: Timestamp) -> String {
    format!("{} ({})", time(moment), age(moment, Timestamp::now()))
}

/// `0/s`, `0.25/s`, `7.5/s` or `12,400/s`.
pub(crate) fn rate(per_second: f64) -> String {
    match per_second {
        10.0.. => format!("{}/s", count(per_second.round() as u64)),
        1.0.. => format!("{per_second:.1}/s"),
        0.01.. => format!("{per_second:.2}/s"),
        _ if per_second > 0.0 => "<0.01/s".to_owned(),
        _ => "0/s".to_owned(),
    }
}

/// `42%`, rounded down, so that `100%` means all.
pub(crate) fn percent(fraction: f64) -> String {
    format!("{}%", (fraction * 100.0 + 1e-9) as u64)
}

/// `512 B` or `1.5 MiB`.
pub(crate) fn bytes(bytes: u64) -> String {
    let units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
    match bytes.checked_ilog(1024).unwrap_or(0) {
        0 => format!("{bytes} B"),
        power => {
            let size = bytes as f64 / 1024_f64.powi(power as i32);
            format!("{size:.1} {}", units[power as usize])
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_are_short_and_never_overstate() {
        assert_eq!([0, 999, 1_002_030].map(count), ["0", "999", "1,002,030"]);
        let durations = [0, 59, 60, 3599, 90_000].map(Duration::from_secs);
        assert_eq!(
            durations.map(duration),
            ["0ms", "59s", "1m", "59m 59s", "1d 1h"]
        );
        assert_eq!(
            [0.0, 0.25, 12_400.2].map(rate),
            ["0/s", "0.25/s", "12,400/s"]
        );
        assert_eq!([0.29, 0.9999, 1.0].map(percent), ["29%", "99%", "100%"]);
        assert_eq!([0, 1536].map(bytes), ["0 B", "1.5 KiB"]);
        let at = |second| Timestamp::from_second(second).unwrap();
        let ages = [35, 100, 7300].map(|second| age(at(second), at(100)));
        assert_eq!(ages, ["1m 5s ago", "just now", "in 2h"]);
    }
}

//! Times as text. They are compared as text, so they are always written in one form.

use jiff::civil::DateTime;
use jiff::tz::Offset;
use jiff::{Timestamp, Unit};

/// `YYYY-MM-DD HH:MM:SS.mmm` in UTC, to the nearest millisecond.
pub(crate) fn write(time: Timestamp) -> String {
    let time = time.round(Unit::Millisecond).unwrap_or(time);
    format!("{:.3}", Offset::UTC.to_datetime(time)).replace('T', " ")
}

/// Reads the written form with any number of fraction digits, or RFC 3339.
pub(crate) fn read(text: &str) -> Option<Timestamp> {
    let without_zone = || {
        Offset::UTC
            .to_timestamp(text.parse::<DateTime>().ok()?)
            .ok()
    };
    // The written form is at most 23 bytes, and so are some times with a `Z`.
    if text.len() <= 23 {
        without_zone().or_else(|| text.parse().ok())
    } else {
        text.parse().ok().or_else(without_zone)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_written_in_the_one_form_that_sorts() {
        let written = |time: &str| write(time.parse().unwrap());
        assert_eq!(written("2026-01-02T03:04:05Z"), "2026-01-02 03:04:05.000");
        assert_eq!(
            written("2026-01-02T03:04:59.9996Z"),
            "2026-01-02 03:05:00.000"
        );
    }

    #[test]
    fn times_are_read_as_any_client_writes_them() {
        let expected = "2026-01-02T03:04:05.5Z".parse().ok();
        for text in [
            "2026-01-02 03:04:05.500",
            "2026-01-02 03:04:05.5",
            "2026-01-02T03:04:05.5Z",
            "2026-01-02T04:04:05.5+01:00",
        ] {
            assert_eq!(read(text), expected, "{text}");
        }
    }
}

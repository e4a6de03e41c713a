//! Knowing a column of dates that cannot be read at all, which is its file's fault and not each row's.

use super::dates::Written;
use super::evidence::Example;
use super::reading::Kind;

/// The values of a column among which one must be readable.
const FIRST_VALUES: usize = 1000;
/// Fewer values than this that are no dates may each be a slip.
const FEWEST_UNKNOWN: usize = 10;

/// Why a date cannot be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Flaw {
    #[error(
        "its year has two digits; save the years with four, or read the column as text and parse it \
         yourself"
    )]
    ShortYear,
    #[error(
        "it has no offset from UTC, which a timestamp needs; add one such as `Z` or `+01:00`, or \
         read the column as a civil `DateTime`"
    )]
    NoOffset,
    #[error(
        "it is no date in a known form; save dates like 2024-03-21, or read the column as text, or \
         set `null` if it means no value"
    )]
    Unknown,
}

/// What the first values of a column of dates are like.
pub(super) struct Legibility {
    kind: Kind,
    has_readable: bool,
    unreadable: usize,
    /// The first of those, or the first whose flaw is known.
    flawed: Option<(Example, Flaw)>,
}

impl Legibility {
    pub(super) fn new(kind: Kind) -> Self {
        Self {
            kind,
            has_readable: false,
            unreadable: 0,
            flawed: None,
        }
    }

    /// Whether it needs more values.
    #[inline]
    pub(super) fn is_open(&self) -> bool {
        !self.has_readable && self.unreadable < FIRST_VALUES
    }

    pub(super) fn add(&mut self, text: &str, line: u64) {
        let Some(flaw) = self.flaw(text.trim()) else {
            self.has_readable = true;
            return;
        };
        self.unreadable += 1;
        let says_less = |(_, kept): &(_, Flaw)| *kept == Flaw::Unknown && flaw != Flaw::Unknown;
        if self.flawed.as_ref().is_none_or(says_less) {
            self.flawed = Some((Example::new(text, line), flaw));
        }
    }

    fn flaw(&self, text: &str) -> Option<Flaw> {
        let needs_offset = matches!(self.kind, Kind::Instant(_));
        match Written::parse(text, true).or_else(|| Written::parse(text, false)) {
            Some(date) if !date.has_century() => Some(Flaw::ShortYear),
            Some(date) => (needs_offset && !date.has_offset()).then_some(Flaw::NoOffset),
            // The libraries know more forms, which all start with the year.
            None => {
                let unsigned = text.trim_start_matches(['+', '-']).bytes();
                (unsigned.take_while(u8::is_ascii_digit).count() < 4).then_some(Flaw::Unknown)
            }
        }
    }

    /// A value that shows why none so far can be read.
    pub(super) fn fault(&self) -> Option<&(Example, Flaw)> {
        self.flawed.as_ref().filter(|(_, flaw)| {
            !self.has_readable && (*flaw != Flaw::Unknown || self.unreadable >= FEWEST_UNKNOWN)
        })
    }
}

//! Knowing a column of dates that cannot be read at all, which is its file's fault and not each row's.

use super::evidence::Example;
use crate::source::notation::{Kind, Written};

/// The values of a column among which one must be readable.
const FIRST_VALUES: usize = 1000;
/// Fewer values than this that are no dates may each be a slip.
const FEWEST_UNKNOWN: usize = 10;
/// The same, of those that would be dates with their days and months exchanged.
const FEWEST_SWAPPED: usize = 2;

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
    #[error(
        "it has a time or an offset that the column's type does not hold, or there is no such day; \
         give the column another type"
    )]
    Unfit,
    #[error(
        "its day seems to be before its month; save dates like 2024-03-21, or read the column as text"
    )]
    Swapped,
}

impl Flaw {
    /// Whether one value that has it may be a slip.
    fn may_be_slip(self) -> bool {
        matches!(self, Self::Unknown | Self::Unfit)
    }
}

/// What the first values of a column of dates are like.
pub(super) struct Legibility {
    kind: Kind,
    values: usize,
    has_readable: bool,
    /// Whether a readable one shows that the month is where it is taken to be.
    is_proven: bool,
    /// How many are like `2024-21-03`. They cast doubt on `2024-05-03` too.
    swapped: usize,
    /// The first that cannot be read, or the first whose flaw is no slip.
    flawed: Option<(Example, Flaw)>,
}

impl Legibility {
    pub(super) fn new(kind: Kind) -> Self {
        Self {
            kind,
            values: 0,
            has_readable: false,
            is_proven: false,
            swapped: 0,
            flawed: None,
        }
    }

    /// Whether it needs more values.
    #[inline]
    pub(super) fn is_open(&self) -> bool {
        !self.is_proven && self.values < FIRST_VALUES
    }

    /// `accepts` says whether the field takes a text, given whether that is in a known form.
    pub(super) fn add(&mut self, text: &str, line: u64, accepts: impl Fn(&str, bool) -> bool) {
        self.values += 1;
        let text = text.trim();
        let date = Written::parse(text, true).or_else(|| Written::parse(text, false));
        let needs_offset = matches!(self.kind, Kind::Instant(_));
        let flaw = match &date {
            Some(date) if !date.has_century() => Flaw::ShortYear,
            Some(date) if needs_offset && !date.has_offset() => Flaw::NoOffset,
            _ if accepts(text, date.is_some()) => {
                self.has_readable = true;
                self.is_proven = date.is_none_or(|it| !it.has_early_day() || swap(text).is_none());
                return;
            }
            Some(_) => Flaw::Unfit,
            None if swap(text).is_some_and(|it| Written::parse(&it, true).is_some()) => {
                self.swapped += 1;
                Flaw::Swapped
            }
            None => Flaw::Unknown,
        };
        let says_less = |(_, kept): &(_, Flaw)| kept.may_be_slip() && !flaw.may_be_slip();
        if self.flawed.as_ref().is_none_or(says_less) {
            self.flawed = Some((Example::new(text, line), flaw));
        }
    }

    /// A value that shows why those so far cannot be read.
    pub(super) fn fault(&self) -> Option<&(Example, Flaw)> {
        self.flawed.as_ref().filter(|(_, flaw)| match flaw {
            Flaw::Swapped => !self.is_proven && self.swapped >= FEWEST_SWAPPED,
            _ => !self.has_readable && (!flaw.may_be_slip() || self.values >= FEWEST_UNKNOWN),
        })
    }
}

/// A date like `2024-21-03`, with the two numbers after its year exchanged.
fn swap(text: &str) -> Option<String> {
    let (year, rest) = text.split_at_checked(5)?;
    let (first, rest) = rest.split_at_checked(2)?;
    let (between, rest) = rest.split_at_checked(1)?;
    let (second, rest) = rest.split_at_checked(2)?;
    let is_between = matches!(between, "-" | "/" | ".") && year.ends_with(between);
    (is_between && year.bytes().take(4).all(|it| it.is_ascii_digit()))
        .then(|| [year, second, between, first, rest].concat())
}

//! Knowing a column that cannot be read at all, which is its file's fault and not each row's.

use super::dates::Written;
use super::example::Example;
use super::reading::Kind;
use super::values::Unfit;

/// The values of a column among which one must be readable.
const FIRST_VALUES: usize = 1000;
/// Fewer values than this that cannot be read may each be a slip.
const FEWEST_UNKNOWN: usize = 10;
/// The same, of those that would be dates with their days and months exchanged.
const FEWEST_SWAPPED: usize = 2;

/// Why a column refuses its file.
#[derive(Debug, thiserror::Error)]
pub(in crate::source) enum Illegible {
    #[error("none of the first values of column {0} can be read, such as {1}: {2}")]
    Unread(String, Example, Flaw),
    #[error("column {0} has dates such as {1}: {2}")]
    Swapped(String, Example, Flaw),
}

/// Why a value cannot be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(in crate::source) enum Flaw {
    #[error(
        "its year has two digits; save the years with four, or read the column as text and parse it \
         yourself"
    )]
    ShortYear,
    #[error("{}", Unfit::NoOffset)]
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
    #[error("{0}; if the values are right, give the column another type")]
    Refused(String),
}

impl Flaw {
    /// Whether one value that has it may be a slip.
    fn may_be_slip(&self) -> bool {
        matches!(self, Self::Unknown | Self::Unfit | Self::Refused(_))
    }
}

/// What the first values of a column are like.
pub(in crate::source) struct Legibility {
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
    pub(in crate::source) fn new(kind: Kind) -> Self {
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
    pub(in crate::source) fn is_open(&self) -> bool {
        !self.is_proven && self.values < FIRST_VALUES
    }

    /// Adds a value, and what its reader has made of it.
    pub(in crate::source) fn add(&mut self, text: &str, line: u64, read: Result<(), String>) {
        self.values += 1;
        match read {
            Ok(()) => (self.has_readable, self.is_proven) = (true, true),
            Err(problem) => self.note(text, line, Flaw::Refused(problem)),
        }
    }

    /// Adds a date. `accepts` says whether the field takes a text, given whether that is in a known form.
    pub(in crate::source) fn add_date(
        &mut self,
        text: &str,
        line: u64,
        accepts: impl Fn(&str, bool) -> bool,
    ) {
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
        self.note(text, line, flaw);
    }

    fn note(&mut self, text: &str, line: u64, flaw: Flaw) {
        let says_less = |(_, kept): &(_, Flaw)| kept.may_be_slip() && !flaw.may_be_slip();
        if self.flawed.as_ref().is_none_or(says_less) {
            self.flawed = Some((Example::new(text, line), flaw));
        }
    }

    /// Whether those so far cannot be read.
    pub(in crate::source) fn has_fault(&self) -> bool {
        self.flawed.as_ref().is_some_and(|(_, flaw)| match flaw {
            Flaw::Swapped => !self.is_proven && self.swapped >= FEWEST_SWAPPED,
            _ => !self.has_readable && (!flaw.may_be_slip() || self.values >= FEWEST_UNKNOWN),
        })
    }

    /// The error for that, given the column's name in quotes.
    pub(in crate::source) fn fault(&self, column: String) -> Option<Illegible> {
        let (example, flaw) = self.flawed.clone().filter(|_| self.has_fault())?;
        Some(match flaw {
            Flaw::Swapped => Illegible::Swapped(column, example, flaw),
            _ => Illegible::Unread(column, example, flaw),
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

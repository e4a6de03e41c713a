//! Dates as people write them, spelt again as the date libraries parse them.
//!
//! Only the spelling is handled here. Whether there is such a day or hour is the library's to say.

use jiff::{civil, tz};

use crate::source::row::Value;

/// The text that a date type parses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::source) enum DateForm {
    /// `2024-03-21`
    Date,
    /// `2024-03-21T09:30:00`, with any offset as `+01:00`
    Iso,
    /// The same, or with a space for the `T`
    Relaxed,
    /// `2024-03-21 09:30:00.0`, with any offset as ` +01:00:00`
    Spaced,
}

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];

impl DateForm {
    /// The form for a visitor of jiff, chrono or time, which is known by what it says it expects.
    pub(in crate::source) fn expected_as(expecting: &str) -> Option<Self> {
        match expecting {
            "a date string" | "a formatted date string" | "a `Date`" => Some(Self::Date),
            "a datetime string"
            | "a timestamp string"
            | "an RFC 3339 formatted date and time string" => Some(Self::Relaxed),
            "a formatted date and time string"
            | "an RFC3339-formatted `OffsetDateTime`"
            | "an ISO 8601-formatted `OffsetDateTime`" => Some(Self::Iso),
            "a `PlainDateTime`"
            | "a `PrimitiveDateTime`"
            | "a `UtcDateTime`"
            | "an `OffsetDateTime`" => Some(Self::Spaced),
            _ => None,
        }
    }

    /// Whether a glance shows that `text` has this form already.
    #[inline]
    pub(in crate::source) fn fits(self, text: &str) -> bool {
        let [_, _, _, _, b'-', _, _, b'-', _, _, time @ ..] = text.as_bytes() else {
            return false;
        };
        let [between, _, _, b':', _, _, b':', _, _, rest @ ..] = time else {
            return self == Self::Date && time.is_empty();
        };
        match (self, between, rest) {
            (Self::Iso, b'T', _) | (Self::Relaxed, b'T' | b' ', _) => {
                !rest.iter().any(|it| matches!(it, b' ' | b'M' | b'm'))
            }
            (Self::Spaced, b' ', [b'.', .., b':', _, _, b':', _, _]) => true,
            (Self::Spaced, b' ', [b'.', digits @ ..]) => digits.iter().all(u8::is_ascii_digit),
            _ => false,
        }
    }
}

/// Whether a cell starts with two small numbers, as a date does if the order of day and month matters.
#[inline]
pub(in crate::source) fn may_need_order(cell: &[u8]) -> bool {
    let is_between = |byte: &u8| matches!(byte, b'/' | b'.' | b'-' | b',' | b' ');
    let rest = match cell.strip_prefix(b"\"").unwrap_or(cell).trim_ascii_start() {
        [b'0'..=b'9', b'0'..=b'9', rest @ ..] | [b'0'..=b'9', rest @ ..] => rest,
        _ => return false,
    };
    rest.first().is_some_and(is_between)
        && rest
            .iter()
            .find(|it| !is_between(it))
            .is_some_and(u8::is_ascii_digit)
}

/// A date in its parts.
pub(in crate::source) struct Written<'a> {
    year: &'a str,
    pub(in crate::source) month: u8,
    day: u8,
    time: Option<Time<'a>>,
}

impl<'a> Written<'a> {
    /// `day_first` matters only if the date is all numbers, with the year last.
    pub(in crate::source) fn parse(text: &'a str, day_first: bool) -> Option<Self> {
        let mut rest = Rest(text);
        let (year, month, day) = rest.date(day_first)?;
        let time = match rest.0 {
            "" => None,
            _ => Some(rest.time()?),
        };
        Some(Self {
            year,
            month,
            day,
            time,
        })
    }

    /// Whether its year has four digits. The century of any other would be a guess.
    pub(in crate::source) fn has_century(&self) -> bool {
        self.year.len() == 4
    }

    pub(in crate::source) fn has_offset(&self) -> bool {
        self.time.is_some_and(|time| time.offset.is_some())
    }

    /// Whether its day could be a month.
    pub(in crate::source) fn has_early_day(&self) -> bool {
        self.day <= 12
    }

    /// It as a date, a civil time or a timestamp, if there is such a one.
    pub(super) fn value(&self) -> Option<Value> {
        let year = self.year.parse().ok().filter(|&year| year > 0)?;
        let date = civil::Date::new(year, self.month as i8, self.day as i8).ok()?;
        let Some(time) = self.time else {
            return Some(Value::Date(date));
        };
        let seconds = match time.offset {
            None => return Some(Value::DateTime(date.to_datetime(time.civil()?))),
            Some(Offset::Utc) => 0,
            Some(Offset::Numeric((_, _, 60..))) => return None,
            Some(Offset::Numeric((sign, hours, minutes))) => {
                let seconds = i32::from(hours) * 3600 + i32::from(minutes) * 60;
                if sign == '-' { -seconds } else { seconds }
            }
        };
        let offset = tz::Offset::from_seconds(seconds).ok()?;
        let instant = offset.to_timestamp(date.to_datetime(time.civil()?));
        instant.ok().map(Value::Timestamp)
    }
}

/// A time of day by itself, with no offset.
pub(super) fn time_of_day(text: &str) -> Option<civil::Time> {
    Rest(text).time().filter(|it| it.offset.is_none())?.civil()
}

/// `text` in `form`, if it is a date.
pub(super) fn respell_date(text: &str, day_first: bool, form: DateForm) -> Option<String> {
    let Written {
        year,
        month,
        day,
        time,
    } = Written::parse(text, day_first).filter(Written::has_century)?;
    let (date, time) = (
        format!("{year}-{month:02}-{day:02}"),
        time.unwrap_or_default(),
    );
    let Time {
        clock: [hour, minute, second],
        fraction,
        offset,
    } = time;
    let is_midnight = time.clock == [0; 3] && fraction.bytes().all(|digit| digit == b'0');
    let clock = format!("{hour:02}:{minute:02}:{second:02}");
    let numeric = |(sign, hours, minutes)| format!("{sign}{hours:02}:{minutes:02}");
    Some(match form {
        DateForm::Date if is_midnight && offset.is_none() => date,
        DateForm::Date | DateForm::Iso | DateForm::Relaxed => {
            let point = if fraction.is_empty() { "" } else { "." };
            let offset = match offset {
                None => String::new(),
                Some(Offset::Utc) => "Z".to_owned(),
                Some(Offset::Numeric(offset)) => numeric(offset),
            };
            format!("{date}T{clock}{point}{fraction}{offset}")
        }
        DateForm::Spaced => {
            let offset = match offset {
                None => String::new(),
                Some(Offset::Utc) => " +00:00:00".to_owned(),
                Some(Offset::Numeric(offset)) => format!(" {}:00", numeric(offset)),
            };
            format!("{date} {clock}.{fraction:0<1}{offset}")
        }
    })
}

#[derive(Clone, Copy, Default)]
struct Time<'a> {
    clock: [u8; 3],
    fraction: &'a str,
    offset: Option<Offset>,
}

impl Time<'_> {
    fn civil(self) -> Option<civil::Time> {
        let [hour, minute, second] = self.clock.map(|part| part as i8);
        let digits = self.fraction.trim_end_matches('0');
        let scale = 10_i32.pow(9_u32.checked_sub(digits.len() as u32)?);
        let fraction = (digits.bytes()).fold(0, |sum, digit| sum * 10 + i32::from(digit - b'0'));
        civil::Time::new(hour, minute, second, fraction * scale).ok()
    }
}

#[derive(Clone, Copy)]
enum Offset {
    Utc,
    /// Its sign, hours and minutes.
    Numeric((char, u8, u8)),
}

/// The text that has yet to be read.
struct Rest<'a>(&'a str);

impl<'a> Rest<'a> {
    fn take(&mut self, is_wanted: impl Fn(char) -> bool) -> &'a str {
        let end = self.0.find(|it| !is_wanted(it)).unwrap_or(self.0.len());
        let taken;
        (taken, self.0) = self.0.split_at(end);
        taken
    }

    fn skip(&mut self, word: &str) -> bool {
        let split = self.0.split_at_checked(word.len());
        let found = split.filter(|(start, _)| start.eq_ignore_ascii_case(word));
        found.map(|(_, rest)| self.0 = rest).is_some()
    }

    fn digits(&mut self) -> &'a str {
        self.take(|it| it.is_ascii_digit())
    }

    fn two_digits(&mut self) -> Option<u8> {
        Some(self.digits())
            .filter(|it| it.len() == 2)
            .and_then(small)
    }

    /// A number or a word, without the separators after it.
    fn part(&mut self) -> Option<&'a str> {
        let part = self.take(|it| it.is_ascii_alphanumeric());
        let between = self.take(|it| matches!(it, '/' | '.' | '-' | ',' | ' '));
        (1..=2).contains(&between.len()).then_some(part)
    }

    fn date(&mut self, day_first: bool) -> Option<(&'a str, u8, u8)> {
        let (first, second, third) = (self.part()?, self.part()?, self.digits());
        let is_year = |part: &str| part.len() == 4 && part.bytes().all(|it| it.is_ascii_digit());
        let (year, month, day) = if is_year(first) {
            (first, named_month(second).or(small(second))?, third)
        } else if let Some(month) = named_month(first) {
            (third, month, second)
        } else if let Some(month) = named_month(second) {
            (third, month, first)
        } else if day_first {
            (third, small(second)?, first)
        } else {
            (third, small(first)?, second)
        };
        let day = small(day)?;
        (matches!(year.len(), 2 | 4) && (1..=12).contains(&month) && (1..=31).contains(&day))
            .then_some((year, month, day))
    }

    fn time(&mut self) -> Option<Time<'a>> {
        self.take(|it| matches!(it, 'T' | ',') || it.is_whitespace());
        let mut hour = small(self.digits())?;
        let minute = self.skip(":").then(|| self.two_digits())??;
        let (mut second, mut fraction) = (0, "");
        if self.skip(":") {
            second = self.two_digits()?;
            if self.skip(".") || self.skip(",") {
                fraction = Some(self.digits()).filter(|it| !it.is_empty())?;
            }
        }
        self.take(char::is_whitespace);
        let is_after_noon = self.skip("pm");
        if is_after_noon || self.skip("am") {
            hour = (1..=12).contains(&hour).then_some(hour % 12)? + 12 * u8::from(is_after_noon);
            self.take(char::is_whitespace);
        }
        let offset = match self.0 {
            "" => None,
            "Z" | "UTC" | "GMT" => Some(Offset::Utc),
            offset => Some(Offset::Numeric(parse_offset(offset)?)),
        };
        Some(Time {
            clock: [hour, minute, second],
            fraction,
            offset,
        })
    }
}

/// Reads `+01`, `+0100` or `+01:00`.
fn parse_offset(text: &str) -> Option<(char, u8, u8)> {
    let sign = text.chars().next().filter(|it| matches!(it, '+' | '-'))?;
    let (hours, minutes) = text[1..].split_at_checked(2)?;
    let minutes = match minutes.strip_prefix(':').unwrap_or(minutes) {
        "" => 0,
        minutes if minutes.len() == 2 => small(minutes)?,
        _ => return None,
    };
    Some((sign, small(hours)?, minutes))
}

/// A number of one or two digits.
fn small(digits: &str) -> Option<u8> {
    let fits = digits.len() <= 2 && digits.bytes().all(|it| it.is_ascii_digit());
    digits.parse().ok().filter(|_| fits)
}

/// The month that has this English name, or three or more of its first letters.
fn named_month(word: &str) -> Option<u8> {
    let begins = |name: &&str| {
        let start = name.get(..word.len());
        word.len() >= 3 && start.is_some_and(|start| start.eq_ignore_ascii_case(word))
    };
    MONTHS.iter().position(begins).map(|index| index as u8 + 1)
}

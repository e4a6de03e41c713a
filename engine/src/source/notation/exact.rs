//! The values that text spells beyond doubt.
//!
//! Nothing here gives a value from which the meaning of its text could not be had back: `007` is no
//! number. Inference and the reading of guessed columns both go by this, and so they agree.

use jiff::civil::{Date, DateTime, Time};
use jiff::tz::Offset;

use super::dates::Written;
use super::reading::{Kind, Reading, Unclear};
use crate::source::row::Value;

/// The most digits of a number, and its greatest exponent. Databases hold these.
const MAX_DIGITS: usize = 1000;

/// Whether it is how some program writes a missing number or date. `Na` and `nA` mean other things.
#[inline]
pub(in crate::source) fn is_null_word(text: &str) -> bool {
    matches!(
        text.as_bytes(),
        b"NA" | b"na" | b"#N/A" | b"\\N" | [b'N' | b'n', b'/', b'A' | b'a']
    ) || text.eq_ignore_ascii_case("null")
}

/// Reads up to 18 digits with no zero before them, perhaps after a minus.
#[inline(always)]
pub(in crate::source) fn plain_integer(text: &[u8]) -> Option<i64> {
    let (sign, digits) = match text {
        [b'-', digits @ ..] => (-1, digits),
        digits => (1, digits),
    };
    match digits {
        [] | [b'0', _, ..] => None,
        _ if digits.len() > 18 => None,
        _ => Some(sign * decimal_digits(digits)?),
    }
}

#[inline(always)]
fn decimal_digits(digits: &[u8]) -> Option<i64> {
    digits.iter().try_fold(0, |number, byte| {
        let digit = byte.wrapping_sub(b'0');
        (digit < 10).then(|| number * 10 + i64::from(digit))
    })
}

/// Reads `2024-03-21`, and that with `09:30:00` or `09:30:00Z` after a `T` or a space.
#[inline]
pub(in crate::source) fn plain_moment(text: &[u8]) -> Option<Value> {
    let [_, _, _, _, b'-', _, _, b'-', _, _, rest @ ..] = text else {
        return None;
    };
    let year = decimal_digits(&text[..4]).filter(|&year| year > 0)?;
    let date = Date::new(year as i16, pair(&text[5..])?, pair(&text[8..])?).ok()?;
    let at = |time| Some(DateTime::from_parts(date, plain_clock(time)?));
    match rest {
        [] => Some(Value::Date(date)),
        [b'T' | b' ', time @ .., b'Z'] => Offset::UTC
            .to_timestamp(at(time)?)
            .ok()
            .map(Value::Timestamp),
        [b'T' | b' ', time @ ..] => at(time).map(Value::DateTime),
        _ => None,
    }
}

#[inline]
fn plain_clock(text: &[u8]) -> Option<Time> {
    let [_, _, b':', _, _, b':', _, _] = text else {
        return None;
    };
    Time::new(pair(text)?, pair(&text[3..])?, pair(&text[6..])?, 0).ok()
}

#[inline(always)]
fn pair(text: &[u8]) -> Option<i8> {
    decimal_digits(&text[..2]).map(|number| number as i8)
}

/// An integer or a decimal, under its column's reading.
///
/// A zero before it makes it a code or a telephone number. So does a plus, unless it is an amount such as
/// `+12.50`, and an exponent, as in `1E5`, unless that has a sign or follows a fraction.
pub(in crate::source) fn number(text: &str, reading: Option<Reading>) -> Option<Value> {
    if let Some(number) = plain_integer(text.as_bytes()) {
        return Some(Value::Integer(number));
    }
    let unsigned = text.strip_prefix('-').unwrap_or(text);
    let is_digits = |text: &str| !text.is_empty() && text.bytes().all(|it| it.is_ascii_digit());
    let plain = match unsigned.split_once('.') {
        _ if matches!(text.as_bytes(), [b'+', b'0'..=b'9', ..]) => {
            return number(&text[1..], reading).filter(is_amount);
        }
        _ if text.len() > MAX_DIGITS => return None,
        Some(("", fraction)) if is_digits(fraction) => text.replace('.', "0."),
        _ if !unsigned.starts_with(|it: char| it.is_ascii_digit()) => {
            return non_finite(text).map(|name| Value::Decimal(name.to_owned()));
        }
        Some((whole, fraction))
            if is_digits(whole)
                && is_digits(fraction)
                && !reading.is_some_and(Reading::doubts_points) =>
        {
            text.to_owned()
        }
        _ => Kind::Decimal.respell(text, reading).ok()??,
    };
    if matches!(unsigned.as_bytes(), [b'0', b'0'..=b'9', ..]) {
        return None;
    }
    if let Some(at) = plain.bytes().position(|it| it | 32 == b'e') {
        let (mantissa, exponent) = (&plain[..at], &plain[at + 1..]);
        let is_code = !mantissa.contains('.') && !exponent.starts_with(['+', '-']);
        if is_code || exponent.parse::<isize>().ok()?.unsigned_abs() > MAX_DIGITS {
            return None;
        }
    }
    Some(plain.parse().map_or(Value::Decimal(plain), Value::Integer))
}

/// Whether a number has a short fraction. `+49.301234567` is a telephone number.
fn is_amount(number: &Value) -> bool {
    let is_short = |(_, it): (_, &str)| it.len() <= 4 && it.bytes().all(|it| it.is_ascii_digit());
    matches!(number, Value::Decimal(it) if it.split_once('.').is_some_and(is_short))
}

/// The name that a [`Value::Decimal`] has for `nan` or `inf`.
pub(super) fn non_finite(text: &str) -> Option<&'static str> {
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    let is = |word: &str| unsigned.eq_ignore_ascii_case(word);
    match (is("inf") || is("infinity"), text.starts_with('-')) {
        (true, true) => Some("-Infinity"),
        (true, false) => Some("Infinity"),
        (false, _) => is("nan").then_some("NaN"),
    }
}

/// A date, with whatever time and offset it has, under its column's reading or else the only one that fits.
pub(in crate::source) fn moment(
    text: &str,
    reading: Option<Reading>,
) -> Result<Option<Value>, Unclear> {
    if let Some(value) = plain_moment(text.as_bytes()) {
        return Ok(Some(value));
    }
    let parse = |day_first| Written::parse(text, day_first).filter(Written::has_century);
    let day_first = reading != Some(Reading::MonthFirst);
    let written = match (parse(day_first), reading) {
        (Some(date), Some(_)) => Some(date),
        (None, Some(reading)) => match parse(!day_first) {
            Some(_) => return Err(Unclear::Contrary(reading.describe())),
            None => None,
        },
        (Some(date), None) if parse(false).is_some_and(|other| other.month != date.month) => {
            return Err(Unclear::Ambiguous(Kind::DAY_SETTINGS));
        }
        (date, None) => date.or_else(|| parse(false)),
    };
    Ok(written.and_then(|date| date.value()))
}

/// A [`moment`] or a [`clock`] that is written as ISO 8601 has it, and so needs no reading.
pub(in crate::source) fn iso_time(text: &str) -> Option<Value> {
    let is_of_time = |byte: &u8| byte.is_ascii_digit() || b":.+-Z".contains(byte);
    let [_, _, _, _, b'-', _, _, b'-', _, _, rest @ ..] = text.as_bytes() else {
        return clock(text);
    };
    let is_iso = match rest {
        [b'T' | b' ', time @ ..] => time.iter().all(is_of_time),
        _ => rest.is_empty(),
    };
    is_iso.then(|| moment(text, None).ok()?)?
}

/// A time of day with its seconds. Without them, `12:34` may be a duration or a score.
pub(in crate::source) fn clock(text: &str) -> Option<Value> {
    let (start, rest) = text.as_bytes().split_at_checked(8)?;
    let time = plain_clock(start)?;
    match rest {
        [] => Some(Value::Time(time)),
        [b'.', digits @ ..] if digits.iter().all(u8::is_ascii_digit) => {
            text.parse().ok().map(Value::Time)
        }
        _ => None,
    }
}

/// `true` or `false`, in any case.
pub(in crate::source) fn truth(text: &str) -> Option<Value> {
    let is_true = text.eq_ignore_ascii_case("true");
    (is_true || text.eq_ignore_ascii_case("false")).then_some(Value::Bool(is_true))
}

/// Whether it is a UUID as a [`Value::Uuid`] has it.
pub(in crate::source) fn is_uuid(text: &str) -> bool {
    let fits = |(at, byte): (usize, u8)| match at {
        8 | 13 | 18 | 23 => byte == b'-',
        _ => matches!(byte, b'0'..=b'9' | b'a'..=b'f'),
    };
    text.len() == 36 && text.bytes().enumerate().all(fits)
}

//! Text as a value of its column's type.

use std::str::FromStr;

use jiff::civil::{DateTime, Time};
use serde::de::IgnoredAny;

use super::dates::time_of_day;
use super::exact::{clock, is_uuid, moment, non_finite, number, truth};
use super::numbers::exact_integer;
use super::reading::{Kind, Reading, Unclear};
use super::zone::{Zone, ZoneError};
use crate::source::row::{Column, ColumnType, Value};

/// Why a text is no value of a type.
#[derive(Debug, thiserror::Error)]
pub(in crate::source) enum Unfit {
    #[error("expected {0}")]
    Expected(&'static str),
    #[error(
        "it has no offset from UTC, which a timestamp needs; set `time_zone` to the zone that it is \
         in, or add one such as `Z` or `+01:00`"
    )]
    NoOffset,
    #[error(transparent)]
    Zone(#[from] ZoneError),
    #[error(transparent)]
    Unclear(#[from] Unclear),
}

const WHOLE: &str = "a whole number from -9223372036854775808 to 9223372036854775807";
const NUMBER: &str = "a number written like 1234.5";

/// Reads text that is not null for a column. `zone` is that of a timestamp that has no offset.
#[inline]
pub(in crate::source) fn read_for(
    written: &str,
    column: &Column,
    reading: Option<Reading>,
    zone: Option<&Zone>,
) -> Result<Value, Unfit> {
    if let (ColumnType::Timestamp, Some(zone)) = (column.column_type, zone)
        && let Some(instant) = zone.read(written, reading)?
    {
        return Ok(Value::Timestamp(instant));
    }
    match column.is_guessed {
        true => Ok(guess_as(written, column.column_type, reading)),
        false => read_as(written, column.column_type, reading),
    }
}

/// Reads it as a field of this type would. Nothing is cut to make it fit.
fn read_as(
    written: &str,
    column_type: ColumnType,
    reading: Option<Reading>,
) -> Result<Value, Unfit> {
    let text = written.trim();
    let (value, expected) = match column_type {
        ColumnType::Text => return Ok(Value::Text(written.to_owned())),
        ColumnType::Bytes => return Ok(Value::Bytes(hex(text).unwrap_or_else(|| written.into()))),
        ColumnType::Bool => (loose_truth(text).map(Value::Bool), "true or false"),
        ColumnType::Integer => (integer(text, reading)?.map(Value::Integer), WHOLE),
        ColumnType::Decimal => (decimal(text, reading)?.map(Value::Decimal), NUMBER),
        ColumnType::BigDecimal => {
            let digits = decimal(text, reading)?.or_else(|| non_finite(text).map(str::to_owned));
            (digits.map(Value::Decimal), NUMBER)
        }
        ColumnType::Float => {
            let finite = decimal(text, reading)?.and_then(|digits| digits.parse().ok());
            let finite = finite.filter(|float: &f64| float.is_finite());
            let float = finite.or_else(|| non_finite(text)?.parse().ok());
            (float.map(Value::Float), "a float written like 1234.5")
        }
        ColumnType::Date | ColumnType::DateTime | ColumnType::Timestamp => {
            // jiff knows more forms, such as `20240321`.
            let value = (moment(text, reading)?)
                .or_else(|| text.parse().ok().map(Value::Timestamp))
                .or_else(|| text.parse().ok().map(Value::DateTime));
            let value = value.ok_or(Unfit::Expected("a date that exists, like 2024-03-21"))?;
            return as_moment(value, column_type);
        }
        ColumnType::Time => (time_of_day(text).map(Value::Time), "a time like 09:30:00"),
        ColumnType::Uuid => (uuid(text).map(Value::Uuid), "a UUID"),
        ColumnType::Json => (json(text), "JSON"),
    };
    value.ok_or(Unfit::Expected(expected))
}

/// Reads it as a value of this type if that keeps all of it, and otherwise as one of the narrowest type
/// that holds both.
fn guess_as(written: &str, column_type: ColumnType, reading: Option<Reading>) -> Value {
    let text = written.trim();
    let value = match column_type {
        ColumnType::Text => None,
        ColumnType::Bool => truth(text),
        // A whole number that is this long is an identifier.
        ColumnType::Integer => number(text, reading).filter(|it| !is_long_integer(it)),
        ColumnType::Decimal | ColumnType::BigDecimal => number(text, reading).map(|it| match it {
            Value::Integer(whole) => Value::Decimal(whole.to_string()),
            decimal => decimal,
        }),
        ColumnType::Float => number(text, reading).map(float_if_exact),
        ColumnType::Date | ColumnType::DateTime | ColumnType::Timestamp => {
            let value = moment(text, reading).ok().flatten();
            match (value, column_type) {
                // SQLite keeps instants and numbers in such a column too.
                (Some(instant @ Value::Timestamp(_)), ColumnType::DateTime) => return instant,
                (None, ColumnType::DateTime) => {
                    number(text, None).filter(|_| non_finite(text).is_none())
                }
                (value, _) => value.map(|it| as_moment(it.clone(), column_type).unwrap_or(it)),
            }
        }
        ColumnType::Time => clock(text),
        ColumnType::Uuid => is_uuid(text).then(|| Value::Uuid(text.to_owned())),
        ColumnType::Bytes => hex(text).map(Value::Bytes),
        ColumnType::Json => json(text),
    };
    // A column that has to become text gets the text as it was written.
    let stays_typed = |value: &Value| {
        matches!(value, Value::Integer(_) | Value::Decimal(_))
            || (value.column_type()).is_some_and(|it| column_type.widen(it) != ColumnType::Text)
    };
    (value.filter(stays_typed)).unwrap_or_else(|| Value::Text(written.to_owned()))
}

fn is_long_integer(value: &Value) -> bool {
    matches!(value, Value::Decimal(it) if it.bytes().all(|it| it.is_ascii_digit() || it == b'-'))
}

/// An exact number as a float, if that keeps its digits.
pub(in crate::source) fn float_if_exact(number: Value) -> Value {
    let is_exact =
        |digits| number.column_type() == Some(ColumnType::Decimal) || non_finite(digits).is_some();
    match &number {
        Value::Integer(whole) if ColumnType::Float.holds(&number) => Value::Float(*whole as f64),
        Value::Decimal(digits) if is_exact(digits) => digits.parse().map_or(number, Value::Float),
        _ => number,
    }
}

#[inline]
fn as_moment(value: Value, column_type: ColumnType) -> Result<Value, Unfit> {
    match (column_type, value) {
        (ColumnType::Timestamp, instant @ Value::Timestamp(_)) => Ok(instant),
        (ColumnType::Timestamp, _) => Err(Unfit::NoOffset),
        (_, Value::Timestamp(_)) => Err(Unfit::Expected("no offset from UTC")),
        (ColumnType::DateTime, Value::Date(date)) => Ok(Value::DateTime(DateTime::from(date))),
        (ColumnType::Date, Value::DateTime(time)) => match time.time() == Time::midnight() {
            true => Ok(Value::Date(time.date())),
            false => Err(Unfit::Expected("a date with no time of day")),
        },
        (_, value) => Ok(value),
    }
}

/// `true`, `t`, `yes`, `y` or `1`, or an opposite, in any case.
pub(in crate::source) fn loose_truth(text: &str) -> Option<bool> {
    let is_among = |words: [&str; 5]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
    let is_true = is_among(["true", "t", "yes", "y", "1"]);
    (is_true || is_among(["false", "f", "no", "n", "0"])).then_some(is_true)
}

/// Reads any integer, also one that has passed through a float (`7.0`).
///
/// `7.000` is never seven, because in much of the world it is seven thousand.
pub(in crate::source) fn whole_number<N: FromStr>(
    text: &str,
    reading: Option<Reading>,
) -> Result<Option<N>, Unclear> {
    let plain = text.strip_suffix(".0").filter(|_| reading.is_none());
    if let Ok(number) = plain.unwrap_or(text).parse() {
        return Ok(Some(number));
    }
    let respelt = Kind::Integer.respell(text, reading)?;
    let text = respelt.as_deref().unwrap_or(text);
    let whole = text.strip_suffix(".0").or(text.strip_suffix(".00"));
    Ok(whole.unwrap_or(text).parse().ok())
}

/// The same, also as R and databases write one (`1e+05`, `100.0000`).
fn integer(text: &str, reading: Option<Reading>) -> Result<Option<i64>, Unclear> {
    if let Some(number) = whole_number(text, reading)? {
        return Ok(Some(number));
    }
    let respelt = Kind::Integer.respell(text, reading)?;
    let exact = |it: String| exact_integer(it.trim_start_matches('+'))?.parse().ok();
    Ok(respelt.filter(|it| !it.ends_with(".000")).and_then(exact))
}

/// Any finite number, as a [`Value::Decimal`] has it.
fn decimal(text: &str, reading: Option<Reading>) -> Result<Option<String>, Unclear> {
    let respelt = match Kind::Decimal.takes_as_written(text, reading) {
        true => None,
        false => match Kind::Decimal.respell(text, reading)? {
            None if text.parse::<f64>().is_err() => return Ok(None),
            respelt => respelt,
        },
    };
    let text = respelt.as_deref().unwrap_or(text);
    if !text.bytes().any(|it| it.is_ascii_digit()) {
        return Ok(None);
    }
    let sign = if text.starts_with('-') { "-" } else { "" };
    let digits = text.trim_start_matches(['+', '-', '0']);
    let has_whole = digits.starts_with(|it: char| it.is_ascii_digit());
    let zero = if has_whole { "" } else { "0" };
    Ok(Some([sign, zero, digits.trim_end_matches('.')].concat()))
}

fn uuid(text: &str) -> Option<String> {
    let bare = text.strip_prefix('{').and_then(|it| it.strip_suffix('}'));
    let mut uuid = bare.unwrap_or(text).to_ascii_lowercase();
    if uuid.len() == 32 && uuid.is_ascii() {
        for at in [8, 13, 18, 23] {
            uuid.insert(at, '-');
        }
    }
    is_uuid(&uuid).then_some(uuid)
}

/// The bytes of `\x00ff`.
fn hex(text: &str) -> Option<Vec<u8>> {
    let (pairs, []) = text.strip_prefix("\\x")?.as_bytes().as_chunks() else {
        return None;
    };
    let digit = |byte: u8| char::from(byte).to_digit(16);
    let byte = |&[high, low]: &[u8; 2]| Some((digit(high)? * 16 + digit(low)?) as u8);
    pairs.iter().map(byte).collect()
}

fn json(text: &str) -> Option<Value> {
    let is_json = serde_json::from_str::<IgnoredAny>(text).is_ok();
    is_json.then(|| Value::Json(text.to_owned()))
}

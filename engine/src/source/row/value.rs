//! The values of untyped rows, and the types that hold them without loss.

use std::fmt;

use jiff::Timestamp;
use jiff::civil::{Date, DateTime, Time};

/// What the values of a [`Column`](super::Column) are. Any of them may be null.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ColumnType {
    /// True or false.
    Bool,
    /// A whole number of 64 bits.
    Integer,
    /// An exact number that a float would give back digit for digit, as it does any of up to 15 digits.
    Decimal,
    /// An exact number of any length, or `NaN` or an infinity.
    BigDecimal,
    /// A float of 64 bits.
    Float,
    /// A day.
    Date,
    /// A time of day, to the microsecond.
    Time,
    /// A day and a time with no offset, to the microsecond.
    DateTime,
    /// An instant, to the microsecond.
    Timestamp,
    /// A UUID.
    Uuid,
    /// Bytes.
    Bytes,
    /// Any JSON.
    Json,
    /// Text, which can spell any of the others.
    Text,
}

impl ColumnType {
    /// The narrowest type that holds the values of both.
    #[must_use]
    pub fn widen(self, other: Self) -> Self {
        use ColumnType::{BigDecimal, Date, DateTime, Decimal, Float, Integer, Text};
        match (self, other) {
            _ if self == other => self,
            (Integer | Decimal, Integer | Decimal) => Decimal,
            (Integer | Decimal | BigDecimal | Float, Integer | Decimal | BigDecimal | Float) => {
                BigDecimal
            }
            (Date | DateTime, Date | DateTime) => DateTime,
            _ => Text,
        }
    }

    /// Whether a column of this type keeps all of the value.
    ///
    /// An instant in the last 26 hours of 9999, which often stands for "no end", is beyond a
    /// [`Value::Timestamp`]. So that type also holds text such as `9999-12-31T23:59:59Z`.
    #[inline]
    pub fn holds(self, value: &Value) -> bool {
        match (self, value) {
            (Self::Text, _) | (Self::BigDecimal, Value::Decimal(_)) => true,
            (Self::Float, Value::Integer(number)) => number.unsigned_abs() <= 1 << 53,
            (Self::Timestamp, Value::Text(text)) => is_last_instant(text),
            _ => value.column_type().is_none_or(|it| self.widen(it) == self),
        }
    }
}

impl fmt::Display for ColumnType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Bool => "boolean",
            Self::Integer => "integer",
            Self::Decimal => "decimal",
            Self::BigDecimal => "big decimal",
            Self::Float => "float",
            Self::Date => "date",
            Self::Time => "time",
            Self::DateTime => "date and time",
            Self::Timestamp => "timestamp",
            Self::Uuid => "UUID",
            Self::Bytes => "bytes",
            Self::Json => "JSON",
            Self::Text => "text",
        })
    }
}

/// One value of a [`Row`](super::Row).
///
/// Those for which serde has no type serialize as their text, which for times is ISO 8601.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum Value {
    /// No value.
    #[default]
    Null,
    /// True or false.
    Bool(bool),
    /// A whole number.
    Integer(i64),
    /// An exact number, written like `-1234.50` or `1.5e-9`, or else `NaN`, `Infinity` or `-Infinity`.
    Decimal(String),
    /// A float.
    Float(f64),
    /// A day.
    Date(Date),
    /// A time of day.
    Time(Time),
    /// A day and a time, with no offset.
    DateTime(DateTime),
    /// An instant.
    Timestamp(Timestamp),
    /// A UUID, in lower case and with its hyphens.
    Uuid(String),
    /// Bytes.
    Bytes(Vec<u8>),
    /// The text of any JSON.
    Json(String),
    /// Text.
    Text(String),
}

impl Value {
    /// The narrowest type that holds it, unless it is null. For a time finer than a microsecond, that
    /// is text.
    #[inline]
    pub fn column_type(&self) -> Option<ColumnType> {
        let timed = |column_type, nanoseconds: i32| match nanoseconds % 1000 {
            0 => column_type,
            _ => ColumnType::Text,
        };
        Some(match self {
            Self::Null => return None,
            Self::Bool(_) => ColumnType::Bool,
            Self::Integer(_) => ColumnType::Integer,
            Self::Decimal(text) if survives_a_float(text) => ColumnType::Decimal,
            Self::Decimal(_) => ColumnType::BigDecimal,
            Self::Float(_) => ColumnType::Float,
            Self::Date(_) => ColumnType::Date,
            Self::Time(time) => timed(ColumnType::Time, time.subsec_nanosecond()),
            Self::DateTime(time) => timed(ColumnType::DateTime, time.subsec_nanosecond()),
            Self::Timestamp(time) => timed(ColumnType::Timestamp, time.subsec_nanosecond()),
            Self::Uuid(_) => ColumnType::Uuid,
            Self::Bytes(_) => ColumnType::Bytes,
            Self::Json(_) => ColumnType::Json,
            Self::Text(_) => ColumnType::Text,
        })
    }

    /// A decimal as an integer or a float, if one has its digits. Any other value stays as it is.
    pub(crate) fn into_plain_number(self) -> Self {
        let Self::Decimal(text) = &self else {
            return self;
        };
        let float = || text.parse().ok().filter(|_| survives_a_float(text));
        let integer = text.parse().ok().map(Self::Integer);
        (integer.or_else(|| float().map(Self::Float))).unwrap_or(self)
    }

    /// How many digits after the point it needs, if it is a time or a finite number other than zero.
    /// That is -2 for 1200.
    pub(super) fn decimals(&self) -> Option<i32> {
        let of = |text: &str| {
            let (_, power) = digits(text).filter(|(digits, _)| !digits.is_empty())?;
            Some(power.saturating_neg())
        };
        let nanoseconds = match self {
            Self::Integer(number) => {
                let zeros = (0..=18).find(|&zeros| number / 10_i64.pow(zeros) % 10 != 0)?;
                return Some(-zeros.cast_signed());
            }
            Self::Decimal(text) => return of(text),
            Self::Float(float) => return of(&format!("{float:e}")),
            Self::Time(time) => time.subsec_nanosecond(),
            Self::DateTime(time) => time.subsec_nanosecond(),
            Self::Timestamp(time) => time.subsec_nanosecond(),
            _ => return None,
        };
        (0..=9)
            .find(|&decimals| nanoseconds % 10_i32.pow(9 - decimals) == 0)
            .map(u32::cast_signed)
    }
}

/// Null is empty, and bytes are `\x` and their hexadecimal digits.
impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => Ok(()),
            Self::Bool(it) => it.fmt(f),
            Self::Integer(it) => it.fmt(f),
            Self::Float(it) => it.fmt(f),
            Self::Date(it) => it.fmt(f),
            Self::Time(it) => it.fmt(f),
            Self::DateTime(it) => it.fmt(f),
            Self::Timestamp(it) => it.fmt(f),
            Self::Bytes(bytes) => {
                f.write_str("\\x")?;
                bytes.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
            }
            Self::Decimal(it) | Self::Uuid(it) | Self::Json(it) | Self::Text(it) => it.fmt(f),
        }
    }
}

fn is_last_instant(text: &str) -> bool {
    let civil = text
        .strip_suffix('Z')
        .filter(|it| it.starts_with("9999-12-3"));
    let time = civil.and_then(|it| it.parse::<DateTime>().ok());
    time.is_some_and(|it| it.subsec_nanosecond() % 1000 == 0)
}

fn survives_a_float(text: &str) -> bool {
    let is_plain = |byte| matches!(byte, b'0'..=b'9' | b'.' | b'-');
    if text.len() <= 15 && text.bytes().all(is_plain) {
        return true;
    }
    let float = text.parse::<f64>().ok().filter(|float| float.is_finite());
    float.is_some_and(|float| digits(&format!("{float:e}")) == digits(text))
}

/// A finite number's significant digits, and the power of ten by which they are multiplied.
fn digits(text: &str) -> Option<(String, i32)> {
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let mantissa = mantissa.trim_start_matches(['+', '-']);
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let all = [whole, fraction].concat();
    if all.is_empty() || !all.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let kept = all.trim_end_matches('0');
    let shift = i32::try_from(whole.len()).ok()? - i32::try_from(kept.len()).ok()?;
    Some(match kept.trim_start_matches('0') {
        "" => (String::new(), 0),
        kept => (
            kept.into(),
            exponent.parse::<i32>().ok()?.checked_add(shift)?,
        ),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_decimal_is_big_if_a_float_would_change_it() {
        let type_of = |text: &str| Value::Decimal(text.into()).column_type().unwrap();
        for text in [
            "19.90",
            "0.30000000000000004",
            "1e-7",
            "100000000000000000000.00",
            "-0.0",
        ] {
            assert_eq!(type_of(text), ColumnType::Decimal, "{text}");
        }
        for text in [
            "12345678901234567.89",
            "9007199254740993.0",
            "1e-400",
            "1e400",
            "NaN",
        ] {
            assert_eq!(type_of(text), ColumnType::BigDecimal, "{text}");
        }
    }

    #[test]
    fn zeros_at_the_end_are_no_decimals() {
        let decimals = |text: &str| Value::Decimal(text.into()).decimals();
        let all = ["1.500", "1200", "0.00", "1.5e-3", "1.25e1", "NaN"].map(decimals);
        assert_eq!(all, [Some(1), Some(-2), None, Some(4), Some(1), None]);
        let time = |text: &str| Value::Time(text.parse().unwrap()).decimals();
        assert_eq!(["09:30", "09:30:00.120"].map(time), [Some(0), Some(2)]);
    }
}

//! What a column's physical values stand for.

use std::fmt::Write;

use braidway::source::{ColumnType, Value};
use jiff::Timestamp;
use jiff::civil::{Date, DateTime, Time, date};
use parquet::basic::{ConvertedType, LogicalType, TimeUnit, Type as Physical};
use parquet::data_type::Int96;
use parquet::schema::types::Type;
use serde::de::IgnoredAny;

use crate::parquet::datum::{Datum, hex, uuid};

const NANOSECONDS: i64 = 1_000_000_000;
const DAY: i64 = 86_400;
/// The Julian day of 1970-01-01.
const EPOCH: i64 = 2_440_588;
/// The most digits of a decimal, as in PostgreSQL's `numeric(p, s)`, and the bytes that hold those.
const MAX_DIGITS: i32 = 1000;
const MAX_DECIMAL_BYTES: usize = 416;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// Always null.
    Null,
    Bool,
    Integer,
    Unsigned32,
    Unsigned64,
    Float,
    Float16,
    Decimal {
        digits: i32,
        scale: usize,
    },
    Date,
    /// These count this many units in a second.
    Time(i64),
    DateTime(i64),
    Timestamp(i64),
    Int96,
    Interval,
    Text,
    Json,
    Uuid,
    Bytes,
}

impl Kind {
    /// The kind of a primitive column, unless it is of none that can be read.
    pub(super) fn of(column: &Type) -> Option<Self> {
        use {ConvertedType as Old, LogicalType as New};
        let (info, physical) = (column.get_basic_info(), column.get_physical_type());
        let units = |unit: &TimeUnit| match unit {
            TimeUnit::MILLIS => 1000,
            TimeUnit::MICROS => 1_000_000,
            TimeUnit::NANOS => NANOSECONDS,
        };
        // The decoder fills in the old annotation wherever the new one has an equal.
        Some(match (info.logical_type_ref(), info.converted_type()) {
            (Some(New::Unknown), _) => Self::Null,
            (Some(New::Uuid), _) => Self::Uuid,
            (Some(New::Float16), _) => Self::Float16,
            (Some(New::Time(time)), _) => Self::Time(units(&time.unit)),
            (Some(New::Timestamp(time)), _) => match time.is_adjusted_to_u_t_c {
                true => Self::Timestamp(units(&time.unit)),
                false => Self::DateTime(units(&time.unit)),
            },
            (_, Old::DECIMAL) => Self::Decimal {
                digits: Some(column.get_precision()).filter(|&it| it <= MAX_DIGITS)?,
                scale: column.get_scale().try_into().ok()?,
            },
            (_, Old::UTF8 | Old::ENUM) => Self::Text,
            (_, Old::JSON) => Self::Json,
            (_, Old::DATE) => Self::Date,
            (_, Old::TIME_MILLIS) => Self::Time(1000),
            (_, Old::TIME_MICROS) => Self::Time(1_000_000),
            (_, Old::TIMESTAMP_MILLIS) => Self::Timestamp(1000),
            (_, Old::TIMESTAMP_MICROS) => Self::Timestamp(1_000_000),
            (_, Old::UINT_8 | Old::UINT_16 | Old::UINT_32) => Self::Unsigned32,
            (_, Old::UINT_64) => Self::Unsigned64,
            (_, Old::INTERVAL) => Self::Interval,
            _ => match physical {
                Physical::BOOLEAN => Self::Bool,
                Physical::INT32 | Physical::INT64 => Self::Integer,
                Physical::INT96 => Self::Int96,
                Physical::FLOAT | Physical::DOUBLE => Self::Float,
                Physical::BYTE_ARRAY | Physical::FIXED_LEN_BYTE_ARRAY => Self::Bytes,
            },
        })
    }

    /// The type that holds its values, if it has any.
    pub(super) fn column_type(self) -> Option<ColumnType> {
        Some(match self {
            Self::Null => return None,
            Self::Bool => ColumnType::Bool,
            Self::Integer | Self::Unsigned32 => ColumnType::Integer,
            Self::Float | Self::Float16 => ColumnType::Float,
            Self::Decimal { digits: ..=15, .. } => ColumnType::Decimal,
            Self::Decimal { .. } | Self::Unsigned64 => ColumnType::BigDecimal,
            Self::Date => ColumnType::Date,
            Self::Time(_) => ColumnType::Time,
            Self::DateTime(_) | Self::Int96 => ColumnType::DateTime,
            Self::Timestamp(_) => ColumnType::Timestamp,
            Self::Text | Self::Interval => ColumnType::Text,
            Self::Json => ColumnType::Json,
            Self::Uuid => ColumnType::Uuid,
            Self::Bytes => ColumnType::Bytes,
        })
    }

    /// A value that fits wherever any of this kind does.
    pub(super) fn example(self) -> Datum {
        Datum::Scalar(match self {
            Self::Null => Value::Null,
            Self::Bool => Value::Bool(true),
            Self::Float | Self::Float16 => Value::Float(1.0),
            Self::Decimal { .. } => Value::Decimal("1".into()),
            Self::Integer | Self::Unsigned32 | Self::Unsigned64 => Value::Integer(1),
            Self::Date | Self::Time(_) | Self::DateTime(_) | Self::Timestamp(_) => {
                return self.integer(0);
            }
            Self::Int96 => return Datum::Int96(date(1970, 1, 1).into()),
            Self::Text | Self::Interval => Value::Text("1".into()),
            Self::Json => return Datum::Invalid("JSON may be of any type".into()),
            Self::Uuid => uuid(&[0; 16]),
            Self::Bytes => Value::Bytes(vec![b'1'; 16]),
        })
    }

    #[inline(always)]
    pub(super) fn integer(self, number: i64) -> Datum {
        match self {
            Self::Integer => Datum::Scalar(Value::Integer(number)),
            _ => (self.annotated(number)).map_or_else(|| self.out_of_range(number), Datum::Scalar),
        }
    }

    #[cold]
    fn out_of_range(self, number: i64) -> Datum {
        let what = self.column_type().unwrap_or(ColumnType::Integer);
        Datum::Invalid(format!("the {what} stored as {number} is out of range"))
    }

    fn annotated(self, number: i64) -> Option<Value> {
        let split = |units: i64| match units {
            1000 => seconds::<1000>(number),
            1_000_000 => seconds::<1_000_000>(number),
            _ => seconds::<NANOSECONDS>(number),
        };
        Some(match self {
            Self::Unsigned32 => Value::Integer((number as u32).into()),
            Self::Unsigned64 if number < 0 => Value::Decimal((number as u64).to_string()),
            Self::Decimal { scale, .. } => {
                decimal(number < 0, number.unsigned_abs().to_string(), scale)
            }
            Self::Date => Value::Date(day(number)?),
            Self::Time(units) => Value::Time(time(split(units))?),
            Self::DateTime(units) => Value::DateTime(civil(split(units))?),
            Self::Timestamp(units) => {
                let (seconds, nanoseconds) = split(units);
                match Timestamp::new(seconds, nanoseconds) {
                    Ok(instant) => Value::Timestamp(instant),
                    // Instants end a day before dates do, and 9999-12-31 often stands for "never".
                    Err(_) => Value::Text(format!("{}Z", civil((seconds, nanoseconds))?)),
                }
            }
            _ => Value::Integer(number),
        })
    }

    #[inline]
    pub(super) fn text(self, text: &str) -> Datum {
        match self {
            Self::Json => match serde_json::from_str::<IgnoredAny>(text) {
                Ok(_) => Datum::Scalar(Value::Json(text.to_owned())),
                Err(error) => Datum::Invalid(format!("{text:?} is no JSON: {error}")),
            },
            _ => Datum::Scalar(Value::Text(text.to_owned())),
        }
    }

    pub(super) fn bytes(self, bytes: &[u8]) -> Datum {
        let value = match self {
            Self::Text | Self::Json => {
                return match str::from_utf8(bytes) {
                    Ok(text) => self.text(text),
                    Err(_) => Datum::Invalid(format!("\"{}\" is not UTF-8", bytes.escape_ascii())),
                };
            }
            Self::Uuid => bytes.try_into().ok().map(uuid),
            Self::Float16 => bytes.try_into().ok().map(half).map(Value::Float),
            Self::Decimal { scale, .. } => wide_decimal(bytes, scale),
            Self::Interval => interval(bytes),
            _ => Some(Value::Bytes(bytes.to_vec())),
        };
        let invalid = || Datum::Invalid(format!("the bytes {} are not of its type", hex(bytes)));
        value.map_or_else(invalid, Datum::Scalar)
    }
}

pub(super) fn int96(stored: &Int96) -> Datum {
    let words = stored.data();
    let nanoseconds = (u64::from(words[1]) << 32 | u64::from(words[0])) as i64;
    let julian = i64::from(words[2] as i32);
    let seconds = (julian - EPOCH) * DAY + nanoseconds.div_euclid(NANOSECONDS);
    match civil((seconds, nanoseconds.rem_euclid(NANOSECONDS) as i32)) {
        Some(time) => Datum::Int96(time),
        None => Datum::Invalid(format!(
            "the timestamp on Julian day {julian} is out of range"
        )),
    }
}

/// Whole seconds and nanoseconds. A constant spares the divisions.
fn seconds<const UNITS: i64>(number: i64) -> (i64, i32) {
    let nanoseconds = number.rem_euclid(UNITS) * (NANOSECONDS / UNITS);
    (number.div_euclid(UNITS), nanoseconds as i32)
}

/// The date that is this many days after 1970-01-01.
fn day(days: i64) -> Option<Date> {
    let since = jiff::SignedDuration::from_secs(days.checked_mul(DAY)?);
    date(1970, 1, 1).checked_add(since).ok()
}

fn time((seconds, nanoseconds): (i64, i32)) -> Option<Time> {
    let hour = i8::try_from(seconds.div_euclid(3600)).ok()?;
    let (minute, second) = ((seconds / 60 % 60) as i8, (seconds % 60) as i8);
    Time::new(hour, minute, second, nanoseconds).ok()
}

fn civil((seconds, nanoseconds): (i64, i32)) -> Option<DateTime> {
    let time = time((seconds.rem_euclid(DAY), nanoseconds))?;
    Some(day(seconds.div_euclid(DAY))?.to_datetime(time))
}

fn decimal(is_negative: bool, mut digits: String, scale: usize) -> Value {
    if digits.len() <= scale {
        digits.insert_str(0, &"0".repeat(scale + 1 - digits.len()));
    }
    if scale > 0 {
        digits.insert(digits.len() - scale, '.');
    }
    if is_negative {
        digits.insert(0, '-');
    }
    Value::Decimal(digits)
}

/// Reads a big-endian number in two's complement.
fn wide_decimal(bytes: &[u8], scale: usize) -> Option<Value> {
    let is_negative = *bytes.first().filter(|_| bytes.len() <= MAX_DECIMAL_BYTES)? >= 128;
    let digits = match bytes.len() {
        ..=16 => {
            let push = |number: i128, byte: &u8| number << 8 | i128::from(*byte);
            let number = bytes.iter().fold(-i128::from(is_negative), push);
            number.unsigned_abs().to_string()
        }
        _ => {
            let number = num_bigint::BigInt::from_signed_bytes_be(bytes);
            number.magnitude().to_string()
        }
    };
    Some(decimal(is_negative, digits, scale))
}

fn half(bytes: [u8; 2]) -> f64 {
    half::f16::from_le_bytes(bytes).to_f64()
}

/// Months, days and milliseconds, as ISO 8601 writes them.
fn interval(bytes: &[u8]) -> Option<Value> {
    let (&[months, days, milliseconds], []) = bytes.as_chunks() else {
        return None;
    };
    let [months, days, milliseconds] = [months, days, milliseconds].map(u32::from_le_bytes);
    let mut text = format!("P{months}M{days}DT{}", milliseconds / 1000);
    if milliseconds % 1000 > 0 {
        write!(text, ".{:03}", milliseconds % 1000).ok()?;
    }
    Some(Value::Text(text + "S"))
}

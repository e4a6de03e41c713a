//! Which dates and times stand for which others, with nothing lost and no zone made up.

use std::io::{Cursor, Write};

use braidway::source::{ColumnType, Value};
use jiff::civil::{DateTime, Time};
use jiff::tz::Offset;
use serde::de::{Expected, Visitor};

use super::unfit::{Unfit, is_from};

/// The value as one of this type, which is that of a date or a time.
pub(super) fn convert(value: Value, to: ColumnType) -> Result<Value, Unfit> {
    match (value, to) {
        (value @ Value::Date(_), ColumnType::Date)
        | (value @ Value::Time(_), ColumnType::Time)
        | (value @ Value::DateTime(_), ColumnType::DateTime)
        | (value @ Value::Timestamp(_), ColumnType::Timestamp) => Ok(value),
        (Value::Date(date), ColumnType::DateTime) => Ok(Value::DateTime(date.into())),
        (Value::DateTime(time), ColumnType::Date) => match time.time() == Time::midnight() {
            true => Ok(Value::Date(time.date())),
            false => Err(Unfit::inexact(time, "a date, since it has a time of day")),
        },
        _ => Err(Unfit::Type(
            match to {
                ColumnType::Date => "a date",
                ColumnType::Time => "a time of day",
                ColumnType::DateTime => "a timestamp without a zone",
                _ => "a timestamp with a zone",
            }
            .into(),
        )),
    }
}

/// An INT96 is in UTC where an instant is wanted, as Spark and Hive write it, and else has no zone.
pub(super) fn int96(time: DateTime, wanted: Option<ColumnType>) -> Value {
    match wanted {
        Some(ColumnType::Timestamp) => match Offset::UTC.to_timestamp(time) {
            Ok(instant) => Value::Timestamp(instant),
            Err(_) => Value::Text(format!("{time}Z")),
        },
        _ => Value::DateTime(time),
    }
}

/// What a type of jiff, chrono or time wants. Left alone, some would drop a time of day in silence.
#[derive(Clone, Copy)]
pub(super) struct Wanted {
    pub(super) column_type: ColumnType,
    spelling: Spelling,
}

#[derive(Clone, Copy)]
enum Spelling {
    Iso,
    /// `2024-03-21 09:30:00.0 +00:00:00`
    Spaced,
    /// `2024-03-21T09:30:00Z[UTC]`
    Zoned,
}

impl Wanted {
    /// Those types are known by what they say that they expect.
    pub(super) fn by<'de, V: Visitor<'de>>(visitor: &V) -> Option<Self> {
        use ColumnType::{Date, DateTime, Time, Timestamp};
        use Spelling::{Iso, Spaced, Zoned};
        if !(is_from::<V>("jiff::") || is_from::<V>("chrono::") || is_from::<V>("time::")) {
            return None;
        }
        let mut text = Cursor::new([0; 64]);
        write!(text, "{}", visitor as &dyn Expected).ok()?;
        let text = str::from_utf8(&text.get_ref()[..text.position() as usize]).ok()?;
        let (column_type, spelling) = match text {
            "a date string" | "a formatted date string" | "a `Date`" => (Date, Iso),
            "a time string" | "a formatted time string" => (Time, Iso),
            "a datetime string" | "a formatted date and time string" => (DateTime, Iso),
            "a timestamp string"
            | "an RFC 3339 formatted date and time string"
            | "an RFC3339-formatted `OffsetDateTime`"
            | "an ISO 8601-formatted `OffsetDateTime`" => (Timestamp, Iso),
            "a zoned datetime string" => (Timestamp, Zoned),
            "a `Time`" => (Time, Spaced),
            "a `PlainDateTime`" | "a `PrimitiveDateTime`" => (DateTime, Spaced),
            "an `OffsetDateTime`" => (Timestamp, Spaced),
            _ => return None,
        };
        Some(Self {
            column_type,
            spelling,
        })
    }

    pub(super) fn text(self, value: Value) -> Result<String, Unfit> {
        Ok(match (convert(value, self.column_type)?, self.spelling) {
            (Value::Time(time), Spelling::Spaced) => format!("{time:.9}"),
            (Value::DateTime(time), Spelling::Spaced) => format!("{time:.9}").replace('T', " "),
            (Value::Timestamp(time), Spelling::Spaced) => {
                let text = format!("{time:.9}").replace('T', " ");
                text.replace('Z', " +00:00:00")
            }
            (value, Spelling::Zoned) => format!("{value}[UTC]"),
            (value, _) => value.to_string(),
        })
    }
}

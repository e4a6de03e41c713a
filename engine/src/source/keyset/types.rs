//! Columns as the store describes them, and the values that their text stands for.

use braidway_store::{DataType, TableColumn};
use jiff::Timestamp;
use jiff::civil::{DateTime, Time};
use serde::de::IgnoredAny;

use crate::source::row::{Column, ColumnType, Value};

macro_rules! same_names {
    ($($name:ident)+) => {
        impl ColumnType {
            pub(crate) fn of(stored: DataType) -> Self {
                match stored { $(DataType::$name => Self::$name),+ }
            }

            pub(crate) fn stored(self) -> DataType {
                match self { $(Self::$name => DataType::$name),+ }
            }
        }
    };
}

same_names!(Bool Integer Decimal BigDecimal Float Date Time DateTime Timestamp Uuid Bytes Json Text);

impl Column {
    /// A value that its input declares a number, for this column. If that has no type, as one of SQLite's
    /// may not, a decimal becomes an integer or a float that has its digits, or it would be stored as
    /// text. Otherwise the value stays as it is.
    #[inline]
    pub fn keep_number(&self, value: Value) -> Value {
        match self.is_typeless {
            true => value.into_plain_number(),
            false => value,
        }
    }

    pub(crate) fn of(stored: &TableColumn) -> Self {
        let mut column = Self::new(&stored.name, ColumnType::of(stored.data_type));
        (column.is_required, column.decimals) = (stored.is_required, stored.decimals);
        column.declared.clone_from(&stored.declared);
        column
    }

    pub(crate) fn stored(&self) -> TableColumn {
        TableColumn {
            name: self.name().to_owned(),
            data_type: self.column_type.stored(),
            is_open: false,
            is_required: self.is_required,
            decimals: self.decimals,
            declared: self.declared.clone(),
        }
    }
}

impl ColumnType {
    /// The value of this type that `text` spells, unless something of it would be lost.
    pub(super) fn read(self, text: &str) -> Option<Value> {
        Some(match self {
            Self::Bool => Value::Bool(match &*text.to_ascii_lowercase() {
                "true" | "t" | "1" => true,
                "false" | "f" | "0" => false,
                _ => return None,
            }),
            Self::Integer => {
                let (whole, zeros) = text.split_once('.').unwrap_or((text, ""));
                Value::Integer(
                    whole
                        .parse()
                        .ok()
                        .filter(|_| zeros.bytes().all(|it| it == b'0'))?,
                )
            }
            Self::Decimal | Self::BigDecimal => Value::Decimal(match text {
                "NaN" | "Infinity" | "-Infinity" => text.to_owned(),
                "inf" | "-inf" => text.replace("inf", "Infinity"),
                _ if text.ends_with(|it: char| it.is_ascii_digit())
                    && text.parse::<f64>().is_ok() =>
                {
                    text.to_owned()
                }
                _ => return None,
            }),
            Self::Float => {
                let is_no_overflow =
                    |it: &f64| it.is_finite() || !text.contains(|it: char| it.is_ascii_digit());
                Value::Float(text.parse().ok().filter(is_no_overflow)?)
            }
            Self::Date => Value::Date(
                civil(text)
                    .filter(|it| it.time() == Time::midnight())?
                    .date(),
            ),
            Self::DateTime => Value::DateTime(civil(text)?),
            Self::Time => Value::Time(text.parse().ok().filter(|_| is_time_of_day(text))?),
            Self::Timestamp => Value::Timestamp(text.parse::<Timestamp>().ok()?),
            Self::Uuid => {
                let fits = |(at, byte): (usize, u8)| match at {
                    8 | 13 | 18 | 23 => byte == b'-',
                    _ => byte.is_ascii_hexdigit(),
                };
                let is_uuid = text.len() == 36 && text.bytes().enumerate().all(fits);
                Value::Uuid(is_uuid.then(|| text.to_ascii_lowercase())?)
            }
            Self::Bytes => {
                let digit = |byte: &u8| char::from(*byte).to_digit(16);
                let byte = |pair: &[u8]| Some((digit(&pair[0])? * 16 + digit(pair.get(1)?)?) as u8);
                Value::Bytes(
                    text.strip_prefix("\\x")?
                        .as_bytes()
                        .chunks(2)
                        .map(byte)
                        .collect::<Option<_>>()?,
                )
            }
            Self::Json => Value::Json(
                serde_json::from_str::<IgnoredAny>(text)
                    .ok()
                    .map(|_| text.to_owned())?,
            ),
            Self::Text => Value::Text(text.to_owned()),
        })
    }

    /// Whether `text` is one of PostgreSQL's values of this type that no [`Value`] but text can be.
    pub(crate) fn is_beyond_values(self, text: &str) -> bool {
        match self {
            Self::Time => text == "24:00:00",
            Self::Date | Self::DateTime | Self::Timestamp => {
                matches!(text, "infinity" | "-infinity")
                    || in_our_years(text).is_some_and(|it| self.read(&it).is_some())
            }
            _ => false,
        }
    }
}

/// A time that is BC or from 9999 on, in a year that has the same calendar.
fn in_our_years(text: &str) -> Option<String> {
    let early = text.strip_suffix(" BC");
    let (year, rest) = early.unwrap_or(text).split_once('-')?;
    let is_year = (4..=7).contains(&year.len()) && year.bytes().all(|it| it.is_ascii_digit());
    let year = match (year.parse::<i32>().ok().filter(|_| is_year)?, early) {
        (year @ 1..=4714, Some(_)) => 1 - year,
        (year @ 9999.., None) => year,
        _ => return None,
    };
    Some(format!("{}-{rest}", 2000 + year.rem_euclid(400)))
}

/// A day with or without a time. jiff would pass over an offset or a zone.
fn civil(text: &str) -> Option<DateTime> {
    let is_plain = text.len() == 10 || is_time_of_day(text.get(11..)?);
    text.parse().ok().filter(|_| is_plain)
}

/// Whether it can only be a time like `09:30:00.5`. jiff would take a leap second for the one before.
fn is_time_of_day(text: &str) -> bool {
    let is_plain = |byte| matches!(byte, b'0'..=b'9' | b':' | b'.');
    text.get(2..3) == Some(":") && text.bytes().all(is_plain) && text.get(6..8) != Some("60")
}

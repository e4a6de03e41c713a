//! One value of an untyped row, as its database gave it.

use std::borrow::Cow;
use std::fmt;

use braidway_store::ColumnValue;
use serde::de::{Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::source::row::{Column, ColumnType, Value};

/// What stands before the text of a value for which JSON has no form, in a reject's content.
const TAGS: [(&str, ColumnType); 10] = [
    ("decimal", ColumnType::Decimal),
    ("decimal", ColumnType::BigDecimal),
    ("float", ColumnType::Float),
    ("date", ColumnType::Date),
    ("time", ColumnType::Time),
    ("datetime", ColumnType::DateTime),
    ("timestamp", ColumnType::Timestamp),
    ("uuid", ColumnType::Uuid),
    ("bytes", ColumnType::Bytes),
    ("json", ColumnType::Json),
];

#[derive(Debug)]
pub(super) enum Cell {
    /// A null, a boolean, an integer, a float or bytes.
    Plain(Value),
    /// Text, in a column that is declared to have this type.
    Spelt(ColumnType, String),
}

impl Cell {
    /// SQLite keeps a boolean or a decimal as a number, and any value in any column.
    pub(super) fn new(declared: ColumnType, value: ColumnValue) -> Self {
        use ColumnType::{BigDecimal, Bool, Bytes, Decimal, Float, Integer, Json, Text};
        Self::Plain(match (declared, value) {
            (Bool | Integer | Float | Bytes, ColumnValue::Text(text)) => {
                return Self::Spelt(Text, text);
            }
            (_, ColumnValue::Text(text)) => return Self::Spelt(declared, text),
            (_, ColumnValue::Json { json }) => return Self::Spelt(Json, json),
            (Json, ColumnValue::Integer(number)) => return Self::Spelt(Json, number.to_string()),
            (Decimal | BigDecimal | Json, ColumnValue::Real(number)) => {
                return Self::Spelt(declared, number.to_string());
            }
            (Bool, ColumnValue::Integer(bit @ (0 | 1))) => Value::Bool(bit == 1),
            (_, ColumnValue::Null) => Value::Null,
            (_, ColumnValue::Bool(truth)) => Value::Bool(truth),
            (_, ColumnValue::Integer(number)) => Value::Integer(number),
            (_, ColumnValue::Real(number)) => Value::Float(number),
            (_, ColumnValue::NotFinite { float }) => {
                Value::Float(float.parse().unwrap_or(f64::NAN))
            }
            (_, ColumnValue::Bytes { hex }) => Value::Bytes(hex),
        })
    }

    /// About how many bytes it takes.
    pub(super) fn size(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Spelt(_, text) => text.len(),
                Self::Plain(Value::Bytes(bytes)) => bytes.len(),
                Self::Plain(_) => 0,
            }
    }

    /// Its value, in a type of its own.
    pub(super) fn value(&self) -> Value {
        use ColumnType::{Date, DateTime, Timestamp};
        let (declared, text) = match self {
            Self::Plain(value) => return value.clone(),
            Self::Spelt(declared, text) => (*declared, text),
        };
        let another_time = || match declared {
            Date | DateTime | Timestamp => DateTime.read(text).or_else(|| Timestamp.read(text)),
            _ => None,
        };
        (declared.read(text).or_else(another_time)).unwrap_or_else(|| Value::Text(text.clone()))
    }

    /// Its value for a schema's column. If that is only guessed, nothing is changed to make it fit.
    pub(super) fn value_for(&self, column: &Column) -> Result<Value, String> {
        let (wanted, value) = match (column.column_type, self) {
            (_, Self::Spelt(ColumnType::Decimal | ColumnType::BigDecimal, _))
                if column.is_typeless =>
            {
                return Ok(self.value().into_plain_number());
            }
            (ColumnType::Text, Self::Spelt(own, text)) if *own != ColumnType::Json => {
                return Ok(Value::Text(text.clone()));
            }
            (wanted, _) => (wanted, self.value()),
        };
        let text = match value {
            Value::Date(day) if wanted == ColumnType::DateTime => {
                return Ok(Value::DateTime(day.into()));
            }
            _ if wanted.holds(&value) => return Ok(value),
            Value::Text(ref text) if wanted.is_beyond_values(text) => return Ok(value),
            _ => value.to_string(),
        };
        match (wanted.read(&text), column.is_guessed) {
            (Some(read), false) => Ok(read),
            (Some(read), true)
                if wanted.holds(&read)
                    && read.to_string() == text
                    && !matches!(value, Value::Text(_)) =>
            {
                Ok(read)
            }
            (_, true) => Ok(value),
            (None, false) => Err(format!(
                "column `{}`: expected {wanted}, not {text:.100}",
                column.name()
            )),
        }
    }
}

impl Serialize for Cell {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let (column_type, text) = match self {
            Self::Spelt(declared, text) => (*declared, Cow::Borrowed(&**text)),
            Self::Plain(value @ Value::Bytes(_)) => (ColumnType::Bytes, value.to_string().into()),
            Self::Plain(Value::Float(it)) if !it.is_finite() => {
                (ColumnType::Float, it.to_string().into())
            }
            Self::Plain(value) => return value.serialize(to),
        };
        match TAGS.iter().find(|(_, tagged)| *tagged == column_type) {
            Some((tag, _)) => to.collect_map([(tag, text)]),
            None => text.serialize(to),
        }
    }
}

impl<'de> Deserialize<'de> for Cell {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let json = serde_json::Value::deserialize(from)?;
        let tagged =
            |(tag, column_type): &(&str, _)| Some((*column_type, json.get(tag)?.as_str()?));
        Ok(
            match (
                TAGS.iter().find_map(tagged),
                Value::deserialize(&json).map_err(Error::custom)?,
            ) {
                (Some((plain @ (ColumnType::Float | ColumnType::Bytes), text)), _) => Self::Plain(
                    plain
                        .read(text)
                        .ok_or_else(|| Error::custom(format!("expected {plain}")))?,
                ),
                (Some((declared, text)), _) => Self::Spelt(declared, text.to_owned()),
                (None, Value::Text(text)) => Self::Spelt(ColumnType::Text, text),
                (None, Value::Json(text)) => Self::Spelt(ColumnType::Json, text),
                (None, value) => Self::Plain(value),
            },
        )
    }
}

/// A reject's content: the name and the cell of each column, in their order.
pub(super) struct Content(pub(super) Vec<String>, pub(super) Vec<Cell>);

impl<'de> Deserialize<'de> for Content {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_map(Self(Vec::new(), Vec::new()))
    }
}

impl<'de> Visitor<'de> for Content {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object with a row's columns")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((name, cell)) = map.next_entry()? {
            self.0.push(name);
            self.1.push(cell);
        }
        Ok(self)
    }
}

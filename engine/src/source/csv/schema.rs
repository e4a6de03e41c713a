//! Reading [`Row`]s, whose columns stand in for the fields of a struct.

use std::ops::Range;
use std::sync::Arc;

use jiff::Timestamp;
use jiff::civil::{DateTime, Time};
use serde::de::{DeserializeSeed, Error, IgnoredAny, MapAccess};
use serde::{Deserialize, Deserializer};

use super::dates::DateForm;
use super::fields::{Field, Key};
use super::reading::Kind;
use crate::source::row::{Column, ColumnType, Row, Value};

pub(super) fn fields_for(schema: &[Column]) -> Vec<Field> {
    let field = |(index, column): (u64, &Column)| Field {
        names: column.names.clone(),
        key: Key::Index(index),
        needs_column: column.is_required,
        kind: match column.column_type {
            ColumnType::Integer => Kind::Integer,
            ColumnType::Decimal | ColumnType::BigDecimal => Kind::Decimal,
            ColumnType::Float => Kind::Float,
            ColumnType::Date => Kind::Date(DateForm::Date),
            ColumnType::DateTime => Kind::Date(DateForm::Relaxed),
            ColumnType::Timestamp => Kind::Instant(DateForm::Relaxed),
            _ => Kind::Text,
        },
    };
    (0..).zip(schema).map(field).collect()
}

/// Those columns of a schema that one file has.
#[derive(Clone, Debug)]
pub(super) struct RowShape {
    names: Arc<[String]>,
    types: Vec<ColumnType>,
    /// The file's last columns, which have no name and so no place in a row.
    pub(super) unnamed: Range<usize>,
}

impl RowShape {
    /// `assigned` has the file's column for each of the schema's.
    pub(super) fn new(
        schema: &[Column],
        assigned: &[Option<usize>],
        unnamed: Range<usize>,
    ) -> Self {
        let present = schema.iter().zip(assigned).filter(|(_, it)| it.is_some());
        Self {
            names: present.clone().map(|(it, _)| it.names[0].clone()).collect(),
            types: present.map(|(it, _)| it.column_type).collect(),
            unnamed,
        }
    }

    pub(super) fn read<'de, A: MapAccess<'de>>(&self, mut cells: A) -> Result<Row, A::Error> {
        let mut values = Vec::with_capacity(self.types.len());
        for &column_type in &self.types {
            cells.next_key::<IgnoredAny>()?;
            values.push(cells.next_value_seed(Typed(column_type))?);
        }
        let names = self.names.clone();
        Ok(Row::new(names, values))
    }
}

/// Reads a cell as an `Option` field of this type would.
struct Typed(ColumnType);

impl<'de> DeserializeSeed<'de> for Typed {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, cell: D) -> Result<Value, D::Error> {
        let value = match self.0 {
            ColumnType::Integer => Option::deserialize(cell)?.map(Value::Integer),
            ColumnType::Float => Option::deserialize(cell)?.map(Value::Float),
            ColumnType::Bool => Option::deserialize(cell)?.map(Value::Bool),
            other => {
                let text = Option::deserialize(cell)?.map(|text| standard_text(other, text));
                text.transpose().map_err(Error::custom)?.map(Value::Text)
            }
        };
        Ok(value.unwrap_or(Value::Null))
    }
}

/// The text that stands for a value of this type. Nothing of the value is dropped to make it fit.
fn standard_text(column_type: ColumnType, text: String) -> Result<String, String> {
    let civil = || match text.parse::<DateTime>() {
        _ if text.parse::<Timestamp>().is_ok() => Err("expected no offset from UTC".to_owned()),
        parsed => parsed.map_err(|error| error.to_string()),
    };
    match column_type {
        ColumnType::Decimal if text.parse::<f64>().is_err() || !text.contains(char::is_numeric) => {
            Err("expected a number written like 1234.5".to_owned())
        }
        ColumnType::Date => match civil()? {
            day if day.time() == Time::midnight() => Ok(day.date().to_string()),
            _ => Err("expected a date with no time of day".to_owned()),
        },
        ColumnType::DateTime => Ok(civil()?.to_string()),
        ColumnType::Timestamp => match text.parse::<Timestamp>() {
            Ok(instant) => Ok(instant.to_string()),
            Err(error) => Err(error.to_string()),
        },
        _ => Ok(text),
    }
}

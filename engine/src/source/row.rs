//! Rows whose columns are known only at run time.

use std::fmt;
use std::sync::Arc;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// What the values of a [`Column`] are. Any of them may be null.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ColumnType {
    /// Text, as it was written.
    Text,
    /// A whole number of 64 bits.
    Integer,
    /// A number that keeps all its digits, as text with a decimal point and no grouping.
    Decimal,
    /// A float of 64 bits.
    Float,
    /// True or false.
    Bool,
    /// A day, as text such as `2024-03-21`. A time other than midnight is rejected.
    Date,
    /// A day and a time, as text such as `2024-03-21T09:30:00`. An offset is rejected.
    DateTime,
    /// An instant, as text such as `2024-03-21T08:30:00Z`. It must be written with an offset.
    Timestamp,
}

/// A column that a [`Row`] may have.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Column {
    /// Its name, and then its aliases.
    pub(super) names: Vec<String>,
    pub(super) column_type: ColumnType,
    pub(super) is_required: bool,
}

impl Column {
    /// A column that an input may lack. Its rows then lack it too, so a table gives it its default.
    pub fn new(name: impl Into<String>, column_type: ColumnType) -> Self {
        Self {
            names: vec![name.into()],
            column_type,
            is_required: false,
        }
    }

    /// Adds another name that the input may have for it.
    pub fn alias(mut self, name: impl Into<String>) -> Self {
        self.names.push(name.into());
        self
    }

    /// Refuses an input that lacks it.
    pub fn required(mut self) -> Self {
        self.is_required = true;
        self
    }
}

/// One value of a [`Row`].
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(untagged)]
#[non_exhaustive]
pub enum Value {
    /// No value.
    Null,
    /// Of a [`ColumnType::Bool`].
    Bool(bool),
    /// Of a [`ColumnType::Integer`].
    Integer(i64),
    /// Of a [`ColumnType::Float`].
    Float(f64),
    /// Of any other type, in the form that the type describes.
    Text(String),
}

/// Named values, which serialize as a map. [`Csv::schema`](super::Csv::schema) reads them.
#[derive(Clone, PartialEq)]
pub struct Row {
    /// The rows of one file share these.
    pub(super) names: Arc<[String]>,
    pub(super) values: Vec<Value>,
}

impl Row {
    /// The value of the column with exactly this name, if the row has one.
    pub fn get(&self, name: &str) -> Option<&Value> {
        self.iter()
            .find(|(it, _)| *it == name)
            .map(|(_, value)| value)
    }

    /// Each column's name and value, in the order of the schema.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &Value)> {
        self.names.iter().map(String::as_str).zip(&self.values)
    }
}

impl fmt::Debug for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}

impl Serialize for Value {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Null => to.serialize_none(),
            Self::Bool(truth) => to.serialize_bool(*truth),
            Self::Integer(number) => to.serialize_i64(*number),
            Self::Float(number) => to.serialize_f64(*number),
            Self::Text(text) => to.serialize_str(text),
        }
    }
}

impl Serialize for Row {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_map(self.iter())
    }
}

impl<'de> Deserialize<'de> for Row {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_map(RowVisitor)
    }
}

struct RowVisitor;

impl<'de> Visitor<'de> for RowVisitor {
    type Value = Row;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map of columns to values")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Row, A::Error> {
        let (mut names, mut values) = (Vec::new(), Vec::new());
        while let Some((name, value)) = map.next_entry()? {
            names.push(name);
            values.push(value);
        }
        let names = names.into();
        Ok(Row { names, values })
    }
}

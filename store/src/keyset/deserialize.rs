//! A row's values as serde reads them: by name for a struct or a map, and in order for a tuple.
//!
//! A type that takes anything gets each value as it is, so a decimal stays text and loses no digit.

use std::any::type_name;
use std::fmt;
use std::sync::Arc;

use serde::de::value::SeqDeserializer;
use serde::de::{
    self, DeserializeOwned, DeserializeSeed, Error as _, IntoDeserializer, MapAccess, SeqAccess,
    Visitor,
};
use serde::{Deserialize, Deserializer, Serialize, Serializer, forward_to_deserialize_any};
use serde_json::value::RawValue;
use serde_json::{Error, Result};

use super::value::Value;
use crate::walk::is_json;

/// The columns of one row. As JSON it is an object, from which the same values are read back.
#[derive(Debug)]
pub struct NamedValues {
    pub(super) names: Arc<[String]>,
    pub(super) values: Vec<Value>,
}

impl NamedValues {
    /// Makes a `T` of it.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        let read = |as_json| {
            T::deserialize(Columns {
                row: self,
                next: 0,
                as_json,
            })
        };
        // A flattened field is read before its type is known. JSON values are tried first, since they
        // would take the other forms without an error, and lose something.
        read(AsJson {
            json: true,
            floats: true,
        })
        .or_else(|error| {
            let others = [(true, false), (false, true), (false, false)].into_iter();
            let mut others = others.map(|(json, floats)| read(AsJson { json, floats }));
            others.find(Result::is_ok).unwrap_or(Err(error))
        })
    }

    /// Its values, in the order of the columns.
    pub fn into_values(self) -> Vec<Value> {
        self.values
    }

    /// About how many bytes it takes.
    pub fn size(&self) -> usize {
        let sizes = self.values.iter().map(|value| match value {
            Value::Text(text) | Value::Json { json: text } => text.len(),
            Value::Bytes { hex } => hex.len(),
            _ => 0,
        });
        size_of_val(&*self.values) + sizes.sum::<usize>()
    }
}

impl Serialize for NamedValues {
    fn serialize<S: Serializer>(&self, to: S) -> std::result::Result<S::Ok, S::Error> {
        to.collect_map(self.names.iter().zip(&self.values))
    }
}

impl<'de> Deserialize<'de> for NamedValues {
    fn deserialize<D: Deserializer<'de>>(from: D) -> std::result::Result<Self, D::Error> {
        from.deserialize_map(InOrder)
    }
}

/// Keeps the order of an object's members.
struct InOrder;

impl<'de> Visitor<'de> for InOrder {
    type Value = NamedValues;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object with a row's columns")
    }

    fn visit_map<A: MapAccess<'de>>(
        self,
        mut map: A,
    ) -> std::result::Result<NamedValues, A::Error> {
        let entries = std::iter::from_fn(|| map.next_entry::<String, Value>().transpose());
        let (names, values): (Vec<_>, _) = entries.collect::<std::result::Result<_, _>>()?;
        let names = names.into();
        Ok(NamedValues { names, values })
    }
}

struct Columns<'a> {
    row: &'a NamedValues,
    next: usize,
    as_json: AsJson,
}

/// Which values serde's buffer gets as a `serde_json::Value` would: JSON, and floats that are not finite.
#[derive(Clone, Copy)]
struct AsJson {
    json: bool,
    floats: bool,
}

impl<'de> Deserializer<'de> for Columns<'de> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_map(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_seq(self)
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value> {
        visitor.visit_seq(self)
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: usize,
        visitor: V,
    ) -> Result<V::Value> {
        visitor.visit_seq(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value> {
        visitor.visit_newtype_struct(self)
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option
        unit unit_struct map struct enum identifier ignored_any
    }
}

impl<'de> MapAccess<'de> for Columns<'de> {
    type Error = Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>> {
        let name = self.row.names.get(self.next);
        (name.map(|name| seed.deserialize(name.as_str().into_deserializer()))).transpose()
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value> {
        let (name, value) = (&self.row.names[self.next], &self.row.values[self.next]);
        self.next += 1;
        let in_column = |error| Error::custom(format_args!("column `{name}`: {error}"));
        let is_buffered = || type_name::<V::Value>().contains("::content::Content");
        let read = match value {
            Value::Json { json } if self.as_json.json && is_buffered() => {
                serde_json::from_str::<&RawValue>(json).and_then(|json| seed.deserialize(json))
            }
            Value::NotFinite { float } if self.as_json.floats && is_buffered() => {
                seed.deserialize(float.as_str().into_deserializer())
            }
            _ => seed.deserialize(value),
        };
        read.map_err(in_column)
    }
}

impl<'de> SeqAccess<'de> for Columns<'de> {
    type Error = Error;

    fn next_element_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<Option<V::Value>> {
        let is_left = self.next < self.row.values.len();
        is_left.then(|| self.next_value_seed(seed)).transpose()
    }
}

/// A number is also read from its text, as a decimal has it.
macro_rules! numbers {
    ($($method:ident $visit:ident)+) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
            match self {
                Value::Text(text) if let Ok(number) = text.parse() => visitor.$visit(number),
                _ => self.deserialize_any(visitor),
            }
        }
    )+};
}

/// What has parts is read from JSON, be that in a column for text.
macro_rules! compounds {
    ($($method:ident($($argument:ident: $type:ty),*))+) => {$(
        fn $method<V: Visitor<'de>>(self, $($argument: $type,)* visitor: V) -> Result<V::Value> {
            match self {
                Value::Text(json) | Value::Json { json } => {
                    serde_json::from_str::<&RawValue>(json)?.$method($($argument,)* visitor)
                }
                Value::Bytes { hex } => SeqDeserializer::new(hex.iter().copied()).deserialize_any(visitor),
                _ => self.deserialize_any(visitor),
            }
        }
    )+};
}

impl<'de> de::Deserializer<'de> for &'de Value {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self {
            Value::Null => visitor.visit_unit(),
            Value::Bool(value) => visitor.visit_bool(*value),
            Value::Integer(value) => visitor.visit_i64(*value),
            Value::Real(value) => visitor.visit_f64(*value),
            // `serde_json::Value` would make a null of it.
            Value::NotFinite { float } if is_json(type_name::<V::Value>()) => {
                visitor.visit_str(float)
            }
            Value::NotFinite { float } => visitor.visit_f64(float.parse().map_err(Error::custom)?),
            Value::Json { json } if is_json(type_name::<V::Value>()) => {
                serde_json::from_str::<&RawValue>(json)?.deserialize_any(visitor)
            }
            Value::Text(text) | Value::Json { json: text } => visitor.visit_str(text),
            Value::Bytes { hex } => visitor.visit_bytes(hex),
        }
    }

    numbers! {
        deserialize_i8 visit_i8 deserialize_i16 visit_i16 deserialize_i32 visit_i32
        deserialize_i64 visit_i64 deserialize_i128 visit_i128 deserialize_u8 visit_u8
        deserialize_u16 visit_u16 deserialize_u32 visit_u32 deserialize_u64 visit_u64
        deserialize_u128 visit_u128 deserialize_f32 visit_f32 deserialize_f64 visit_f64
    }

    compounds! {
        deserialize_seq()
        deserialize_map()
        deserialize_tuple(length: usize)
        deserialize_tuple_struct(name: &'static str, length: usize)
        deserialize_struct(name: &'static str, fields: &'static [&'static str])
    }

    /// SQLite keeps a boolean as an integer.
    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self {
            Value::Integer(value @ (0 | 1)) => visitor.visit_bool(*value == 1),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self {
            Value::Integer(_) | Value::Real(_) => visitor.visit_string(self.text()),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self {
            Value::Null => visitor.visit_none(),
            _ => visitor.visit_some(self),
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        match self {
            Value::Text(text) => visitor.visit_enum(text.as_str().into_deserializer()),
            Value::Json { json } => {
                serde_json::from_str::<&RawValue>(json)?.deserialize_enum(name, variants, visitor)
            }
            _ => self.deserialize_any(visitor),
        }
    }

    forward_to_deserialize_any! {
        char str bytes byte_buf unit unit_struct identifier ignored_any
    }
}

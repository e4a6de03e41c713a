//! Rows as serde's maps.
//!
//! To most formats a decimal, a time or a UUID is its text. In the MessagePack of a durable edge it is
//! a map of one entry that names its type, so that a row comes out of the edge as it went in.

use std::any::type_name;
use std::fmt;

use serde::de::value::SeqAccessDeserializer;
use serde::de::{self, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer, ser};
use serde_json::value::RawValue;

use super::{Row, Value};

impl Serialize for Row {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_map(self.iter())
    }
}

impl Serialize for Value {
    #[inline]
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        fn tagged<S: Serializer>(
            to: S,
            tag: &str,
            text: &impl Serialize,
        ) -> Result<S::Ok, S::Error> {
            match is_stored::<S>() {
                true => to.collect_map([(tag, text)]),
                false => text.serialize(to),
            }
        }
        match self {
            Self::Null => to.serialize_none(),
            Self::Bool(truth) => to.serialize_bool(*truth),
            Self::Integer(number) => to.serialize_i64(*number),
            Self::Float(number) => to.serialize_f64(*number),
            Self::Bytes(bytes) => to.serialize_bytes(bytes),
            Self::Text(text) => to.serialize_str(text),
            Self::Decimal(text) => tagged(to, "\0decimal", text),
            Self::Date(date) => tagged(to, "\0date", date),
            Self::Time(time) => tagged(to, "\0time", time),
            Self::DateTime(time) => tagged(to, "\0datetime", time),
            Self::Timestamp(time) => tagged(to, "\0timestamp", time),
            Self::Uuid(text) => tagged(to, "\0uuid", text),
            Self::Json(text) if is_stored::<S>() => tagged(to, "\0json", text),
            Self::Json(text) => serde_json::from_str::<&RawValue>(text)
                .map_err(|error| ser::Error::custom(format!("it is no JSON: {error}")))?
                .serialize(to),
        }
    }
}

#[inline]
fn is_stored<S>() -> bool {
    type_name::<S>().starts_with("&mut rmp_serde::")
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
        std::iter::from_fn(|| map.next_entry::<String, Value>().transpose()).collect()
    }
}

impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(ValueVisitor)
    }
}

struct ValueVisitor;

impl<'de> Visitor<'de> for ValueVisitor {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the value of a column")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_none<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_some<D: Deserializer<'de>>(self, from: D) -> Result<Value, D::Error> {
        Value::deserialize(from)
    }

    fn visit_bool<E>(self, truth: bool) -> Result<Value, E> {
        Ok(Value::Bool(truth))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Value, E> {
        Ok(Value::Integer(number))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Value, E> {
        let wide = |_| Value::Decimal(number.to_string());
        Ok(number.try_into().map_or_else(wide, Value::Integer))
    }

    fn visit_f64<E>(self, number: f64) -> Result<Value, E> {
        Ok(Value::Float(number))
    }

    fn visit_str<E>(self, text: &str) -> Result<Value, E> {
        Ok(Value::Text(text.into()))
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Value, E> {
        Ok(Value::Bytes(bytes.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Value, A::Error> {
        let json = serde_json::Value::deserialize(SeqAccessDeserializer::new(items))?;
        Ok(Value::Json(json.to_string()))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Value, A::Error> {
        let mut members = serde_json::Map::new();
        while let Some(key) = map.next_key::<String>()? {
            let value = match &*key {
                "\0decimal" => Value::Decimal(map.next_value()?),
                "\0date" => Value::Date(map.next_value()?),
                "\0time" => Value::Time(map.next_value()?),
                "\0datetime" => Value::DateTime(map.next_value()?),
                "\0timestamp" => Value::Timestamp(map.next_value()?),
                "\0uuid" => Value::Uuid(map.next_value()?),
                "\0json" => Value::Json(map.next_value()?),
                _ => {
                    members.insert(key, map.next_value()?);
                    continue;
                }
            };
            return match members.is_empty() {
                true => Ok(value),
                false => Err(de::Error::custom("a key begins with a NUL")),
            };
        }
        Ok(Value::Json(serde_json::Value::Object(members).to_string()))
    }
}

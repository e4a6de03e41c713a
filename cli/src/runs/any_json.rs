//! Stored values of any type, as JSON.

use std::fmt;

use serde::de::{Deserialize, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

/// Unlike a [`Value`], it also takes bytes, as a list of numbers, and a map with keys of any type, each
/// as its JSON. A number that JSON cannot hold is a string.
pub(super) struct AnyJson(pub(super) Value);

impl<'de> Deserialize<'de> for AnyJson {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(Any).map(Self)
    }
}

struct Any;

macro_rules! scalars {
    ($($method:ident $type:ty),+) => {$(
        fn $method<E: Error>(self, value: $type) -> Result<Value, E> {
            Ok(value.into())
        }
    )+};
}

impl<'de> Visitor<'de> for Any {
    type Value = Value;

    scalars!(visit_bool bool, visit_i64 i64, visit_u64 u64, visit_str &str, visit_bytes &[u8]);

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    fn visit_unit<E: Error>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_f64<E: Error>(self, number: f64) -> Result<Value, E> {
        Ok(match number.is_finite() {
            true => number.into(),
            false => number.to_string().into(),
        })
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut from: A) -> Result<Value, A::Error> {
        let mut list = Vec::new();
        while let Some(AnyJson(value)) = from.next_element()? {
            list.push(value);
        }
        Ok(list.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut from: A) -> Result<Value, A::Error> {
        let mut map = Map::new();
        while let Some((AnyJson(key), AnyJson(value))) = from.next_entry()? {
            match key {
                Value::String(key) => map.insert(key, value),
                key => map.insert(key.to_string(), value),
            };
        }
        Ok(map.into())
    }
}

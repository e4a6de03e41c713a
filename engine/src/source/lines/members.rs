//! The members of a JSON object, each as it is written, and the values that they are.

use std::borrow::Cow;
use std::fmt;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::json::{BOM, describe};
use crate::source::infer::MAX_COLUMNS;
use crate::source::notation::{self, plain_integer};
use crate::source::row::Value;

/// A string, which is borrowed unless it has escapes.
#[derive(Deserialize)]
struct Unescaped<'a>(#[serde(borrow)] Cow<'a, str>);

/// The name and the JSON of each member, in the record's order.
pub(super) struct Members<'a>(pub(super) Vec<(Cow<'a, str>, &'a str)>);

impl<'a> Members<'a> {
    pub(super) fn parse(record: &'a str) -> Result<Self, String> {
        let record = record.strip_prefix(BOM).unwrap_or(record);
        serde_json::from_str(record).map_err(|error| describe(&error))
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &str> + Clone {
        self.0.iter().map(|(name, _)| &**name)
    }
}

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_map(Members(Vec::with_capacity(16)))
    }
}

impl<'de> Visitor<'de> for Members<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((Unescaped(name), json)) = map.next_entry::<_, &RawValue>()? {
            if self.0.len() == MAX_COLUMNS {
                let problem = format_args!("the object has over {MAX_COLUMNS} members");
                return Err(serde::de::Error::custom(problem));
            }
            self.0.push((name, json.get()));
        }
        Ok(self)
    }
}

/// What sort of value some JSON is.
pub(super) enum Json<'a> {
    Null,
    Bool(bool),
    Number,
    String(Cow<'a, str>),
    Nested,
}

impl<'a> Json<'a> {
    /// It fails for a string with half of a surrogate pair.
    #[inline]
    pub(super) fn of(json: &'a str) -> Result<Self, String> {
        Ok(match json.as_bytes() {
            [b'n', ..] => Self::Null,
            [b't', ..] => Self::Bool(true),
            [b'f', ..] => Self::Bool(false),
            [b'{' | b'[', ..] => Self::Nested,
            [b'"', ..] if !json.contains('\\') => Self::String(json[1..json.len() - 1].into()),
            [b'"', ..] => {
                let text = serde_json::from_str::<String>(json);
                Self::String(text.map_err(|error| describe(&error))?.into())
            }
            _ => Self::Number,
        })
    }
}

/// A JSON number with all its digits. It is text if no database holds it.
#[inline]
pub(super) fn number(json: &str) -> Value {
    if let Some(number) = plain_integer(json.as_bytes()) {
        return Value::Integer(number);
    }
    // In JSON, `1e5` is no code.
    let signed = match json.split_once(['e', 'E']) {
        Some((mantissa, exponent)) if !exponent.starts_with(['+', '-']) => {
            Cow::Owned(format!("{mantissa}e+{exponent}"))
        }
        _ => Cow::Borrowed(json),
    };
    match notation::number(&signed, None) {
        Some(Value::Decimal(_)) if signed != json => Value::Decimal(json.to_owned()),
        value => value.unwrap_or_else(|| Value::Text(json.to_owned())),
    }
}

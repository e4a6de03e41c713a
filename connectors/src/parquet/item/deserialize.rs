//! A datum as the value that a field asks for.

use braidway::source::{ColumnType, Value};
use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{Deserializer, Error, IntoDeserializer, Visitor};
use serde::forward_to_deserialize_any;

use super::json;
use super::temporal::{Wanted, int96};
use super::unfit::{Unfit, is_from};
use crate::parquet::datum::{Datum, widen};

/// The name under which serde_json's `RawValue` asks for its text.
const RAW_VALUE: &str = "$serde_json::private::RawValue";

/// A decimal's text without a fraction that is zero.
pub(super) fn whole(decimal: &str) -> &str {
    match decimal.split_once('.') {
        Some((whole, fraction)) if fraction.bytes().all(|digit| digit == b'0') => whole,
        _ => decimal,
    }
}

/// The integer that a float is, unless it is too large to say which one was meant.
pub(super) fn whole_float(float: f64) -> Result<i64, Unfit> {
    match float.fract() == 0.0 && float.abs() <= (1_u64 << 53) as f64 {
        true => Ok(float as i64),
        false => Err(Unfit::inexact(float, "a whole number")),
    }
}

/// The float that gives a number back digit for digit.
pub(super) fn exact_float(number: &Value) -> Result<f64, Unfit> {
    let float = match number {
        Value::Float(float) => Some(*float),
        Value::Integer(integer) if ColumnType::Float.holds(number) => Some(*integer as f64),
        Value::Decimal(text) if ColumnType::Decimal.holds(number) => text.parse().ok(),
        _ => None,
    };
    float.ok_or_else(|| Unfit::inexact(number, "a float"))
}

/// Fails if the visitor would round a number, or drop one that is not finite.
#[inline]
fn check_number<V>(datum: &Datum) -> Result<(), Unfit> {
    match datum {
        Datum::Scalar(Value::Float(float))
            if !float.is_finite() && is_from::<V>("serde_json::") =>
        {
            Err(Unfit::Value(format!("JSON has no number for `{float}`")))
        }
        Datum::Scalar(number @ (Value::Float(_) | Value::Decimal(_)))
            if is_from::<V>("rust_decimal::") =>
        {
            let text = number.to_string();
            let (whole, fraction) = text.split_once('.').unwrap_or((&text, ""));
            let fraction = fraction.trim_end_matches('0');
            match [whole, fraction].concat().parse::<i128>() {
                Ok(digits) if digits.unsigned_abs() < 1 << 96 && fraction.len() <= 28 => Ok(()),
                _ => Err(Unfit::inexact(number, "a `Decimal`, which has 28 digits")),
            }
        }
        _ => Ok(()),
    }
}

impl Datum {
    /// The content of a JSON column, for a field that does not want its text.
    #[inline]
    fn parsed(self) -> Result<Self, Unfit> {
        match self {
            Self::Scalar(Value::Json(text)) => json::parse_plain(&text),
            other => Ok(other),
        }
    }

    #[inline]
    fn integer<'de, V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Unfit> {
        match self.parsed()? {
            Self::Scalar(Value::Integer(number)) => visitor.visit_i64(number),
            Self::Scalar(Value::Float(float)) => visitor.visit_i64(whole_float(float)?),
            Self::Scalar(Value::Decimal(text)) => {
                let digits = whole(&text);
                if let Ok(number) = digits.parse() {
                    visitor.visit_i64(number)
                } else if let Ok(number) = digits.parse() {
                    visitor.visit_u64(number)
                } else if let Ok(number) = digits.parse() {
                    visitor.visit_i128(number)
                } else if let Ok(number) = digits.parse() {
                    visitor.visit_u128(number)
                } else {
                    Err(Unfit::inexact(text, "a whole number of up to 128 bits"))
                }
            }
            other => other.deserialize_any(visitor),
        }
    }
}

/// Gives a scalar as its text, in the form that a type for dates or times wants.
fn as_text<'de, V: Visitor<'de>>(datum: Datum, visitor: V) -> Result<V::Value, Unfit> {
    let wanted = Wanted::by(&visitor);
    let value = match datum {
        Datum::Int96(time) => int96(time, wanted.map(|it| it.column_type)),
        Datum::Scalar(value) => value,
        other => return other.deserialize_any(visitor),
    };
    visitor.visit_string(match (value, wanted) {
        (Value::Text(text), _) => text,
        (value, Some(wanted)) => wanted.text(value)?,
        (value, None) => value.to_string(),
    })
}

macro_rules! integers {
    ($($method:ident)*) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Unfit> {
            self.integer(visitor)
        }
    )*};
}

impl<'de> Deserializer<'de> for Datum {
    type Error = Unfit;

    /// A decimal is its text, as the types for decimals expect.
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Unfit> {
        let datum = self.parsed()?;
        check_number::<V>(&datum)?;
        match datum {
            Self::Scalar(Value::Null) => visitor.visit_unit(),
            Self::Scalar(Value::Bool(truth)) => visitor.visit_bool(truth),
            Self::Scalar(Value::Integer(number)) => visitor.visit_i64(number),
            Self::Scalar(Value::Float(float)) => visitor.visit_f64(float),
            Self::Scalar(Value::Bytes(bytes)) => visitor.visit_byte_buf(bytes),
            Self::Scalar(Value::Decimal(text)) => match text.parse() {
                Ok(number) if number > i64::MAX as u64 => visitor.visit_u64(number),
                _ => visitor.visit_string(text),
            },
            Self::Scalar(Value::Text(text) | Value::Uuid(text)) => visitor.visit_string(text),
            time @ (Self::Scalar(_) | Self::Int96(_)) => as_text(time, visitor),
            Self::List(elements) => {
                SeqDeserializer::new(elements.into_iter()).deserialize_any(visitor)
            }
            Self::Map(entries) => {
                MapDeserializer::new(entries.into_iter()).deserialize_any(visitor)
            }
            Self::Struct(members) => {
                let names = members.names.iter().map(String::as_str);
                MapDeserializer::new(names.zip(members.values)).deserialize_any(visitor)
            }
            Self::Invalid(reason) => Err(Unfit::Value(reason)),
        }
    }

    integers! {
        deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64 deserialize_i128
        deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 deserialize_u128
    }

    #[inline]
    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Unfit> {
        match self.parsed()? {
            Self::Scalar(number @ (Value::Float(_) | Value::Integer(_) | Value::Decimal(_))) => {
                visitor.visit_f64(exact_float(&number)?)
            }
            other => other.deserialize_any(visitor),
        }
    }

    fn deserialize_f32<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Unfit> {
        match self.parsed()? {
            Self::Scalar(number @ (Value::Float(_) | Value::Integer(_) | Value::Decimal(_))) => {
                let wide = exact_float(&number)?;
                if f64::from(wide as f32) == wide || wide.is_nan() {
                    return visitor.visit_f32(wide as f32);
                }
                // A cast would round a second time.
                match format!("{wide:e}").parse() {
                    Ok(narrow) if widen(narrow) == wide => visitor.visit_f32(narrow),
                    _ => Err(Unfit::inexact(number, "an f32")),
                }
            }
            other => other.deserialize_any(visitor),
        }
    }

    #[inline]
    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Unfit> {
        match self {
            Self::Scalar(Value::Text(text) | Value::Json(text)) => visitor.visit_string(text),
            Self::Scalar(
                Value::Bool(_) | Value::Integer(_) | Value::Float(_) | Value::Decimal(_),
            ) => {
                check_number::<V>(&self)?;
                as_text(self, visitor)
            }
            other => other.deserialize_any(visitor),
        }
    }

    #[inline]
    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Unfit> {
        self.deserialize_string(visitor)
    }

    #[inline]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Unfit> {
        match self {
            Self::Scalar(Value::Null) => visitor.visit_none(),
            Self::Scalar(Value::Json(text)) if text.trim() == "null" => visitor.visit_none(),
            other => visitor.visit_some(other),
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Unfit> {
        if name != RAW_VALUE {
            return visitor.visit_newtype_struct(self);
        }
        let text = json::plain(&self)?;
        let mut json = serde_json::Deserializer::from_reader(text.as_bytes());
        let raw = json.deserialize_newtype_struct(name, visitor);
        raw.map_err(Unfit::custom)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Unfit> {
        match self {
            Self::Scalar(Value::Bytes(bytes)) => {
                SeqDeserializer::new(bytes.into_iter()).deserialize_any(visitor)
            }
            Self::Map(entries) => {
                let pairs = entries
                    .into_iter()
                    .map(|(key, value)| Self::List(vec![key, value]));
                SeqDeserializer::new(pairs).deserialize_any(visitor)
            }
            other => other.deserialize_any(visitor),
        }
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value, Unfit> {
        self.deserialize_seq(visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Unfit> {
        let text = match self {
            Self::Scalar(Value::Text(text)) => text,
            Self::Scalar(Value::Bytes(bytes)) => String::from_utf8(bytes).map_err(Unfit::custom)?,
            Self::Scalar(Value::Json(_)) => {
                return self.parsed()?.deserialize_enum(name, variants, visitor);
            }
            Self::Struct(members) if members.values.len() == 1 => {
                let names = members.names.iter().map(String::as_str);
                let variant = MapDeserializer::new(names.zip(members.values));
                return visitor.visit_enum(serde::de::value::MapAccessDeserializer::new(variant));
            }
            other => return other.deserialize_any(visitor),
        };
        visitor.visit_enum(text.into_deserializer())
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Unfit> {
        visitor.visit_unit()
    }

    forward_to_deserialize_any! {
        bool char bytes byte_buf unit unit_struct tuple_struct map struct identifier
    }
}

impl IntoDeserializer<'_, Unfit> for Datum {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

//! One cell's text as the value that a field asks for.

use std::fmt::Display;
use std::str::FromStr;

use serde::de::value::StrDeserializer;
use serde::de::{self, Deserializer, Visitor};

use crate::source::notation::{Kind, Reading, loose_truth, whole_number};

/// Why a record does not parse.
#[derive(Debug, thiserror::Error)]
pub(super) enum ParseError {
    #[error("there is no column `{0}`")]
    Missing(&'static str),
    #[error("{0}")]
    Invalid(Box<str>),
}

impl de::Error for ParseError {
    #[cold]
    fn custom<T: Display>(message: T) -> Self {
        Self::Invalid(message.to_string().into())
    }

    fn missing_field(field: &'static str) -> Self {
        Self::Missing(field)
    }
}

pub(super) struct Cell<'a> {
    pub(super) text: &'a str,
    /// The texts, besides the empty one, that mean "no value".
    pub(super) nulls: &'a [String],
    pub(super) reading: Option<Reading>,
}

impl Cell<'_> {
    #[inline]
    pub(super) fn is_null(&self) -> bool {
        self.text.is_empty() || self.nulls.iter().any(|null| null == self.text)
    }

    #[cold]
    fn expected(&self, what: impl Display) -> ParseError {
        let hint = if self.is_null() {
            "; make the field an `Option` to allow no value"
        } else {
            ""
        };
        de::Error::custom(format_args!("expected {what}{hint}"))
    }

    /// The number with a decimal point and no grouping, if it is one.
    #[cold]
    fn respelt(&self) -> Result<Option<String>, ParseError> {
        let respelt = Kind::Float.respell(self.text, self.reading);
        respelt.map_err(de::Error::custom)
    }

    /// Reads any integer, also one that is padded inside its quotes.
    fn integer<N: FromStr + Display>(&self, min: N, max: N) -> Result<N, ParseError> {
        let number = whole_number(self.text.trim(), self.reading);
        (number.map_err(<ParseError as de::Error>::custom)?)
            .ok_or_else(|| self.expected(format_args!("a whole number from {min} to {max}")))
    }
}

/// Reads up to 18 digits, perhaps after a minus. Unlike `parse`, this is inlined.
#[inline(always)]
fn short_integer(text: &str) -> Option<i64> {
    let (sign, digits) = match text.as_bytes() {
        [b'-', digits @ ..] => (-1, digits),
        digits => (1, digits),
    };
    let add = |number: i64, byte: &u8| {
        let digit = byte.wrapping_sub(b'0');
        (digit < 10).then(|| number * 10 + i64::from(digit))
    };
    let digits = Some(digits).filter(|digits| (1..=18).contains(&digits.len()))?;
    Some(sign * digits.iter().try_fold(0, add)?)
}

macro_rules! integers {
    ($($method:ident $visit:ident $type:ty,)*) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ParseError> {
            visitor.$visit(match short_integer(self.text).map(<$type>::try_from) {
                Some(Ok(number)) => number,
                _ => self.integer(<$type>::MIN, <$type>::MAX)?,
            })
        }
    )*};
}

macro_rules! floats {
    ($($method:ident $visit:ident $type:ty,)*) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ParseError> {
            let mut number = self.text.trim().parse::<$type>();
            if (number.is_err() || self.reading.is_some_and(Reading::doubts_points))
                && let Some(respelt) = self.respelt()?
            {
                number = respelt.parse();
            }
            match number {
                Ok(number) if number.is_infinite() && self.text.contains(char::is_numeric) => {
                    Err(self.expected(concat!("a number that fits an ", stringify!($type))))
                }
                Ok(number) => visitor.$visit(number),
                Err(_) => Err(self.expected("a number written like 1234.5")),
            }
        }
    )*};
}

macro_rules! texts {
    ($($method:ident($($unused:ty),*),)*) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(
            self,
            $(_: $unused,)*
            visitor: V,
        ) -> Result<V::Value, ParseError> {
            visitor.visit_str(self.text)
        }
    )*};
}

impl<'de> Deserializer<'de> for Cell<'_> {
    type Error = ParseError;

    integers! {
        deserialize_i8 visit_i8 i8,
        deserialize_i16 visit_i16 i16,
        deserialize_i32 visit_i32 i32,
        deserialize_i64 visit_i64 i64,
        deserialize_i128 visit_i128 i128,
        deserialize_u8 visit_u8 u8,
        deserialize_u16 visit_u16 u16,
        deserialize_u32 visit_u32 u32,
        deserialize_u64 visit_u64 u64,
        deserialize_u128 visit_u128 u128,
    }

    floats! {
        deserialize_f32 visit_f32 f32,
        deserialize_f64 visit_f64 f64,
    }

    // A cell has no parts, so a collection is given the text too, and says what it wanted instead.
    texts! {
        deserialize_char(),
        deserialize_str(),
        deserialize_string(),
        deserialize_identifier(),
        deserialize_seq(),
        deserialize_map(),
        deserialize_tuple(usize),
        deserialize_tuple_struct(&'static str, usize),
        deserialize_struct(&'static str, &'static [&'static str]),
    }

    /// A type that takes anything gets a number only if no digit is lost: `007` stays text.
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ParseError> {
        fn exact<N: FromStr + ToString>(text: &str) -> Option<N> {
            text.parse()
                .ok()
                .filter(|value: &N| value.to_string() == text)
        }
        if let Some(truth) = exact(self.text) {
            visitor.visit_bool(truth)
        } else if let Some(number) = exact(self.text) {
            visitor.visit_u64(number)
        } else if let Some(number) = exact(self.text) {
            visitor.visit_i64(number)
        } else if let Some(number) = exact(self.text).filter(|number: &f64| number.is_finite()) {
            visitor.visit_f64(number)
        } else {
            visitor.visit_str(self.text)
        }
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ParseError> {
        let truth = loose_truth(self.text.trim());
        visitor.visit_bool(truth.ok_or_else(|| self.expected("true or false"))?)
    }

    #[inline]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ParseError> {
        if self.is_null() {
            visitor.visit_none()
        } else {
            visitor.visit_some(self)
        }
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, ParseError> {
        visitor.visit_enum(StrDeserializer::new(self.text))
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, ParseError> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_bytes<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ParseError> {
        visitor.visit_bytes(self.text.as_bytes())
    }

    fn deserialize_byte_buf<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ParseError> {
        self.deserialize_bytes(visitor)
    }

    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ParseError> {
        visitor.visit_unit()
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, ParseError> {
        visitor.visit_unit()
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ParseError> {
        visitor.visit_unit()
    }
}

//! A made-up value of any type, for a trace that has to get past one.

use std::marker::PhantomData;

use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{Deserializer, Error, Expected, IntoDeserializer, Visitor};
use serde::forward_to_deserialize_any;

use super::known::leaf_of;
use super::shape::Leaf;

/// Its options and collections are empty, so it ends even for a type that contains itself.
pub(super) struct Sample<E>(PhantomData<E>);

impl<E> Sample<E> {
    pub(super) fn new() -> Self {
        Self(PhantomData)
    }
}

impl<E: Error> IntoDeserializer<'_, E> for Sample<E> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

macro_rules! ones {
    ($($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, E> {
            visitor.visit_u8(1)
        }
    )*};
}

impl<'de, E: Error> Deserializer<'de> for Sample<E> {
    type Error = E;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, E> {
        let text = match leaf_of(&visitor) {
            Some(Leaf::Date) => "2000-01-01",
            Some(Leaf::Time(_)) => "00:00:00",
            Some(Leaf::DateTime(_)) => "2000-01-01T00:00:00",
            Some(Leaf::Timestamp(_)) => "2000-01-01T00:00:00Z",
            Some(Leaf::Uuid) => "00000000-0000-0000-0000-000000000000",
            _ => match &*(&visitor as &dyn Expected).to_string() {
                "IP address" | "IPv4 address" => "0.0.0.0",
                "IPv6 address" => "::",
                "socket address" | "IPv4 socket address" => "0.0.0.0:0",
                "IPv6 socket address" => "[::]:0",
                _ => "1",
            },
        };
        visitor.visit_str(text)
    }

    ones! {
        deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64 deserialize_i128
        deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 deserialize_u128
        deserialize_f32 deserialize_f64
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, E> {
        visitor.visit_bool(false)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, E> {
        visitor.visit_none()
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, E> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, E> {
        self.deserialize_tuple(0, visitor)
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, length: usize, visitor: V) -> Result<V::Value, E> {
        visitor.visit_seq(SeqDeserializer::new((0..length).map(|_| Self::new())))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, E> {
        visitor.visit_map(MapDeserializer::new(std::iter::empty::<((), ())>()))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        names: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, E> {
        self.deserialize_tuple(names.len(), visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, E> {
        let first = variants.first().copied().unwrap_or_default();
        visitor.visit_enum(first.into_deserializer())
    }

    forward_to_deserialize_any! {
        char str string bytes byte_buf unit unit_struct tuple_struct identifier ignored_any
    }
}

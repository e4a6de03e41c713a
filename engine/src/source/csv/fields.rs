//! The fields of a struct, learnt by watching its `Deserialize` implementation at work.

use std::any::type_name;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::mem;

use serde::de::value::Error;
use serde::de::{
    DeserializeOwned, DeserializeSeed, Deserializer, Error as _, Expected, MapAccess, Visitor,
};
use serde::forward_to_deserialize_any;

use super::cell::{Cell, ParseError};
use crate::source::notation::{DateForm, Kind};

/// How many wrappers around a field are looked into, since one may contain itself.
const MAX_WRAPPERS: u8 = 8;

#[derive(Debug)]
pub(super) struct Field {
    /// Its name and its aliases.
    pub(super) names: Vec<String>,
    pub(super) key: Key,
    /// Whether it is known to need one. An `Option` does, whatever its default.
    pub(super) needs_column: bool,
    pub(super) kind: Kind,
}

/// What tells a struct's visitor which field comes next.
#[derive(Clone, Copy, Debug)]
pub(super) enum Key {
    /// Derived visitors accept this, which spares comparing names for every cell.
    Index(u64),
    Name(&'static str),
}

impl<'de> Deserializer<'de> for Key {
    type Error = ParseError;

    #[inline]
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Self::Error> {
        match self {
            Self::Index(index) => visitor.visit_u64(index),
            Self::Name(name) => visitor.visit_borrowed_str(name),
        }
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option
        unit unit_struct newtype_struct seq tuple tuple_struct map struct enum identifier ignored_any
    }
}

/// The fields of `T`, or `None` if it does not list any, as maps and flattened structs do not.
pub(super) fn fields_of<T: DeserializeOwned>() -> Option<Vec<Field>> {
    let names = Probe::run::<T>(Key::Index(0)).names;
    let by_index: Vec<_> = (0..=names.len() as u64)
        .filter_map(|index| Some((index, Probe::run::<T>(Key::Index(index)).variant?)))
        .collect();

    // serde lists aliases among the names. Two keys are one field if they select the same variant.
    let mut fields: Vec<Field> = Vec::new();
    for &name in names {
        let probe = Probe::run::<T>(Key::Name(name));
        let mut alike = by_index
            .iter()
            .filter(|(_, variant)| Some(*variant) == probe.variant);
        // A hand-written visitor may take no indexes, or have keys that all look alike.
        let index = match (alike.next(), alike.next()) {
            (Some(&(index, _)), None) => Some(index),
            _ => None,
        };
        let same = |field: &&mut Field| matches!(field.key, Key::Index(i) if Some(i) == index);
        match fields.iter_mut().find(same) {
            Some(field) => field.names.push(name.into()),
            None => fields.push(Field {
                names: vec![name.into()],
                key: index.map_or(Key::Name(name), Key::Index),
                needs_column: probe.is_option,
                kind: probe.kind,
            }),
        }
    }
    (!fields.is_empty()).then_some(fields)
}

/// Whether a field of `T` takes this text as it is.
pub(super) fn accepts<T: DeserializeOwned>(key: Key, text: &str) -> bool {
    let mut trial = Trial {
        key: Some(key),
        text,
        is_refused: false,
    };
    // The other fields are missing, so only the trial can tell.
    let _ = T::deserialize(&mut trial);
    !trial.is_refused
}

/// A record of one cell.
struct Trial<'a> {
    key: Option<Key>,
    text: &'a str,
    is_refused: bool,
}

impl<'de> Deserializer<'de> for &mut Trial<'_> {
    type Error = ParseError;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ParseError> {
        visitor.visit_map(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, ParseError> {
        visitor.visit_newtype_struct(self)
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option
        unit unit_struct seq tuple tuple_struct map struct enum identifier ignored_any
    }
}

impl<'de> MapAccess<'de> for Trial<'_> {
    type Error = ParseError;

    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, ParseError> {
        self.key.take().map(|key| seed.deserialize(key)).transpose()
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(
        &mut self,
        seed: V,
    ) -> Result<V::Value, ParseError> {
        let cell = Cell {
            text: self.text,
            nulls: &[],
            reading: None,
        };
        seed.deserialize(cell)
            .inspect_err(|_| self.is_refused = true)
    }
}

/// A deserializer that gives a struct one key, notes what it does, and then fails.
struct Probe {
    key: Key,
    names: &'static [&'static str],
    /// Identifies the variant of the visitor's private field enum that `key` selected.
    variant: Option<u64>,
    is_option: bool,
    kind: Kind,
    wrappers: u8,
}

impl Probe {
    fn run<T: DeserializeOwned>(key: Key) -> Self {
        let mut probe = Self {
            key,
            names: &[],
            variant: None,
            is_option: false,
            kind: Kind::Text,
            wrappers: 0,
        };
        // The outcome is always the probe's own error.
        let _ = T::deserialize(&mut probe);
        probe
    }

    /// Whether to look into one more wrapper around the field.
    fn unwraps(&mut self) -> bool {
        self.wrappers += 1;
        self.wrappers <= MAX_WRAPPERS
    }
}

/// What a visitor makes of text. Only the libraries' own are known, so a field with a parser of the
/// user's gets its cell as it was written.
fn kind_of<'de, V: Visitor<'de>>(visitor: &V) -> Kind {
    match type_name::<V>().trim_start_matches('<').split("::").next() {
        Some("jiff" | "chrono" | "time") => {
            let expecting = (visitor as &dyn Expected).to_string();
            let needs_offset = ["timestamp", "RFC", "Offset"]
                .iter()
                .any(|it| expecting.contains(it));
            let kind = if needs_offset {
                Kind::Instant
            } else {
                Kind::Date
            };
            DateForm::expected_as(&expecting).map_or(Kind::Text, kind)
        }
        Some("rust_decimal") => Kind::Decimal,
        _ => Kind::Text,
    }
}

macro_rules! numbers {
    ($($kind:ident: $($method:ident)*;)*) => {$($(
        fn $method<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Error> {
            self.kind = Kind::$kind;
            stop()
        }
    )*)*};
}

fn stop<T>() -> Result<T, Error> {
    Err(Error::custom("the probe is over"))
}

impl<'de> Deserializer<'de> for &mut Probe {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.kind = kind_of(&visitor);
        stop()
    }

    numbers! {
        Integer: deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64 deserialize_i128;
        Integer: deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 deserialize_u128;
        Float: deserialize_f32 deserialize_f64;
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.is_option |= self.wrappers == 0;
        if self.variant.is_none() || !self.unwraps() {
            return stop();
        }
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        if self.variant.is_some() && !self.unwraps() {
            return stop();
        }
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        names: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        if self.variant.is_some() {
            return stop();
        }
        self.names = names;
        visitor.visit_map(self)
    }

    forward_to_deserialize_any! {
        bool char str string bytes byte_buf unit unit_struct seq tuple tuple_struct map enum
        identifier ignored_any
    }
}

impl<'de> MapAccess<'de> for Probe {
    type Error = Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, Error> {
        if self.variant.is_some() {
            return stop();
        }
        let key = seed.deserialize(self.key).map_err(Error::custom)?;
        let mut hasher = DefaultHasher::new();
        mem::discriminant(&key).hash(&mut hasher);
        self.variant = Some(hasher.finish());
        Ok(Some(key))
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Error> {
        seed.deserialize(self)
    }
}

//! The fields of a struct, learnt by offering its `Deserialize` implementation one key at a time.

use std::hash::{DefaultHasher, Hash, Hasher};

use braidway::source::{Column, ColumnType};
use serde::de::{DeserializeOwned, DeserializeSeed, Deserializer, MapAccess, Visitor};
use serde::forward_to_deserialize_any;

use super::unfit::Unfit;

/// What tells a visitor which field comes next.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Key {
    /// Derived visitors accept this, which spares comparing names for every cell.
    Index(u64),
    Name(String),
}

impl<'de> Deserializer<'de> for &Key {
    type Error = Unfit;

    #[inline]
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Unfit> {
        match self {
            Key::Index(index) => visitor.visit_u64(*index),
            Key::Name(name) => visitor.visit_str(name),
        }
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option
        unit unit_struct newtype_struct seq tuple tuple_struct map struct enum identifier ignored_any
    }
}

/// A column for each field of `T`, with its key. A map or a flattened struct lists none.
pub(super) fn fields_of<T: DeserializeOwned>() -> Vec<(Column, Key)> {
    let names = Probe::run::<T>(Key::Index(0)).names;
    let variant = |index| Probe::run::<T>(Key::Index(index)).variant;
    let variants = Vec::from_iter((0..=names.len() as u64).map(variant));
    let mut fields = Vec::<(Column, Key)>::new();
    for &name in names {
        let probe = Probe::run::<T>(Key::Name(name.into()));
        let mut alike = (0..)
            .zip(&variants)
            .filter(|(_, it)| it.is_some() && **it == probe.variant);
        // A visitor that is written by hand may take no indexes, or have keys that all look alike.
        let key = match (alike.next(), alike.next()) {
            (Some((index, _)), None) => Key::Index(index),
            _ => probe.key,
        };
        // The names include the aliases, which have the key of their field.
        match fields.iter_mut().find(|(_, it)| *it == key) {
            Some((column, _)) => *column = column.clone().alias(name),
            None => {
                let column = Column::new(name, ColumnType::Text);
                // Serde would fill an `Option` in silence if its column were misspelt.
                fields.push((
                    if probe.is_option {
                        column.required()
                    } else {
                        column
                    },
                    key,
                ));
            }
        }
    }
    fields
}

/// Whether `T` fails on a name that is none of its fields'.
pub(super) fn denies<T: DeserializeOwned>(name: &str) -> bool {
    Probe::run::<T>(Key::Name(name.into())).variant.is_none()
}

/// Gives a struct one key, notes what it does, and then fails.
struct Probe {
    key: Key,
    names: &'static [&'static str],
    /// Which variant of the visitor's private enum of fields the key has selected.
    variant: Option<u64>,
    is_option: bool,
}

impl Probe {
    fn run<T: DeserializeOwned>(key: Key) -> Self {
        let mut probe = Self {
            key,
            names: &[],
            variant: None,
            is_option: false,
        };
        drop(T::deserialize(&mut probe));
        probe
    }
}

fn stop<T>() -> Result<T, Unfit> {
    Err(Unfit::Value(String::new()))
}

impl<'de> Deserializer<'de> for &mut Probe {
    type Error = Unfit;

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Unfit> {
        stop()
    }

    fn deserialize_option<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Unfit> {
        self.is_option = true;
        stop()
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Unfit> {
        match self.variant {
            None => visitor.visit_newtype_struct(self),
            Some(_) => stop(),
        }
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        names: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Unfit> {
        if self.variant.is_some() {
            return stop();
        }
        self.names = names;
        visitor.visit_map(self)
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf unit
        unit_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}

impl<'de> MapAccess<'de> for Probe {
    type Error = Unfit;

    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, Unfit> {
        if self.variant.is_some() {
            return stop();
        }
        let key = seed.deserialize(&self.key)?;
        let mut hasher = DefaultHasher::new();
        std::mem::discriminant(&key).hash(&mut hasher);
        self.variant = Some(hasher.finish());
        Ok(Some(key))
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Unfit> {
        seed.deserialize(self)
    }
}

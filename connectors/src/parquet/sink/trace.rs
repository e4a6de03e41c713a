//! The shape of a type, learnt by watching its `Deserialize` implementation at work.
//!
//! Each probe walks one path into the type, and fails with what it finds at the end. So it needs no
//! value that the type would accept. Whatever shows no shape of its own is JSON.

use std::any::type_name;
use std::fmt::Display;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::mem::discriminant;

use serde::de::value::StrDeserializer;
use serde::de::{
    self, DeserializeOwned, DeserializeSeed, Deserializer, EnumAccess, MapAccess, SeqAccess,
    VariantAccess, Visitor,
};
use serde::forward_to_deserialize_any;

use super::known::leaf_of;
use super::sample::Sample;
use super::shape::{Field, Leaf, Shape};

type Names = &'static [&'static str];

#[derive(Clone, Copy)]
enum Step {
    Element,
    Key,
    Value,
    Field(&'static str),
    /// The field twice over. The error has its own name, where serde lists its aliases too.
    Twice(&'static str),
    /// Only the field's name, to learn which field that is. It needs no value.
    Identity(&'static str),
    Variant(&'static str),
}

#[derive(Debug, thiserror::Error)]
#[error("the probe is over")]
enum Found {
    Leaf(Leaf),
    List,
    Map,
    Struct(Names),
    Enum(Names),
    UnitVariant,
    Name(&'static str),
    /// The same for all names of one field.
    Identity(u64),
    Nothing,
}

impl de::Error for Found {
    fn custom<T: Display>(_: T) -> Self {
        Self::Nothing
    }

    fn duplicate_field(name: &'static str) -> Self {
        Self::Name(name)
    }
}

/// The fields of `T`, unless it lists none, as maps and flattened structs do not.
pub(super) fn fields_of<T: DeserializeOwned>() -> Option<Vec<Field>> {
    let probe = |path: &[Step]| {
        let within = Vec::new();
        let outcome = T::deserialize(Probe { path, within });
        outcome.err().unwrap_or(Found::Nothing)
    };
    match shape_at(&[], &probe) {
        Shape::Struct(fields) => Some(fields),
        _ => None,
    }
}

fn shape_at(path: &[Step], probe: &dyn Fn(&[Step]) -> Found) -> Shape {
    let then = |step| [path, &[step]].concat();
    let inner = |step| shape_at(&then(step), probe);
    let is_unit = |name| matches!(probe(&then(Step::Variant(name))), Found::UnitVariant);
    match probe(path) {
        Found::Leaf(leaf) => Shape::Leaf(leaf),
        Found::List => match inner(Step::Element) {
            Shape::Leaf(Leaf::Unsigned(8)) => Shape::Leaf(Leaf::Bytes),
            element => Shape::List(Box::new(element)),
        },
        Found::Map => match inner(Step::Key) {
            key @ Shape::Leaf(_) => Shape::Map(Box::new([key, inner(Step::Value)])),
            _ => Shape::Leaf(Leaf::Json),
        },
        Found::Struct(names @ [_, ..]) => {
            let is_alias =
                |name| matches!(probe(&then(Step::Twice(name))), Found::Name(own) if own != name);
            let names = Vec::from_iter(names.iter().copied().filter(|name| !is_alias(name)));
            // Aliases are left where the field's type refuses the sample.
            let is_one_field =
                |&a: &_, &b: &_| match [a, b].map(|it| probe(&then(Step::Identity(it)))) {
                    [Found::Identity(a), Found::Identity(b)] => a == b,
                    _ => false,
                };
            let fields = names.chunk_by(is_one_field).map(|names| Field {
                aliases: names[1..].to_vec(),
                ..Field::traced(names[0], inner(Step::Field(names[0])))
            });
            Shape::of_fields(fields.collect())
        }
        Found::Enum(names) if names.iter().copied().all(is_unit) => Shape::Leaf(Leaf::Text),
        _ => Shape::Leaf(Leaf::Json),
    }
}

/// A derived struct reads each name as a variant of an enum of its fields.
fn identity<K>(key: &K) -> Found {
    let hasher = BuildHasherDefault::<DefaultHasher>::default();
    match type_name::<K>().ends_with("::__Field") {
        true => Found::Identity(hasher.hash_one(discriminant(key))),
        false => Found::Nothing,
    }
}

struct Probe<'a> {
    path: &'a [Step],
    /// The types that it has entered.
    within: Vec<&'static str>,
}

impl<'a> Probe<'a> {
    /// Fails for a type that contains itself, which no schema can describe.
    fn enter<T>(mut self) -> Result<Self, Found> {
        if self.within.contains(&type_name::<T>()) {
            return Err(Found::Nothing);
        }
        self.within.push(type_name::<T>());
        Ok(self)
    }

    /// Takes the next step into a `T`, or ends with what was `found`.
    fn step<T>(self, found: Found) -> Result<Inside<'a>, Found> {
        let Self { path, within } = self.enter::<T>()?;
        let (&step, path) = path.split_first().ok_or(found)?;
        let probe = Some(Self { path, within });
        Ok(Inside { step, probe })
    }
}

macro_rules! leaves {
    ($($method:ident: $leaf:expr,)*) => {$(
        fn $method<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Found> {
            Err(Found::Leaf($leaf))
        }
    )*};
}

impl<'de> Deserializer<'de> for Probe<'_> {
    type Error = Found;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Found> {
        Err(leaf_of(&visitor).map_or(Found::Nothing, Found::Leaf))
    }

    leaves! {
        deserialize_bool: Leaf::Bool,
        deserialize_i8: Leaf::Signed(8),
        deserialize_i16: Leaf::Signed(16),
        deserialize_i32: Leaf::Signed(32),
        deserialize_i64: Leaf::Signed(64),
        deserialize_i128: Leaf::Decimal(0),
        deserialize_u8: Leaf::Unsigned(8),
        deserialize_u16: Leaf::Unsigned(16),
        deserialize_u32: Leaf::Unsigned(32),
        deserialize_u64: Leaf::Unsigned(64),
        deserialize_u128: Leaf::Decimal(0),
        deserialize_f32: Leaf::Float32,
        deserialize_f64: Leaf::Float64,
        deserialize_char: Leaf::Text,
        deserialize_string: Leaf::Text,
        deserialize_bytes: Leaf::Bytes,
        deserialize_byte_buf: Leaf::Bytes,
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Found> {
        Err(Found::Leaf(leaf_of(&visitor).unwrap_or(Leaf::Text)))
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Found> {
        visitor.visit_some(self.enter::<V>()?)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Found> {
        visitor.visit_newtype_struct(self.enter::<V>()?)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Found> {
        visitor.visit_seq(self.step::<V::Value>(Found::List)?)
    }

    /// Only an array's elements are sure to be alike.
    fn deserialize_tuple<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value, Found> {
        match type_name::<V::Value>().starts_with('[') {
            true => self.deserialize_seq(visitor),
            false => Err(Found::Nothing),
        }
    }

    /// A struct with a flattened field asks for a map too, but its values differ.
    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Found> {
        match type_name::<V>().ends_with("__Visitor") || type_name::<V>().contains("__Visitor<") {
            true => Err(Found::Nothing),
            false => visitor.visit_map(self.step::<V::Value>(Found::Map)?),
        }
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        names: Names,
        visitor: V,
    ) -> Result<V::Value, Found> {
        visitor.visit_map(self.step::<V::Value>(Found::Struct(names))?)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        names: Names,
        visitor: V,
    ) -> Result<V::Value, Found> {
        visitor.visit_enum(self.step::<V::Value>(Found::Enum(names))?)
    }

    forward_to_deserialize_any! { unit unit_struct tuple_struct identifier ignored_any }
}

/// One step into a list, a map, a struct or an enum.
struct Inside<'a> {
    step: Step,
    probe: Option<Probe<'a>>,
}

impl<'a> Inside<'a> {
    fn probe(&mut self) -> Result<Probe<'a>, Found> {
        self.probe.take().ok_or(Found::Nothing)
    }
}

impl<'de> SeqAccess<'de> for Inside<'_> {
    type Error = Found;

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Found> {
        seed.deserialize(self.probe()?).map(Some)
    }
}

impl<'de> MapAccess<'de> for Inside<'_> {
    type Error = Found;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Found> {
        let key = match self.step {
            Step::Field(name) | Step::Twice(name) => seed.deserialize(StrDeserializer::new(name)),
            Step::Identity(name) => Err(identity(
                &seed.deserialize(StrDeserializer::<Found>::new(name))?,
            )),
            Step::Key => seed.deserialize(self.probe()?),
            _ => seed.deserialize(Sample::new()),
        };
        key.map(Some)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Found> {
        match (self.probe()?, self.step) {
            (_, Step::Twice(_)) => seed.deserialize(Sample::new()),
            (probe, _) => seed.deserialize(probe),
        }
    }
}

impl<'de> EnumAccess<'de> for Inside<'_> {
    type Error = Found;
    type Variant = Self;

    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<(S::Value, Self), Found> {
        let Step::Variant(name) = self.step else {
            return Err(Found::Nothing);
        };
        Ok((seed.deserialize(StrDeserializer::new(name))?, self))
    }
}

impl<'de> VariantAccess<'de> for Inside<'_> {
    type Error = Found;

    fn unit_variant(self) -> Result<(), Found> {
        Err(Found::UnitVariant)
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, _: S) -> Result<S::Value, Found> {
        Err(Found::Nothing)
    }

    fn tuple_variant<V: Visitor<'de>>(self, _: usize, _: V) -> Result<V::Value, Found> {
        Err(Found::Nothing)
    }

    fn struct_variant<V: Visitor<'de>>(self, _: Names, _: V) -> Result<V::Value, Found> {
        Err(Found::Nothing)
    }
}

//! Finding what is silently written as null, with a serializer that writes nothing.

use std::any::type_name;
use std::cell::Cell;
use std::fmt::Display;

use serde::ser::{self, Error as _, Serialize};
use serde_json::{Error, Result};

/// Fails at a NaN or an infinity, for which JSON has no number.
pub(crate) fn check_finite<T: ?Sized + Serialize>(value: &T) -> Result<()> {
    value.serialize(Walk(Finite))
}

/// How often `value` has `Some(None)` in it. That is written as the same null as `None`, so no
/// encoding shows its loss.
///
/// `Some(())` counts too. `Some(Value::Null)` does not, since to JSON a null and no value are alike.
pub fn count_some_none(value: &impl Serialize) -> usize {
    let (count, in_some) = (&Cell::new(0), false);
    // A value that cannot be written has been refused for that.
    let _ = value.serialize(Walk(SomeNone { count, in_some }));
    count.get()
}

/// Whether the type of this name is a `serde_json::Value`, or points to one. A serializer is told
/// nothing of that.
#[inline(always)]
pub(crate) fn is_json(name: &str) -> bool {
    let pointee = name.strip_suffix(">").unwrap_or(name);
    pointee.ends_with(type_name::<serde_json::Value>())
}

/// What a [`Walk`] looks for. Each part of the value is visited by a copy.
trait Visitor: Copy {
    #[inline]
    fn float(self, _: f64) -> Result<()> {
        Ok(())
    }

    #[inline]
    fn null(self) {}

    /// The visitor of the `T` in a `Some`.
    #[inline]
    fn enter_some<T: ?Sized>(self) -> Self {
        self
    }

    /// The visitor of the parts of a sequence, a map, a struct or a variant.
    #[inline]
    fn enter_compound(self) -> Self {
        self
    }
}

#[derive(Clone, Copy)]
struct Finite;

impl Visitor for Finite {
    fn float(self, value: f64) -> Result<()> {
        match value.is_finite() {
            true => Ok(()),
            false => Err(Error::custom(format!("JSON has no number {value}"))),
        }
    }
}

#[derive(Clone, Copy)]
struct SomeNone<'a> {
    count: &'a Cell<usize>,
    /// Whether a null here would be all that is written of a `Some`.
    in_some: bool,
}

impl Visitor for SomeNone<'_> {
    #[inline]
    fn null(self) {
        self.count.set(self.count.get() + usize::from(self.in_some));
    }

    #[inline]
    fn enter_some<T: ?Sized>(self) -> Self {
        let in_some = !is_json(type_name::<T>().trim_end_matches('>'));
        Self { in_some, ..self }
    }

    #[inline]
    fn enter_compound(self) -> Self {
        let in_some = false;
        Self { in_some, ..self }
    }
}

#[derive(Clone, Copy)]
struct Walk<V>(V);

macro_rules! leaves {
    ($($method:ident($($argument:ty),*))+) => {$(
        #[inline]
        fn $method(self, $(_: $argument),*) -> Result<()> {
            Ok(())
        }
    )+};
}

macro_rules! compounds {
    ($($method:ident($($argument:ty),+))+) => {$(
        #[inline]
        fn $method(self, $(_: $argument),+) -> Result<Self> {
            Ok(Self(self.0.enter_compound()))
        }
    )+};
}

impl<V: Visitor> ser::Serializer for Walk<V> {
    type Ok = ();
    type Error = Error;
    type SerializeSeq = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeTupleVariant = Self;
    type SerializeMap = Self;
    type SerializeStruct = Self;
    type SerializeStructVariant = Self;

    leaves! {
        serialize_i8(i8) serialize_i16(i16) serialize_i32(i32) serialize_i64(i64) serialize_i128(i128)
        serialize_u8(u8) serialize_u16(u16) serialize_u32(u32) serialize_u64(u64) serialize_u128(u128)
        serialize_bool(bool) serialize_char(char) serialize_str(&str) serialize_bytes(&[u8])
        serialize_unit_variant(&str, u32, &str)
    }

    compounds! {
        serialize_seq(Option<usize>) serialize_map(Option<usize>) serialize_tuple(usize)
        serialize_tuple_struct(&str, usize) serialize_tuple_variant(&str, u32, &str, usize)
        serialize_struct(&str, usize) serialize_struct_variant(&str, u32, &str, usize)
    }

    fn serialize_f32(self, value: f32) -> Result<()> {
        self.0.float(value.into())
    }

    fn serialize_f64(self, value: f64) -> Result<()> {
        self.0.float(value)
    }

    #[inline]
    fn serialize_none(self) -> Result<()> {
        self.0.null();
        Ok(())
    }

    fn serialize_unit(self) -> Result<()> {
        self.serialize_none()
    }

    fn serialize_unit_struct(self, _: &str) -> Result<()> {
        self.serialize_none()
    }

    fn serialize_some<T: ?Sized + Serialize>(self, value: &T) -> Result<()> {
        value.serialize(Self(self.0.enter_some::<T>()))
    }

    fn serialize_newtype_struct<T: ?Sized + Serialize>(self, _: &str, value: &T) -> Result<()> {
        value.serialize(self)
    }

    fn serialize_newtype_variant<T>(self, _: &str, _: u32, _: &str, value: &T) -> Result<()>
    where
        T: ?Sized + Serialize,
    {
        value.serialize(Self(self.0.enter_compound()))
    }

    fn collect_str<T: ?Sized + Display>(self, _: &T) -> Result<()> {
        Ok(())
    }
}

macro_rules! parts {
    ($($trait:ident { $($method:ident($($key:ty)?))+ })+) => {$(
        impl<V: Visitor> ser::$trait for Walk<V> {
            type Ok = ();
            type Error = Error;

            $(fn $method<T: ?Sized + Serialize>(&mut self, $(_: $key,)? value: &T) -> Result<()> {
                value.serialize(*self)
            })+

            #[inline]
            fn end(self) -> Result<()> {
                Ok(())
            }
        }
    )+};
}

parts! {
    SerializeSeq { serialize_element() }
    SerializeTuple { serialize_element() }
    SerializeTupleStruct { serialize_field() }
    SerializeTupleVariant { serialize_field() }
    SerializeMap { serialize_key() serialize_value() }
    SerializeStruct { serialize_field(&str) }
    SerializeStructVariant { serialize_field(&str) }
}

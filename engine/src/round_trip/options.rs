//! Finding `Some(None)`, which is written as the same null as `None`, so that no encoding shows its loss.
//!
//! `Some(())` counts too. `Some(Value::Null)` does not, since to JSON a null and no value are alike.

use std::any::type_name;
use std::cell::Cell;
use std::fmt::{Display, Error, Result};

use serde::ser::{self, Serialize};

/// How often `value` has `Some(None)` in it.
pub(super) fn count_some_none(value: &impl Serialize) -> usize {
    let count = &Cell::new(0);
    let in_some = false;
    // A value that cannot be written has been refused for that.
    let _ = value.serialize(Walk { count, in_some });
    count.get()
}

/// A serializer that writes nothing.
#[derive(Clone, Copy)]
struct Walk<'a> {
    count: &'a Cell<usize>,
    /// Whether a null here would be all that is written of a `Some`.
    in_some: bool,
}

impl Walk<'_> {
    #[inline]
    fn with(self, in_some: bool) -> Self {
        Self { in_some, ..self }
    }
}

macro_rules! leaves {
    ($($method:ident($($type:ty),*)),+) => {$(
        #[inline]
        fn $method(self, $(_: $type),*) -> Result {
            Ok(())
        }
    )+};
}

macro_rules! openings {
    ($($method:ident($($type:ty),+)),+) => {$(
        #[inline]
        fn $method(self, $(_: $type),+) -> std::result::Result<Self, Error> {
            Ok(self.with(false))
        }
    )+};
}

impl ser::Serializer for Walk<'_> {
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
        serialize_i8(i8), serialize_i16(i16), serialize_i32(i32), serialize_i64(i64),
        serialize_u8(u8), serialize_u16(u16), serialize_u32(u32), serialize_u64(u64),
        serialize_i128(i128), serialize_u128(u128), serialize_f32(f32), serialize_f64(f64),
        serialize_bool(bool), serialize_char(char), serialize_str(&str), serialize_bytes(&[u8]),
        serialize_unit_variant(&str, u32, &str)
    }

    openings! {
        serialize_seq(Option<usize>), serialize_map(Option<usize>), serialize_tuple(usize),
        serialize_tuple_struct(&str, usize), serialize_tuple_variant(&str, u32, &str, usize),
        serialize_struct(&str, usize), serialize_struct_variant(&str, u32, &str, usize)
    }

    #[inline]
    fn serialize_none(self) -> Result {
        self.count.set(self.count.get() + usize::from(self.in_some));
        Ok(())
    }

    fn serialize_unit(self) -> Result {
        self.serialize_none()
    }

    fn serialize_unit_struct(self, _: &str) -> Result {
        self.serialize_none()
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result {
        let pointee = type_name::<T>().trim_end_matches('>');
        value.serialize(self.with(!pointee.ends_with(type_name::<serde_json::Value>())))
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &str, value: &T) -> Result {
        value.serialize(self)
    }

    fn serialize_newtype_variant<T>(self, _: &str, _: u32, _: &str, value: &T) -> Result
    where
        T: Serialize + ?Sized,
    {
        value.serialize(self.with(false))
    }

    fn collect_str<T: Display + ?Sized>(self, _: &T) -> Result {
        Ok(())
    }
}

macro_rules! compounds {
    ($($trait:ident { $($method:ident($($name:ty)?)),+ })+) => {$(
        impl ser::$trait for Walk<'_> {
            type Ok = ();
            type Error = Error;

            $(fn $method<T: Serialize + ?Sized>(&mut self, $(_: $name,)? value: &T) -> Result {
                value.serialize(*self)
            })+

            #[inline]
            fn end(self) -> Result {
                Ok(())
            }
        }
    )+};
}

compounds! {
    SerializeSeq { serialize_element() }
    SerializeTuple { serialize_element() }
    SerializeTupleStruct { serialize_field() }
    SerializeTupleVariant { serialize_field() }
    SerializeMap { serialize_key(), serialize_value() }
    SerializeStruct { serialize_field(&str) }
    SerializeStructVariant { serialize_field(&str) }
}

//! Finding a float that JSON has no number for, and `serde_json` would write as null.

use serde::ser::{self, Error as _, Serialize};
use serde_json::{Error, Result};

/// Passes over a value, and fails at a NaN or an infinity.
#[derive(Clone, Copy)]
pub(super) struct Finite;

macro_rules! ignore {
    ($($method:ident($($argument:ty),*))+ => $ok:ty = $value:expr) => {$(
        fn $method(self, $(_: $argument),*) -> Result<$ok> {
            Ok($value)
        }
    )+};
}

macro_rules! unwrap {
    ($($method:ident($($argument:ty),*))+) => {$(
        fn $method<T: ?Sized + Serialize>(self, $(_: $argument,)* value: &T) -> Result<()> {
            value.serialize(self)
        }
    )+};
}

impl ser::Serializer for Finite {
    type Ok = ();
    type Error = Error;
    type SerializeSeq = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeTupleVariant = Self;
    type SerializeMap = Self;
    type SerializeStruct = Self;
    type SerializeStructVariant = Self;

    ignore! {
        serialize_i8(i8) serialize_i16(i16) serialize_i32(i32) serialize_i64(i64) serialize_i128(i128)
        serialize_u8(u8) serialize_u16(u16) serialize_u32(u32) serialize_u64(u64) serialize_u128(u128)
        serialize_bool(bool) serialize_char(char) serialize_str(&str) serialize_bytes(&[u8])
        serialize_none() serialize_unit() serialize_unit_struct(&str)
        serialize_unit_variant(&str, u32, &str)
        => () = ()
    }

    ignore! {
        serialize_seq(Option<usize>) serialize_map(Option<usize>) serialize_tuple(usize)
        serialize_tuple_struct(&str, usize) serialize_tuple_variant(&str, u32, &str, usize)
        serialize_struct(&str, usize) serialize_struct_variant(&str, u32, &str, usize)
        => Self = Self
    }

    unwrap! {
        serialize_some() serialize_newtype_struct(&str) serialize_newtype_variant(&str, u32, &str)
    }

    fn serialize_f32(self, value: f32) -> Result<()> {
        self.serialize_f64(value.into())
    }

    fn serialize_f64(self, value: f64) -> Result<()> {
        match value.is_finite() {
            true => Ok(()),
            false => Err(Error::custom(format!("JSON has no number {value}"))),
        }
    }
}

macro_rules! parts {
    ($($trait:ident { $($method:ident($($key:ty)?))+ })+) => {$(
        impl ser::$trait for Finite {
            type Ok = ();
            type Error = Error;

            $(fn $method<T: ?Sized + Serialize>(&mut self, $(_: $key,)? value: &T) -> Result<()> {
                value.serialize(Self)
            })+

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

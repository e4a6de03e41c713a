//! One field's value as a cell: a scalar as itself, anything else as JSON.

use std::any::type_name;
use std::fmt;

use serde::ser::{Impossible, Serialize, Serializer};

use super::cell::{Cell, Form, Kinds};
use super::values::Values;
use crate::dialect::Vendor;
use crate::walk::{check_finite, is_json};

/// Adds a value's cell, and returns its kind.
#[inline]
pub(super) fn write<T: ?Sized + Serialize>(
    value: &T,
    values: &mut Values,
) -> Result<Kinds, String> {
    let is_json = is_json(type_name::<T>());
    match value.serialize(Scalar { values, is_json }) {
        Ok(kind) => Ok(kind),
        Err(NoScalar::Unfit(why)) => Err(why),
        Err(NoScalar::Compound) => {
            let json = serde_json::to_string(value).map_err(|error| error.to_string())?;
            if json.contains("null") {
                check_finite(value).map_err(|error| error.to_string())?;
            }
            let name = type_name::<T>().trim_end_matches('>');
            let is_bytes = name.ends_with("Vec<u8") || name.contains("[u8");
            let form = if is_bytes {
                Form::JsonBytes
            } else {
                Form::Json
            };
            values.push(Cell::Text(&json, form)).map(|()| Kinds::JSON)
        }
    }
}

#[derive(Debug, thiserror::Error)]
enum NoScalar {
    #[error("the value has parts")]
    Compound,
    #[error("{0}")]
    Unfit(String),
}

impl serde::ser::Error for NoScalar {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self::Unfit(message.to_string())
    }
}

struct Scalar<'a> {
    values: &'a mut Values,
    is_json: bool,
}

impl Scalar<'_> {
    #[inline(always)]
    fn push(self, cell: Cell<'_>) -> Result<Kinds, NoScalar> {
        self.values.push(cell).map_err(NoScalar::Unfit)?;
        Ok(Kinds::of(cell))
    }

    #[inline(always)]
    fn inner<T: ?Sized + Serialize>(self, value: &T) -> Result<Kinds, NoScalar> {
        let is_json = is_json(type_name::<T>());
        value.serialize(Self { is_json, ..self })
    }

    #[inline]
    fn integer(self, value: impl TryInto<i64> + itoa::Integer) -> Result<Kinds, NoScalar> {
        match value.try_into() {
            Ok(narrow) => self.push(Cell::Integer(narrow)),
            Err(_) => self.push(Cell::WideInteger(itoa::Buffer::new().format(value))),
        }
    }
}

macro_rules! integers {
    ($($method:ident($type:ty))+) => {$(
        #[inline]
        fn $method(self, value: $type) -> Result<Kinds, NoScalar> {
            self.integer(value)
        }
    )+};
}

macro_rules! compounds {
    ($($method:ident($($argument:ty),+))+) => {$(
        fn $method(self, $(_: $argument),+) -> Result<Never, NoScalar> {
            Err(NoScalar::Compound)
        }
    )+};
}

type Never = Impossible<Kinds, NoScalar>;

impl Serializer for Scalar<'_> {
    type Ok = Kinds;
    type Error = NoScalar;
    type SerializeSeq = Never;
    type SerializeTuple = Never;
    type SerializeTupleStruct = Never;
    type SerializeTupleVariant = Never;
    type SerializeMap = Never;
    type SerializeStruct = Never;
    type SerializeStructVariant = Never;

    integers! {
        serialize_i8(i8) serialize_i16(i16) serialize_i32(i32) serialize_i64(i64)
        serialize_u8(u8) serialize_u16(u16) serialize_u32(u32) serialize_u64(u64)
        serialize_i128(i128) serialize_u128(u128)
    }

    compounds! {
        serialize_seq(Option<usize>)
        serialize_tuple(usize)
        serialize_tuple_struct(&'static str, usize)
        serialize_tuple_variant(&'static str, u32, &'static str, usize)
        serialize_map(Option<usize>)
        serialize_struct(&'static str, usize)
        serialize_struct_variant(&'static str, u32, &'static str, usize)
    }

    fn serialize_bool(self, value: bool) -> Result<Kinds, NoScalar> {
        match self.is_json {
            true => self.push(Cell::Text(if value { "true" } else { "false" }, Form::Json)),
            false => self.push(Cell::Bool(value)),
        }
    }

    fn serialize_f32(self, value: f32) -> Result<Kinds, NoScalar> {
        // Through its shortest decimal form, so that 0.1 is not stored as 0.10000000149011612.
        let wide = zmij::Buffer::new().format(value).parse();
        self.push(Cell::Real(wide.unwrap_or(value.into())))
    }

    fn serialize_f64(self, value: f64) -> Result<Kinds, NoScalar> {
        // A column for text takes that, where SQLite has no such float.
        match value.is_nan() && self.values.is_untyped && self.values.vendor == Vendor::Sqlite {
            true => self.push(Cell::Text("NaN", Form::Plain)),
            false => self.push(Cell::Real(value)),
        }
    }

    fn collect_str<T: ?Sized + fmt::Display>(self, value: &T) -> Result<Kinds, NoScalar> {
        let cell = self.values.push_shown(value);
        cell.map(Kinds::of).map_err(NoScalar::Unfit)
    }

    fn serialize_char(self, value: char) -> Result<Kinds, NoScalar> {
        self.push(Cell::Text(value.encode_utf8(&mut [0; 4]), Form::JsonString))
    }

    #[inline]
    fn serialize_str(self, value: &str) -> Result<Kinds, NoScalar> {
        let form = if self.is_json {
            Form::JsonString
        } else {
            Form::Plain
        };
        self.push(Cell::Text(value, form))
    }

    fn serialize_bytes(self, value: &[u8]) -> Result<Kinds, NoScalar> {
        self.push(Cell::Bytes(value))
    }

    fn serialize_none(self) -> Result<Kinds, NoScalar> {
        self.push(Cell::Null)
    }

    #[inline]
    fn serialize_some<T: ?Sized + Serialize>(self, value: &T) -> Result<Kinds, NoScalar> {
        self.inner(value)
    }

    fn serialize_unit(self) -> Result<Kinds, NoScalar> {
        match self.is_json {
            true => self.push(Cell::Text("null", Form::Json)),
            false => self.push(Cell::Null),
        }
    }

    fn serialize_unit_struct(self, _: &'static str) -> Result<Kinds, NoScalar> {
        self.push(Cell::Null)
    }

    fn serialize_unit_variant(self, _: &str, _: u32, name: &str) -> Result<Kinds, NoScalar> {
        self.push(Cell::Text(name, Form::JsonString))
    }

    fn serialize_newtype_struct<T>(self, _: &'static str, value: &T) -> Result<Kinds, NoScalar>
    where
        T: ?Sized + Serialize,
    {
        self.inner(value)
    }

    fn serialize_newtype_variant<T>(
        self,
        _: &str,
        _: u32,
        _: &str,
        _: &T,
    ) -> Result<Kinds, NoScalar>
    where
        T: ?Sized + Serialize,
    {
        Err(NoScalar::Compound)
    }
}

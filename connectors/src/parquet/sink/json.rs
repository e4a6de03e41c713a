//! The JSON of a value that has no shape in Parquet.

use serde::ser::{
    Serialize, SerializeMap, SerializeSeq, SerializeStruct, SerializeStructVariant, SerializeTuple,
    SerializeTupleStruct, SerializeTupleVariant, Serializer,
};

use super::fault::Fault;

type Done = Result<(), Fault>;
type Name = &'static str;

pub(super) fn encode(value: &(impl Serialize + ?Sized)) -> Result<String, Fault> {
    let json = serde_json::to_string(value).map_err(Fault::of_value)?;
    if json.contains("null") {
        value.serialize(Finite)?;
    }
    Ok(json)
}

/// Fails at a NaN or an infinity, of which serde_json makes a null.
struct Finite;

macro_rules! pass {
    ($($method:ident($($argument:ty),*))* => $returns:ty, $value:expr) => {$(
        fn $method(self, $(_: $argument),*) -> Result<$returns, Fault> {
            Ok($value)
        }
    )*};
}

impl Serializer for Finite {
    type Ok = ();
    type Error = Fault;
    type SerializeSeq = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeTupleVariant = Self;
    type SerializeMap = Self;
    type SerializeStruct = Self;
    type SerializeStructVariant = Self;

    pass! {
        serialize_i8(i8) serialize_i16(i16) serialize_i32(i32) serialize_i64(i64)
        serialize_u8(u8) serialize_u16(u16) serialize_u32(u32) serialize_u64(u64)
        serialize_i128(i128) serialize_u128(u128) serialize_bool(bool) serialize_char(char)
        serialize_str(&str) serialize_bytes(&[u8]) serialize_none() serialize_unit()
        serialize_unit_struct(Name) serialize_unit_variant(Name, u32, Name)
        => (), ()
    }

    pass! {
        serialize_seq(Option<usize>) serialize_map(Option<usize>) serialize_tuple(usize)
        serialize_tuple_struct(Name, usize) serialize_tuple_variant(Name, u32, Name, usize)
        serialize_struct(Name, usize) serialize_struct_variant(Name, u32, Name, usize)
        => Self, Finite
    }

    fn serialize_f32(self, number: f32) -> Done {
        self.serialize_f64(number.into())
    }

    fn serialize_f64(self, number: f64) -> Done {
        match number.is_finite() {
            true => Ok(()),
            false => Err(Fault::of_value(format_args!("JSON cannot hold {number}"))),
        }
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Done {
        value.serialize(self)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: Name, value: &T) -> Done {
        value.serialize(self)
    }

    fn serialize_newtype_variant<T>(self, _: Name, _: u32, _: Name, value: &T) -> Done
    where
        T: Serialize + ?Sized,
    {
        value.serialize(self)
    }
}

macro_rules! compounds {
    ($($compound:ident: $($method:ident($($name:ty)?))+;)*) => {$(
        impl $compound for Finite {
            type Ok = ();
            type Error = Fault;

            $(fn $method<T: Serialize + ?Sized>(&mut self, $(_: $name,)? value: &T) -> Done {
                value.serialize(Finite)
            })+

            fn end(self) -> Done {
                Ok(())
            }
        }
    )*};
}

compounds! {
    SerializeSeq: serialize_element();
    SerializeTuple: serialize_element();
    SerializeTupleStruct: serialize_field();
    SerializeTupleVariant: serialize_field();
    SerializeMap: serialize_key() serialize_value();
    SerializeStruct: serialize_field(Name);
    SerializeStructVariant: serialize_field(Name);
}

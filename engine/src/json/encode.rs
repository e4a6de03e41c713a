//! JSON as Go writes it, since every client must hash the same bytes for the same arguments.
//!
//! It differs from `serde_json`'s in sorting maps (but not structs), in its floats and escapes, and
//! in refusing a NaN that would otherwise be stored as null.

use std::fmt::Write;
use std::ops::Range;

use serde::ser::{self, Error as _, Serialize};
use serde_json::{Error, Result, Value};

use super::escape::{write_compact, write_string};

/// The deepest nesting that a worker can read back.
pub(super) const MAX_DEPTH: usize = 127;

/// How `serde_json` names the structs whose one field is JSON already, such as a `RawValue`.
const VERBATIM: &str = "$serde_json::private::";

pub(crate) fn encode(value: &(impl Serialize + ?Sized)) -> Result<String> {
    // Most arguments fit, and growing to this by steps would take three more allocations.
    let json = String::with_capacity(64);
    let mut encoder = Encoder { json, depth: 0 };
    value.serialize(&mut encoder)?;
    Ok(encoder.json)
}

struct Encoder {
    json: String,
    depth: usize,
}

impl Encoder {
    fn display(&mut self, value: impl std::fmt::Display) -> Result<()> {
        write!(self.json, "{value}").map_err(Error::custom)
    }

    /// Opens an array or object, inside an object of one member if it is an enum's `variant`.
    fn open(
        &mut self,
        variant: Option<&str>,
        opening: &str,
        closing: &'static str,
    ) -> Result<Open<'_>> {
        let outer_depth = self.depth;
        self.depth += opening.len() + usize::from(variant.is_some());
        if self.depth > MAX_DEPTH {
            return Err(Error::custom(format!("over {MAX_DEPTH} levels are nested")));
        }
        if let Some(name) = variant {
            self.json.push('{');
            self.name(name);
        }
        self.json.push_str(opening);
        Ok(Open {
            start: self.json.len(),
            encoder: self,
            outer_depth,
            closing,
            in_variant: variant.is_some(),
            entries: Vec::new(),
        })
    }

    fn name(&mut self, name: &str) {
        write_string(&mut self.json, name);
        self.json.push(':');
    }
}

macro_rules! displayed {
    ($($method:ident($type:ty)),+) => {$(
        fn $method(self, value: $type) -> Result<()> {
            self.display(value)
        }
    )+};
}

macro_rules! floats {
    ($($method:ident($type:ty)),+) => {$(
        fn $method(self, value: $type) -> Result<()> {
            match value.abs() {
                size if !size.is_finite() => Err(Error::custom(format!("it has no number {value}"))),
                0.0 | 1e-6..1e21 => self.display(value),
                ..1.0 => self.display(format_args!("{value:e}")),
                _ => self.display(format!("{value:e}").replace('e', "e+")),
            }
        }
    )+};
}

impl<'a> ser::Serializer for &'a mut Encoder {
    type Ok = ();
    type Error = Error;
    type SerializeSeq = Open<'a>;
    type SerializeTuple = Open<'a>;
    type SerializeTupleStruct = Open<'a>;
    type SerializeTupleVariant = Open<'a>;
    type SerializeMap = Open<'a>;
    type SerializeStruct = Open<'a>;
    type SerializeStructVariant = Open<'a>;

    displayed! {
        serialize_bool(bool),
        serialize_i8(i8), serialize_i16(i16), serialize_i32(i32), serialize_i64(i64),
        serialize_u8(u8), serialize_u16(u16), serialize_u32(u32), serialize_u64(u64),
        serialize_i128(i128), serialize_u128(u128)
    }

    floats!(serialize_f32(f32), serialize_f64(f64));

    fn serialize_char(self, value: char) -> Result<()> {
        self.serialize_str(value.encode_utf8(&mut [0; 4]))
    }

    fn serialize_str(self, value: &str) -> Result<()> {
        write_string(&mut self.json, value);
        Ok(())
    }

    /// As numbers, which is what `serde_json` reads back. Go writes base64.
    fn serialize_bytes(self, value: &[u8]) -> Result<()> {
        self.collect_seq(value)
    }

    fn serialize_none(self) -> Result<()> {
        self.serialize_unit()
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<()> {
        value.serialize(self)
    }

    fn serialize_unit(self) -> Result<()> {
        self.display("null")
    }

    fn serialize_unit_struct(self, _: &str) -> Result<()> {
        self.serialize_unit()
    }

    fn serialize_unit_variant(self, _: &str, _: u32, variant: &str) -> Result<()> {
        self.serialize_str(variant)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &str, value: &T) -> Result<()> {
        value.serialize(self)
    }

    fn serialize_newtype_variant<T>(self, _: &str, _: u32, variant: &str, value: &T) -> Result<()>
    where
        T: Serialize + ?Sized,
    {
        let mut open = self.open(Some(variant), "", "")?;
        open.element(value)?;
        open.close()
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<Open<'a>> {
        self.open(None, "[", "]")
    }

    fn serialize_tuple(self, _: usize) -> Result<Open<'a>> {
        self.open(None, "[", "]")
    }

    fn serialize_tuple_struct(self, _: &str, _: usize) -> Result<Open<'a>> {
        self.open(None, "[", "]")
    }

    fn serialize_tuple_variant(self, _: &str, _: u32, name: &str, _: usize) -> Result<Open<'a>> {
        self.open(Some(name), "[", "]")
    }

    fn serialize_map(self, _: Option<usize>) -> Result<Open<'a>> {
        self.open(None, "{", "}")
    }

    fn serialize_struct(self, name: &str, _: usize) -> Result<Open<'a>> {
        if name.starts_with(VERBATIM) {
            self.open(None, "", "")
        } else {
            self.open(None, "{", "}")
        }
    }

    fn serialize_struct_variant(self, _: &str, _: u32, name: &str, _: usize) -> Result<Open<'a>> {
        self.open(Some(name), "{", "}")
    }
}

/// An array or object that is being written.
struct Open<'a> {
    encoder: &'a mut Encoder,
    /// Where its contents begin.
    start: usize,
    outer_depth: usize,
    closing: &'static str,
    in_variant: bool,
    /// A map's keys, each with the range of its entry in the contents.
    entries: Vec<(String, Range<usize>)>,
}

impl Open<'_> {
    fn length(&self) -> usize {
        self.encoder.json.len() - self.start
    }

    fn separate(&mut self) {
        if self.length() > 0 {
            self.encoder.json.push(',');
        }
    }

    fn element(&mut self, value: &(impl Serialize + ?Sized)) -> Result<()> {
        self.separate();
        value.serialize(&mut *self.encoder)
    }

    fn field(&mut self, name: &str, value: &(impl Serialize + ?Sized)) -> Result<()> {
        if name.starts_with(VERBATIM) {
            write_compact(&mut self.encoder.json, &text(value)?);
            return Ok(());
        }
        self.separate();
        self.encoder.name(name);
        value.serialize(&mut *self.encoder)
    }

    fn close(mut self) -> Result<()> {
        if !self.entries.is_sorted_by_key(|(key, _)| key) {
            self.entries.sort_by(|a, b| a.0.cmp(&b.0));
            let unsorted = self.encoder.json.split_off(self.start);
            for (_, range) in std::mem::take(&mut self.entries) {
                self.separate();
                self.encoder.json.push_str(&unsorted[range]);
            }
        }
        self.encoder.json.push_str(self.closing);
        self.encoder.json.extend(self.in_variant.then_some('}'));
        self.encoder.depth = self.outer_depth;
        Ok(())
    }
}

/// The text of a value that can be a map's key.
fn text(value: &(impl Serialize + ?Sized)) -> Result<String> {
    match serde_json::to_value(value) {
        Ok(Value::String(text)) => Ok(text),
        Ok(Value::Null | Value::Array(_) | Value::Object(_)) => {
            Err(Error::custom("a map's keys must be strings or numbers"))
        }
        // A `Value` has no room for the widest integers.
        Ok(Value::Bool(_) | Value::Number(_)) | Err(_) => encode(value),
    }
}

impl ser::SerializeMap for Open<'_> {
    type Ok = ();
    type Error = Error;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<()> {
        let key = text(key)?;
        self.separate();
        let start = self.length();
        self.encoder.name(&key);
        self.entries.push((key, start..start));
        Ok(())
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<()> {
        value.serialize(&mut *self.encoder)?;
        let end = self.length();
        if let Some((_, range)) = self.entries.last_mut() {
            range.end = end;
        }
        Ok(())
    }

    fn end(self) -> Result<()> {
        self.close()
    }
}

macro_rules! compounds {
    ($($trait:ident::$method:ident($($name:ident)?) => $write:ident),+) => {$(
        impl ser::$trait for Open<'_> {
            type Ok = ();
            type Error = Error;

            fn $method<T: Serialize + ?Sized>(&mut self, $($name: &str,)? value: &T) -> Result<()> {
                self.$write($($name,)? value)
            }

            fn end(self) -> Result<()> {
                self.close()
            }
        }
    )+};
}

compounds! {
    SerializeSeq::serialize_element() => element,
    SerializeTuple::serialize_element() => element,
    SerializeTupleStruct::serialize_field() => element,
    SerializeTupleVariant::serialize_field() => element,
    SerializeStruct::serialize_field(name) => field,
    SerializeStructVariant::serialize_field(name) => field
}

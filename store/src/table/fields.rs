//! A struct's fields as the cells of a row.

use serde::Serialize;
use serde::ser::{Impossible, SerializeStruct, Serializer};

use super::cell::Kinds;
use super::scalar;
use crate::{Rows, UnfitRow};

/// Rows with more text than this take no further one. That leaves room for the largest value that a
/// database stores, and to fit cells to their columns.
const MAX_CONTENTS: usize = 2 << 30;

impl Rows {
    /// Adds a struct as a row, each field in the column of its name. After an error, the rows are
    /// as they were.
    pub fn push<T: Serialize>(&mut self, row: &T) -> Result<(), UnfitRow> {
        if self.values.contents() > MAX_CONTENTS {
            return Err(UnfitRow::Shape(
                "the rows of one chunk take over 2 GiB; lower `chunk_size`",
            ));
        }
        let (known_columns, known_values) = (self.columns.len(), self.values.len());
        let written = write(row, self);
        if written.is_err() {
            self.values.truncate(known_values);
            self.columns.truncate(known_columns);
            self.kinds.truncate(known_columns);
        }
        written
    }
}

/// Adds each field of `row`. The first row names the columns, and the others must match it.
fn write<T: Serialize>(row: &T, rows: &mut Rows) -> Result<(), UnfitRow> {
    row.serialize(Fields {
        first_row: rows.columns.is_empty(),
        written: 0,
        rows,
    })
}

struct Fields<'a> {
    first_row: bool,
    written: usize,
    rows: &'a mut Rows,
}

fn not_a_struct() -> UnfitRow {
    let remedy = "a row must be a struct with named fields, none of them flattened; map it to one";
    UnfitRow::Shape(remedy)
}

fn other_fields() -> UnfitRow {
    UnfitRow::Shape("every row must have the same fields; map the items to one struct")
}

impl SerializeStruct for Fields<'_> {
    type Ok = ();
    type Error = UnfitRow;

    #[inline]
    fn serialize_field<T>(&mut self, name: &'static str, value: &T) -> Result<(), UnfitRow>
    where
        T: ?Sized + Serialize,
    {
        if self.first_row {
            self.rows.columns.push(name);
            self.rows.kinds.push(Kinds::default());
        }
        // Rows of one type name their fields with the same strings, so the addresses match.
        match self.rows.columns.get(self.written) {
            Some(&column) if std::ptr::eq(column, name) || column == name => {}
            _ => return Err(other_fields()),
        }
        let kind = scalar::write(value, &mut self.rows.values)
            .map_err(|why| UnfitRow::Value(format!("field `{name}`: {why}")))?;
        let kinds = &mut self.rows.kinds[self.written];
        *kinds = *kinds | kind;
        self.written += 1;
        Ok(())
    }

    fn skip_field(&mut self, name: &'static str) -> Result<(), UnfitRow> {
        self.serialize_field(name, &())
    }

    fn end(self) -> Result<(), UnfitRow> {
        match self.written {
            0 => Err(not_a_struct()),
            written if written < self.rows.columns.len() => Err(other_fields()),
            _ => Ok(()),
        }
    }
}

macro_rules! refuse {
    ($($method:ident($($argument:ty),*) -> $ok:ty;)+) => {$(
        fn $method(self, $(_: $argument),*) -> Result<$ok, UnfitRow> {
            Err(not_a_struct())
        }
    )+};
}

type Never = Impossible<(), UnfitRow>;

impl Serializer for Fields<'_> {
    type Ok = ();
    type Error = UnfitRow;
    type SerializeStruct = Self;
    type SerializeSeq = Never;
    type SerializeTuple = Never;
    type SerializeTupleStruct = Never;
    type SerializeTupleVariant = Never;
    type SerializeMap = Never;
    type SerializeStructVariant = Never;

    fn serialize_struct(self, _: &'static str, _: usize) -> Result<Self, UnfitRow> {
        Ok(self)
    }

    fn serialize_newtype_struct<T>(self, _: &'static str, row: &T) -> Result<(), UnfitRow>
    where
        T: ?Sized + Serialize,
    {
        row.serialize(self)
    }

    fn serialize_some<T: ?Sized + Serialize>(self, row: &T) -> Result<(), UnfitRow> {
        row.serialize(self)
    }

    fn serialize_newtype_variant<T: ?Sized + Serialize>(
        self,
        _: &'static str,
        _: u32,
        _: &'static str,
        _: &T,
    ) -> Result<(), UnfitRow> {
        Err(not_a_struct())
    }

    refuse! {
        serialize_bool(bool) -> ();
        serialize_i8(i8) -> ();
        serialize_i16(i16) -> ();
        serialize_i32(i32) -> ();
        serialize_i64(i64) -> ();
        serialize_u8(u8) -> ();
        serialize_u16(u16) -> ();
        serialize_u32(u32) -> ();
        serialize_u64(u64) -> ();
        serialize_f32(f32) -> ();
        serialize_f64(f64) -> ();
        serialize_char(char) -> ();
        serialize_str(&str) -> ();
        serialize_bytes(&[u8]) -> ();
        serialize_none() -> ();
        serialize_unit() -> ();
        serialize_unit_struct(&'static str) -> ();
        serialize_unit_variant(&'static str, u32, &'static str) -> ();
        serialize_seq(Option<usize>) -> Never;
        serialize_tuple(usize) -> Never;
        serialize_tuple_struct(&'static str, usize) -> Never;
        serialize_tuple_variant(&'static str, u32, &'static str, usize) -> Never;
        serialize_map(Option<usize>) -> Never;
        serialize_struct_variant(&'static str, u32, &'static str, usize) -> Never;
    }
}

//! The fields of a struct, or the entries of a map, as the cells of a row.

use std::any::type_name;
use std::borrow::Cow;

use serde::Serialize;
use serde::ser::{Impossible, SerializeMap, SerializeStruct, Serializer};

use super::cell::Kinds;
use super::rows::Field;
use super::scalar;
use crate::walk::is_json;
use crate::{Rows, UnfitRow};

/// Rows with more text or cells than this take no further one. That leaves room for the largest value
/// that a database stores, and to fit cells to their columns.
const MAX_CONTENTS: usize = 2 << 30;
const MAX_CELLS: usize = 1 << 28;

/// No table of either database has more.
const MAX_COLUMNS: usize = 2000;

impl Rows {
    /// Adds a struct or a map as a row, each field in the column of its name. After an error, the
    /// rows are as they were.
    pub fn push<T: Serialize>(&mut self, row: &T) -> Result<(), UnfitRow> {
        self.add(row, None)
    }

    /// Adds the deletion of the table's row that has the same key. Only the fields `wanted` are
    /// read, which are the key and the version.
    pub fn push_deletion<T: Serialize>(
        &mut self,
        row: &T,
        wanted: &[&str],
    ) -> Result<(), UnfitRow> {
        self.add(row, Some(wanted))?;
        self.deletions.push(self.len() - 1);
        self.is_open = true;
        Ok(())
    }

    #[inline]
    fn add<T: Serialize>(&mut self, row: &T, wanted: Option<&[&str]>) -> Result<(), UnfitRow> {
        let (width, start) = (self.columns.len(), self.values.len());
        if self.values.contents() > MAX_CONTENTS || start > MAX_CELLS {
            return Err(UnfitRow::Shape(
                "the rows of one chunk take over 2 GiB; lower `chunk_size`",
            ));
        }
        let (rows, field) = (&mut *self, None);
        if let Err(error) = row.serialize(Fields {
            rows,
            start,
            wanted,
            field,
        }) {
            self.values.truncate(start);
            self.columns.truncate(width);
            self.kinds.truncate(width);
            return Err(match error {
                // Other values of that type are objects.
                UnfitRow::Shape(NO_ROW) if is_json(type_name::<T>()) => {
                    UnfitRow::Value("it is no JSON object, and so has no fields".into())
                }
                error => error,
            });
        }
        if self.columns.len() > width && start > 0 {
            self.values.widen(start, width, self.columns.len() - width);
            self.kinds[width..]
                .iter_mut()
                .for_each(|it| *it = *it | Kinds::ABSENT);
        }
        Ok(())
    }
}

/// A row that is being added.
struct Fields<'a> {
    rows: &'a mut Rows,
    /// The index of its first cell.
    start: usize,
    /// The only fields to read, unless all are.
    wanted: Option<&'a [&'a str]>,
    /// The field of the key that a map has just given, if that is wanted.
    field: Option<usize>,
}

const NO_ROW: &str = "a row must be a struct with named fields, or a map whose keys are strings; \
                      map it to one";

impl Fields<'_> {
    /// How many cells the row has so far.
    #[inline(always)]
    fn filled(&self) -> usize {
        self.rows.values.len() - self.start
    }

    /// The index of a field, if it is wanted. It is usually the next.
    #[inline(always)]
    fn find(
        &mut self,
        name: &str,
        keep: impl FnOnce() -> Field,
    ) -> Result<Option<usize>, UnfitRow> {
        let next = self.filled();
        match (self.rows.columns.get(next), self.wanted) {
            // Structs of one type name their fields with the same strings, so the addresses match.
            (Some(it), None) if std::ptr::eq(&**it, name) || it == name => Ok(Some(next)),
            (_, Some(wanted)) if !wanted.iter().any(|it| self.rows.is_same(it, name)) => Ok(None),
            _ => match self.rows.position(name) {
                None => self.add_column(keep()).map(Some),
                known => Ok(known),
            },
        }
    }

    #[cold]
    fn add_column(&mut self, name: Field) -> Result<usize, UnfitRow> {
        if name.is_empty() || name.contains('\0') {
            return Err(UnfitRow::Value(format!(
                "no column can have the name {name:?}"
            )));
        } else if self.rows.columns.len() == MAX_COLUMNS {
            return Err(UnfitRow::Shape(
                "the rows have over 2,000 different fields, which no table has; \
                 put the map into one field, for a JSON column",
            ));
        }
        self.rows.columns.push(name);
        self.rows.kinds.push(Kinds::default());
        Ok(self.rows.columns.len() - 1)
    }

    /// Leaves out the fields before this one that have not been given.
    fn skip_to(&mut self, field: usize) {
        for kinds in self.rows.kinds[..field]
            .iter_mut()
            .skip(self.rows.values.len() - self.start)
        {
            *kinds = *kinds | Kinds::ABSENT;
        }
        self.rows.values.pad(self.start + field);
    }

    #[inline(always)]
    fn write<T: ?Sized + Serialize>(&mut self, field: usize, value: &T) -> Result<(), UnfitRow> {
        let next = self.filled();
        if field > next {
            self.skip_to(field);
        }
        let Rows {
            columns,
            kinds,
            values,
            ..
        } = &mut *self.rows;
        let unfit = |why: &str| UnfitRow::Value(format!("field `{}`: {why}", columns[field]));
        kinds[field] = kinds[field] | scalar::write(value, values).map_err(|why| unfit(&why))?;
        if field < next {
            if !values.get(self.start + field).is_absent() {
                return Err(unfit("the row has it twice; rename one"));
            }
            values.move_last(self.start + field);
        }
        Ok(())
    }

    #[inline]
    fn finish(mut self) -> Result<(), UnfitRow> {
        let (filled, width) = (self.filled(), self.rows.columns.len());
        match (filled, self.wanted) {
            (0, Some(_)) => return Err(UnfitRow::Value("it has no key to delete by".into())),
            (0, None) if self.rows.is_open => {
                return Err(UnfitRow::Value("it has no fields".into()));
            }
            (0, None) => return Err(UnfitRow::Shape(NO_ROW)),
            _ if filled < width => self.skip_to(width),
            _ => {}
        }
        Ok(())
    }
}

impl SerializeStruct for Fields<'_> {
    type Ok = ();
    type Error = UnfitRow;

    #[inline]
    fn serialize_field<T>(&mut self, name: &'static str, value: &T) -> Result<(), UnfitRow>
    where
        T: ?Sized + Serialize,
    {
        let field = self.find(name, || Cow::Borrowed(name))?;
        field.map_or(Ok(()), |field| self.write(field, value))
    }

    fn skip_field(&mut self, name: &'static str) -> Result<(), UnfitRow> {
        if let Some(field) = self.find(name, || Cow::Borrowed(name))? {
            self.skip_to(field + 1);
        }
        Ok(())
    }

    #[inline]
    fn end(self) -> Result<(), UnfitRow> {
        self.finish()
    }
}

impl SerializeMap for Fields<'_> {
    type Ok = ();
    type Error = UnfitRow;

    #[inline]
    fn serialize_key<T: ?Sized + Serialize>(&mut self, key: &T) -> Result<(), UnfitRow> {
        key.serialize(MapKey(self))
    }

    #[inline]
    fn serialize_value<T: ?Sized + Serialize>(&mut self, value: &T) -> Result<(), UnfitRow> {
        let field = self.field.take();
        field.map_or(Ok(()), |field| self.write(field, value))
    }

    #[inline]
    fn end(self) -> Result<(), UnfitRow> {
        self.finish()
    }
}

macro_rules! refuse {
    ($($method:ident($($argument:ty),*) -> $ok:ty;)+) => {$(
        fn $method(self, $(_: $argument),*) -> Result<$ok, UnfitRow> {
            Err(UnfitRow::Shape(NO_ROW))
        }
    )+};
}

type Never = Impossible<(), UnfitRow>;

/// What a row and a key have in common: wrappers are looked through, and most else is refused.
macro_rules! common_methods {
    () => {
        type Ok = ();
        type Error = UnfitRow;
        type SerializeSeq = Never;
        type SerializeTuple = Never;
        type SerializeTupleStruct = Never;
        type SerializeTupleVariant = Never;
        type SerializeStructVariant = Never;

        fn serialize_newtype_struct<T>(self, _: &'static str, inner: &T) -> Result<(), UnfitRow>
        where
            T: ?Sized + Serialize,
        {
            inner.serialize(self)
        }

        fn serialize_some<T: ?Sized + Serialize>(self, inner: &T) -> Result<(), UnfitRow> {
            inner.serialize(self)
        }

        fn serialize_newtype_variant<T>(
            self,
            _: &str,
            _: u32,
            _: &str,
            _: &T,
        ) -> Result<(), UnfitRow>
        where
            T: ?Sized + Serialize,
        {
            Err(UnfitRow::Shape(NO_ROW))
        }

        refuse! {
            serialize_bool(bool) -> (); serialize_char(char) -> (); serialize_bytes(&[u8]) -> ();
            serialize_i8(i8) -> (); serialize_i16(i16) -> (); serialize_i32(i32) -> ();
            serialize_u8(u8) -> (); serialize_u16(u16) -> (); serialize_u32(u32) -> ();
            serialize_i64(i64) -> (); serialize_u64(u64) -> ();
            serialize_f32(f32) -> (); serialize_f64(f64) -> ();
            serialize_none() -> (); serialize_unit() -> (); serialize_unit_struct(&str) -> ();
            serialize_seq(Option<usize>) -> Never;
            serialize_tuple(usize) -> Never;
            serialize_tuple_struct(&str, usize) -> Never;
            serialize_tuple_variant(&str, u32, &str, usize) -> Never;
            serialize_struct_variant(&str, u32, &str, usize) -> Never;
        }
    };
}

impl Serializer for Fields<'_> {
    type SerializeStruct = Self;
    type SerializeMap = Self;

    common_methods!();

    refuse! {
        serialize_str(&str) -> ();
        serialize_unit_variant(&str, u32, &str) -> ();
    }

    fn serialize_struct(self, _: &'static str, _: usize) -> Result<Self, UnfitRow> {
        Ok(self)
    }

    fn serialize_map(self, _: Option<usize>) -> Result<Self, UnfitRow> {
        self.rows.is_open = true;
        Ok(self)
    }
}

/// Finds the field that a map's key names.
struct MapKey<'a, 'b>(&'a mut Fields<'b>);

impl Serializer for MapKey<'_, '_> {
    type SerializeStruct = Never;
    type SerializeMap = Never;

    common_methods!();

    refuse! {
        serialize_struct(&str, usize) -> Never;
        serialize_map(Option<usize>) -> Never;
    }

    #[inline]
    fn serialize_str(self, name: &str) -> Result<(), UnfitRow> {
        self.0.field = self.0.find(name, || Cow::Owned(name.to_owned()))?;
        Ok(())
    }

    fn serialize_unit_variant(self, _: &str, _: u32, name: &str) -> Result<(), UnfitRow> {
        self.serialize_str(name)
    }
}

//! Taking items apart into Parquet's columns.
//!
//! A fault leaves the columns uneven. That does no harm, since what was made of items among which one
//! is refused is dropped.

use serde::ser::{
    Impossible, Serialize, SerializeMap, SerializeSeq, SerializeStruct, SerializeTuple, Serializer,
};

use super::fault::Fault;
use super::json;
use super::place::Place;
use super::shape::{Field, Leaf, Shape};
use super::values::{Scalar, Values};

type Done = Result<(), Fault>;
type Name = &'static str;

/// Items in their columns.
pub(super) struct Shredder {
    pub(super) columns: Vec<Values>,
    /// The name of the field that a map is giving.
    key: Values,
    /// Which fields each open struct has had.
    seen: Vec<bool>,
}

impl Shredder {
    pub(super) fn new(shape: &Shape) -> Self {
        Self {
            columns: (0..shape.leaves()).map(|_| Values::default()).collect(),
            key: Values::default(),
            seen: Vec::new(),
        }
    }

    pub(super) fn add(&mut self, shape: &Shape, item: &impl Serialize) -> Done {
        self.seen.clear();
        let place = Place {
            shape,
            column: 0,
            definition: 0,
            repetition: 0,
            depth: 0,
        };
        self.put(place, item)
    }

    fn put(&mut self, place: Place<'_>, value: &(impl Serialize + ?Sized)) -> Done {
        match (value.serialize(Cell(self, place)), place.shape) {
            (Err(fault), Shape::Leaf(Leaf::Json | Leaf::AnyText)) if fault.is_of_type => {
                let column = &mut self.columns[place.column];
                column.place(place.definition, place.repetition);
                column.push(Leaf::Text, Scalar::Text(&json::encode(value)?))
            }
            (done, _) => done,
        }
    }

    /// Says in each column under `place` that nothing is there beyond this definition level.
    fn end_at(&mut self, place: Place<'_>, definition: i16) {
        for column in &mut self.columns[place.column..][..place.shape.leaves()] {
            column.place(definition, place.repetition);
        }
    }

    /// The text of a map's key.
    fn name(&mut self, key: &(impl Serialize + ?Sized)) -> Result<&[u8], Fault> {
        let place = Place {
            shape: &Shape::Leaf(Leaf::AnyText),
            column: self.columns.len(),
            definition: 1,
            repetition: 0,
            depth: 0,
        };
        self.key.clear();
        self.columns.push(std::mem::take(&mut self.key));
        let done = self.put(place, key);
        self.key = self.columns.pop().unwrap_or_default();
        done.map(|()| &*self.key.bytes)
    }
}

struct Cell<'a>(&'a mut Shredder, Place<'a>);

impl<'a> Cell<'a> {
    fn scalar(self, value: Scalar<'_>) -> Done {
        let Self(shredder, place) = self;
        let Shape::Leaf(leaf) = place.shape else {
            return Err(Fault::mismatch(value.noun(), place.shape));
        };
        let column = &mut shredder.columns[place.column];
        column.push(*leaf, value)?;
        column.place(place.definition, place.repetition);
        Ok(())
    }

    fn open(self, fits: bool, noun: &str) -> Result<Compound<'a>, Fault> {
        let Self(shredder, place) = self;
        if !fits {
            return Err(Fault::mismatch(noun, place.shape));
        }
        let seen = shredder.seen.len();
        if let Shape::Struct(fields) = place.shape {
            shredder.seen.resize(seen + fields.len(), false);
        }
        Ok(Compound {
            shredder,
            place,
            count: 0,
            next: 0,
            seen,
        })
    }

    fn refuse<T>(self, noun: &str) -> Result<T, Fault> {
        Err(Fault::mismatch(noun, self.1.shape))
    }
}

macro_rules! scalars {
    ($($method:ident($type:ty): $variant:ident,)*) => {$(
        fn $method(self, value: $type) -> Done {
            self.scalar(Scalar::$variant(value.into()))
        }
    )*};
}

type Never = Impossible<(), Fault>;

impl<'a> Serializer for Cell<'a> {
    type Ok = ();
    type Error = Fault;
    type SerializeSeq = Compound<'a>;
    type SerializeTuple = Compound<'a>;
    type SerializeMap = Compound<'a>;
    type SerializeStruct = Compound<'a>;
    type SerializeTupleStruct = Never;
    type SerializeTupleVariant = Never;
    type SerializeStructVariant = Never;

    scalars! {
        serialize_bool(bool): Bool,
        serialize_i8(i8): Integer,
        serialize_i16(i16): Integer,
        serialize_i32(i32): Integer,
        serialize_i64(i64): Integer,
        serialize_i128(i128): Integer,
        serialize_u8(u8): Integer,
        serialize_u16(u16): Integer,
        serialize_u32(u32): Integer,
        serialize_u64(u64): Integer,
        serialize_f64(f64): Float,
        serialize_str(&str): Text,
        serialize_bytes(&[u8]): Bytes,
    }

    fn serialize_u128(self, number: u128) -> Done {
        match number.try_into() {
            Ok(number) => self.serialize_i128(number),
            Err(_) => self.serialize_str(&number.to_string()),
        }
    }

    /// As a decimal or as text, it is the digits that it prints.
    fn serialize_f32(self, number: f32) -> Done {
        match self.1.shape {
            Shape::Leaf(Leaf::Decimal(_) | Leaf::AnyText) => self.collect_str(&number),
            _ => self.serialize_f64(number.into()),
        }
    }

    fn serialize_char(self, letter: char) -> Done {
        self.serialize_str(letter.encode_utf8(&mut [0; 4]))
    }

    fn serialize_none(self) -> Done {
        if self.1.definition == 0 {
            return Err(Fault::of_value("the whole item is null"));
        }
        self.0.end_at(self.1, self.1.definition - 1);
        Ok(())
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Done {
        value.serialize(self)
    }

    fn serialize_unit(self) -> Done {
        self.serialize_none()
    }

    fn serialize_unit_struct(self, _: Name) -> Done {
        self.serialize_none()
    }

    fn serialize_unit_variant(self, _: Name, _: u32, variant: Name) -> Done {
        self.serialize_str(variant)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: Name, value: &T) -> Done {
        value.serialize(self)
    }

    fn serialize_newtype_variant<T>(self, _: Name, _: u32, _: Name, _: &T) -> Done
    where
        T: Serialize + ?Sized,
    {
        self.refuse("a variant with data")
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<Compound<'a>, Fault> {
        let fits = matches!(self.1.shape, Shape::List(_) | Shape::Leaf(Leaf::Bytes));
        self.open(fits, "a list")
    }

    fn serialize_tuple(self, _: usize) -> Result<Compound<'a>, Fault> {
        self.serialize_seq(None)
    }

    fn serialize_map(self, _: Option<usize>) -> Result<Compound<'a>, Fault> {
        let fits = matches!(self.1.shape, Shape::Map(_) | Shape::Struct(_));
        self.open(fits, "a map")
    }

    fn serialize_struct(self, _: Name, _: usize) -> Result<Compound<'a>, Fault> {
        let fits = matches!(self.1.shape, Shape::Struct(_));
        self.open(fits, "a struct")
    }

    fn serialize_tuple_struct(self, _: Name, _: usize) -> Result<Never, Fault> {
        self.refuse("a tuple")
    }

    fn serialize_tuple_variant(self, _: Name, _: u32, _: Name, _: usize) -> Result<Never, Fault> {
        self.refuse("a variant with data")
    }

    fn serialize_struct_variant(self, _: Name, _: u32, _: Name, _: usize) -> Result<Never, Fault> {
        self.refuse("a variant with data")
    }
}

/// A list, a map or a struct that is being written.
struct Compound<'a> {
    shredder: &'a mut Shredder,
    place: Place<'a>,
    /// The elements or entries so far.
    count: usize,
    /// The field that is expected next.
    next: usize,
    /// Where its own fields begin in [`Shredder::seen`].
    seen: usize,
}

impl<'a> Compound<'a> {
    fn fields(&self) -> &'a [Field] {
        match self.place.shape {
            Shape::Struct(fields) => fields,
            _ => &[],
        }
    }

    /// Writes the field that is next.
    fn field(&mut self, value: &(impl Serialize + ?Sized)) -> Done {
        let field = &self.fields()[self.next];
        let is_repeated = std::mem::replace(&mut self.shredder.seen[self.seen + self.next], true);
        self.next += 1;
        let done = match is_repeated {
            true => Err(Fault::of_value("the item has it twice")),
            false => self.shredder.put(self.place.field(field), value),
        };
        done.map_err(|mut fault| {
            fault.is_of_type &= !field.is_given;
            fault.in_field(&field.name)
        })
    }

    fn close(self) -> Done {
        let (place, fields, shredder) = (self.place, self.fields(), self.shredder);
        match place.shape {
            Shape::Struct(_) => {
                for (index, field) in fields.iter().enumerate() {
                    if !shredder.seen[self.seen + index] {
                        shredder.end_at(place.field(field), place.definition);
                    }
                }
                shredder.seen.truncate(self.seen);
            }
            // Its bytes are there already.
            Shape::Leaf(_) => Cell(shredder, place).scalar(Scalar::Bytes(&[]))?,
            _ if self.count == 0 => shredder.end_at(place, place.definition),
            _ => {}
        }
        Ok(())
    }
}

fn find(fields: &[Field], expected: usize, name: &[u8]) -> Option<usize> {
    let is_it = |field: &Field| field.name.as_bytes() == name;
    match fields.get(expected).is_some_and(is_it) {
        true => Some(expected),
        false => fields.iter().position(is_it),
    }
}

const NO_COLUMN: &str = "the schema has no column for it";

impl SerializeSeq for Compound<'_> {
    type Ok = ();
    type Error = Fault;

    fn serialize_element<T: Serialize + ?Sized>(&mut self, value: &T) -> Done {
        self.count += 1;
        if let Shape::List(element) = self.place.shape {
            let place = self.place.entry(element, 0, self.count == 1);
            return self.shredder.put(place, value);
        }
        let byte = serde_json::to_value(value).and_then(serde_json::from_value);
        let byte = byte.map_err(|_| Fault::mismatch("a list", self.place.shape))?;
        self.shredder.columns[self.place.column].bytes.push(byte);
        Ok(())
    }

    fn end(self) -> Done {
        self.close()
    }
}

impl SerializeTuple for Compound<'_> {
    type Ok = ();
    type Error = Fault;

    fn serialize_element<T: Serialize + ?Sized>(&mut self, value: &T) -> Done {
        SerializeSeq::serialize_element(self, value)
    }

    fn end(self) -> Done {
        self.close()
    }
}

impl SerializeMap for Compound<'_> {
    type Ok = ();
    type Error = Fault;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Done {
        let Shape::Map(entry) = self.place.shape else {
            let (fields, name) = (self.fields(), self.shredder.name(key)?);
            let unknown = || Fault::of_value(NO_COLUMN).in_field(&String::from_utf8_lossy(name));
            self.next = find(fields, self.next, name).ok_or_else(unknown)?;
            return Ok(());
        };
        self.count += 1;
        let mut place = self.place.entry(&entry[0], 0, self.count == 1);
        place.definition -= 1;
        self.shredder.put(place, key)?;
        match self.shredder.columns[place.column].definitions.last() == Some(&place.definition) {
            true => Ok(()),
            false => Err(Fault::of_value("one of its keys is null")),
        }
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Done {
        let Shape::Map(entry) = self.place.shape else {
            return self.field(value);
        };
        let place = self.place.entry(&entry[1], 1, self.count == 1);
        self.shredder.put(place, value)
    }

    fn end(self) -> Done {
        self.close()
    }
}

impl SerializeStruct for Compound<'_> {
    type Ok = ();
    type Error = Fault;

    fn serialize_field<T: Serialize + ?Sized>(&mut self, name: Name, value: &T) -> Done {
        let unknown = || Fault::of_type(NO_COLUMN).in_field(name);
        self.next = find(self.fields(), self.next, name.as_bytes()).ok_or_else(unknown)?;
        self.field(value)
    }

    fn end(self) -> Done {
        self.close()
    }
}

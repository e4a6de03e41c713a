//! The values of one of Parquet's columns, with the levels that place them in their items.

use braidway::source::Value;

use super::exact;
use super::fault::Fault;
use super::shape::{Leaf, Shape};

/// How much of a value a message shows.
const SHOWN: usize = 64;

#[derive(Debug, Default)]
pub(super) struct Values {
    /// For each value or null, how many of the parts on its path are there.
    pub(super) definitions: Vec<i16>,
    /// For each, the depth of the list that it continues. An item begins at each zero.
    pub(super) repetitions: Vec<i16>,
    /// For each value: an integer, the bits of an `f64`, or where its bytes end.
    pub(super) numbers: Vec<i64>,
    pub(super) bytes: Vec<u8>,
}

#[derive(Clone, Copy)]
pub(super) enum Scalar<'a> {
    Bool(bool),
    Integer(i128),
    Float(f64),
    Text(&'a str),
    Bytes(&'a [u8]),
}

impl Scalar<'_> {
    pub(super) fn noun(self) -> &'static str {
        match self {
            Self::Bool(_) => "a boolean",
            Self::Integer(_) => "an integer",
            Self::Float(_) => "a float",
            Self::Text(_) => "text",
            Self::Bytes(_) => "bytes",
        }
    }

    fn spelt(self) -> String {
        match self {
            Self::Bool(it) => it.to_string(),
            Self::Integer(it) => it.to_string(),
            Self::Float(it) => it.to_string(),
            Self::Text(it) => it.to_owned(),
            Self::Bytes(it) => Value::Bytes(it.to_vec()).to_string(),
        }
    }
}

impl Values {
    pub(super) fn clear(&mut self) {
        self.definitions.clear();
        self.repetitions.clear();
        self.numbers.clear();
        self.bytes.clear();
    }

    pub(super) fn place(&mut self, definition: i16, repetition: i16) {
        self.definitions.push(definition);
        self.repetitions.push(repetition);
    }

    /// Adds a value, if the column keeps all of it.
    pub(super) fn push(&mut self, leaf: Leaf, value: Scalar<'_>) -> Result<(), Fault> {
        use Scalar::{Bool, Bytes, Float, Integer, Text};
        let number = match (leaf, value) {
            (Leaf::Bool, Bool(truth)) => Ok(truth.into()),
            (Leaf::Signed(_) | Leaf::Unsigned(_), Integer(number)) => integer(leaf, number),
            (Leaf::Signed(_) | Leaf::Unsigned(_), Float(number)) => match number.fract() == 0.0 {
                true => integer(leaf, number as i128),
                false => Err("is no whole number".into()),
            },
            (Leaf::Float64, Float(number)) => Ok(number.to_bits() as i64),
            (Leaf::Float32, Float(it)) if f64::from(it as f32) == it || it.is_nan() => {
                Ok(it.to_bits() as i64)
            }
            (Leaf::Float64, Integer(number)) => match number.unsigned_abs() <= 1 << 53 {
                true => Ok((number as f64).to_bits() as i64),
                false => Err("has more digits than a float keeps".into()),
            },
            (Leaf::Decimal(scale), Text(text)) => self.decimal(text, scale),
            (Leaf::Decimal(scale), Integer(_) | Float(_)) => self.decimal(&value.spelt(), scale),
            (Leaf::Date, Text(text)) => exact::date(text),
            (Leaf::Time(unit), Text(text)) => exact::time(text, unit),
            (Leaf::DateTime(unit), Text(text)) => exact::date_time(text, unit, false),
            (Leaf::Timestamp(unit), Text(text)) => exact::date_time(text, unit, true),
            (Leaf::Uuid, Text(text)) => exact::uuid(text).map(|it| self.append(&it.to_be_bytes())),
            (Leaf::Bytes, Bytes(bytes)) => Ok(self.append(bytes)),
            (Leaf::Text | Leaf::AnyText, Text(text)) => Ok(self.append(text.as_bytes())),
            (Leaf::AnyText, _) => Ok(self.append(value.spelt().as_bytes())),
            _ => return Err(Fault::mismatch(value.noun(), &Shape::Leaf(leaf))),
        };
        self.numbers.push(number.map_err(|problem| {
            let shown = String::from_iter(value.spelt().chars().take(SHOWN));
            Fault::of_value(format_args!("{shown:?} {problem}"))
        })?);
        Ok(())
    }

    fn decimal(&mut self, text: &str, scale: u32) -> Result<i64, String> {
        exact::decimal(text, scale).map(|number| self.append(&number.to_be_bytes()))
    }

    fn append(&mut self, bytes: &[u8]) -> i64 {
        self.bytes.extend_from_slice(bytes);
        self.bytes.len() as i64
    }
}

/// Parquet stores the bits of an unsigned integer as those of a signed one.
fn integer(leaf: Leaf, number: i128) -> Result<i64, String> {
    let range = match leaf {
        Leaf::Signed(bits) => -(1 << (bits - 1))..1 << (bits - 1),
        Leaf::Unsigned(bits) => 0..1 << bits,
        _ => 0..0,
    };
    match range.contains(&number) {
        true => Ok(number as i64),
        false => Err("is outside the range of its column's integers".into()),
    }
}

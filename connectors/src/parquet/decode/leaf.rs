//! The physical values of one primitive column, for a block of rows.

use std::ops::Range;

use braidway::source::Value;
use parquet::column::reader::{ColumnReader, ColumnReaderImpl};
use parquet::data_type::{AsBytes, DataType, Int96};
use xxhash_rust::xxh3::xxh3_64;

use super::kind::{Kind, int96};
use crate::parquet::datum::{Datum, widen};
use crate::parquet::error::FileError;

/// What a value counts for in the size of a block, besides the bytes of a string.
const SLOT_BYTES: usize = 8;

/// It has a *slot* for each value, null or empty list. Without lists, that is one for each row.
pub(super) struct Leaf {
    values: Values,
    kind: Kind,
    /// The definition level of a slot that has a value.
    defined: i16,
    /// Each slot's definition level. It is empty if all have values.
    definitions: Vec<i16>,
    /// Each slot's repetition level, and the first slot of each row, if it is in a list.
    repetitions: Vec<i16>,
    starts: Vec<usize>,
}

/// One for each slot.
enum Values {
    Bool(Vec<bool>),
    Int32(Vec<i32>),
    Int64(Vec<i64>),
    Int96(Vec<Int96>),
    Float(Vec<f32>),
    Double(Vec<f64>),
    /// These are all in one buffer, with their bounds.
    Text(String, Vec<usize>),
    Bytes(Vec<u8>, Vec<usize>),
}

/// One read of a column.
pub(super) struct Request<'a> {
    pub(super) rows: usize,
    /// The most rows that are decoded before their size is checked.
    pub(super) step: usize,
    pub(super) kind: Kind,
    /// The definition level of a slot that has a value.
    pub(super) defined: i16,
    /// The size of the block so far, and the most that it may have.
    pub(super) size: &'a mut usize,
    pub(super) max_size: usize,
}

impl Request<'_> {
    fn grow(&mut self, bytes: usize) -> Result<(), FileError> {
        *self.size = self.size.saturating_add(bytes);
        match *self.size > self.max_size {
            true => Err(FileError::LargeRow(self.max_size)),
            false => Ok(()),
        }
    }
}

macro_rules! with_reader {
    ($any:expr, $reader:ident => $body:expr) => {
        match $any {
            ColumnReader::BoolColumnReader($reader) => $body,
            ColumnReader::Int32ColumnReader($reader) => $body,
            ColumnReader::Int64ColumnReader($reader) => $body,
            ColumnReader::Int96ColumnReader($reader) => $body,
            ColumnReader::FloatColumnReader($reader) => $body,
            ColumnReader::DoubleColumnReader($reader) => $body,
            ColumnReader::ByteArrayColumnReader($reader) => $body,
            ColumnReader::FixedLenByteArrayColumnReader($reader) => $body,
        }
    };
}

fn too_few() -> FileError {
    FileError::damaged("it has fewer rows than its row group")
}

pub(super) fn skip(
    reader: &mut ColumnReader,
    mut rows: usize,
    step: usize,
) -> Result<(), FileError> {
    while rows > 0 {
        match with_reader!(reader, reader => reader.skip_records(rows.min(step))?) {
            0 => return Err(too_few()),
            skipped => rows = rows.checked_sub(skipped).ok_or_else(too_few)?,
        }
    }
    Ok(())
}

/// Hashes a value with its place, as wyhash does: by folding their product. It is done for every value, and
/// takes one multiplication.
#[inline(always)]
fn mix(place: u64, bits: u64) -> u64 {
    let place = place.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let product = u128::from(place) * u128::from(bits ^ 0xe703_7ed1_a0b4_28db);
    product as u64 ^ (product >> 64) as u64
}

impl Leaf {
    pub(super) fn read(
        reader: &mut ColumnReader,
        request: &mut Request<'_>,
    ) -> Result<Self, FileError> {
        use ColumnReader as Of;
        let mut leaf = Self {
            values: Values::Bool(Vec::new()),
            kind: request.kind,
            defined: request.defined,
            definitions: Vec::new(),
            repetitions: Vec::new(),
            starts: Vec::new(),
        };
        leaf.values = match reader {
            Of::BoolColumnReader(it) => Values::Bool(leaf.fixed(it, request)?),
            Of::Int32ColumnReader(it) => Values::Int32(leaf.fixed(it, request)?),
            Of::Int64ColumnReader(it) => Values::Int64(leaf.fixed(it, request)?),
            Of::Int96ColumnReader(it) => Values::Int96(leaf.fixed(it, request)?),
            Of::FloatColumnReader(it) => Values::Float(leaf.fixed(it, request)?),
            Of::DoubleColumnReader(it) => Values::Double(leaf.fixed(it, request)?),
            Of::ByteArrayColumnReader(it) => leaf.strings(it, request)?,
            Of::FixedLenByteArrayColumnReader(it) => leaf.strings(it, request)?,
        };
        Ok(leaf)
    }

    /// Reads the levels, and gives the values that are not null.
    fn present<T: DataType>(
        &mut self,
        reader: &mut ColumnReaderImpl<T>,
        request: &mut Request<'_>,
    ) -> Result<Vec<T::T>, FileError> {
        let mut values = Vec::with_capacity(request.rows);
        let (mut rows, mut slots, mut size) = (0, 0, 0);
        while rows < request.rows {
            let (step, known) = (request.step.min(request.rows - rows), values.len());
            let levels = (Some(&mut self.definitions), Some(&mut self.repetitions));
            let read = reader.read_records(step, levels.0, levels.1, &mut values)?;
            (rows, slots) = (rows + read.0, slots + read.2);
            if read.0 == 0 || rows >= request.rows {
                break;
            }
            size += (values[known..].iter().map(|it: &T::T| it.as_bytes().len())).sum::<usize>();
            if size > request.max_size {
                return Err(FileError::LargeRow(request.max_size));
            }
        }
        request.grow(slots * SLOT_BYTES)?;
        if !self.repetitions.is_empty() {
            let starts = (0..slots).filter(|&slot| self.repetitions[slot] == 0);
            self.starts = starts.chain([slots]).collect();
        }
        let has_rows =
            self.starts.is_empty() || (self.starts.len(), self.starts[0]) == (rows + 1, 0);
        if rows != request.rows || !has_rows {
            return Err(too_few());
        } else if values.len() == slots {
            self.definitions = Vec::new();
        } else if (self.definitions.iter()).any(|it| !(0..=request.defined).contains(it)) {
            return Err(FileError::damaged("it has an impossible definition level"));
        }
        Ok(values)
    }

    fn fixed<T: DataType<T: Copy>>(
        &mut self,
        reader: &mut ColumnReaderImpl<T>,
        request: &mut Request<'_>,
    ) -> Result<Vec<T::T>, FileError> {
        let values = self.present(reader, request)?;
        Ok(self.spread(values, request.defined, |_| T::T::default()))
    }

    /// Copies the strings out of their pages, so that a block holds no more than it counts.
    fn strings<T: DataType>(
        &mut self,
        reader: &mut ColumnReaderImpl<T>,
        request: &mut Request<'_>,
    ) -> Result<Values, FileError> {
        let strings = self.present(reader, request)?;
        let size = strings.iter().map(|it| it.as_bytes().len()).sum();
        request.grow(size)?;
        let mut bytes = Vec::with_capacity(size);
        let ends = Vec::from_iter(strings.iter().map(|string| {
            bytes.extend_from_slice(string.as_bytes());
            bytes.len()
        }));
        let mut bounds = self.spread(ends, request.defined, |last| last.unwrap_or(0));
        bounds.insert(0, 0);
        Ok(match request.kind {
            Kind::Text | Kind::Json => match String::from_utf8(bytes) {
                Ok(text) => Values::Text(text, bounds),
                Err(error) => Values::Bytes(error.into_bytes(), bounds),
            },
            _ => Values::Bytes(bytes, bounds),
        })
    }

    /// Puts values in their slots. `fill` makes one for an empty slot from that of the slot before.
    fn spread<V: Copy>(
        &self,
        values: Vec<V>,
        defined: i16,
        fill: impl Fn(Option<V>) -> V,
    ) -> Vec<V> {
        if self.definitions.is_empty() {
            return values;
        }
        let (mut values, mut last) = (values.into_iter(), None);
        Vec::from_iter(self.definitions.iter().map(|&level| {
            let value = if level == defined {
                values.next()
            } else {
                None
            };
            *last.insert(value.unwrap_or_else(|| fill(last)))
        }))
    }

    pub(super) fn slots(&self, row: usize) -> Range<usize> {
        match self.starts.is_empty() {
            true => row..row + 1,
            false => self.starts[row]..self.starts[row + 1],
        }
    }

    #[inline]
    pub(super) fn definition(&self, slot: usize) -> i16 {
        self.definitions.get(slot).copied().unwrap_or(i16::MAX)
    }

    pub(super) fn repetition(&self, slot: usize) -> i16 {
        self.repetitions.get(slot).copied().unwrap_or(0)
    }

    /// The sum of the hashes of its slots. Its rows have the places from `first` on.
    pub(super) fn hash(&self, first: u64) -> u64 {
        let strings = |bytes: &[u8], bounds: &[usize]| {
            let strings = bounds.windows(2).map(|it| &bytes[it[0]..it[1]]);
            self.sum(first, strings.map(xxh3_64))
        };
        match &self.values {
            Values::Bool(values) => self.sum(first, values.iter().map(|&it| it.into())),
            Values::Int32(values) => self.sum(first, values.iter().map(|&it| it as u64)),
            Values::Int64(values) => self.sum(first, values.iter().map(|&it| it as u64)),
            Values::Int96(values) => {
                let words = values.iter().map(Int96::data);
                let bits =
                    |it: &[u32]| mix(1, it[2].into()) ^ (u64::from(it[1]) << 32 | u64::from(it[0]));
                self.sum(first, words.map(bits))
            }
            Values::Float(values) => self.sum(first, values.iter().map(|it| it.to_bits().into())),
            Values::Double(values) => self.sum(first, values.iter().map(|it| it.to_bits())),
            Values::Text(text, bounds) => strings(text.as_bytes(), bounds),
            Values::Bytes(bytes, bounds) => strings(bytes, bounds),
        }
    }

    /// `values` has 64 bits for each slot.
    #[inline]
    fn sum(&self, first: u64, mut values: impl Iterator<Item = u64>) -> u64 {
        let place = |row: usize| first.wrapping_add(row as u64);
        let with_level = |bits: u64, level: i16| match level < self.defined {
            true => mix(1, level as u64),
            false => bits,
        };
        if !self.starts.is_empty() {
            let rows = (0..self.starts.len() - 1).map(|row| {
                let slots = self.slots(row).zip(&mut values);
                slots.fold(place(row), |hash, (slot, bits)| {
                    let hash = mix(hash, self.repetition(slot) as u64);
                    mix(hash, with_level(bits, self.definition(slot)))
                })
            });
            rows.fold(0, u64::wrapping_add)
        } else if self.definitions.is_empty() {
            let rows = values.enumerate().map(|(row, bits)| mix(place(row), bits));
            rows.fold(0, u64::wrapping_add)
        } else {
            let rows = values.zip(&self.definitions).enumerate();
            rows.map(|(row, (bits, &level))| mix(place(row), with_level(bits, level)))
                .fold(0, u64::wrapping_add)
        }
    }

    /// The value of a slot, or null.
    #[inline(always)]
    pub(super) fn datum(&self, slot: usize) -> Datum {
        let kind = self.kind;
        if self.definition(slot) < self.defined {
            return Datum::NULL;
        }
        match &self.values {
            Values::Bool(values) => Datum::Scalar(Value::Bool(values[slot])),
            Values::Int32(values) => kind.integer(values[slot].into()),
            Values::Int64(values) => kind.integer(values[slot]),
            Values::Int96(values) => int96(&values[slot]),
            Values::Float(values) => Datum::Scalar(Value::Float(widen(values[slot]))),
            Values::Double(values) => Datum::Scalar(Value::Float(values[slot])),
            Values::Text(text, bounds) => {
                let range = bounds[slot]..bounds[slot + 1];
                // Two invalid strings may be valid once they are joined.
                match text.get(range.clone()) {
                    Some(text) => kind.text(text),
                    None => kind.bytes(&text.as_bytes()[range]),
                }
            }
            Values::Bytes(bytes, bounds) => kind.bytes(&bytes[bounds[slot]..bounds[slot + 1]]),
        }
    }
}

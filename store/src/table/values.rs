//! Cells kept one after another, with no allocation of their own.

use std::ops::Range;
use std::slice;

use super::{Cell, Cells, Form};

#[derive(Clone)]
pub(super) struct Values {
    pub(super) storable: Cells,
    values: Vec<Value>,
    text: String,
    bytes: Vec<u8>,
}

/// A [`Cell`] in 16 bytes. Contents are a length and a start in `text` or `bytes`.
#[derive(Clone, Copy)]
enum Value {
    Null,
    Bool(bool),
    Integer(i64),
    WideInteger(u32, usize),
    Real(f64),
    Text(Form, u32, usize),
    Bytes(u32, usize),
}

impl Values {
    pub(super) fn new(storable: Cells) -> Self {
        Self {
            storable,
            values: Vec::new(),
            text: String::new(),
            bytes: Vec::new(),
        }
    }

    /// Once inlined, it is only the code for one kind of cell.
    #[inline(always)]
    pub(super) fn push(&mut self, cell: Cell<'_>) -> Result<(), String> {
        on_database!(self.storable, Cells(storable) => storable.check(cell))?;
        let length = |of: &[u8]| u32::try_from(of.len()).or(Err("no database stores 4 GiB"));
        let value = match cell {
            Cell::Null => Value::Null,
            Cell::Bool(value) => Value::Bool(value),
            Cell::Integer(value) => Value::Integer(value),
            Cell::WideInteger(text) => {
                Value::WideInteger(length(text.as_bytes())?, self.keep(text))
            }
            Cell::Real(value) => Value::Real(value),
            Cell::Text(text, form) => Value::Text(form, length(text.as_bytes())?, self.keep(text)),
            Cell::Bytes(bytes) => {
                let value = Value::Bytes(length(bytes)?, self.bytes.len());
                self.bytes.extend_from_slice(bytes);
                value
            }
        };
        self.values.push(value);
        Ok(())
    }

    #[inline]
    pub(super) fn get(&self, index: usize) -> Cell<'_> {
        let cell = self.row(index..index + 1).next();
        cell.expect("the range has one cell")
    }

    pub(super) fn set(&mut self, index: usize, cell: Cell<'_>) -> Result<(), String> {
        self.push(cell)?;
        self.values.swap_remove(index);
        Ok(())
    }

    #[inline]
    fn keep(&mut self, text: &str) -> usize {
        let start = self.text.len();
        self.text.push_str(text);
        start
    }

    pub(super) fn reserve(&mut self, cells: usize) {
        self.values.reserve_exact(cells);
    }

    #[inline]
    pub(super) fn row(&self, range: Range<usize>) -> Row<'_> {
        Row {
            rest: self.values[range].iter(),
            of: self,
        }
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.values.len()
    }

    /// The contents of the cells cut off stay, unused, until the whole is dropped.
    pub(super) fn truncate(&mut self, len: usize) {
        self.values.truncate(len);
    }
}

/// The cells of one row.
#[derive(Clone)]
pub(crate) struct Row<'a> {
    rest: slice::Iter<'a, Value>,
    of: &'a Values,
}

impl<'a> Iterator for Row<'a> {
    type Item = Cell<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Cell<'a>> {
        let Values { text, bytes, .. } = self.of;
        let at = |length: u32, start: usize| start..start + length as usize;
        Some(match *self.rest.next()? {
            Value::Null => Cell::Null,
            Value::Bool(value) => Cell::Bool(value),
            Value::Integer(value) => Cell::Integer(value),
            Value::WideInteger(length, start) => Cell::WideInteger(&text[at(length, start)]),
            Value::Real(value) => Cell::Real(value),
            Value::Text(form, length, start) => Cell::Text(&text[at(length, start)], form),
            Value::Bytes(length, start) => Cell::Bytes(&bytes[at(length, start)]),
        })
    }

    #[inline]
    fn nth(&mut self, skipped: usize) -> Option<Cell<'a>> {
        self.rest = self.rest.as_slice().get(skipped..)?.iter();
        self.next()
    }
}

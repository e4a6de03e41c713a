//! Cells kept one after another, with no allocation of their own.

use std::ops::Range;

use super::Cell;

#[derive(Default)]
pub(super) struct Values {
    values: Vec<Value>,
    text: String,
    bytes: Vec<u8>,
}

/// A [`Cell`] whose contents are a range of `text` or `bytes`.
enum Value {
    Null,
    Bool(bool),
    Integer(i64),
    WideInteger(Range<usize>),
    Real(f64),
    Text(Range<usize>),
    Bytes(Range<usize>),
}

impl Values {
    #[inline]
    pub(super) fn push(&mut self, cell: Cell<'_>) {
        let value = match cell {
            Cell::Null => Value::Null,
            Cell::Bool(value) => Value::Bool(value),
            Cell::Integer(value) => Value::Integer(value),
            Cell::WideInteger(digits) => Value::WideInteger(self.keep(digits)),
            Cell::Real(value) => Value::Real(value),
            Cell::Text(text) => Value::Text(self.keep(text)),
            Cell::Bytes(bytes) => {
                let start = self.bytes.len();
                self.bytes.extend_from_slice(bytes);
                Value::Bytes(start..self.bytes.len())
            }
        };
        self.values.push(value);
    }

    #[inline]
    fn keep(&mut self, text: &str) -> Range<usize> {
        let start = self.text.len();
        self.text.push_str(text);
        start..self.text.len()
    }

    #[inline]
    pub(super) fn cells(&self, range: Range<usize>) -> impl Iterator<Item = Cell<'_>> + Send {
        self.values[range].iter().map(|value| match value {
            Value::Null => Cell::Null,
            Value::Bool(value) => Cell::Bool(*value),
            Value::Integer(value) => Cell::Integer(*value),
            Value::WideInteger(at) => Cell::WideInteger(&self.text[at.clone()]),
            Value::Real(value) => Cell::Real(*value),
            Value::Text(at) => Cell::Text(&self.text[at.clone()]),
            Value::Bytes(at) => Cell::Bytes(&self.bytes[at.clone()]),
        })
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

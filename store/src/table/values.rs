//! Cells kept one after another, with no allocation of their own.

use std::fmt::{self, Write};
use std::ops::Range;
use std::slice;

use super::cell::{Cell, Form};
use crate::dialect::Vendor;

#[derive(Clone)]
pub(super) struct Values {
    pub(super) vendor: Vendor,
    /// Whether they are those of [untyped rows](super::Rows::untyped).
    pub(super) is_untyped: bool,
    values: Vec<Value>,
    text: String,
    bytes: Vec<u8>,
}

/// A [`Cell`] in 9 bytes, since many chunks' rows wait in memory for their commit.
#[derive(Clone, Copy)]
enum Value {
    Absent,
    Null,
    Bool(bool),
    Integer([u8; 8]),
    WideInteger(Span),
    Real([u8; 8]),
    Text(Form, Span),
    Bytes(Span),
}

const _: () = assert!(size_of::<Value>() == 9);

/// Where some contents lie in `text` or `bytes`.
#[derive(Clone, Copy)]
#[repr(C, packed)]
struct Span {
    start: u32,
    end: u32,
}

impl Span {
    #[inline(always)]
    fn new(start: usize, length: usize) -> Result<Self, &'static str> {
        let end = u32::try_from(start + length).or(Err("it brings the rows to over 4 GiB"))?;
        let start = start as u32;
        Ok(Self { start, end })
    }

    #[inline(always)]
    fn range(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }
}

impl Values {
    pub(super) fn new(vendor: Vendor) -> Self {
        Self {
            vendor,
            is_untyped: false,
            values: Vec::new(),
            text: String::new(),
            bytes: Vec::new(),
        }
    }

    /// None yet, of the same kind of rows.
    pub(super) fn alike(&self) -> Self {
        Self {
            is_untyped: self.is_untyped,
            ..Self::new(self.vendor)
        }
    }

    /// Adds plain text that is written straight into its place, and returns that cell.
    pub(super) fn push_shown(&mut self, value: impl fmt::Display) -> Result<Cell<'_>, String> {
        let start = self.text.len();
        write!(self.text, "{value}").map_err(|error| error.to_string())?;
        let span = Span::new(start, self.text.len() - start)?;
        let cell = Cell::Text(&self.text[start..], Form::Plain);
        cell.check(self.vendor)?;
        self.values.push(Value::Text(Form::Plain, span));
        Ok(cell)
    }

    /// Once inlined, it is only the code for one kind of cell.
    #[inline(always)]
    pub(super) fn push(&mut self, cell: Cell<'_>) -> Result<(), String> {
        cell.check(self.vendor)?;
        let value = match cell {
            Cell::Absent => Value::Absent,
            Cell::Null => Value::Null,
            Cell::Bool(value) => Value::Bool(value),
            Cell::Integer(value) => Value::Integer(value.to_ne_bytes()),
            Cell::WideInteger(text) => Value::WideInteger(self.keep(text)?),
            Cell::Real(value) => Value::Real(value.to_ne_bytes()),
            Cell::Text(text, form) => Value::Text(form, self.keep(text)?),
            Cell::Bytes(bytes) => {
                let span = Span::new(self.bytes.len(), bytes.len())?;
                self.bytes.extend_from_slice(bytes);
                Value::Bytes(span)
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
        self.move_last(index);
        Ok(())
    }

    /// Puts the last cell in the place of an earlier one.
    pub(super) fn move_last(&mut self, index: usize) {
        self.values.swap_remove(index);
    }

    /// Adds absent cells, until there are `len` in all.
    pub(super) fn pad(&mut self, len: usize) {
        self.values.resize(len.max(self.len()), Value::Absent);
    }

    /// Adds `more` absent cells to each row of `width` among the first `cells`.
    pub(super) fn widen(&mut self, cells: usize, width: usize, more: usize) {
        let mut wider = Vec::with_capacity(self.len() + cells / width * more);
        for row in self.values[..cells].chunks(width) {
            wider.extend_from_slice(row);
            wider.resize(wider.len() + more, Value::Absent);
        }
        wider.extend_from_slice(&self.values[cells..]);
        self.values = wider;
    }

    #[inline]
    fn keep(&mut self, text: &str) -> Result<Span, &'static str> {
        let span = Span::new(self.text.len(), text.len())?;
        self.text.push_str(text);
        Ok(span)
    }

    /// The bytes of text, or of binary contents if those are more.
    #[inline]
    pub(super) fn contents(&self) -> usize {
        self.text.len().max(self.bytes.len())
    }

    /// Makes room for this many more cells, and for as much text as those so far suggest.
    pub(super) fn reserve(&mut self, cells: usize) {
        let likely = self.text.len().saturating_mul(cells) / self.values.len().max(1);
        self.text.reserve_exact((likely + likely / 8).min(1 << 20));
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
        Some(match *self.rest.next()? {
            Value::Absent => Cell::Absent,
            Value::Null => Cell::Null,
            Value::Bool(value) => Cell::Bool(value),
            Value::Integer(value) => Cell::Integer(i64::from_ne_bytes(value)),
            Value::WideInteger(span) => Cell::WideInteger(&text[span.range()]),
            Value::Real(value) => Cell::Real(f64::from_ne_bytes(value)),
            Value::Text(form, span) => Cell::Text(&text[span.range()], form),
            Value::Bytes(span) => Cell::Bytes(&bytes[span.range()]),
        })
    }

    #[inline]
    fn nth(&mut self, skipped: usize) -> Option<Cell<'a>> {
        self.rest = self.rest.as_slice().get(skipped..)?.iter();
        self.next()
    }
}

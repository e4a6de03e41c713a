//! A batch of records in three flat buffers, and the parsing of one of them.

use std::any::Any;
use std::borrow::Cow;
use std::fmt::Display;
use std::marker::PhantomData;
use std::ops::Range;
use std::string::FromUtf8Error;
use std::sync::Arc;
use std::{cell, slice};

use serde::de::{DeserializeOwned, DeserializeSeed, Deserializer, Error as _, MapAccess, Visitor};
use serde::forward_to_deserialize_any;

use super::cell::{Cell, ParseError};
use super::layout::{Binding, Layout, row_of};
use super::schema::RowShape;
use super::split::{
    Syntax, cell_at, is_blank, is_content, span, split, split_unquoted, unquote, unquoted_line,
};
use crate::BoxError;
use crate::source::Records;
use crate::source::escape::escape_invalid;
use crate::source::files::{Extent, NoRecord};
use crate::source::notation::{Kind, Reading, excerpt};
use crate::source::row::{self, Value};

/// Records as they are written in the file. `S` holds their text.
#[derive(Default)]
pub(super) struct RecordBuffer<S = Vec<u8>> {
    /// Line endings are kept, so that two records' stray bytes never join into valid UTF-8.
    text: S,
    /// Where each cell ends, counted from the start of its record. Most records have none here: their
    /// cells are found as they are parsed, which spares memory and the reader's one thread.
    ends: Vec<u32>,
    rows: Vec<Row>,
}

/// A batch's text, checked once. If it is not all UTF-8, each cell is checked as it is used.
pub(super) type Checked = Result<String, FromUtf8Error>;

struct Row {
    line: u64,
    text: Range<usize>,
    ends: Range<usize>,
}

impl<S> RecordBuffer<S> {
    pub(super) fn count(&self) -> usize {
        self.rows.len()
    }
}

impl RecordBuffer {
    /// Adds the record at the start of `text`, unless it is blank.
    pub(super) fn take(
        &mut self,
        text: &[u8],
        syntax: Syntax,
        ended: bool,
        line: u64,
    ) -> Result<Extent, NoRecord> {
        let (start, first) = (self.text.len(), self.ends.len());
        let plain = unquoted_line(text, syntax).filter(|_| is_content(text[0], syntax.delimiter));
        let outcome = plain.map_or_else(|| split(text, syntax, ended, &mut self.ends), Ok);
        match outcome {
            Ok(extent) if plain.is_some() || !is_blank(text, &self.ends[first..]) => {
                self.text.extend_from_slice(&text[..extent.next]);
                self.rows.push(Row {
                    line,
                    text: start..start + extent.len,
                    ends: first..self.ends.len(),
                });
            }
            _ => self.ends.truncate(first),
        }
        outcome
    }

    /// Parses a row that has these cells.
    pub(super) fn parse_texts<T: DeserializeOwned + 'static>(
        cells: &[String],
        layout: &Layout,
    ) -> Result<T, ParseError> {
        let (mut batch, row) = (Self::default(), row_of(cells, layout.syntax.delimiter));
        if row.is_empty() || batch.take(&row, layout.syntax, true, 0).is_err() || batch.count() == 0
        {
            return Err(ParseError::custom("the row is empty"));
        }
        batch.finish().parse(0, layout)
    }

    pub(super) fn bytes(&self) -> usize {
        self.text.len()
    }

    pub(super) fn finish(mut self) -> RecordBuffer<Checked> {
        // Many may wait for the stages, and growing has left up to half of each buffer empty.
        self.text.shrink_to_fit();
        self.ends.shrink_to_fit();
        RecordBuffer {
            text: String::from_utf8(self.text),
            ends: self.ends,
            rows: self.rows,
        }
    }
}

impl RecordBuffer<Checked> {
    #[inline]
    fn bytes(&self) -> &[u8] {
        self.text
            .as_ref()
            .map_or_else(FromUtf8Error::as_bytes, String::as_bytes)
    }

    pub(super) fn parse<T: DeserializeOwned + 'static>(
        &self,
        index: usize,
        layout: &Layout,
    ) -> Result<T, ParseError> {
        thread_local!(static ENDS: cell::Cell<Vec<u32>> = const { cell::Cell::new(Vec::new()) });
        let (row, mut found) = (&self.rows[index], ENDS.take());
        let mut ends = &self.ends[row.ends.clone()];
        if ends.is_empty() {
            found.clear();
            split_unquoted(
                &self.bytes()[row.text.clone()],
                layout.syntax.delimiter,
                &mut found,
            );
            ends = &found;
        }
        let item = self.parse_cells(row, ends, layout);
        ENDS.set(found);
        item
    }

    #[inline]
    fn parse_cells<T: DeserializeOwned + 'static>(
        &self,
        row: &Row,
        ends: &[u32],
        layout: &Layout,
    ) -> Result<T, ParseError> {
        let cells = Cells {
            batch: self,
            layout,
            start: row.text.start,
            ends,
            fields: layout.fields.iter(),
            column: 0,
            kind: Kind::Text,
            reading: None,
        };
        let record = &self.bytes()[row.text.clone()];
        if !layout.fits(record, ends) {
            return Err(cells.wrong_length());
        }
        // Joined files have this, and a struct of strings would take it for data.
        if layout.repeats_header(record, layout.takes_any_text) {
            return Err(ParseError::custom("the row repeats the header"));
        }
        let Some(shape) = &layout.shape else {
            return T::deserialize(cells);
        };
        let row: &mut dyn Any = &mut Some(cells.untyped(shape, record)?);
        let item = row.downcast_mut().and_then(Option::take);
        Ok(item.expect("only a `Csv<Row>` has a schema"))
    }
}

/// One record, as a map from fields to cells.
struct Cells<'a> {
    batch: &'a RecordBuffer<Checked>,
    layout: &'a Layout,
    start: usize,
    ends: &'a [u32],
    fields: slice::Iter<'a, Binding>,
    /// These are of the field whose key was given last.
    column: usize,
    kind: Kind,
    reading: Option<Reading>,
}

impl<'a> Cells<'a> {
    #[inline]
    fn untyped(mut self, shape: &RowShape, record: &[u8]) -> Result<row::Row, ParseError> {
        let (ends, dialect) = (self.ends, &self.layout.dialect);
        let has_text = |&&column: &&usize| !matches!(cell_at(record, ends, column), b"" | b"\"\"");
        if let Some(&column) = shape.unnamed.iter().find(has_text) {
            return Err(self.unnamed(column));
        }
        let mut values = Vec::with_capacity(shape.columns.len());
        let fields = self.layout.fields.iter().zip(&shape.columns);
        for (at, (field, column)) in fields.enumerate() {
            let cell = cell_at(record, ends, field.column);
            let quick = RowShape::read_plain(cell, column.column_type);
            values.push(match quick.filter(|_| !self.layout.has_numeric_null) {
                Some(value) => value,
                None if cell.is_empty() => Value::Null,
                None => {
                    self.column = field.column;
                    match self.text()? {
                        text if dialect.is_null(&text) => Value::Null,
                        text => {
                            (shape.read(at, text, self.reading_of(field), dialect.zone.as_ref()))
                                .map_err(|unfit| self.bad_cell(unfit))?
                        }
                    }
                }
            });
        }
        Ok(row::Row::new(shape.names.clone(), values))
    }

    /// The text of the cell at hand.
    #[inline(always)]
    fn text(&self) -> Result<Cow<'a, str>, ParseError> {
        let span = self.span(self.column);
        let written = match &self.batch.text {
            Ok(text) => &text[span],
            Err(mixed) => str::from_utf8(&mixed.as_bytes()[span])
                .map_err(|_| self.bad_cell("it is not UTF-8; save the file as UTF-8"))?,
        };
        unquote(written, self.layout.syntax).ok_or_else(|| {
            self.bad_cell("text follows the closing quote; write a quote inside quotes as \"\"")
        })
    }

    /// A time with no offset as one in UTC, if a zone is set.
    #[inline]
    fn in_zone(&self, text: &str) -> Result<Option<String>, ParseError> {
        let Some(zone) = &self.layout.dialect.zone else {
            return Ok(None);
        };
        let instant = zone
            .read(text, self.reading)
            .map_err(|it| self.bad_cell(it))?;
        Ok(instant.map(|it| it.to_string()))
    }

    /// The reading of a field's column, unless its cell needs none.
    #[inline]
    fn reading_of(&self, field: &Binding) -> Option<Reading> {
        let dialect = &self.layout.dialect;
        let is_typed = || dialect.is_typed(&self.batch.bytes()[self.span(field.column)]);
        field.reading.filter(|_| !(dialect.is_sheet && is_typed()))
    }

    #[inline]
    fn span(&self, column: usize) -> Range<usize> {
        let span = span(self.ends, column);
        self.start + span.start..self.start + span.end
    }

    fn excerpt(&self, column: usize) -> String {
        excerpt(&escape_invalid(
            self.batch.bytes()[self.span(column)].trim_ascii(),
        ))
    }

    #[cold]
    fn bad_cell(&self, problem: impl Display) -> ParseError {
        let name = excerpt(&self.layout.names[self.column]);
        let value = match self.excerpt(self.column) {
            value if value == "``" => "is empty".to_owned(),
            value => format!("has {value}"),
        };
        ParseError::custom(format_args!("column {name} {value}: {problem}"))
    }

    #[cold]
    fn unnamed(&self, column: usize) -> ParseError {
        ParseError::custom(format_args!(
            "column {} has {} and no name; name it in the header, or leave it out as {} with `ignore`",
            column + 1,
            self.excerpt(column),
            excerpt(&self.layout.names[column]),
        ))
    }

    #[cold]
    fn wrong_length(&self) -> ParseError {
        let (cells, columns) = (self.ends.len(), self.layout.columns.len());
        let expected = self.layout.trailing.map_or(columns, |it| it.cells(columns));
        let detail = match self.layout.columns.get(cells) {
            _ if expected != columns => format!(
                "the file's rows have {expected}, and only the header or only they end in a delimiter"
            ),
            Some(name) => format!("it ends before column {}", excerpt(name)),
            None => format!(
                "{} follows the last column; quote any cell that contains {:?}",
                self.excerpt(columns),
                char::from(self.layout.syntax.delimiter),
            ),
        };
        ParseError::custom(format_args!(
            "the header has {columns} cells and the row has {cells}: {detail}"
        ))
    }
}

impl<'de> Deserializer<'de> for Cells<'_> {
    type Error = ParseError;

    #[inline]
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ParseError> {
        visitor.visit_map(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, ParseError> {
        visitor.visit_newtype_struct(self)
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option
        unit unit_struct seq tuple tuple_struct map struct enum identifier ignored_any
    }
}

impl<'de> MapAccess<'de> for Cells<'_> {
    type Error = ParseError;

    #[inline]
    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, ParseError> {
        let Some(field) = self.fields.next() else {
            return Ok(None);
        };
        (self.column, self.kind, self.reading) = (field.column, field.kind, self.reading_of(field));
        seed.deserialize(field.key).map(Some)
    }

    #[inline]
    fn next_value_seed<V: DeserializeSeed<'de>>(
        &mut self,
        seed: V,
    ) -> Result<V::Value, ParseError> {
        let text = self.text()?;
        let mut cell = Cell {
            text: &text,
            nulls: &self.layout.dialect.nulls,
            reading: self.reading,
        };
        let (instant, respelt);
        if matches!(self.kind, Kind::Instant(_)) && !cell.is_null() {
            instant = self.in_zone(&text)?;
            cell.text = instant.as_deref().unwrap_or(cell.text);
        }
        if !self.kind.takes_as_written(cell.text, self.reading) && !cell.is_null() {
            let outcome = self.kind.respell(cell.text, self.reading);
            respelt = outcome.map_err(|unclear| self.bad_cell(unclear))?;
            cell.text = respelt.as_deref().unwrap_or(cell.text);
        }
        seed.deserialize(cell).map_err(|error| self.bad_cell(error))
    }
}

/// A batch of records from a [`Csv`](super::Csv).
pub(super) struct CsvRecords<T> {
    pub(super) batch: RecordBuffer<Checked>,
    pub(super) layout: Arc<Layout>,
    pub(super) item: PhantomData<fn() -> T>,
}

impl<T: DeserializeOwned + 'static> Records for CsvRecords<T> {
    type Item = T;

    fn count(&self) -> usize {
        self.batch.count()
    }

    fn size(&self) -> usize {
        self.batch.bytes().len()
    }

    fn parse(&self, index: usize) -> Result<T, BoxError> {
        Ok(self.batch.parse(index, &self.layout)?)
    }

    fn line(&self, index: usize) -> u64 {
        self.batch.rows[index].line
    }

    fn bytes(&self, index: usize) -> Cow<'_, [u8]> {
        Cow::Borrowed(&self.batch.bytes()[self.batch.rows[index].text.clone()])
    }

    fn header(&self) -> &[u8] {
        &self.layout.stored_header
    }
}

//! Inferring the columns of one file, from blocks of its rows in any order.

use std::collections::HashMap;

use memchr::memchr;
use parking_lot::Mutex;

use super::assign::numbered;
use super::error::HeaderError;
use super::findings::Findings;
use super::head::{Body, Head};
use super::layout::{Dialect, Layout};
use super::names::{fold, given_names};
use super::split::{cell_at, span, split, split_unquoted, unquote};
use super::survey::SurveyError;
use super::tally::Tally;
use super::{matching, sniff};
use crate::BoxError;
use crate::source::RawRecords;
use crate::source::files;
use crate::source::infer::{self, Classes, Found};
use crate::source::row::{Column, ColumnType, Schema};

/// The layout of a file whose own columns are all read as text, but for those that are ignored.
///
/// Its header is found again by its names, so that whatever would fail a load fails this.
pub(super) fn layout(head: Head<'_>, dialect: &Dialect) -> Result<(Layout, Body), HeaderError> {
    let names = given_names(&sniff::header(head, dialect)?);
    let mut places = HashMap::new();
    for (place, name) in names.iter().enumerate() {
        if let Some(earlier) = places.insert(name.to_lowercase(), place) {
            let [one, other] = [earlier, place].map(|it| numbered(&names, it));
            return Err(HeaderError::Repeated(one, other));
        }
    }
    let mut schema = Schema::new(names.iter().map(|it| Column::new(it, ColumnType::Text)));
    if let Some(given) = &dialect.schema {
        schema.ignored.clone_from(&given.ignored);
    }
    matching::layout(head, dialect, &schema)
}

pub(super) struct Census {
    layout: Layout,
    /// For each of its columns.
    tallies: Mutex<Vec<Tally>>,
}

impl Census {
    pub(super) fn new(layout: Layout) -> Self {
        let tallies = Mutex::new(layout.columns.iter().map(|_| Tally::new()).collect());
        Self { layout, tallies }
    }
}

impl files::Tally for Census {
    fn add(&self, records: &RawRecords, findings: &str) {
        let mut layout = self.layout.clone();
        layout.recall(&Findings::decode(findings).unwrap_or_default());
        let tallies = self.tallies.lock();
        let columns = layout.fields.iter().map(|field| field.column);
        let open = columns.filter(|&column| !tallies[column].is_text());
        let open = open.map(|column| (column, Tally::new())).collect();
        drop(tallies);

        let mut block = Block {
            layout,
            open,
            closed: Vec::new(),
            ends: Vec::new(),
        };
        for index in 0..records.count() {
            if !block.open.is_empty() {
                block.add(records.bytes(index), records.line(index));
            }
        }
        let mut tallies = self.tallies.lock();
        for (column, tally) in block.open.into_iter().chain(block.closed) {
            tallies[column].join(tally);
        }
    }
}

impl infer::Census for Census {
    /// Those that have neither a name nor a value are left out.
    fn columns(&self) -> Result<Vec<Found>, BoxError> {
        let (layout, tallies) = (&self.layout, self.tallies.lock());
        let comma = tallies.iter().find_map(Tally::decimal_comma);
        let mut uses = HashMap::<_, usize>::new();
        for name in &layout.names {
            *uses.entry(fold(name)).or_default() += 1;
        }
        let found = |(column, tally): (usize, &Tally)| {
            let name = &layout.names[column];
            let (classes, doubt) = tally.conclude(layout.telling_delimiter(), comma);
            let doubt = doubt.map(|(kind, doubt)| SurveyError::unclear(name, kind, doubt));
            (classes != Classes::NONE || !layout.columns[column].is_empty()).then(|| Found {
                name: name.clone(),
                classes,
                has_twin: uses[&fold(name)] > 1,
                doubt: doubt.map(|error| error.to_string()),
            })
        };
        Ok(tallies.iter().enumerate().filter_map(found).collect())
    }
}

/// The work on one block of rows.
struct Block {
    layout: Layout,
    /// The columns that may yet be other than text, and those that have become text in this block.
    open: Vec<(usize, Tally)>,
    closed: Vec<(usize, Tally)>,
    ends: Vec<u32>,
}

impl Block {
    #[inline]
    fn add(&mut self, record: &[u8], line: u64) {
        let (layout, ends) = (&self.layout, &mut self.ends);
        let (syntax, dialect) = (layout.syntax, &layout.dialect);
        let is_plain = !syntax.backslash && memchr(b'"', record).is_none();
        ends.clear();
        if is_plain {
            split_unquoted(record, syntax.delimiter, ends);
        } else {
            // It has been measured, so it splits.
            let _ = split(record, syntax, true, ends);
        }
        let is_near =
            ends.len() == layout.columns.len() || layout.trailing_in(record, ends).is_some();
        if !is_near || layout.repeats_header(record, true) {
            return;
        }
        let text = |column: usize| match column < ends.len() {
            true => unquote(str::from_utf8(&record[span(ends, column)]).ok()?, syntax),
            false => Some("".into()),
        };
        let is_utf8 = record.is_ascii() || str::from_utf8(record).is_ok();
        let is_sound = |column| {
            (is_utf8 && !cell_at(record, ends, column).starts_with(b"\"")) || text(column).is_some()
        };
        let counts = layout.fits(record, ends)
            && ((is_plain && is_utf8) || layout.fields.iter().all(|it| is_sound(it.column)));
        let (is_quick, mut has_closed) = (counts && !layout.has_numeric_null, false);
        for (column, tally) in &mut self.open {
            let cell = cell_at(record, ends, *column);
            if cell.is_empty() || (is_quick && tally.add_plain(cell)) {
                continue;
            }
            match text(*column).filter(|text| !text.is_empty()) {
                Some(_) if !counts && dialect.is_typed(cell) => {}
                Some(text) if dialect.is_typed(cell) && !dialect.is_null(&text) => {
                    tally.add_typed(&text)
                }
                Some(text) if counts => tally.add(&text, line, dialect),
                Some(text) if !dialect.is_null(&text) => tally.witness(&text, line, dialect),
                _ => {}
            }
            has_closed |= tally.is_text();
        }
        if has_closed {
            let closed = self.open.extract_if(.., |(_, tally)| tally.is_text());
            self.closed.extend(closed);
        }
    }
}

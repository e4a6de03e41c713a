//! What a listing learns from a file's rows, before any of them is read.
//!
//! It depends only on the text so far, and a listing always scans a file from its start. Every one of
//! the first rows is looked into, and after those only the rows that may bear on a column of numbers.
//! Any row may bear on a column of dates, but most of its cells need only a glance.

use std::borrow::Cow;

use memchr::{memchr, memchr_iter, memchr2};

use super::cell::excerpt;
use super::dates::may_need_order;
use super::evidence::{Doubt, Evidence, Example};
use super::findings::{Findings, Trailing};
use super::headings::Heading;
use super::layout::Layout;
use super::legibility::{Flaw, Legibility};
use super::names::fold;
use super::reading::Kind;
use super::split::{Syntax, span, split, unquote};

/// The rows that are all looked into, and that say whether the file has trailing delimiters.
const FIRST_ROWS: usize = 1000;

#[derive(Debug, thiserror::Error)]
pub(super) enum SurveyError {
    #[error(
        "line {0} is a second header, with other columns than the first or in another order; put \
         the lines from there on in a file of their own"
    )]
    SecondHeader(u64),
    #[error(
        "line {0} has a quote or a delimiter that a backslash seems to escape; set \
         `backslash_escapes` to true if it does, or to false to reject such rows"
    )]
    Backslash(u64),
    #[error("column {column} {doubt}; set {settings}")]
    Unclear {
        column: String,
        doubt: Box<Doubt>,
        settings: &'static str,
    },
    #[error("none of the first values of column {0} can be read, such as {1}: {2}")]
    Illegible(String, Example, Flaw),
}

pub(super) struct Survey {
    /// Each column of numbers whose reading is not set, and each such column of dates.
    numbers: Vec<(usize, Evidence)>,
    dates: Vec<(usize, Evidence)>,
    /// Each column of dates, until it has had one that can be read.
    unread: Vec<(usize, Legibility)>,
    rows: usize,
    /// How many of the first rows have the header's cells, and how many differ by a trailing delimiter.
    full: usize,
    longer: usize,
    shorter: usize,
    /// Whether any row may bear on a column of numbers, and whether one with a point may.
    is_open: bool,
    awaits_point: bool,
    ends: Vec<u32>,
}

impl Survey {
    pub(super) fn new(layout: &Layout) -> Self {
        let of =
            |is_wanted: fn(Kind) -> bool| layout.fields.iter().filter(move |it| is_wanted(it.kind));
        let unset = |is_wanted| {
            let fields = of(is_wanted).filter(|it| it.reading.is_none());
            Vec::from_iter(fields.map(|it| (it.column, Evidence::new(it.kind))))
        };
        Self {
            numbers: unset(Kind::is_number),
            dates: unset(Kind::is_date),
            unread: Vec::from_iter(
                of(Kind::is_date).map(|it| (it.column, Legibility::new(it.kind))),
            ),
            rows: 0,
            full: 0,
            longer: 0,
            shorter: 0,
            is_open: false,
            awaits_point: false,
            ends: Vec::new(),
        }
    }

    #[inline]
    pub(super) fn add(
        &mut self,
        layout: &Layout,
        row: &[u8],
        line: u64,
    ) -> Result<(), SurveyError> {
        match layout.headings.recognise(row, layout.syntax) {
            Some(Heading::Other) => return Err(SurveyError::SecondHeader(line)),
            Some(Heading::Same) => return Ok(()),
            None => {}
        }
        // In a plain row, every delimiter ends a cell.
        let is_plain = memchr2(b'"', b'\\', row).is_none();
        if !is_plain
            && layout.dialect.backslash.is_none()
            && memchr(b'\\', row).is_some()
            && self.needs_escapes(layout, row)
        {
            return Err(SurveyError::Backslash(line));
        }
        self.rows += 1;
        let is_news = self.rows <= FIRST_ROWS || self.may_learn_from(layout, row, is_plain);
        let may_tell = |&(column, _): &(usize, _)| {
            !is_plain || plain_cell(layout, row, column).is_some_and(may_need_order)
        };
        let has_dates = !self.unread.is_empty() || self.dates.iter().any(may_tell);
        if (is_news || has_dates) && self.find_cells(layout, row) {
            if is_news {
                self.look_at_numbers(layout, row, line);
            }
            self.look_at_dates(layout, row, line);
        }
        Ok(())
    }

    #[inline]
    fn may_learn_from(&self, layout: &Layout, row: &[u8], is_plain: bool) -> bool {
        let has_inner_comma = || match layout.syntax.delimiter {
            b',' if is_plain => false,
            b',' => memchr_iter(b',', row).count() >= layout.columns.len().min(self.cells(layout)),
            _ => memchr(b',', row).is_some(),
        };
        !self.numbers.is_empty()
            && (self.is_open
                || (self.awaits_point && memchr(b'.', row).is_some())
                || has_inner_comma())
    }

    /// Splits a row, and says whether it has a cell for each column.
    fn find_cells(&mut self, layout: &Layout, row: &[u8]) -> bool {
        self.ends.clear();
        // It has been measured, so it splits.
        let _ = split(row, layout.syntax, true, &mut self.ends);
        let count = match layout.trailing_in(row, &self.ends) {
            Some(Trailing::Rows) => &mut self.longer,
            Some(Trailing::Header) => &mut self.shorter,
            None if self.ends.len() == layout.columns.len() => &mut self.full,
            None => return false,
        };
        *count += usize::from(self.rows <= FIRST_ROWS);
        true
    }

    fn look_at_numbers(&mut self, layout: &Layout, row: &[u8], line: u64) {
        (self.is_open, self.awaits_point) = (false, false);
        for (column, evidence) in &mut self.numbers {
            let cell = row[span(&self.ends, *column)].trim_ascii();
            if evidence.glance(cell)
                && let Some(text) = value(layout, cell)
            {
                evidence.add(&text, line);
            }
            self.is_open |= evidence.is_open();
            self.awaits_point |= evidence.awaits_point(layout.syntax.delimiter);
        }
    }

    #[inline]
    fn look_at_dates(&mut self, layout: &Layout, row: &[u8], line: u64) {
        let cell = |column: usize| row[span(&self.ends, column)].trim_ascii();
        for (column, evidence) in &mut self.dates {
            if evidence.glance(cell(*column))
                && let Some(text) = value(layout, cell(*column))
            {
                evidence.add(&text, line);
            }
        }
        self.unread.retain_mut(|(column, legibility)| {
            if legibility.is_open()
                && let Some(text) = value(layout, cell(*column))
            {
                legibility.add(&text, line);
            }
            legibility.is_open() || legibility.fault().is_some()
        });
    }

    /// Whether a row is broken as it stands, and sound if its backslashes are escapes.
    fn needs_escapes(&mut self, layout: &Layout, row: &[u8]) -> bool {
        let mut is_sound = |backslash| {
            let (syntax, ends) = (
                Syntax {
                    backslash,
                    ..layout.syntax
                },
                &mut self.ends,
            );
            ends.clear();
            split(row, syntax, true, ends).is_ok()
                && (ends.len() == layout.columns.len() || layout.trailing_in(row, ends).is_some())
                && (0..ends.len()).all(|column| {
                    unquote(&String::from_utf8_lossy(&row[span(ends, column)]), syntax).is_some()
                })
        };
        let may_escape = |at: usize| {
            let next = row.get(at + 1);
            next.is_some_and(|&next| next == b'"' || next == layout.syntax.delimiter)
        };
        memchr_iter(b'\\', row).any(may_escape) && !is_sound(false) && is_sound(true)
    }

    /// The trailing delimiter that over nine in ten of the first rows have.
    #[inline]
    fn trailing(&self) -> Option<Trailing> {
        if self.longer > 9 * (self.full + self.shorter) {
            Some(Trailing::Rows)
        } else {
            (self.shorter > 9 * (self.full + self.longer)).then_some(Trailing::Header)
        }
    }

    /// The number of cells in a row.
    #[inline]
    fn cells(&self, layout: &Layout) -> usize {
        let columns = layout.columns.len();
        self.trailing().map_or(columns, |it| it.cells(columns))
    }

    /// Whether a later row could change the meaning of an earlier one.
    pub(super) fn is_in_doubt(&self, layout: &Layout) -> bool {
        let mut columns = self.numbers.iter().chain(&self.dates);
        (self.rows < FIRST_ROWS && self.longer + self.shorter > 0)
            || self
                .unread
                .iter()
                .any(|(_, it)| it.is_open() && it.fault().is_some())
            || columns.any(|(_, evidence)| evidence.is_in_doubt(layout.syntax.delimiter))
    }

    /// How the rows so far are to be read, given how those before them were.
    pub(super) fn conclude(
        &self,
        layout: &Layout,
        earlier: &Findings,
    ) -> Result<Findings, SurveyError> {
        for (column, legibility) in &self.unread {
            if let Some((example, flaw)) = legibility.fault().cloned() {
                let column = excerpt(&layout.columns[*column]);
                return Err(SurveyError::Illegible(column, example, flaw));
            }
        }
        let delimiter = layout.syntax.delimiter;
        let earlier = earlier.under(layout.dialect.delimiter);
        let surveyed = self
            .numbers
            .iter()
            .map(|(it, _)| fold(&layout.columns[*it]));
        let mut findings = Findings {
            delimiter: layout.dialect.columns.is_some().then_some(delimiter),
            backslash: layout.syntax.backslash,
            trailing: earlier.trailing.or(self.trailing()),
            surveyed: (delimiter != b',').then(|| surveyed.collect()),
            ..Findings::default()
        };
        let comma = self.numbers.iter().find_map(|(_, it)| it.decimal_comma());
        for field in &layout.fields {
            let name = &layout.columns[field.column];
            let unclear = |doubt| SurveyError::Unclear {
                column: excerpt(name),
                doubt: Box::new(doubt),
                settings: field.kind.settings(),
            };
            let mut columns = self.numbers.iter().chain(&self.dates);
            let reading = match columns.find(|(it, _)| *it == field.column) {
                Some((_, evidence)) => {
                    let earlier = earlier.readings.get(&fold(name)).copied();
                    evidence
                        .decide(delimiter, earlier, comma)
                        .map_err(unclear)?
                }
                None => field.reading,
            };
            findings.readings.extend(reading.map(|it| (fold(name), it)));
        }
        Ok(findings)
    }
}

/// One cell of a row that has no quote or escape, from the nearer end. In a row of the wrong length
/// it may be another.
#[inline]
fn plain_cell<'a>(layout: &Layout, row: &'a [u8], column: usize) -> Option<&'a [u8]> {
    let is_delimiter = |byte: &u8| *byte == layout.syntax.delimiter;
    let after = layout.columns.len() - 1 - column;
    if after < column && !layout.ends_unnamed() {
        let mut cells = row.rsplit(is_delimiter).map(<[u8]>::trim_ascii);
        // An empty last cell may follow a trailing delimiter.
        if let Some(last) = cells.next().filter(|last| !last.is_empty()) {
            return after
                .checked_sub(1)
                .map_or(Some(last), |more| cells.nth(more));
        }
    }
    row.split(is_delimiter).nth(column).map(<[u8]>::trim_ascii)
}

/// The text of a cell, unless it is null or broken.
fn value<'a>(layout: &Layout, cell: &'a [u8]) -> Option<Cow<'a, str>> {
    let text = unquote(str::from_utf8(cell).ok()?, layout.syntax)?;
    let is_null = text.is_empty() || layout.dialect.nulls.iter().any(|null| *null == text);
    (!is_null).then_some(text)
}

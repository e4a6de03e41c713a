//! What a listing learns from a file's rows, before any of them is read.
//!
//! It depends only on the text so far, and a listing always scans a file from its start. Every one of
//! the first rows is looked into, and after those only the rows that may bear on a column.

use memchr::{memchr, memchr_iter};

use super::cell::excerpt;
use super::evidence::{Doubt, Evidence};
use super::findings::{Findings, Trailing};
use super::headings::Heading;
use super::layout::Layout;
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
}

pub(super) struct Survey {
    /// Each column of numbers or dates whose reading is not set.
    columns: Vec<(usize, Evidence)>,
    rows: usize,
    /// How many of the first rows have the header's cells, and how many differ by a trailing delimiter.
    full: usize,
    longer: usize,
    shorter: usize,
    /// Whether any row may bear on a column, and whether one with a point may.
    is_open: bool,
    awaits_point: bool,
    ends: Vec<u32>,
}

impl Survey {
    pub(super) fn new(layout: &Layout) -> Self {
        let fields = layout.fields.iter();
        let unset = fields.filter(|it| it.kind != Kind::Text && it.reading.is_none());
        Self {
            columns: Vec::from_iter(unset.map(|it| (it.column, Evidence::new(it.kind)))),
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
        if layout.dialect.backslash.is_none()
            && memchr(b'\\', row).is_some()
            && self.needs_escapes(layout, row)
        {
            return Err(SurveyError::Backslash(line));
        }
        self.rows += 1;
        if self.rows <= FIRST_ROWS || self.may_learn_from(layout, row) {
            self.look_into(layout, row, line);
        }
        Ok(())
    }

    #[inline]
    fn may_learn_from(&self, layout: &Layout, row: &[u8]) -> bool {
        let has_inner_comma = || match layout.syntax.delimiter {
            b',' => memchr_iter(b',', row).count() >= layout.columns.len().min(self.cells(layout)),
            _ => memchr(b',', row).is_some(),
        };
        !self.columns.is_empty()
            && (self.is_open
                || (self.awaits_point && memchr(b'.', row).is_some())
                || has_inner_comma())
    }

    fn look_into(&mut self, layout: &Layout, row: &[u8], line: u64) {
        self.ends.clear();
        // It has been measured, so it splits.
        let _ = split(row, layout.syntax, true, &mut self.ends);
        let count = match layout.trailing_in(row, &self.ends) {
            Some(Trailing::Rows) => &mut self.longer,
            Some(Trailing::Header) => &mut self.shorter,
            None if self.ends.len() == layout.columns.len() => &mut self.full,
            None => return,
        };
        *count += usize::from(self.rows <= FIRST_ROWS);
        (self.is_open, self.awaits_point) = (false, false);
        for (column, evidence) in &mut self.columns {
            let cell = row[span(&self.ends, *column)].trim_ascii();
            if evidence.may_learn_from(cell)
                && let Ok(cell) = str::from_utf8(cell)
                && let Some(text) = unquote(cell, layout.syntax)
                && !text.is_empty()
                && !layout.dialect.nulls.iter().any(|null| *null == text)
            {
                evidence.add(&text, line);
            }
            self.is_open |= evidence.is_open();
            self.awaits_point |= evidence.awaits_point(layout.syntax.delimiter);
        }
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
        let mut columns = self.columns.iter();
        (self.rows < FIRST_ROWS && self.longer + self.shorter > 0)
            || columns.any(|(_, evidence)| evidence.is_in_doubt(layout.syntax.delimiter))
    }

    /// How the rows so far are to be read, given how those before them were.
    pub(super) fn conclude(
        &self,
        layout: &Layout,
        earlier: &Findings,
    ) -> Result<Findings, SurveyError> {
        let delimiter = layout.syntax.delimiter;
        let mut findings = Findings {
            delimiter: layout.dialect.columns.is_some().then_some(delimiter),
            backslash: layout.syntax.backslash,
            trailing: earlier.trailing.or(self.trailing()),
            ..Findings::default()
        };
        let comma = self.columns.iter().find_map(|(_, it)| it.decimal_comma());
        for field in &layout.fields {
            let name = &layout.columns[field.column];
            let unclear = |doubt| SurveyError::Unclear {
                column: excerpt(name),
                doubt: Box::new(doubt),
                settings: field.kind.settings(),
            };
            let reading = match self.columns.iter().find(|(it, _)| *it == field.column) {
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

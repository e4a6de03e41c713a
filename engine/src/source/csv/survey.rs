//! What a listing learns from a file's rows, before any of them is read.
//!
//! It depends only on the text so far, and a listing always scans a file from its start. Every one of
//! the first rows is looked into, and after those only the rows that may bear on a column of numbers.
//! Any row may bear on a column of dates, but most of its cells need only a glance.

use memchr::{memchr, memchr_iter, memchr2, memchr3, memrchr};

use super::evidence::{Doubt, Evidence};
use super::findings::{Findings, Trailing};
use super::headings::Heading;
use super::layout::{Binding, Layout};

use super::split::{Syntax, cell_at, span, split, unquote};
use super::unread::Unread;
use crate::source::notation::{Illegible, Kind, excerpt, may_need_order};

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
    #[error(transparent)]
    Illegible(#[from] Illegible),
}

impl SurveyError {
    pub(super) fn unclear(column: &str, kind: Kind, doubt: Doubt) -> Self {
        Self::Unclear {
            column: excerpt(column),
            doubt: Box::new(doubt),
            settings: kind.settings(),
        }
    }
}

pub(super) struct Survey {
    /// Each column of numbers whose reading is not set, and each such column of dates.
    numbers: Vec<(usize, Evidence)>,
    dates: Vec<(usize, Evidence)>,
    unread: Unread,
    rows: usize,
    /// How many of the first rows have the header's cells, and how many differ by a trailing delimiter.
    full: usize,
    longer: usize,
    shorter: usize,
    /// Whether any row may bear on a column of numbers, and whether one with a point may.
    is_open: bool,
    awaits_point: bool,
    /// Whether one with a point before three digits may. In an untyped row that is never rejected for
    /// being no integer.
    awaits_groups: bool,
    ends: Vec<u32>,
}

impl Survey {
    pub(super) fn new(layout: &Layout) -> Self {
        let of =
            |is_wanted: fn(Kind) -> bool| layout.fields.iter().filter(move |it| is_wanted(it.kind));
        let unset = |is_wanted| {
            let fields = of(is_wanted).filter(|it| it.reading.is_none());
            Vec::from_iter(
                fields.map(|it| (it.column, Evidence::new(it.kind, layout.shape.is_some()))),
            )
        };
        Self {
            numbers: unset(Kind::is_number),
            dates: unset(Kind::is_date),
            unread: Unread::new(layout),
            rows: 0,
            full: 0,
            longer: 0,
            shorter: 0,
            is_open: false,
            awaits_point: false,
            awaits_groups: false,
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
        // In a plain row, every delimiter ends a cell. Most have no point that matters either, and are
        // searched only once.
        let point = if self.awaits_point || self.awaits_groups {
            b'.'
        } else {
            b'"'
        };
        let marked = memchr3(b'"', b'\\', point, row).map(|at| &row[at..]);
        let is_plain = marked.is_none_or(|rest| memchr2(b'"', b'\\', rest).is_none());
        if !is_plain
            && layout.dialect.backslash.is_none()
            && memchr(b'\\', row).is_some()
            && self.needs_escapes(layout, row)
        {
            return Err(SurveyError::Backslash(line));
        }
        self.rows += 1;
        let is_news = self.rows <= FIRST_ROWS
            || marked.is_some_and(|rest| self.has_telling_point(rest))
            || self.may_learn_from(layout, row, is_plain);
        let may_tell = |&(column, _): &(usize, _)| {
            !is_plain || plain_cell(layout, row, column).is_some_and(may_need_order)
        };
        let has_dates = !self.unread.is_empty() || self.dates.iter().any(may_tell);
        if (is_news || has_dates) && self.find_cells(layout, row) {
            if is_news {
                self.look_at_numbers(layout, row, line);
            }
            self.look_at_dates(layout, row, line);
            let is_early = self.rows < FIRST_ROWS;
            (self.unread).add(layout, row, &self.ends, line, is_early);
        }
        Ok(())
    }

    #[inline]
    fn has_telling_point(&self, row: &[u8]) -> bool {
        let may_group = |at: usize| {
            let digits = row[at + 1..].iter().take(4);
            digits.take_while(|it| it.is_ascii_digit()).count() == 3
        };
        (self.awaits_point && memchr(b'.', row).is_some())
            || (self.awaits_groups && memchr_iter(b'.', row).any(may_group))
    }

    #[inline]
    fn may_learn_from(&self, layout: &Layout, row: &[u8], is_plain: bool) -> bool {
        let has_inner_comma = || match layout.syntax.delimiter {
            b',' if is_plain => false,
            b',' => memchr_iter(b',', row).count() >= layout.columns.len().min(self.cells(layout)),
            _ => memchr(b',', row).is_some(),
        };
        !self.numbers.is_empty() && (self.is_open || has_inner_comma())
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
        self.awaits_groups = false;
        for (column, evidence) in &mut self.numbers {
            let cell = cell_at(row, &self.ends, *column);
            if !layout.dialect.is_typed(cell)
                && evidence.glance(cell)
                && let Some(text) = layout.value(cell)
            {
                evidence.add(&text, line);
            }
            self.is_open |= evidence.is_open();
            self.awaits_point |= evidence.awaits_point(layout.telling_delimiter());
            self.awaits_groups |= layout.shape.is_some() && !evidence.has_point_proof();
        }
    }

    #[inline]
    fn look_at_dates(&mut self, layout: &Layout, row: &[u8], line: u64) {
        let cell = |column: usize| cell_at(row, &self.ends, column);
        for (column, evidence) in &mut self.dates {
            if evidence.glance(cell(*column))
                && let Some(text) = layout.value(cell(*column))
            {
                evidence.add(&text, line);
            }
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
        let mut columns = self.numbers.iter().chain(&self.dates);
        (self.rows < FIRST_ROWS && self.longer + self.shorter > 0)
            || self.unread.is_in_doubt()
            || columns.any(|(_, evidence)| evidence.is_in_doubt(layout.telling_delimiter()))
    }

    /// How the rows so far are to be read, given how those before them were.
    pub(super) fn conclude(
        &self,
        layout: &Layout,
        earlier: &Findings,
    ) -> Result<Findings, SurveyError> {
        self.unread.check(layout)?;
        let delimiter = layout.telling_delimiter();
        let earlier = earlier.under(layout.dialect.delimiter);
        let keys = layout.keys();
        let fields = layout.fields.iter().zip(keys);
        let is_surveyed = |field: &Binding| self.numbers.iter().any(|(it, _)| *it == field.column);
        let surveyed = (fields.clone()).filter_map(|(it, key)| is_surveyed(it).then_some(key));
        let is_unshown =
            layout.dialect.columns.is_some() || layout.shape.as_ref().is_some_and(|it| it.is_lone);
        let mut findings = Findings {
            delimiter: is_unshown.then_some(layout.syntax.delimiter),
            backslash: layout.syntax.backslash,
            sheet: layout.dialect.is_sheet,
            trailing: earlier.trailing.or(self.trailing()),
            surveyed: (delimiter != b',').then(|| surveyed.collect()),
            ..Findings::default()
        };
        let comma = self.numbers.iter().find_map(|(_, it)| it.decimal_comma());
        for (field, key) in fields {
            let unclear =
                |doubt| SurveyError::unclear(&layout.names[field.column], field.kind, doubt);
            let mut columns = self.numbers.iter().chain(&self.dates);
            let reading = match columns.find(|(it, _)| *it == field.column) {
                Some((_, evidence)) => {
                    let earlier = earlier.readings.get(&key).copied();
                    evidence
                        .decide(delimiter, earlier, comma)
                        .map_err(unclear)?
                }
                None => field.reading,
            };
            findings.readings.extend(reading.map(|it| (key, it)));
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
        let at = memrchr(layout.syntax.delimiter, row)?;
        let last = row[at + 1..].trim_ascii();
        // An empty last cell may follow a trailing delimiter.
        if !last.is_empty() {
            let earlier = |more| {
                row[..at]
                    .rsplit(is_delimiter)
                    .nth(more)
                    .map(<[u8]>::trim_ascii)
            };
            return after.checked_sub(1).map_or(Some(last), earlier);
        }
    }
    row.split(is_delimiter).nth(column).map(<[u8]>::trim_ascii)
}

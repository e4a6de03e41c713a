//! The rows below one header, as a listing scans them and as a reader takes them.

use std::cmp::Reverse;
use std::marker::PhantomData;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::findings::{Findings, Trailing};
use super::head::{DELIMITERS, HEAD_BYTES};
use super::layout::Layout;
use super::names::fold;
use super::records::{CsvRecords, RecordBuffer};
use super::split::{Syntax, is_blank, is_content, measure, span, split, unquote};
use super::survey::Survey;
use crate::BoxError;
use crate::source::files::{
    Extent, FileError, FilePosition, Grammar, Mark, NoRecord, Parser, Text,
};
use crate::source::{Batch, ChunkLimits};

pub(super) struct Rows {
    layout: Arc<Layout>,
    survey: Survey,
    /// A hash of each column's name. It is filled when first needed.
    names: Vec<u64>,
    /// The ends of the cells of the record at hand.
    ends: Vec<u32>,
}

impl Rows {
    pub(super) fn new(layout: Layout) -> Self {
        Self {
            survey: Survey::new(&layout),
            layout: Arc::new(layout),
            names: Vec::new(),
            ends: Vec::new(),
        }
    }

    fn find_cells(&mut self, record: &[u8]) {
        self.ends.clear();
        // It has been measured, so it splits.
        let _ = split(record, self.layout.syntax, true, &mut self.ends);
    }
}

impl Grammar for Rows {
    fn measure(&mut self, text: &[u8], ended: bool) -> Result<Extent, NoRecord> {
        measure(text, self.layout.syntax, ended, &mut self.ends)
    }

    fn is_blank(&mut self, record: &[u8]) -> bool {
        let delimiter = self.layout.syntax.delimiter;
        if record.iter().any(|&byte| is_content(byte, delimiter)) {
            return false;
        }
        self.find_cells(record);
        is_blank(record, &self.ends)
    }

    /// A sum over the cells that have text, each hashed with the name of its column.
    fn identify(&mut self, record: &[u8]) -> u64 {
        if self.names.is_empty() {
            let names = self.layout.columns.iter();
            self.names = names.map(|name| xxh3_64(fold(name).as_bytes())).collect();
        }
        self.find_cells(record);
        let hash = |column: usize| {
            let name = self.names.get(column).copied().unwrap_or_default();
            let hash = |text: &[u8]| {
                if text.is_empty() {
                    0
                } else {
                    xxh3_64_with_seed(text, name)
                }
            };
            let cell = record[span(&self.ends, column)].trim_ascii();
            let syntax = self.layout.syntax;
            let quoted = (cell.starts_with(b"\"") || syntax.backslash)
                .then(|| unquote(str::from_utf8(cell).ok()?, syntax));
            match quoted.flatten() {
                Some(text) if text.contains('\r') => hash(
                    text.replace("\r\n", "\n")
                        .replace('\r', "\n")
                        .as_bytes()
                        .trim_ascii(),
                ),
                Some(text) => hash(text.as_bytes().trim_ascii()),
                None => hash(cell),
            }
        };
        (0..self.ends.len()).map(hash).fold(0, u64::wrapping_add)
    }

    fn survey(&mut self, record: &[u8], line: u64) -> Result<(), FileError> {
        self.survey.add(&self.layout, record, line).map_err(refusal)
    }

    fn is_in_doubt(&self) -> bool {
        self.survey.is_in_doubt(&self.layout)
    }

    fn conclude(&self, earlier: &str) -> Result<String, FileError> {
        let earlier = Findings::decode(earlier).map_err(refusal)?;
        let findings = self.survey.conclude(&self.layout, &earlier);
        Ok(findings.map_err(refusal)?.encode())
    }
}

pub(super) fn refusal(error: impl Into<BoxError>) -> FileError {
    FileError::Format(error.into())
}

impl<T: DeserializeOwned + 'static> Parser<T> for Rows {
    fn recall(&mut self, findings: &str) -> Result<(), FileError> {
        let findings = Findings::decode(findings).map_err(refusal)?;
        Arc::make_mut(&mut self.layout).recall(&findings);
        Ok(())
    }

    fn batch(
        &self,
        text: &mut Text,
        limits: ChunkLimits,
        position: &dyn Fn(Mark) -> FilePosition,
    ) -> Result<Batch<T, FilePosition>, FileError> {
        let (mut batch, syntax) = (RecordBuffer::default(), self.layout.syntax);
        while limits.has_room(batch.count(), batch.bytes()) {
            let line = text.line();
            match text.peek(|window, ended| batch.take(window, syntax, ended, line))? {
                Some(extent) => text.consume(extent.next, extent.lines),
                None => break,
            }
        }
        let records = CsvRecords {
            batch: batch.finish(),
            layout: self.layout.clone(),
            item: PhantomData,
        };
        Ok(Batch::of(records, position(text.mark())))
    }
}

/// The header of a mended file, as a reject stores it, and the records after it. They are to be read as
/// those under `stored` were, but the delimiter is whichever gives the new header the most cells.
pub(in crate::source) fn mended_records(
    text: &mut Text,
    stored: &[u8],
) -> Result<(Vec<u8>, Vec<Vec<u8>>), FileError> {
    let (_, mut findings) = Findings::detach(stored);
    text.fill(HEAD_BYTES)?;
    let syntax = |delimiter| Syntax {
        delimiter,
        backslash: findings.backslash,
    };
    let cells = |&syntax: &Syntax| {
        let mut ends = Vec::new();
        let header = split(text.window().trim_ascii_start(), syntax, true, &mut ends);
        Reverse(header.map_or(0, |_| ends.len()))
    };
    let best = DELIMITERS.map(syntax).into_iter().min_by_key(cells);
    let (syntax, mut ends) = (best.unwrap_or(syntax(b',')), Vec::new());
    let (mut records, mut widths) = (Vec::new(), Vec::new());
    while let Some(extent) = text.peek(|window, ended| {
        ends.clear();
        split(window, syntax, ended, &mut ends)
    })? {
        if !is_blank(text.window(), &ends) {
            records.push(text.window()[..extent.len].to_vec());
            widths.push(ends.len());
        }
        text.consume(extent.next, extent.lines);
    }
    if records.is_empty() {
        return Err(refusal(
            "the file is empty; keep the header that it was exported with",
        ));
    }
    // Its header shows its delimiter.
    findings.delimiter = None;
    // A spreadsheet gives all lines one width.
    let is_kept = |trailing: &Trailing| widths.contains(&trailing.cells(widths[0]));
    findings.trailing = findings.trailing.filter(is_kept);
    Ok((findings.attach(&records.remove(0)), records))
}

//! The rows below one header, as a listing scans them and as a reader takes them.

use std::cmp::Reverse;
use std::marker::PhantomData;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::header::{DELIMITERS, HEAD_BYTES};
use super::names::fold;
use super::records::{CsvRecords, Layout, RecordBuffer};
use super::split::{is_blank, is_content, measure, span, split, unquote};
use crate::source::files::{
    Extent, FileError, FilePosition, Grammar, Mark, NoRecord, Parser, Text,
};
use crate::source::{Batch, ChunkLimits};

pub(super) struct Rows {
    layout: Arc<Layout>,
    /// A hash of each column's name. It is filled when first needed.
    names: Vec<u64>,
    /// The ends of the cells of the record at hand.
    ends: Vec<u32>,
}

impl Rows {
    pub(super) fn new(layout: Layout) -> Self {
        Self {
            layout: Arc::new(layout),
            names: Vec::new(),
            ends: Vec::new(),
        }
    }

    fn find_cells(&mut self, record: &[u8]) {
        self.ends.clear();
        // It has been measured, so it splits.
        let _ = split(record, self.layout.delimiter, true, &mut self.ends);
    }
}

impl Grammar for Rows {
    fn measure(&mut self, text: &[u8], ended: bool) -> Result<Extent, NoRecord> {
        measure(text, self.layout.delimiter, ended, &mut self.ends)
    }

    fn is_blank(&mut self, record: &[u8]) -> bool {
        let delimiter = self.layout.delimiter;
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
            let quoted = cell
                .starts_with(b"\"")
                .then(|| str::from_utf8(cell).ok().and_then(unquote));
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
}

impl<T: DeserializeOwned + 'static> Parser<T> for Rows {
    fn batch(
        &self,
        text: &mut Text,
        limits: ChunkLimits,
        position: &dyn Fn(Mark) -> FilePosition,
    ) -> Result<Batch<T, FilePosition>, FileError> {
        let (mut batch, delimiter) = (RecordBuffer::default(), self.layout.delimiter);
        while limits.has_room(batch.count(), batch.bytes()) {
            let line = text.line();
            match text.peek(|window, ended| batch.take(window, delimiter, ended, line))? {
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

/// The first record of a text that is not blank, and those after it. The delimiter is whichever gives
/// that header the most cells.
pub(in crate::source) fn mended_records(
    text: &mut Text,
) -> Result<(Vec<u8>, Vec<Vec<u8>>), FileError> {
    text.fill(HEAD_BYTES)?;
    let cells = |delimiter| {
        let mut ends = Vec::new();
        let header = split(text.window().trim_ascii_start(), delimiter, true, &mut ends);
        Reverse(header.map_or(0, |_| ends.len()))
    };
    let delimiter = DELIMITERS
        .into_iter()
        .min_by_key(|&delimiter| cells(delimiter));
    let (delimiter, mut ends) = (delimiter.unwrap_or(b','), Vec::new());
    let mut records = Vec::new();
    while let Some(extent) = text.peek(|window, ended| {
        ends.clear();
        split(window, delimiter, ended, &mut ends)
    })? {
        if !is_blank(text.window(), &ends) {
            records.push(text.window()[..extent.len].to_vec());
        }
        text.consume(extent.next, extent.lines);
    }
    if records.is_empty() {
        return Err(FileError::Format(
            "the file is empty; keep the header that it was exported with".into(),
        ));
    }
    Ok((records.remove(0), records))
}

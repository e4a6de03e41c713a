//! A sample of the rows that have been loaded, by which a corrected copy of their file is known.
//!
//! A row's hash does not depend on the order of its columns, their encoding or the width of their types.
//! Rows that are equal in the columns that are used count as repeated: an export may make up the others.

use std::collections::{BTreeMap, HashSet};
use std::fmt::Write;
use std::sync::Arc;

use braidway::source::blocking;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::datum::Datum;
use super::decode::{Block, Limits};
use super::error::FileError;
use super::input::File;
use super::item::comparable;

/// The most rows of a file that are sampled, besides the first and last of each row group.
const SAMPLED_ROWS: u64 = 1024;
const DIGITS: usize = 16;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Sample {
    /// One for each set of columns that has been read.
    parts: Vec<Part>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Part {
    /// The [labels](label) of its columns, in ascending order.
    columns: Vec<u32>,
    /// The hashes, in hexadecimal.
    rows: String,
}

impl Part {
    fn push(&mut self, hash: u64) {
        let _ = write!(self.rows, "{hash:0DIGITS$x}");
    }

    fn hashes(&self) -> impl Iterator<Item = u64> {
        let hash = |digits| u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok();
        self.rows.as_bytes().chunks(DIGITS).filter_map(hash)
    }
}

/// Stands for a column's name, however that is spelt.
fn label(file: &File, column: usize) -> u32 {
    let name = file.footer.columns[column].name.chars();
    let letters = name.filter(|it| it.is_alphanumeric());
    xxh3_64(String::from_iter(letters.flat_map(char::to_lowercase)).as_bytes()) as u32
}

/// A null has 0.
fn cell(block: &Block, (column, &label): (usize, &u32), row: usize) -> u64 {
    match block.datum(column, row) {
        datum if datum == Datum::NULL => 0,
        datum => xxh3_64_with_seed(&comparable(datum), label.into()),
    }
}

fn hash(block: &Block, labels: &[u32], row: usize) -> u64 {
    let cells = labels.iter().enumerate().map(|it| cell(block, it, row));
    cells.fold(0, u64::wrapping_add)
}

/// Takes the sample of one row group.
pub(super) struct Sampler {
    file: File,
    group: usize,
    labels: Vec<u32>,
}

impl Sampler {
    pub(super) fn new(file: &File, group: usize, used: &[usize]) -> Self {
        Self {
            file: file.clone(),
            group,
            labels: Vec::from_iter(used.iter().map(|&column| label(file, column))),
        }
    }

    /// The sampled rows of a block that begins at this row of the group.
    fn rows(&self, block: &Block, first: u64) -> impl Iterator<Item = usize> + use<> {
        let stride = self.file.footer.rows().div_ceil(SAMPLED_ROWS).max(1);
        let (last, end) = (
            self.file.footer.rows_in(self.group) - 1,
            first + block.rows as u64,
        );
        let even = (first.next_multiple_of(stride)..end).step_by(stride as usize);
        let last = Some(last).filter(|it| (first..end).contains(it) && !it.is_multiple_of(stride));
        even.chain(last).map(move |row| (row - first) as usize)
    }

    /// Adds to the sample from a block of the used columns, which begins at row `first` of the group.
    pub(super) fn add(&self, sample: &mut Sample, block: &Block, first: u64) {
        let mut columns = self.labels.clone();
        columns.sort_unstable();
        let known = sample.parts.iter().position(|it| it.columns == columns);
        let at = known.unwrap_or_else(|| {
            let rows = String::new();
            sample.parts.push(Part { columns, rows });
            sample.parts.len() - 1
        });
        for row in self.rows(block, first) {
            sample.parts[at].push(hash(block, &self.labels, row));
        }
    }
}

/// Why a file may have rows of one of the samples, if it may.
pub(super) async fn find_repeat(
    file: &File,
    samples: &[&Sample],
    limits: Limits,
) -> Result<Option<FileError>, FileError> {
    let mut by_columns = BTreeMap::<_, HashSet<_>>::new();
    let parts = samples.iter().flat_map(|sample| &sample.parts);
    for part in parts.filter(|part| !part.rows.is_empty()) {
        let hashes = by_columns.entry(part.columns.clone()).or_default();
        hashes.extend(part.hashes());
    }
    let own = Vec::from_iter((0..file.footer.columns.len()).map(|column| label(file, column)));
    // A file without rows repeats none, whatever its columns.
    for (labels, hashes) in by_columns.into_iter().filter(|_| file.footer.rows() > 0) {
        let mut free = Vec::from_iter(own.iter().map(Some));
        let take = |label| {
            let column = free.iter().position(|it| *it == Some(label))?;
            free[column].take().map(|_| column)
        };
        let Some(columns) = Option::<Vec<_>>::from_iter(labels.iter().map(take)) else {
            return Ok(Some(FileError::OtherColumns));
        };
        let (known, mut before) = (Arc::new((columns, labels, hashes)), 0);
        for group in file.groups() {
            let rows = 0..file.footer.rows_in(group);
            let (own, known, count) = (file.clone(), known.clone(), rows.end);
            let found = blocking(move || {
                let ((columns, labels, hashes), mut found) = (&*known, None);
                own.scan((group, columns), rows, limits, |block, first| {
                    let is_known = |&row: &usize| hashes.contains(&hash(block, labels, row));
                    found = (0..block.rows).find(is_known).map(|row| first + row as u64);
                    found.is_none()
                })?;
                Ok::<_, FileError>(found)
            });
            if let Some(row) = found.await? {
                return Ok(Some(FileError::Overlaps(before + row + 1)));
            }
            before += count;
        }
    }
    Ok(None)
}

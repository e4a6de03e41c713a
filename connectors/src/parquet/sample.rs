//! A sample of the rows that have been loaded, by which a corrected copy of their file is known.
//!
//! A row's hash does not depend on the order of its columns, their encoding or the width of their types.
//!
//! Rows that are equal in the columns that are used need not be one row. If a row group itself has such
//! *twins*, its sample also has the *keys* that tell them apart: unused columns of integers without a
//! repeated value. A later file that shares no value of any key has other rows. In every other case equal
//! rows count as repeated, since an export may make up a time or a UUID for each row. If it numbers its
//! rows, it uses the same numbers again.

use std::collections::{BTreeMap, HashSet};
use std::fmt::Write;
use std::sync::Arc;

use braidway::source::{ColumnType, blocking};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::datum::Datum;
use super::decode::{Block, Limits};
use super::error::FileError;
use super::input::File;
use super::item::comparable;

/// The most rows of a file that are sampled, besides the first and last of each row group.
const SAMPLED_ROWS: u64 = 1024;
/// Twins and keys are looked for in the first rows of a row group, and keys in its first columns of integers.
const FIRST_ROWS: u64 = 2048;
const KEY_COLUMNS: usize = 16;
const DIGITS: usize = 16;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Sample {
    /// One for each set of columns that has been read.
    parts: Vec<Part>,
    /// One for each key.
    keys: Vec<Part>,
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
    /// The unused columns that may be keys.
    others: Vec<usize>,
    /// The hashes of the first rows that have been read, until two are equal.
    first: HashSet<u64>,
    has_twins: bool,
}

impl Sampler {
    pub(super) fn new(file: &File, group: usize, used: &[usize]) -> Self {
        let columns = &file.footer.columns;
        let others = (0..columns.len()).filter(|it| {
            !used.contains(it) && columns[*it].column_type() == Some(ColumnType::Integer)
        });
        Self {
            file: file.clone(),
            group,
            labels: Vec::from_iter(used.iter().map(|&column| label(file, column))),
            others: others.take(KEY_COLUMNS).collect(),
            first: HashSet::new(),
            has_twins: false,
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

    /// Adds to the sample from a block of the used columns. It blocks.
    pub(super) fn add(
        &mut self,
        sample: &mut Sample,
        (block, first): (&Block, u64),
        limits: Limits,
    ) -> Result<(), FileError> {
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
        if !self.others.is_empty() && !self.has_twins {
            let mut rows = (0..block.rows).take(FIRST_ROWS as usize - self.first.len());
            self.has_twins = rows.any(|row| !self.first.insert(hash(block, &self.labels, row)));
        }
        if self.has_twins && first + block.rows as u64 == self.file.footer.rows_in(self.group) {
            sample.keys = match self.keys(limits) {
                Err(error @ FileError::Storage(_)) => return Err(error),
                // The items do not need these columns.
                keys => keys.unwrap_or_default(),
            };
        }
        Ok(())
    }

    fn keys(&self, limits: Limits) -> Result<Vec<Part>, FileError> {
        let (file, rows) = (&self.file, self.file.footer.rows_in(self.group));
        let labels = |columns: &[usize]| Vec::from_iter(columns.iter().map(|&it| label(file, it)));
        let (others, first) = (labels(&self.others), rows.min(FIRST_ROWS));
        let mut values = vec![HashSet::new(); others.len()];
        file.scan((self.group, &self.others), 0..first, limits, |block, _| {
            for (column, values) in others.iter().enumerate().zip(&mut values) {
                values.extend((0..block.rows).map(|row| cell(block, column, row)));
            }
            true
        })?;
        let keys = (self.others.iter().zip(values))
            .filter(|(_, values)| values.len() as u64 == first && !values.contains(&0));
        let keys = Vec::from_iter(keys.map(|(&column, _)| column));
        let (labels, mut parts) = (labels(&keys), vec![Part::default(); keys.len()]);
        if !keys.is_empty() {
            file.scan((self.group, &keys), 0..rows, limits, |block, first| {
                for (column, part) in labels.iter().enumerate().zip(&mut parts) {
                    part.columns = vec![*column.1];
                    (self.rows(block, first)).for_each(|row| part.push(cell(block, column, row)));
                }
                true
            })?;
        }
        Ok(parts)
    }
}

/// Why a file may have rows of one of the samples, if it may.
pub(super) async fn find_repeat(
    file: &File,
    samples: &[&Sample],
    limits: Limits,
) -> Result<Option<FileError>, FileError> {
    let keys = samples.iter().flat_map(|sample| &sample.keys);
    let has_new_keys = search(file, keys.collect(), limits).await?.is_none();
    let rest = samples
        .iter()
        .filter(|it| !has_new_keys || it.keys.is_empty());
    search(file, rest.flat_map(|it| &it.parts).collect(), limits).await
}

async fn search(
    file: &File,
    parts: Vec<&Part>,
    limits: Limits,
) -> Result<Option<FileError>, FileError> {
    let mut by_columns = BTreeMap::<_, HashSet<_>>::new();
    for part in parts.into_iter().filter(|part| !part.rows.is_empty()) {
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

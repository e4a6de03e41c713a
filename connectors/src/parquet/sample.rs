//! A sample of the rows that have been loaded, by which a corrected copy of their file is known.
//!
//! A row's hash does not depend on the order of its columns, their encoding or the width of their types.

use std::collections::{BTreeMap, HashSet};
use std::fmt::Write;

use braidway::source::{ChunkLimits, blocking};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::datum::Datum;
use super::decode::{Block, Limits};
use super::error::FileError;
use super::input::File;
use super::item::comparable;

/// The most rows of a file that are sampled, besides the first and last of each row group.
pub(super) const SAMPLED_ROWS: u64 = 1024;
const DIGITS: usize = 16;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Sample {
    /// The [keys](key) of the columns that were read, in ascending order.
    columns: Vec<u32>,
    /// The hashes, in hexadecimal.
    rows: String,
}

/// Stands for a column's name, however that is spelt.
pub(super) fn key(name: &str) -> u32 {
    let letters = name.chars().filter(|it| it.is_alphanumeric());
    xxh3_64(String::from_iter(letters.flat_map(char::to_lowercase)).as_bytes()) as u32
}

fn hash(block: &Block, keys: &[u32], row: usize) -> u64 {
    let cell = |(column, &key): (usize, &u32)| match block.datum(column, row) {
        datum if datum == Datum::NULL => 0,
        datum => xxh3_64_with_seed(&comparable(datum), key.into()),
    };
    keys.iter().enumerate().map(cell).fold(0, u64::wrapping_add)
}

impl Sample {
    /// Adds some rows of a block whose columns have these keys, unless it began with other columns.
    pub(super) fn add(&mut self, block: &Block, keys: &[u32], rows: impl Iterator<Item = usize>) {
        let mut sorted = keys.to_vec();
        sorted.sort_unstable();
        if self.rows.is_empty() || self.columns == sorted {
            self.columns = sorted;
            for row in rows {
                let _ = write!(self.rows, "{:0DIGITS$x}", hash(block, keys, row));
            }
        }
    }

    fn hashes(&self) -> impl Iterator<Item = u64> {
        let hash = |digits| u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok();
        self.rows.as_bytes().chunks(DIGITS).filter_map(hash)
    }
}

/// The number of a row of the file that is in one of the samples, if there is one.
pub(super) async fn find_repeat(
    file: &File,
    samples: &[&Sample],
    limits: Limits,
) -> Result<Option<u64>, FileError> {
    const STEP: ChunkLimits = ChunkLimits {
        records: 8192,
        bytes: 2 << 20,
    };
    let mut by_columns = BTreeMap::<_, HashSet<_>>::new();
    for sample in samples.iter().filter(|sample| !sample.rows.is_empty()) {
        by_columns
            .entry(sample.columns.clone())
            .or_default()
            .extend(sample.hashes());
    }
    let own = Vec::from_iter(file.footer.columns.iter().map(|column| key(&column.name)));
    for (keys, hashes) in by_columns {
        let mut free = Vec::from_iter(own.iter().map(Some));
        let take = |key| {
            let column = free.iter().position(|it| *it == Some(key))?;
            free[column].take().map(|_| column)
        };
        let Some(columns) = Option::<Vec<_>>::from_iter(keys.iter().map(take)) else {
            continue;
        };
        let (known, mut before) = (std::sync::Arc::new((keys, hashes)), 0);
        for group in file.groups() {
            let (own, columns) = (file.clone(), columns.clone());
            let mut reader = blocking(move || own.reader((group, &columns), 0, limits)).await?;
            while reader.rows_left() > 0 {
                let (known, first) = (known.clone(), before + reader.row());
                let found;
                (reader, found) = blocking(move || {
                    let (block, (keys, hashes)) = (reader.read(STEP)?, &*known);
                    let found =
                        (0..block.rows).find(|&row| hashes.contains(&hash(&block, keys, row)));
                    Ok::<_, FileError>((reader, found))
                })
                .await?;
                if let Some(row) = found {
                    return Ok(Some(first + row as u64 + 1));
                }
            }
            before += reader.row();
        }
    }
    Ok(None)
}

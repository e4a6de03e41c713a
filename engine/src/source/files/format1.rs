//! Files that were read in stored format 1.
//!
//! That kept one position for a run, and the XXH3-128 of the text of each of its files, read or not.
//! The position is now the run's split with an empty id, and the hashes are rows at [`LOCATION`].

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use braidway_store::RunId;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::position::{Format1Position, Stored};
use super::seen::SeenFile;
use super::text::STEP;
use super::{FileError, FilePosition, Mark, Text, line};
use crate::BoxError;
use crate::source::{Known, Splits, blocking};
use crate::storage::in_steps;

const LOCATION: &str = "format 1";

/// Adds the length and checksum of a file's text to the hash of those before it.
pub(super) fn chain(earlier: u64, end: Mark) -> u64 {
    let file = u128::from(end.offset) << 32 | u128::from(end.checksum);
    xxh3_64_with_seed(&file.to_le_bytes(), earlier)
}

type RowsByHash = HashMap<u128, Vec<Known<FilePosition>>>;

/// The pipeline's rows of format 1, by the hash of their text.
#[derive(Default)]
pub(super) struct Format1 {
    pub(super) rows: Arc<RowsByHash>,
    /// The position of each run that has been asked for, if it has one.
    pub(super) positions: HashMap<RunId, Option<Stored<Format1Position>>>,
    /// The hashes of the run's files that now have entries.
    pub(super) converted: HashSet<u128>,
}

impl Format1 {
    pub(super) async fn load(splits: &Splits<FilePosition>) -> Result<Self, BoxError> {
        let mut rows = RowsByHash::new();
        for row in splits.at(&[LOCATION.into()]).await? {
            let hash = row
                .id
                .split_once(':')
                .map(|(_, hash)| u128::from_str_radix(hash, 16));
            if let Some(Ok(hash)) = hash {
                rows.entry(hash).or_default().push(row);
            }
        }
        Ok(Self {
            rows: Arc::new(rows),
            ..Self::default()
        })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }
}

pub(super) fn is_taken(row: &Known<FilePosition>) -> bool {
    row.id.starts_with("taken:")
}

/// A search for the longest text of format 1 that a file begins with. Their lengths were not kept,
/// so it tries the end of every line.
pub(super) struct Search {
    pub(super) text: Text,
    rows: Arc<RowsByHash>,
    /// Its hash, its end, and where further records start.
    pub(super) longest: Option<(u128, Mark, Mark)>,
}

impl Search {
    pub(super) async fn run(
        file: &SeenFile,
        max_record: usize,
        rows: &Arc<RowsByHash>,
    ) -> Result<Self, FileError> {
        let file = file.clone();
        let search = Self {
            text: blocking(move || file.text(max_record)).await?,
            rows: rows.clone(),
            longest: None,
        };
        in_steps(search, Self::step).await
    }

    fn step(&mut self) -> Result<bool, FileError> {
        let stop = self.text.offset() + STEP / 4;
        while self.text.offset() < stop {
            let extent = match self.text.peek(line) {
                Ok(Some(extent)) => extent,
                // Format 1 read no such line, though a JSON array may be one.
                Ok(None) | Err(FileError::Oversized { .. }) => return Ok(true),
                Err(error) => return Err(error),
            };
            let mut found = None;
            for (bytes, lines) in [(extent.len, 1), (extent.next - extent.len, 0)] {
                self.text.consume(bytes, lines);
                let hash = self.text.hash().map(|hash| hash.digest128());
                if let Some(hash) = hash.filter(|hash| self.rows.contains_key(hash)) {
                    found = Some((hash, self.text.mark()));
                }
            }
            if let Some((hash, end)) = found {
                self.longest = Some((hash, end, self.text.mark()));
            }
        }
        Ok(false)
    }
}

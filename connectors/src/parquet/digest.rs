//! Hashes of the rows that have been read, by which files with equal footers are told apart.
//!
//! Each value is hashed with its place in the file, and the hashes are added up. So a digest does not
//! depend on how its rows were cut into chunks, and says nothing of a row that has not been read.

use std::collections::HashMap;
use std::ops::Range;

use braidway::source::blocking;
use serde::{Deserialize, Serialize};

use super::decode::Limits;
use super::error::FileError;
use super::input::File;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Digest {
    /// The indexes of the columns, in ascending order, and the rows, counted in the file from 0.
    pub(super) columns: Vec<usize>,
    pub(super) rows: Range<u64>,
    pub(super) hash: u64,
}

/// In the order of their rows. A new one begins at a gap, and where other columns came into use.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Digests(Vec<Digest>);

impl Digests {
    pub(super) fn add(&mut self, next: Digest) {
        match self.0.last_mut() {
            Some(last) if last.columns == next.columns && last.rows.end == next.rows.start => {
                last.rows.end = next.rows.end;
                last.hash = last.hash.wrapping_add(next.hash);
            }
            _ => self.0.push(next),
        }
    }

    pub(super) fn joined<'a>(parts: impl Iterator<Item = &'a Self>) -> Self {
        let mut all = Self::default();
        parts
            .flat_map(|it| &it.0)
            .for_each(|it| all.add(it.clone()));
        all
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn hash(&self) -> u64 {
        self.0.iter().map(|it| it.hash).fold(0, u64::wrapping_add)
    }

    /// Whether every row has been read with all these columns.
    pub(super) fn cover(&self, columns: &[usize]) -> bool {
        (self.0.iter()).all(|it| columns.iter().all(|column| it.columns.contains(column)))
    }
}

/// The hashes that have been worked out for one file.
#[derive(Default)]
pub(super) struct Hashes(HashMap<(Vec<usize>, Range<u64>), u64>);

impl Hashes {
    /// Whether the file has these rows. It must have the footer of the file that they were read from.
    pub(super) async fn agree(
        &mut self,
        file: &File,
        digests: &Digests,
        limits: Limits,
    ) -> Result<bool, FileError> {
        for digest in &digests.0 {
            let key = (digest.columns.clone(), digest.rows.clone());
            if !self.0.contains_key(&key) {
                self.0
                    .insert(key.clone(), hash(file, digest, limits).await?);
            }
            if self.0[&key] != digest.hash {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

async fn hash(file: &File, like: &Digest, limits: Limits) -> Result<u64, FileError> {
    let (mut sum, mut end) = (0_u64, 0);
    for group in file.groups() {
        let before = end;
        end += file.footer.rows_in(group);
        let rows = like.rows.start.max(before)..like.rows.end.min(end);
        if rows.is_empty() {
            continue;
        }
        let (file, columns) = (file.clone(), like.columns.clone());
        sum = blocking(move || {
            let rows = rows.start - before..rows.end - before;
            file.scan((group, &columns), rows, limits, |block, first| {
                sum = sum.wrapping_add(block.hash(before + first));
                true
            })?;
            Ok::<_, FileError>(sum)
        })
        .await?;
    }
    Ok(sum)
}

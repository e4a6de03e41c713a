//! Telling an SQLite file from another that has taken its path, since none has an id.
//!
//! A file that was moved there has another birth. One that was copied over it has not, but then its
//! first keys lead to other values, or it has neither those nor the last one read.

use std::fs::Metadata;
use std::path::Path;
use std::time::UNIX_EPOCH;

use braidway_store::{Key, Pager, Shape};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::BoxError;
use crate::source::blocking;

/// How much of the input is remembered.
const ROWS: usize = 4;
const COLUMNS: usize = 16;

/// What a file was like when its run began.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Witness {
    birth: Option<u64>,
    /// Its first keys, each with a hash of each other value that is not null.
    rows: Vec<(Key, Vec<Option<u16>>)>,
}

impl Witness {
    pub(super) async fn of(file: &Path, pager: &Pager) -> Result<Self, BoxError> {
        let (birth, mut rows) = (birth(file).await?, Vec::new());
        let first = pager.page(Shape::Values, [None, None], ROWS).await?;
        for key in Vec::from_iter(first.into_iter().map(|(key, _)| key)) {
            rows.extend(hashes(pager, &key).await?.map(|hashes| (key, hashes)));
        }
        Ok(Self { birth, rows })
    }

    /// Whether the file is another. Rows may have been deleted or updated, so their values count
    /// only if most have changed in every row that is left. If none is, the row with the `last` key
    /// read must be.
    pub(super) async fn denies(
        &self,
        file: &Path,
        pager: &Pager,
        last: Option<&Key>,
    ) -> Result<bool, BoxError> {
        if self
            .birth
            .zip(birth(file).await?)
            .is_some_and(|(then, now)| then != now)
        {
            return Ok(true);
        }
        let mut is_other = false;
        for (key, then) in &self.rows {
            let Some(now) = hashes(pager, key).await? else {
                continue;
            };
            let known = then.iter().zip(now).filter(|(then, _)| then.is_some());
            let (same, changed): (Vec<_>, Vec<_>) = known.partition(|(then, now)| *then == now);
            if same.len() >= changed.len() {
                return Ok(false);
            }
            is_other = true;
        }
        Ok(match last {
            _ if is_other || self.rows.is_empty() => is_other,
            Some(key) => pager.stored_row(key).await?.is_none(),
            None => true,
        })
    }
}

async fn hashes(pager: &Pager, key: &Key) -> Result<Option<Vec<Option<u16>>>, BoxError> {
    let hash = |value| {
        let json = serde_json::to_vec(value)
            .ok()
            .filter(|json| json != b"null");
        json.map(|json| xxh3_64(&json) as u16)
    };
    let row = pager.stored_row(key).await?;
    Ok(row
        .as_ref()
        .map(|row| row.iter().take(COLUMNS).map(hash).collect()))
}

/// When the file was made, in nanoseconds since 1970, if its file system knows.
async fn birth(file: &Path) -> Result<Option<u64>, BoxError> {
    let file = file.to_owned();
    let metadata: Metadata = blocking(move || file.metadata()).await?;
    let age = metadata
        .created()
        .ok()
        .and_then(|it| it.duration_since(UNIX_EPOCH).ok());
    Ok(age.map(|age| age.as_nanos() as u64))
}

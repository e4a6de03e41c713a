//! What an attempt asks to have stored with its result.
//!
//! Results are written in batches, so one value that the database refuses would delay the rest.
//! Every value is therefore checked as it is staged, where a refusal fails only its own attempt.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use crate::bounds::require;
use crate::{Builder, Error};

const MIB: usize = 1024 * 1024;

/// With a job's log, this stays below the 256 MiB that PostgreSQL allows one JSON value.
const HIGHEST_LIMIT: usize = 128 * MIB;

/// How many bytes one attempt may stage.
pub(crate) struct StagedLimit(pub(super) usize);

impl Default for StagedLimit {
    fn default() -> Self {
        Self(32 * MIB)
    }
}

impl StagedLimit {
    pub(crate) fn check(&self) -> Result<(), Error> {
        require(
            (1..=HIGHEST_LIMIT).contains(&self.0),
            || format!("the limit of {} staged bytes", self.0),
            "must be from 1 byte to 128 MiB",
        )
    }
}

impl Builder {
    /// Sets how many bytes of output, metadata and cursors one attempt may stage in all, as JSON
    /// and with their names: 32 MiB by default, and at most 128 MiB.
    pub fn max_staged_bytes(mut self, bytes: usize) -> Self {
        *self.part() = StagedLimit(bytes);
        self
    }
}

#[derive(Default)]
pub(super) struct Staged {
    pub(super) keys: Map<String, Value>,
    /// The size of the latest value of each key or cursor.
    sizes: BTreeMap<String, usize>,
    total: usize,
}

impl Staged {
    /// Counts `size` bytes against the `limit`, in place of the last value called `what`.
    pub(super) fn count(&mut self, what: &str, size: usize, limit: usize) -> Result<(), String> {
        let total = self.total - self.sizes.get(what).unwrap_or(&0) + size;
        if total > limit {
            return Err(format!(
                "would bring the attempt to {total} staged bytes, over the limit of {limit}; \
                 store a reference, or raise `max_staged_bytes`"
            ));
        }
        self.total = total;
        self.sizes.insert(what.to_owned(), size);
        Ok(())
    }
}

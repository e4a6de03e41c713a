//! What an attempt asks to have stored with its result.
//!
//! Results are written in batches, so one value that the database refuses would hold up the rest.
//! Every value is therefore checked here, where a refusal fails only the attempt that offered it.

use std::collections::BTreeMap;
use std::fmt::Display;

use serde::Serialize;
use serde_json::{Map, Value};

use super::Attempt;
use super::encode::encode;
use crate::{Builder, Error};

const MIB: usize = 1024 * 1024;
pub(super) const DEFAULT_LIMIT: usize = 32 * MIB;

/// With a job's log, this stays below the 256 MiB that PostgreSQL allows one JSON value.
const HIGHEST_LIMIT: usize = 128 * MIB;

/// Deeper values could be stored, but `serde_json` could not read the metadata back.
const MAX_DEPTH: usize = 100;

#[derive(Default)]
pub(super) struct Staged {
    pub(super) keys: Map<String, Value>,
    /// The size of the latest value offered for each key or cursor.
    sizes: BTreeMap<String, usize>,
    total: usize,
}

impl Builder {
    /// Sets how many bytes of output, metadata and cursors one attempt may stage in all, as JSON
    /// and with their names: 32 MiB by default, and at most 128 MiB.
    pub fn max_staged_bytes(mut self, bytes: usize) -> Self {
        self.workers.max_staged = bytes;
        self
    }
}

pub(super) fn check_limit(bytes: usize) -> Result<(), Error> {
    if (1..=HIGHEST_LIMIT).contains(&bytes) {
        return Ok(());
    }
    let what = format!("the limit of {bytes} staged bytes");
    Err(Error::invalid(what, "must be from 1 byte to 128 MiB"))
}

impl Attempt {
    /// Checks `value`, and counts it against the limit in place of the last one called `what`.
    pub(super) fn admit(
        &self,
        what: &str,
        name: &str,
        value: &(impl Serialize + ?Sized),
    ) -> Result<Value, Error> {
        let refuse = |problem: &str| Error::invalid(what, problem);
        let unwritable =
            |error: &dyn Display| refuse(&format!("cannot be written as JSON: {error}"));
        // Unlike `to_value`, this refuses a NaN instead of making it null.
        let size = name.len() + encode(value).map_err(|error| unwritable(&error))?.len();
        let value = serde_json::to_value(value).map_err(|error| unwritable(&error))?;
        text_fits(name)
            .and_then(|()| fits(&value, 0))
            .map_err(refuse)?;

        let limit = self.engine().config().workers.max_staged;
        let staged = &mut self.state().staged;
        let total = staged.total - staged.sizes.get(what).unwrap_or(&0) + size;
        if total > limit {
            return Err(refuse(&format!(
                "would bring the attempt to {total} staged bytes, over the limit of {limit}; \
                 store a reference, or raise `max_staged_bytes`"
            )));
        }
        staged.total = total;
        staged.sizes.insert(what.to_owned(), size);
        Ok(value)
    }

    /// Stages a key of the engine's own, which keeps to a limit of its own.
    pub(crate) fn stage(&self, key: &str, value: Value) {
        self.state().staged.keys.insert(key.to_owned(), value);
    }
}

fn text_fits(text: &str) -> Result<(), &'static str> {
    if text.contains('\0') {
        return Err("contains a NUL character, which JSON columns cannot store");
    }
    Ok(())
}

pub(super) fn fits(value: &Value, depth: usize) -> Result<(), &'static str> {
    match value {
        _ if depth > MAX_DEPTH => Err("is nested over 100 levels deep; flatten it"),
        Value::String(text) => text_fits(text),
        Value::Array(items) => items.iter().try_for_each(|item| fits(item, depth + 1)),
        Value::Object(members) => members
            .iter()
            .try_for_each(|(name, value)| text_fits(name).and_then(|()| fits(value, depth + 1))),
        Value::Null | Value::Bool(_) | Value::Number(_) => Ok(()),
    }
}

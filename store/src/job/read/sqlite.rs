//! A job's row, as SQLite gives it.
//!
//! Rows are always fetched to the end: stopping early would hide a failed commit.

use serde::Deserialize;
use serde_json::value::RawValue;
use sqlx::Row;
use sqlx::sqlite::SqliteRow;

use crate::connection::sqlite::time;
use crate::job::row::{Address, saturate};
use crate::json::from_stored_json;
use crate::{AttemptError, JobId, JobRow, JobState, JobStates};

#[derive(Deserialize)]
struct Columns<'a> {
    id: i64,
    kind: String,
    queue: String,
    state: &'a str,
    priority: i64,
    attempt: i64,
    max_attempts: i64,
    created_at: Option<&'a RawValue>,
    scheduled_at: Option<&'a RawValue>,
    attempted_at: Option<&'a RawValue>,
    finalized_at: Option<&'a RawValue>,
    unique_key: Option<&'a str>,
    unique_states: Option<i64>,
}

pub(crate) fn decode(row: SqliteRow) -> sqlx::Result<JobRow> {
    let mut parts = row
        .try_get_unchecked::<&[u8], _>(0)?
        .split(|&byte| byte == 1);
    let plain = String::from_utf8_lossy(parts.next().unwrap_or_default());
    let read: Columns<'_> =
        serde_json::from_str(&plain).map_err(|error| sqlx::Error::Decode(error.into()))?;
    let time = |text: Option<&RawValue>| time::read(text?.get().trim_matches('"'));
    let [args, metadata, tags, attempted_by, errors] = std::array::from_fn(|_| {
        let part = parts.next().filter(|part| !part.is_empty())?;
        serde_json::from_slice(part).ok().map(RawValue::get)
    });
    // Damaged arguments read as nothing, and damaged metadata as null, to fail their own job alone.
    Ok(JobRow {
        id: JobId(read.id),
        kind: read.kind,
        queue: read.queue,
        state: JobState::from_label(read.state)?,
        args: args.unwrap_or_default().to_owned(),
        metadata: metadata.unwrap_or("null").to_owned(),
        tags: from_stored_json(tags),
        priority: saturate(read.priority) as u8,
        attempt: saturate(read.attempt),
        max_attempts: saturate(read.max_attempts),
        attempted_by: from_stored_json(attempted_by),
        errors: AttemptError::from_stored(errors),
        created_at: time(read.created_at).unwrap_or_default(),
        scheduled_at: time(read.scheduled_at).unwrap_or_default(),
        attempted_at: time(read.attempted_at),
        finalized_at: time(read.finalized_at),
        unique_key: read.unique_key.and_then(|key| hex::decode(key).ok()),
        unique_states: JobStates(saturate(read.unique_states.unwrap_or(0)) as u8),
        address: Address::default(),
    })
}

//! The statements on `river_job`.
//!
//! A batch travels as one JSON array, so that a statement's text does not depend on its size.
//! Rows are always fetched to the end: stopping early would hide a failed commit.

use serde::Deserialize;
use serde_json::value::RawValue;
use sqlx::query::Query;
use sqlx::sqlite::{SqliteArguments, SqliteRow};
use sqlx::{AssertSqlSafe, Row, Sqlite};

use super::{Link, NOW, list, sound, time};
use crate::job::{Address, from_stored_json, saturate};
use crate::queue::to_json;
use crate::{AttemptError, Bookmark, Fence, JobId, JobRow, JobState, JobStates, Process};

/// What [`decode`] reads. It is one value, since sqlx copies and frees each under a lock of SQLite's.
///
/// The JSON columns follow the others, each after the byte 1, which JSON cannot hold. They are read
/// apart, since even JSONB that SQLite calls valid may not print as JSON, or as UTF-8.
#[rustfmt::skip]
macro_rules! columns {
    ($args:expr, $metadata:expr, $errors:expr) => { concat!("
    concat(
        json_array(
            id, kind || '', queue || '', state,
            CAST(priority AS integer), CAST(attempt AS integer), CAST(max_attempts AS integer),
            created_at || '', scheduled_at || '', attempted_at || '', finalized_at || '',
            iif(unique_key IS NULL, NULL, hex(unique_key)), CAST(unique_states AS integer)),
        x'01', json(", $args, "),
        x'01', json(", $metadata, "),
        x'01', json(", sound!("tags"), "),
        x'01', json(", sound!("attempted_by"), "),
        x'01', json(", $errors, "))") };
}

pub(super) const COLUMNS: &str = columns!(sound!("args"), sound!("metadata"), sound!("errors"));

#[rustfmt::skip]
pub(super) const ABRIDGED_COLUMNS: &str = columns!(
    concat!("json_quote(substr(json(", sound!("args"), "), 1, 256))"),
    "'{}'",
    concat!("iif(json_array_length(", sound!("errors"), ") > 0, json_array(json_object(
        'at', errors ->> '$[#-1].at', 'attempt', errors ->> '$[#-1].attempt',
        'error', substr(coalesce(errors ->> '$[#-1].error', errors ->> '$[#-1]'), 1, 256))), NULL)")
);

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

pub(super) const OWNER: &str = concat!(sound!("attempted_by"), " ->> '$[#-1]'");

/// A fence could not match a number that is negative or not whole.
pub(super) const NEXT_ATTEMPT: &str = "max(min(CAST(attempt AS integer), 32766), 0) + 1";

/// A job's `attempted_by` once `owner` has claimed it. The last 100 are kept.
pub(super) fn signed(owner: &str) -> String {
    format!(
        "CASE WHEN attempted_by IS NULL THEN jsonb_array({owner})
              WHEN json_array_length({earlier}) < 100 THEN jsonb_insert({earlier}, '$[#]', {owner})
              ELSE jsonb_insert(jsonb_remove(attempted_by, '$[0]'), '$[#]', {owner}) END",
        earlier = list!("attempted_by")
    )
}

pub(super) fn decode(row: SqliteRow) -> sqlx::Result<JobRow> {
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

/// A statement made of this module's own text.
pub(super) fn statement(sql: String) -> Query<'static, Sqlite, SqliteArguments> {
    sqlx::query(AssertSqlSafe(sql))
}

impl Link<'_> {
    pub(crate) async fn job(&mut self, id: JobId) -> sqlx::Result<Option<JobRow>> {
        let query = statement(format!("SELECT {COLUMNS} FROM river_job WHERE id = $1"));
        Ok(query
            .bind(id.0)
            .try_map(decode)
            .fetch_all(&mut *self.handle)
            .await?
            .pop())
    }

    /// SQLite's index has no dead entries for a bookmark to skip.
    pub(crate) async fn claim(
        &mut self,
        _: &Bookmark,
        process: &Process,
        queue: &str,
        kinds: &[String],
        limit: i64,
        ahead: bool,
    ) -> sqlx::Result<Vec<JobRow>> {
        let signed = signed("$1");
        // `+kind` keeps the planner off the index on `kind`, which would need a sort.
        let due = format!(
            "FROM river_job
             WHERE state = 'available' AND queue = $3 AND scheduled_at <= {NOW}
               AND +kind IN (SELECT value FROM json_each($4))
             ORDER BY priority, scheduled_at, id
             LIMIT iif(
                 EXISTS (SELECT 1 FROM braidway_process WHERE engine_id = $1 AND token = $2)
                 AND NOT EXISTS (
                     SELECT 1 FROM river_queue WHERE name = $3 AND paused_at IS NOT NULL),
                 $5, 0)"
        );
        let chosen = match ahead {
            false => format!("SELECT id {due}"),
            true => format!(
                "WITH due AS MATERIALIZED (
                     SELECT priority, scheduled_at, id,
                            {NEXT_ATTEMPT} >= CAST(max_attempts AS integer) AS spared {due})
                 SELECT id FROM due WHERE ((priority, scheduled_at, id) >= (
                     SELECT priority, scheduled_at, id FROM due WHERE spared ORDER BY 1, 2, 3 LIMIT 1
                 )) IS NOT TRUE"
            ),
        };
        statement(format!(
            "UPDATE river_job SET
                 state = 'running',
                 attempt = {NEXT_ATTEMPT},
                 attempted_at = {NOW},
                 attempted_by = {signed}
             WHERE id IN ({chosen})
             RETURNING {COLUMNS}"
        ))
        .bind(&process.engine_id)
        .bind(process.token)
        .bind(queue)
        .bind(to_json(&kinds))
        .bind(limit)
        .try_map(decode)
        .fetch_all(&mut *self.handle)
        .await
    }

    pub(crate) async fn extend(&mut self, fence: &Fence, max_attempts: u16) -> sqlx::Result<bool> {
        let changed = statement(format!(
            "UPDATE river_job SET max_attempts = $5
             WHERE id = $1 AND state = 'running'
               AND {OWNER} = $2 AND attempt = $3 AND attempted_at = $4"
        ))
        .bind(fence.job.0)
        .bind(&fence.owner)
        .bind(fence.attempt)
        .bind(time::write(fence.attempted_at))
        .bind(max_attempts)
        .execute(&mut *self.handle)
        .await?;
        Ok(changed.rows_affected() == 1)
    }
}

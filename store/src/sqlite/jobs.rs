//! The statements on `river_job`.
//!
//! A batch travels as one JSON array, so that a statement's text does not depend on its size.
//! Rows are always fetched to the end: stopping early would hide a failed commit.

use serde::Deserialize;
use serde_json::value::RawValue;
use sqlx::query::Query;
use sqlx::sqlite::{SqliteArguments, SqliteRow};
use sqlx::{AssertSqlSafe, Row, Sqlite};

use super::{Link, NOW, time};
use crate::job::{Address, from_stored_json, saturate};
use crate::queue::to_json;
use crate::{AttemptError, Bookmark, Fence, JobId, JobRow, JobState, JobStates, Process};

/// What [`decode`] reads. It is one value, since sqlx copies and frees each under a lock of SQLite's.
/// Arguments that are not JSON read as nothing, to fail their own job alone.
pub(super) const COLUMNS: &str = "
    json_array(
        id, kind || '', queue || '', state, json_valid(args, 9), json(iif(json_valid(args, 9), args, NULL)),
        json(metadata), json(tags), json(attempted_by), json(errors),
        CAST(priority AS integer), CAST(attempt AS integer), CAST(max_attempts AS integer),
        created_at || '', scheduled_at || '', attempted_at || '', finalized_at || '',
        iif(unique_key IS NULL, NULL, hex(unique_key)), CAST(unique_states AS integer))";

#[derive(Deserialize)]
struct Columns<'a> {
    id: i64,
    kind: String,
    queue: String,
    state: &'a str,
    has_args: Option<u8>,
    args: &'a RawValue,
    metadata: &'a RawValue,
    tags: &'a RawValue,
    attempted_by: &'a RawValue,
    errors: Option<&'a RawValue>,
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

pub(super) const OWNER: &str = "attempted_by ->> '$[#-1]'";

pub(super) fn decode(row: SqliteRow) -> sqlx::Result<JobRow> {
    let read: Columns<'_> = serde_json::from_str(row.try_get_unchecked(0)?)
        .map_err(|error| sqlx::Error::Decode(error.into()))?;
    let time = |text: Option<&RawValue>| time::read(text?.get().trim_matches('"'));
    let args = if read.has_args == Some(1) {
        read.args.get()
    } else {
        ""
    };
    Ok(JobRow {
        id: JobId(read.id),
        kind: read.kind,
        queue: read.queue,
        state: JobState::from_label(read.state)?,
        args: args.to_owned(),
        metadata: read.metadata.get().to_owned(),
        tags: from_stored_json(Some(read.tags.get())),
        priority: saturate(read.priority) as u8,
        attempt: saturate(read.attempt),
        max_attempts: saturate(read.max_attempts),
        attempted_by: from_stored_json(Some(read.attempted_by.get())),
        errors: AttemptError::from_stored(read.errors.map(RawValue::get)),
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
    ) -> sqlx::Result<Vec<JobRow>> {
        // `+kind` keeps the planner off the index on `kind`, which would need a sort.
        statement(format!(
            "UPDATE river_job SET
                 state = 'running',
                 attempt = min(attempt, 32766) + 1,
                 attempted_at = {NOW},
                 attempted_by = CASE
                     WHEN attempted_by IS NULL THEN jsonb_array($1)
                     WHEN json_array_length(attempted_by) < 100
                         THEN jsonb_insert(attempted_by, '$[#]', $1)
                     ELSE jsonb_insert(jsonb_remove(attempted_by, '$[0]'), '$[#]', $1) END
             WHERE id IN (
                 SELECT id FROM river_job
                 WHERE state = 'available' AND queue = $3 AND scheduled_at <= {NOW}
                   AND +kind IN (SELECT value FROM json_each($4))
                 ORDER BY priority, scheduled_at, id
                 LIMIT iif(
                     EXISTS (SELECT 1 FROM braidway_process WHERE engine_id = $1 AND token = $2)
                     AND NOT EXISTS (
                         SELECT 1 FROM river_queue WHERE name = $3 AND paused_at IS NOT NULL),
                     $5, 0))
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

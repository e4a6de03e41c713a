//! The statements on `river_job`.
//!
//! A batch travels as one JSON array, so that a statement's text does not depend on its size.
//! Rows are always fetched to the end: stopping early would hide a failed commit.

use sqlx::query::Query;
use sqlx::sqlite::{SqliteArguments, SqliteRow};
use sqlx::{AssertSqlSafe, Row, Sqlite};

use super::{Link, NOW, time};
use crate::job::{from_stored_json, saturate};
use crate::queue::to_json;
use crate::{AttemptError, Bookmark, Fence, JobId, JobRow, JobState, JobStates, Process};

/// What [`decode`] reads. Arguments that are not JSON read as null, to fail their own job alone.
pub(super) const COLUMNS: &str = "
    id, kind, queue, state, iif(json_valid(args, 9), json(args), NULL), json(metadata),
    json(tags), priority, attempt, max_attempts, json(attempted_by), json(errors),
    created_at, scheduled_at, attempted_at, finalized_at, unique_key, coalesce(unique_states, 0)";

pub(super) const OWNER: &str = "attempted_by ->> '$[#-1]'";

pub(super) fn decode(row: SqliteRow) -> sqlx::Result<JobRow> {
    let text = |column| row.try_get_unchecked::<Option<&str>, _>(column);
    let time = |column| text(column).map(|text| text.and_then(time::read));
    let count = |column| row.try_get_unchecked(column).map(saturate);
    Ok(JobRow {
        id: JobId(row.try_get_unchecked(0)?),
        kind: row.try_get_unchecked(1)?,
        queue: row.try_get_unchecked(2)?,
        state: JobState::from_label(row.try_get_unchecked(3)?)?,
        args: text(4)?.unwrap_or_default().to_owned(),
        metadata: row.try_get_unchecked(5)?,
        tags: from_stored_json(text(6)?),
        priority: count(7)? as u8,
        attempt: count(8)?,
        max_attempts: count(9)?,
        attempted_by: from_stored_json(text(10)?),
        errors: AttemptError::from_stored(text(11)?),
        created_at: time(12)?.unwrap_or_default(),
        scheduled_at: time(13)?.unwrap_or_default(),
        attempted_at: time(14)?,
        finalized_at: time(15)?,
        unique_key: row.try_get_unchecked(16)?,
        unique_states: JobStates(count(17)? as u8),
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

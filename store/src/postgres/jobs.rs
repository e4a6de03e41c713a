//! The statements on `river_job`.
//!
//! Batches travel as arrays, so that a statement's text, and its plan, do not depend on their size.
//! States are literals, so that a generic plan can use the indexes.

use sqlx::Row;
use sqlx::postgres::PgRow;

use super::Link;
use super::time::Time;
use crate::job::{Address, saturate};
use crate::{AttemptError, Fence, JobId, JobRow, JobState, JobStates};

/// What [`decode`] reads. An array would fail the whole batch if it had a null, a second dimension,
/// or a first index other than 1, which a slice resets.
#[rustfmt::skip]
macro_rules! columns {
    ($args:literal, $metadata:literal, $errors:literal) => { concat!("
    job.id, job.kind, job.queue, job.state::text, ", $args, "::text, ", $metadata, "::text,
    CASE array_ndims(job.tags) WHEN 1 THEN array_remove(job.tags[:]::text[], NULL) END,
    job.priority, job.attempt, job.max_attempts,
    CASE array_ndims(job.attempted_by) WHEN 1 THEN array_remove(job.attempted_by[:], NULL) END,
    ", $errors, "::text,
    job.created_at, job.scheduled_at, job.attempted_at, job.finalized_at,
    job.unique_key, coalesce(job.unique_states::int4, 0)") };
}

pub(super) const COLUMNS: &str = columns!("job.args", "job.metadata", "to_json(job.errors)");

pub(super) const ABRIDGED_COLUMNS: &str = columns!(
    "to_json(left(job.args::text, 256))",
    "'{}'",
    "(SELECT json_build_array(json_build_object('at', entry -> 'at', 'attempt', entry -> 'attempt',
          'error', left(coalesce(entry ->> 'error', entry #>> '{}'), 256)))
      FROM (SELECT job.errors[array_upper(job.errors, 1)] AS entry) AS newest
      WHERE entry IS NOT NULL)"
);

/// What a claim keeps of `attempted_by`. Nothing can be appended to an array of two dimensions.
pub(super) const EARLIER_OWNERS: &str =
    "CASE array_ndims(attempted_by) WHEN 1 THEN attempted_by[cardinality(attempted_by) - 98:] END";

/// A fence could not match a negative number.
pub(super) const NEXT_ATTEMPT: &str = "greatest(least(attempt, 32766::int2), 0::int2) + 1::int2";

pub(super) const OWNER: &str = "job.attempted_by[cardinality(job.attempted_by)]";

pub(super) fn decode(row: PgRow) -> sqlx::Result<JobRow> {
    let time = |column| {
        row.try_get_unchecked(column)
            .map(|time: Option<Time>| time.map(|t| t.0))
    };
    let count = |column| {
        row.try_get_unchecked(column)
            .map(|count: i16| saturate(count.into()))
    };
    let list = |column| row.try_get_unchecked(column).map(Option::unwrap_or_default);
    Ok(JobRow {
        address: Address::default(),
        id: JobId(row.try_get_unchecked(0)?),
        kind: row.try_get_unchecked(1)?,
        queue: row.try_get_unchecked(2)?,
        state: JobState::from_label(row.try_get_unchecked(3)?)?,
        args: row.try_get_unchecked(4)?,
        metadata: row.try_get_unchecked(5)?,
        tags: list(6)?,
        priority: count(7)? as u8,
        attempt: count(8)?,
        max_attempts: count(9)?,
        attempted_by: list(10)?,
        errors: AttemptError::from_stored(row.try_get_unchecked(11)?),
        created_at: time(12)?.unwrap_or_default(),
        scheduled_at: time(13)?.unwrap_or_default(),
        attempted_at: time(14)?,
        finalized_at: time(15)?,
        unique_key: row.try_get_unchecked(16)?,
        unique_states: JobStates(row.try_get_unchecked::<i32, _>(17)? as u8),
    })
}

/// One value of each row, to bind as an array.
pub(super) fn column<'a, R, T>(rows: &'a [R], value: impl Fn(&'a R) -> T) -> Vec<T> {
    rows.iter().map(value).collect()
}

impl Link<'_> {
    pub(crate) async fn job(&mut self, id: JobId) -> sqlx::Result<Option<JobRow>> {
        let sql = format!("SELECT {COLUMNS} FROM {{schema}}.river_job AS job WHERE id = $1");
        let query = sqlx::query(self.sql(&sql)).bind(id.0).try_map(decode);
        query.fetch_optional(&mut *self.handle).await
    }

    pub(crate) async fn extend(&mut self, fence: &Fence, max_attempts: u16) -> sqlx::Result<bool> {
        let sql = self.sql(&format!(
            "UPDATE {{schema}}.river_job AS job SET max_attempts = $5
             WHERE id = $1 AND state = 'running'
               AND {OWNER} = $2 AND attempt = $3 AND attempted_at = $4"
        ));
        let changed = sqlx::query(sql)
            .bind(fence.job.0)
            .bind(&fence.owner)
            .bind(fence.attempt as i16)
            .bind(Time(fence.attempted_at))
            .bind(max_attempts as i16)
            .execute(&mut *self.handle)
            .await?;
        Ok(changed.rows_affected() == 1)
    }
}

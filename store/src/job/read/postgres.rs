//! A job's row, as PostgreSQL sends it.

use sqlx::Row;
use sqlx::postgres::PgRow;

use crate::connection::postgres::Time;
use crate::job::row::{Address, saturate};
use crate::{AttemptError, JobId, JobRow, JobState, JobStates};

pub(crate) fn decode(row: PgRow) -> sqlx::Result<JobRow> {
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

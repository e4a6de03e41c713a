//! The statements that start attempts.

use sqlx::encode::IsNull;
use sqlx::error::BoxDynError;
use sqlx::postgres::types::Oid;
use sqlx::postgres::{PgArgumentBuffer, PgHasArrayType, PgRow, PgTypeInfo};
use sqlx::{AssertSqlSafe, Encode, Postgres, Row, Type};

use crate::connection::postgres::{Conn, Time, column};
use crate::dialect::Dialect;
use crate::job::insert::postgres::made;
use crate::job::{Address, Made, saturate};
use crate::{AttemptError, Bookmark, JobId, JobRow, JobState, JobStates, NewJob, Process};

pub(super) async fn claim(
    conn: &mut Conn<'_>,
    bookmark: &Bookmark,
    process: &Process,
    queue: &str,
    kinds: &[String],
    limit: i64,
    ahead: bool,
) -> sqlx::Result<Vec<JobRow>> {
    let schema = conn.dialect().schema;
    let sql = AssertSqlSafe(format!(
        "SELECT * FROM {schema}.braidway_claim($1, $2, $3, $4, $5, ARRAY (
             SELECT coalesce(past, '-infinity') FROM unnest($6::timestamptz[]) AS past), $7, $8)"
    ));
    sqlx::query(sql)
        .bind(&process.engine_id)
        .bind(process.token)
        .bind(queue)
        .bind(kinds)
        .bind(limit)
        .bind(column(&bookmark.0, |last| last.map(|(time, _)| Time(time))))
        .bind(column(&bookmark.0, |last| {
            last.map_or(i64::MIN, |(_, id)| id.0)
        }))
        .bind(ahead)
        .try_map(|row| claimed(&row, process, queue))
        .fetch_all(conn.raw())
        .await
}

pub(super) async fn insert_claimed(
    conn: &mut Conn<'_>,
    process: &Process,
    job: &NewJob,
) -> sqlx::Result<Option<Made>> {
    let Dialect { schema, now, .. } = conn.dialect();
    let sql = AssertSqlSafe(format!(
        "INSERT INTO {schema}.river_job (
             kind, queue, args, metadata, tags, priority, max_attempts,
             state, attempt, attempted_by, created_at, scheduled_at, attempted_at)
         SELECT $3, $4, $5::jsonb, $6::jsonb, $7::text[], $8, $9,
                'running', 1, ARRAY [$1::text], {now}, {now}, {now}
         WHERE {schema}.braidway_is_next($1, $2, $4)
         RETURNING id, args::text, metadata::text, created_at, scheduled_at"
    ));
    let query = sqlx::query(sql)
        .bind(&process.engine_id)
        .bind(process.token)
        .bind(&job.kind)
        .bind(&job.queue)
        .bind(&job.args)
        .bind(&job.metadata)
        .bind(&job.tags)
        .bind(i16::from(job.priority))
        .bind(job.max_attempts as i16);
    Ok(query.try_map(made).fetch_all(conn.raw()).await?.pop())
}

/// Reads a row of `braidway_claim`, in which the usual value of a column is null.
fn claimed(row: &PgRow, process: &Process, queue: &str) -> sqlx::Result<JobRow> {
    let time = |column| row.try_get_unchecked(column).map(|time: Time| time.0);
    let count = |column| {
        row.try_get_unchecked(column)
            .map(|count: i16| saturate(count.into()))
    };
    let list = |column| row.try_get_unchecked::<Option<Vec<String>>, _>(column);
    Ok(JobRow {
        address: Address(row.try_get_unchecked::<&[u8], _>(0)?.try_into().ok()),
        id: JobId(row.try_get_unchecked(1)?),
        kind: row.try_get_unchecked(2)?,
        queue: queue.to_owned(),
        state: JobState::Running,
        args: row.try_get_unchecked(3)?,
        metadata: row
            .try_get_unchecked::<Option<&str>, _>(4)?
            .unwrap_or("{}")
            .to_owned(),
        tags: list(5)?.unwrap_or_default(),
        priority: count(6)? as u8,
        attempt: count(7)?,
        max_attempts: count(8)?,
        attempted_by: list(9)?.unwrap_or_else(|| vec![process.engine_id.clone()]),
        errors: AttemptError::from_stored(row.try_get_unchecked(10)?),
        created_at: time(11)?,
        scheduled_at: time(12)?,
        attempted_at: Some(time(13)?),
        finalized_at: None,
        unique_key: row.try_get_unchecked(14)?,
        unique_states: JobStates(row.try_get_unchecked::<Option<i32>, _>(15)?.unwrap_or(0) as u8),
    })
}

impl Type<Postgres> for Address {
    fn type_info() -> PgTypeInfo {
        PgTypeInfo::with_oid(Oid(27))
    }
}

impl PgHasArrayType for Address {
    fn array_type_info() -> PgTypeInfo {
        PgTypeInfo::with_oid(Oid(1010))
    }
}

impl Encode<'_, Postgres> for Address {
    fn encode_by_ref(&self, buffer: &mut PgArgumentBuffer) -> Result<IsNull, BoxDynError> {
        Encode::<Postgres>::encode(self.0, buffer)
    }
}

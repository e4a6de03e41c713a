//! The statements that insert jobs.
//!
//! A batch travels as arrays, so that a statement's text, and its plan, do not depend on its size.

use sqlx::postgres::{PgArguments, PgRow};
use sqlx::query::Query;
use sqlx::{AssertSqlSafe, Postgres, Row};

use super::new_job::Made;
use crate::connection::postgres::{Conn, Time, column};
use crate::dialect::Dialect;
use crate::job::phrases::postgres::COLUMNS;
use crate::job::read::postgres::decode;
use crate::json::to_json;
use crate::{Inserted, JobId, NewJob, Notification};

const DEADLOCK: &str = "40P01";

/// How often a batch gives way in a deadlock before the error is its caller's.
const DEADLOCK_RETRIES: usize = 5;

const TARGET: &str = "
    kind, queue, state, args, metadata, tags, priority, max_attempts, scheduled_at, created_at";

fn values(dialect: &Dialect) -> String {
    let Dialect { schema, now, .. } = dialect;
    format!(
        "kind, queue, state::{schema}.river_job_state, args::jsonb, metadata::jsonb,
         CASE WHEN tags IS NULL
           THEN '{{}}' ELSE ARRAY (SELECT json_array_elements_text(tags::json)) END,
         priority, max_attempts,
         coalesce(due, {now} + delay * interval '1 microsecond', {now}), {now}"
    )
}

const ARRAYS: &str = "
    $1::text[], $2::text[], $3::text[], $4::text[], $5::text[], $6::text[], $7::int2[], $8::int2[],
    $9::timestamptz[], $10::int8[]";

const NAMES: &str = "kind, queue, state, args, metadata, tags, priority, max_attempts, due, delay";

/// Inserts jobs that are not unique and sends `news`, in one round trip.
pub(super) async fn insert_plain(
    conn: &mut Conn<'_>,
    jobs: &[NewJob],
    news: &[Notification],
) -> sqlx::Result<Vec<Made>> {
    let dialect = conn.dialect();
    let schema = &dialect.schema;
    let values = values(&dialect);
    // A subquery that refers to no row runs once.
    let sql = format!(
        "INSERT INTO {schema}.river_job ({TARGET})
         SELECT {values} FROM unnest({ARRAYS}) WITH ORDINALITY AS new ({NAMES}, ordinal)
         ORDER BY ordinal
         RETURNING id, args::text, metadata::text, created_at, scheduled_at, (
             SELECT count(pg_notify($11 || '.' || topic, payload))
             FROM unnest($12::text[], $13::text[]) AS sent (topic, payload))"
    );
    insertion(sql, jobs)
        .bind(conn.schema.name())
        .bind(column(news, Notification::topic))
        .bind(column(news, Notification::payload))
        .try_map(made)
        .fetch_all(conn.raw())
        .await
}

/// Inserts `jobs`, of which `keys` are unique.
pub(super) async fn insert_unique(
    conn: &mut Conn<'_>,
    jobs: &[NewJob],
    keys: usize,
) -> sqlx::Result<Vec<Inserted>> {
    // A batch locks the holders of its keys, and so can deadlock with a batch of their results.
    let retries = if keys > 1 { DEADLOCK_RETRIES } else { 0 };
    for _ in 0..retries {
        let mut savepoint = conn.begin().await?;
        match insert_once(&mut savepoint, jobs).await {
            Err(sqlx::Error::Database(error)) if error.code().as_deref() == Some(DEADLOCK) => {}
            Err(error) => return Err(error),
            Ok(rows) => return savepoint.commit().await.map(|()| rows),
        }
    }
    insert_once(conn, jobs).await
}

async fn insert_once(conn: &mut Conn<'_>, jobs: &[NewJob]) -> sqlx::Result<Vec<Inserted>> {
    let dialect = conn.dialect();
    let schema = &dialect.schema;
    let values = values(&dialect);
    // Ids are drawn in the batch's order and keys are taken in their own, so that two
    // batches never wait for each other. The update changes nothing: it makes a holder
    // visible, even one that committed just now, and only such a row has an `xmax`.
    let sql = format!(
        "WITH new AS MATERIALIZED (
             SELECT nextval((SELECT pg_get_serial_sequence($13, 'id')::regclass)) AS id, *
             FROM unnest({ARRAYS}, $11::bytea[], $12::int4[])
                 WITH ORDINALITY AS new ({NAMES}, key, mask, ordinal)
             ORDER BY ordinal)
         INSERT INTO {schema}.river_job AS job (id, unique_key, unique_states, {TARGET})
         SELECT id, key, mask::bit(8), {values} FROM new ORDER BY key, id
         ON CONFLICT (unique_key)
             WHERE unique_key IS NOT NULL AND unique_states IS NOT NULL
               AND {schema}.river_job_state_in_bitmask(unique_states, state)
             DO UPDATE SET kind = job.kind
         RETURNING {COLUMNS}, job.xmax <> '0'"
    );
    let inserted = |row: PgRow| {
        let duplicate = row.try_get_unchecked(row.len() - 1)?;
        decode(row).map(|job| Inserted { job, duplicate })
    };
    insertion(sql, jobs)
        .bind(column(jobs, |job| job.unique_key.as_deref()))
        .bind(column(jobs, |job| job.unique_mask().map(i32::from)))
        .bind(format!("{schema}.river_job"))
        .try_map(inserted)
        .fetch_all(conn.raw())
        .await
}

/// Binds [`ARRAYS`].
fn insertion(sql: String, jobs: &[NewJob]) -> Query<'static, Postgres, PgArguments> {
    let tags = |job: &NewJob| (!job.tags.is_empty()).then(|| to_json(&job.tags));
    let delay = |job: &NewJob| job.due.delay().map(|delay| delay.as_micros() as i64);
    sqlx::query(AssertSqlSafe(sql))
        .bind(column(jobs, |job| &*job.kind))
        .bind(column(jobs, |job| &*job.queue))
        .bind(column(jobs, |job| job.state.as_str()))
        .bind(column(jobs, |job| &*job.args))
        .bind(column(jobs, |job| &*job.metadata))
        .bind(column(jobs, tags))
        .bind(column(jobs, |job| i16::from(job.priority)))
        .bind(column(jobs, |job| job.max_attempts as i16))
        .bind(column(jobs, |job| job.due.time().map(Time)))
        .bind(column(jobs, delay))
}

pub(crate) fn made(row: PgRow) -> sqlx::Result<Made> {
    Ok(Made {
        id: JobId(row.try_get_unchecked(0)?),
        args: row.try_get_unchecked(1)?,
        metadata: row.try_get_unchecked(2)?,
        created_at: row.try_get_unchecked::<Time, _>(3)?.0,
        scheduled_at: row.try_get_unchecked::<Time, _>(4)?.0,
    })
}

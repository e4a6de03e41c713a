//! Reading a queue's row, and finding the jobs that are due in it.

use sqlx::postgres::PgRow;
use sqlx::{AssertSqlSafe, FromRow};

use crate::QueueRow;
use crate::connection::postgres::{Conn, Time};
use crate::dialect::Dialect;

/// Jobs of the kinds `$2` whose time has come.
const DUE: &str = "scheduled_at <= now() AND array_position($2::text[], kind) IS NOT NULL";

/// Jobs that cannot collide when they become available.
fn safe(dialect: &Dialect) -> String {
    let schema = &dialect.schema;
    format!("{schema}.river_job_state_in_bitmask(unique_states, state) IS NOT FALSE")
}

/// The earliest jobs of queue `$1` in each of `states` and each priority. Each pair is one range of
/// the index, already in order; asked for together, a whole backlog would be sorted.
fn earliest(dialect: &Dialect, states: &str, condition: &str, limit: &str) -> String {
    let schema = &dialect.schema;
    format!(
        "FROM unnest('{{{states}}}'::{schema}.river_job_state[]) AS stage,
         generate_series(1, 4) AS urgency,
         LATERAL (
             SELECT id, scheduled_at FROM {schema}.river_job
             WHERE state = stage AND queue = $1 AND priority = urgency AND {condition}
             ORDER BY scheduled_at LIMIT {limit}) AS job"
    )
}

fn overdue(dialect: &Dialect, limit: &str) -> String {
    let safe = safe(dialect);
    earliest(
        dialect,
        "retryable,scheduled",
        &format!("{DUE} AND {safe}"),
        limit,
    )
}

pub(super) async fn outlook(
    conn: &mut Conn<'_>,
    queue: &str,
    kinds: &[String],
) -> sqlx::Result<(bool, bool, Option<f64>)> {
    let dialect = conn.dialect();
    let (due, overdue) = (
        earliest(&dialect, "available", DUE, "1"),
        overdue(&dialect, "1"),
    );
    let coming = earliest(
        &dialect,
        "available,retryable,scheduled",
        "scheduled_at > now()",
        "1",
    );
    let sql = AssertSqlSafe(format!(
        "SELECT EXISTS (SELECT {due}), EXISTS (SELECT {overdue}),
         1000 * (date_part('epoch', (SELECT min(scheduled_at) {coming}))
                 - date_part('epoch', now()))"
    ));
    let query = sqlx::query_as(sql).bind(queue).bind(kinds);
    query.fetch_one(conn.raw()).await
}

pub(super) async fn promote(
    conn: &mut Conn<'_>,
    queue: &str,
    kinds: &[String],
    limit: i64,
) -> sqlx::Result<u64> {
    let dialect = conn.dialect();
    let schema = &dialect.schema;
    let sql = AssertSqlSafe(format!(
        "UPDATE {schema}.river_job SET state = 'available'
         WHERE id = ANY (ARRAY (SELECT id {} LIMIT $3))",
        overdue(&dialect, "$3 FOR UPDATE SKIP LOCKED")
    ));
    let query = sqlx::query(sql).bind(queue).bind(kinds).bind(limit);
    Ok(query.execute(conn.raw()).await?.rows_affected())
}

pub(super) fn decode(row: PgRow) -> sqlx::Result<QueueRow> {
    let (name, metadata, paused_at, Time(created_at), Time(updated_at)) = FromRow::from_row(&row)?;
    Ok(QueueRow {
        name,
        metadata,
        paused_at: Option::map(paused_at, |Time(time)| time),
        created_at,
        updated_at,
    })
}

//! The statements on `braidway_process`. A process lives while it renews its lease.

use std::time::Duration;

use sqlx::AssertSqlSafe;

use crate::connection::postgres::Conn;
use crate::{Death, Process};

pub(super) async fn register(
    conn: &mut Conn<'_>,
    process: &Process,
    lease: Duration,
) -> sqlx::Result<bool> {
    let schema = conn.dialect().schema;
    let sql = AssertSqlSafe(format!(
        "INSERT INTO {schema}.braidway_process AS process (engine_id, token, expires_at)
         VALUES ($1, $2, now() + $3 * interval '1 millisecond')
         ON CONFLICT (engine_id) DO UPDATE SET expires_at = excluded.expires_at
         WHERE process.token = excluded.token"
    ));
    let query = sqlx::query(sql)
        .bind(&process.engine_id)
        .bind(process.token);
    let query = query.bind(lease.as_millis() as i64);
    Ok(query.execute(conn.raw()).await?.rows_affected() == 1)
}

/// Locks the row of a dead process, unless a claim or another recovery has it.
pub(super) async fn seize(
    conn: &mut Conn<'_>,
    process: &Process,
    death: Death,
) -> sqlx::Result<bool> {
    let schema = conn.dialect().schema;
    let sql = AssertSqlSafe(format!(
        "SELECT FROM {schema}.braidway_process
         WHERE engine_id = $1 AND token = $2 AND ($3 OR expires_at < now())
         FOR UPDATE SKIP LOCKED"
    ));
    let query = sqlx::query(sql)
        .bind(&process.engine_id)
        .bind(process.token);
    let query = query.bind(death == Death::Certain);
    Ok(query.fetch_optional(conn.raw()).await?.is_some())
}

pub(super) async fn advertise(
    conn: &mut Conn<'_>,
    process: &Process,
    queues: &[String],
    kinds: &[String],
) -> sqlx::Result<()> {
    let schema = conn.dialect().schema;
    let sql = format!(
        "UPDATE {schema}.braidway_process SET queues = $3, kinds = $4
         WHERE engine_id = $1 AND token = $2"
    );
    let query = sqlx::query(AssertSqlSafe(sql)).bind(&process.engine_id);
    let query = query.bind(process.token).bind(queues).bind(kinds);
    query.execute(conn.raw()).await.map(drop)
}

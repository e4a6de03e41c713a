//! The statements on `braidway_process`. A process lives while it holds its file lock: a heartbeat
//! would queue behind the one writer.

use std::time::Duration;

use serde_json::json;

use crate::connection::sqlite::Conn;
use crate::{Death, Process};

pub(super) async fn register(
    conn: &mut Conn<'_>,
    process: &Process,
    _: Duration,
) -> sqlx::Result<bool> {
    let sql = "INSERT INTO braidway_process (engine_id, token) VALUES ($1, $2)
               ON CONFLICT (engine_id) DO UPDATE SET token = token WHERE token = excluded.token";
    let query = sqlx::query(sql)
        .bind(&process.engine_id)
        .bind(process.token);
    Ok(query.execute(conn.raw()).await?.rows_affected() == 1)
}

/// The transaction's write lock already keeps everyone else out.
pub(super) async fn seize(_: &mut Conn<'_>, _: &Process, death: Death) -> sqlx::Result<bool> {
    Ok(death == Death::Certain)
}

pub(super) async fn advertise(
    conn: &mut Conn<'_>,
    process: &Process,
    queues: &[String],
    kinds: &[String],
) -> sqlx::Result<()> {
    let sql = "UPDATE braidway_process SET queues = $3, kinds = $4
               WHERE engine_id = $1 AND token = $2";
    sqlx::query(sql)
        .bind(&process.engine_id)
        .bind(process.token)
        .bind(json!(queues).to_string())
        .bind(json!(kinds).to_string())
        .execute(conn.raw())
        .await
        .map(drop)
}

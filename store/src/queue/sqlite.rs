//! Reading a queue's row, and finding the jobs that are due in it.

use serde_json::json;
use sqlx::sqlite::SqliteRow;
use sqlx::{AssertSqlSafe, Row, query_as};

use crate::QueueRow;
use crate::connection::sqlite::{Conn, statement, time};
use crate::dialect::NOW;

/// Jobs that wait for their time, and cannot collide when they become available.
const WAITING: &str = "state IN ('retryable', 'scheduled')
       AND (unique_states & iif(state = 'retryable', 32, 128)) IS NOT 0";

/// Due jobs of queue `$1` and kinds `$2`. Naming every priority lets the index stop at the present.
fn due() -> String {
    format!(
        "queue = $1 AND priority IN (1, 2, 3, 4) AND scheduled_at <= {NOW}
         AND +kind IN (SELECT value FROM json_each($2))"
    )
}

pub(super) async fn outlook(
    conn: &mut Conn<'_>,
    queue: &str,
    kinds: &[String],
) -> sqlx::Result<(bool, bool, Option<f64>)> {
    let due = due();
    let sql = format!(
        r#"SELECT
             EXISTS (SELECT 1 FROM river_job WHERE state = 'available' AND {due}),
             EXISTS (SELECT 1 FROM river_job WHERE {WAITING} AND {due}),
             (SELECT 1000.0 * (unixepoch(min((
                         SELECT scheduled_at FROM river_job
                         WHERE state = waiting.value AND queue = $1
                           AND priority = urgency.value AND scheduled_at > {NOW}
                         ORDER BY scheduled_at LIMIT 1)), 'subsec') - unixepoch('subsec'))
              FROM json_each('["available", "retryable", "scheduled"]') AS waiting,
                   json_each('[1, 2, 3, 4]') AS urgency)"#
    );
    let query = query_as(AssertSqlSafe(sql)).bind(queue);
    let query = query.bind(json!(kinds).to_string());
    query.fetch_one(conn.raw()).await
}

pub(super) async fn promote(
    conn: &mut Conn<'_>,
    queue: &str,
    kinds: &[String],
    limit: i64,
) -> sqlx::Result<u64> {
    let query = statement(format!(
        "UPDATE river_job SET state = 'available'
         WHERE id IN (SELECT id FROM river_job WHERE {WAITING} AND {} LIMIT $3)",
        due()
    ));
    let query = query.bind(queue).bind(json!(kinds).to_string()).bind(limit);
    Ok(query.execute(conn.raw()).await?.rows_affected())
}

pub(super) fn decode(row: SqliteRow) -> sqlx::Result<QueueRow> {
    let text = |column| row.try_get_unchecked::<Option<&str>, _>(column);
    let time = |column| text(column).map(|text| text.and_then(time::read));
    Ok(QueueRow {
        name: row.try_get_unchecked(0)?,
        metadata: row.try_get_unchecked(1)?,
        paused_at: time(2)?,
        created_at: time(3)?.unwrap_or_default(),
        updated_at: time(4)?.unwrap_or_default(),
    })
}

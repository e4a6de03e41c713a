//! The statement that starts attempts.

use crate::connection::sqlite::{Conn, statement};
use crate::dialect::NOW;
use crate::job::Made;
use crate::job::phrases::sqlite::{COLUMNS, NEXT_ATTEMPT, signed};
use crate::job::read::sqlite::decode;
use crate::json::to_json;
use crate::{Bookmark, JobRow, NewJob, Process};

/// SQLite's index has no dead entries for a bookmark to skip.
pub(super) async fn claim(
    conn: &mut Conn<'_>,
    _: &Bookmark,
    process: &Process,
    queue: &str,
    kinds: &[String],
    limit: i64,
    ahead: bool,
) -> sqlx::Result<Vec<JobRow>> {
    let signed = signed("$1");
    // `+kind` keeps the planner off the index on `kind`, which would need a sort.
    let due = format!(
        "FROM river_job
         WHERE state = 'available' AND queue = $3 AND scheduled_at <= {NOW}
           AND +kind IN (SELECT value FROM json_each($4))
         ORDER BY priority, scheduled_at, id
         LIMIT iif(
             EXISTS (SELECT 1 FROM braidway_process WHERE engine_id = $1 AND token = $2)
             AND NOT EXISTS (
                 SELECT 1 FROM river_queue WHERE name = $3 AND paused_at IS NOT NULL),
             $5, 0)"
    );
    let chosen = match ahead {
        false => format!("SELECT id {due}"),
        true => format!(
            "WITH due AS MATERIALIZED (
                 SELECT priority, scheduled_at, id,
                        {NEXT_ATTEMPT} >= CAST(max_attempts AS integer) AS spared {due})
             SELECT id FROM due WHERE ((priority, scheduled_at, id) >= (
                 SELECT priority, scheduled_at, id FROM due WHERE spared ORDER BY 1, 2, 3 LIMIT 1
             )) IS NOT TRUE"
        ),
    };
    statement(format!(
        "UPDATE river_job SET
             state = 'running',
             attempt = {NEXT_ATTEMPT},
             attempted_at = {NOW},
             attempted_by = {signed}
         WHERE id IN ({chosen})
         RETURNING {COLUMNS}"
    ))
    .bind(&process.engine_id)
    .bind(process.token)
    .bind(queue)
    .bind(to_json(&kinds))
    .bind(limit)
    .try_map(decode)
    .fetch_all(conn.raw())
    .await
}

/// SQLite always leaves the job to an ordinary insert.
pub(super) async fn insert_claimed(
    _: &mut Conn<'_>,
    _: &Process,
    _: &NewJob,
) -> sqlx::Result<Option<Made>> {
    Ok(None)
}

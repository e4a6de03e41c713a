//! The statements about an attempt that is running.

use jiff::Timestamp;
use sqlx::{AssertSqlSafe, query_as};

use crate::connection::sqlite::{Conn, statement, time};
use crate::job::phrases::sqlite::{METADATA, OWNER};
use crate::{Fence, JobId, Process};

pub(super) async fn cancelled_attempts(
    conn: &mut Conn<'_>,
    process: &Process,
) -> sqlx::Result<Vec<(JobId, Option<Timestamp>)>> {
    let sql = format!(
        "SELECT id, attempted_at FROM river_job
         WHERE state = 'running' AND {OWNER} = $1
           AND json_type({METADATA}, '$.cancel_attempted_at') IS NOT NULL"
    );
    let query = query_as(AssertSqlSafe(sql)).bind(&process.engine_id);
    let rows = query.fetch_all(conn.raw()).await?;
    let attempt = |(id, at): (i64, Option<String>)| (JobId(id), at.as_deref().and_then(time::read));
    Ok(rows.into_iter().map(attempt).collect())
}

pub(super) async fn checkpoint(
    conn: &mut Conn<'_>,
    fence: &Fence,
    keys: &str,
) -> sqlx::Result<bool> {
    let query = statement(format!(
        "UPDATE river_job SET metadata = {}
         WHERE id = $1 AND state = 'running'
           AND {OWNER} = $2 AND attempt = $3 AND attempted_at = $4",
        merged("$5")
    ));
    let query = query
        .bind(fence.job.0)
        .bind(&fence.owner)
        .bind(fence.attempt);
    let query = query.bind(time::write(fence.attempted_at)).bind(keys);
    Ok(query.execute(conn.raw()).await?.rows_affected() == 1)
}

/// A job's metadata with the top-level members of `patch`, the text of a compact JSON object, put
/// in whole. Metadata that is damaged, or not an object, stays as it is.
///
/// `jsonb_patch` merges nested objects and deletes on null, so it only clears the way. The two
/// objects are then joined as text, which keeps every value exactly.
pub(super) fn merged(patch: &str) -> String {
    format!(
        "iif(json_type({METADATA}) IS NOT 'object' OR NOT json_valid(json({METADATA})), metadata,
         (SELECT jsonb(CASE WHEN kept = '{{}}' THEN {patch} WHEN {patch} = '{{}}' THEN kept
                            ELSE substr(kept, 1, length(kept) - 1) || ',' || substr({patch}, 2) END)
          FROM (SELECT json_patch(
              metadata, (SELECT json_group_object(key, NULL) FROM json_each({patch}))) AS kept)))"
    )
}

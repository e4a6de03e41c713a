//! The statements about an attempt that is running.

use jiff::Timestamp;
use sqlx::AssertSqlSafe;

use crate::connection::postgres::{Conn, Time};
use crate::job::phrases::postgres::OWNER;
use crate::{Fence, JobId, Process};

pub(super) async fn cancelled_attempts(
    conn: &mut Conn<'_>,
    process: &Process,
) -> sqlx::Result<Vec<(JobId, Option<Timestamp>)>> {
    let schema = conn.dialect().schema;
    // `IS TRUE` keeps the planner off the index on `metadata`, which has finished jobs too.
    let sql = AssertSqlSafe(format!(
        "SELECT id, attempted_at FROM {schema}.river_job AS job
         WHERE state = 'running' AND {OWNER} = $1
           AND (metadata ? 'cancel_attempted_at') IS TRUE"
    ));
    let query = sqlx::query_as(sql).bind(&process.engine_id);
    let rows = query.fetch_all(conn.raw()).await?;
    let attempt = |(id, at): (i64, Option<Time>)| (JobId(id), at.map(|at| at.0));
    Ok(rows.into_iter().map(attempt).collect())
}

pub(super) async fn checkpoint(
    conn: &mut Conn<'_>,
    fence: &Fence,
    keys: &str,
) -> sqlx::Result<bool> {
    let schema = conn.dialect().schema;
    let sql = AssertSqlSafe(format!(
        "UPDATE {schema}.river_job AS job SET metadata = metadata || $5::jsonb
         WHERE id = $1 AND state = 'running'
           AND {OWNER} = $2 AND attempt = $3 AND attempted_at = $4"
    ));
    let query = sqlx::query(sql).bind(fence.job.0).bind(&fence.owner);
    let query = query
        .bind(fence.attempt as i16)
        .bind(Time(fence.attempted_at));
    let changed = query.bind(keys).execute(conn.raw()).await?;
    Ok(changed.rows_affected() == 1)
}

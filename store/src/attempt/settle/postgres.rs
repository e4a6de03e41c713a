//! The statements that end attempts.

use sqlx::postgres::PgArguments;
use sqlx::query::Query;
use sqlx::{AssertSqlSafe, Postgres};

use crate::attempt::settlement::Write;
use crate::connection::postgres::{Conn, Time, column};
use crate::dialect::Dialect;
use crate::job::phrases::postgres::{COLUMNS, OWNER};
use crate::job::read::postgres::decode;
use crate::{Fence, JobRow};

/// The attempts have one owner.
pub(super) async fn complete(conn: &mut Conn<'_>, fences: &[&Fence]) -> sqlx::Result<u64> {
    let Dialect { schema, now, .. } = conn.dialect();
    let update = format!(
        "UPDATE {schema}.river_job AS job SET state = 'completed', finalized_at = {now} FROM"
    );
    end_plainly(conn, &update, "job.state = 'running'", fences).await
}

/// The attempts have one owner, and may have completed their jobs already.
pub(super) async fn remove(conn: &mut Conn<'_>, fences: &[&Fence]) -> sqlx::Result<u64> {
    let schema = conn.dialect().schema;
    let delete = format!("DELETE FROM {schema}.river_job AS job USING");
    end_plainly(
        conn,
        &delete,
        "job.state IN ('running', 'completed')",
        fences,
    )
    .await
}

async fn end_plainly(
    conn: &mut Conn<'_>,
    change: &str,
    states: &str,
    fences: &[&Fence],
) -> sqlx::Result<u64> {
    let mut ended = 0;
    // A row that has been written since its claim has moved, and is then found by its id.
    let ways = ["job.ctid = result.address", "job.id = result.id"];
    for found in &ways[usize::from(fences[0].address.0.is_none())..] {
        let sql = AssertSqlSafe(format!(
            "{change} (
                 SELECT unnest($1::tid[]) AS address, unnest($2::int8[]) AS id,
                        unnest($3::int2[]) AS attempt, unnest($4::timestamptz[]) AS attempted_at
             ) AS result
             WHERE {found}
               AND (job.id = result.id AND {states} AND {OWNER} = $5
                    AND job.attempt = result.attempt
                    AND job.attempted_at = result.attempted_at) IS TRUE"
        ));
        let query = sqlx::query(sql)
            .bind(column(fences, |fence| fence.address))
            .bind(column(fences, |fence| fence.job.0))
            .bind(column(fences, |fence| fence.attempt as i16))
            .bind(column(fences, |fence| Time(fence.attempted_at)))
            .bind(&fences[0].owner);
        ended += query.execute(conn.raw()).await?.rows_affected();
        if ended == fences.len() as u64 {
            break;
        }
    }
    Ok(ended)
}

pub(super) async fn remove_completed(conn: &mut Conn<'_>, ids: &[i64]) -> sqlx::Result<()> {
    let schema = conn.dialect().schema;
    let sql = format!(
        "DELETE FROM {schema}.river_job WHERE id = ANY ($1) AND (state = 'completed') IS TRUE"
    );
    let query = sqlx::query(AssertSqlSafe(sql)).bind(ids);
    query.execute(conn.raw()).await.map(drop)
}

pub(super) async fn settle(conn: &mut Conn<'_>, writes: &[Write<'_>]) -> sqlx::Result<u64> {
    let query = settlement(conn, writes, "");
    Ok(query.execute(conn.raw()).await?.rows_affected())
}

pub(super) async fn settle_returning(
    conn: &mut Conn<'_>,
    writes: &[Write<'_>],
) -> sqlx::Result<Vec<JobRow>> {
    let query = settlement(conn, writes, &format!("RETURNING {COLUMNS}"));
    query.try_map(decode).fetch_all(conn.raw()).await
}

fn settlement(
    conn: &Conn<'_>,
    writes: &[Write<'_>],
    returning: &str,
) -> Query<'static, Postgres, PgArguments> {
    let runs_again = "(job.state = 'running' AND result.delay IS NOT NULL
                       AND NOT job.metadata ? 'cancel_attempted_at')";
    let Dialect { schema, now, .. } = conn.dialect();
    // `IS TRUE` keeps the planner on the primary key, off the index of running jobs.
    let sql = AssertSqlSafe(format!(
        "UPDATE {schema}.river_job AS job SET
             state = (CASE WHEN job.state = 'completed' THEN 'completed'
                           WHEN result.delay IS NULL OR {runs_again} THEN result.state
                           ELSE 'cancelled' END)::{schema}.river_job_state,
             finalized_at = CASE WHEN NOT {runs_again} THEN coalesce(job.finalized_at, {now}) END,
             scheduled_at = CASE WHEN {runs_again} AND NOT result.keeps_time
                                 THEN {now} + result.delay * interval '1 microsecond'
                                 ELSE job.scheduled_at END,
             attempt = CASE WHEN {runs_again} THEN result.next_attempt ELSE job.attempt END,
             errors = CASE WHEN result.error IS NULL OR job.state = 'completed' THEN job.errors
                           ELSE array_append(
                               CASE array_ndims(job.errors) WHEN 1 THEN job.errors[:] END,
                               result.error::jsonb) END,
             metadata = coalesce(job.metadata || result.metadata::jsonb, job.metadata)
         FROM unnest($1::int8[], $2::text[], $3::int2[], $4::timestamptz[],
                     $5::text[], $6::int8[], $7::int2[], $8::text[], $9::text[], $10::bool[],
                     $11::bool[])
             AS result (id, owner, attempt, attempted_at,
                        state, delay, next_attempt, error, metadata, after_completion,
                        keeps_time)
         WHERE job.id = result.id
           AND ((job.state = 'running' OR job.state = 'completed' AND result.after_completion)
                AND {OWNER} = result.owner AND job.attempt = result.attempt
                AND job.attempted_at = result.attempted_at) IS TRUE
         {returning}"
    ));
    sqlx::query(sql)
        .bind(column(writes, |write| write.fence.job.0))
        .bind(column(writes, |write| &*write.fence.owner))
        .bind(column(writes, |write| write.fence.attempt as i16))
        .bind(column(writes, |write| Time(write.fence.attempted_at)))
        .bind(column(writes, |write| write.state.as_str()))
        .bind(column(writes, |write| {
            write.delay.map(|delay| delay.as_micros() as i64)
        }))
        .bind(column(writes, |write| write.next_attempt as i16))
        .bind(column(writes, |write| write.error.as_deref()))
        .bind(column(writes, |write| write.metadata.as_deref()))
        .bind(column(writes, |write| write.after_completion))
        .bind(column(writes, |write| write.keeps_time))
}

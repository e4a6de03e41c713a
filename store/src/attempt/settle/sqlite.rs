//! The statements that end attempts.

use std::collections::BTreeMap;

use sqlx::Sqlite;
use sqlx::query::Query;
use sqlx::sqlite::SqliteArguments;

use crate::attempt::settlement::Write;
use crate::attempt::sqlite::merged;
use crate::connection::sqlite::{Conn, statement, time};
use crate::dialect::NOW;
use crate::job::phrases::sqlite::{COLUMNS, ERRORS, METADATA, OWNER};
use crate::job::read::sqlite::decode;
use crate::json::to_json;
use crate::{Fence, JobRow};

/// The attempts have one owner.
pub(super) async fn complete(conn: &mut Conn<'_>, fences: &[&Fence]) -> sqlx::Result<u64> {
    let update = format!(
        "UPDATE river_job SET state = 'completed', finalized_at = {NOW} WHERE +state = 'running'"
    );
    end_plainly(conn, &update, fences).await
}

/// The attempts have one owner, and may have completed their jobs already.
pub(super) async fn remove(conn: &mut Conn<'_>, fences: &[&Fence]) -> sqlx::Result<u64> {
    let delete = "DELETE FROM river_job WHERE +state IN ('running', 'completed')";
    end_plainly(conn, delete, fences).await
}

/// The jobs of one claim share the rest of their fence, so each claim takes one statement.
async fn end_plainly(conn: &mut Conn<'_>, change: &str, fences: &[&Fence]) -> sqlx::Result<u64> {
    let mut claims = BTreeMap::<_, Vec<_>>::new();
    for fence in fences {
        let claim = claims.entry((fence.attempted_at, fence.attempt));
        claim.or_default().push(fence.job.0);
    }
    let mut ended = 0;
    for ((attempted_at, attempt), ids) in claims {
        let query = statement(format!(
            "{change} AND id IN (SELECT value FROM json_each($1))
             AND {OWNER} = $2 AND attempt = $3 AND attempted_at = $4"
        ));
        let query = query.bind(to_json(&ids)).bind(&fences[0].owner);
        let query = query.bind(attempt).bind(time::write(attempted_at));
        ended += query.execute(conn.raw()).await?.rows_affected();
    }
    Ok(ended)
}

pub(super) async fn remove_completed(conn: &mut Conn<'_>, ids: &[i64]) -> sqlx::Result<()> {
    let sql = "DELETE FROM river_job
               WHERE id IN (SELECT value FROM json_each($1)) AND +state = 'completed'";
    let query = sqlx::query(sql).bind(to_json(&ids));
    query.execute(conn.raw()).await.map(drop)
}

pub(super) async fn settle(conn: &mut Conn<'_>, writes: &[Write<'_>]) -> sqlx::Result<u64> {
    let query = settlement(writes, "");
    Ok(query.execute(conn.raw()).await?.rows_affected())
}

pub(super) async fn settle_returning(
    conn: &mut Conn<'_>,
    writes: &[Write<'_>],
) -> sqlx::Result<Vec<JobRow>> {
    let query = settlement(writes, &format!("RETURNING {COLUMNS}"));
    query.try_map(decode).fetch_all(conn.raw()).await
}

fn settlement(writes: &[Write<'_>], returning: &str) -> Query<'static, Sqlite, SqliteArguments> {
    let rows = writes.iter().map(|write| {
        let Fence {
            job,
            owner,
            attempt,
            attempted_at,
            ..
        } = write.fence;
        let delay = write
            .delay
            .map(|delay| format!("{:.3} seconds", delay.as_secs_f64()));
        (
            job.0,
            owner,
            attempt,
            time::write(*attempted_at),
            write.state.as_str(),
            delay,
            write.next_attempt,
            &write.error,
            &write.metadata,
            write.after_completion,
            write.keeps_time,
        )
    });
    let runs_again = format!(
        "(state = 'running' AND delay IS NOT NULL
           AND json_type({METADATA}, '$.cancel_attempted_at') IS NULL)"
    );
    let merged = merged("patch");
    // `+state` keeps the planner on the primary key, off the index of running jobs.
    statement(format!(
        "WITH result (job, owner, number, claimed_at, next_state, delay, next_attempt, error, patch,
                      after_completion, keeps_time)
         AS MATERIALIZED (
             SELECT value ->> 0, value ->> 1, value ->> 2, value ->> 3, value ->> 4,
                    value ->> 5, value ->> 6, value ->> 7, value ->> 8, value ->> 9, value ->> 10
             FROM json_each($1))
         UPDATE river_job SET
             state = CASE WHEN state = 'completed' THEN state
                          WHEN delay IS NULL OR {runs_again} THEN next_state ELSE 'cancelled' END,
             finalized_at = iif({runs_again}, NULL, coalesce(finalized_at, {NOW})),
             scheduled_at = iif({runs_again} AND NOT keeps_time,
                                datetime('now', delay, 'subsec'), scheduled_at),
             attempt = iif({runs_again}, next_attempt, attempt),
             errors = iif(error IS NULL OR state = 'completed', errors,
                          jsonb_insert({ERRORS}, '$[#]', jsonb(error))),
             metadata = iif(patch IS NULL, metadata, {merged})
         FROM result
         WHERE id = job AND (+state = 'running' OR +state = 'completed' AND after_completion)
           AND {OWNER} = owner AND attempt = number AND attempted_at = claimed_at
         {returning}"
    ))
    .bind(to_json(&Vec::from_iter(rows)))
}

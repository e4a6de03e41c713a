//! Taking a batch of jobs inside the transaction that works them.

use std::time::Duration;

use sqlx::postgres::PgRow;
use sqlx::{AssertSqlSafe, Row};

use crate::connection::postgres::{Conn, Time, column};
use crate::dialect::Dialect;
use crate::job::phrases::postgres::{EARLIER_OWNERS, NEXT_ATTEMPT};
use crate::job::saturate;
use crate::{JobId, Pick, Rank, Supply, Taken, Taking};

/// A queue's statistics are always out of date, and a cached plan may be from when it was empty.
/// These leave the planner only the index that is in the order wanted.
const PLANS_OFF: [&str; 4] = ["enable_seqscan", "enable_bitmapscan", "enable_sort", "jit"];

/// `array_position` keeps the planner off the index on `kind`.
const DUE: &str = "
    state = 'available' AND queue = $1 AND scheduled_at <= now()
    AND array_position($2::text[], kind) IS NOT NULL";

fn not_paused(dialect: &Dialect) -> String {
    let schema = &dialect.schema;
    format!(
        "NOT EXISTS (SELECT FROM {schema}.river_queue WHERE name = $1 AND paused_at IS NOT NULL)"
    )
}

/// What [`decode`] reads, after the number of the attempt.
const COLUMNS: &str = "
    id, priority, scheduled_at, args::text,
    unique_key IS NOT NULL OR metadata ? 'braidway:parent', metadata ? 'river:rescue_count'";

fn decode(row: PgRow) -> sqlx::Result<Taken> {
    Ok(Taken {
        attempt: saturate(row.try_get_unchecked::<i16, _>(0)?.into()),
        rank: Rank {
            id: JobId(row.try_get_unchecked(1)?),
            priority: row.try_get_unchecked(2)?,
            scheduled_at: row.try_get_unchecked::<Time, _>(3)?.0,
        },
        args: row.try_get_unchecked(4)?,
        awaited: row.try_get_unchecked(5)?,
        rescued: row.try_get_unchecked(6)?,
    })
}

fn statement(dialect: &Dialect, pick: Pick<'_>, taking: Taking) -> String {
    let schema = &dialect.schema;
    let not_paused = not_paused(dialect);
    let picked = match pick {
        Pick::Next { .. } => format!(
            "{DUE} AND (priority, scheduled_at, id) > ($6, $7, $8)
             ORDER BY priority, scheduled_at, id LIMIT $5 FOR UPDATE SKIP LOCKED"
        ),
        // In one order, so that two who wait cannot deadlock. `IS TRUE` keeps to the primary key.
        Pick::Only(_) => format!("id = ANY ($5) AND ({DUE}) IS TRUE ORDER BY id FOR UPDATE"),
    };
    // Only a running job needs a process to be recovered from, and so a lock on that row.
    let (state, finalized_at, lock) = match taking {
        Taking::Start => ("running", "NULL", "FOR KEY SHARE"),
        Taking::Complete | Taking::Delete => ("completed", "now()", ""),
    };
    let rows = format!(
        "ctid = ANY (ARRAY (
             SELECT ctid FROM {schema}.river_job
             WHERE EXISTS (
                 SELECT FROM {schema}.braidway_process WHERE engine_id = $3 AND token = $4 {lock})
               AND {not_paused} AND {picked}))"
    );
    match taking {
        Taking::Delete => format!(
            "DELETE FROM {schema}.river_job WHERE {rows} RETURNING {NEXT_ATTEMPT}, {COLUMNS}"
        ),
        Taking::Complete | Taking::Start => format!(
            "UPDATE {schema}.river_job SET
                 state = '{state}', finalized_at = {finalized_at},
                 attempt = {NEXT_ATTEMPT}, attempted_at = now(),
                 attempted_by = {EARLIER_OWNERS} || $3::text
             WHERE {rows} RETURNING attempt, {COLUMNS}"
        ),
    }
}

fn set_plans(value: &str) -> String {
    let set = |name| format!("SET LOCAL {name} TO {value};");
    PLANS_OFF.map(set).concat()
}

fn set_patience(patience: Duration) -> String {
    format!("SET LOCAL statement_timeout = {}", patience.as_millis())
}

pub(super) async fn limit_statements(conn: &mut Conn<'_>, patience: Duration) -> sqlx::Result<()> {
    run(conn, set_patience(patience)).await
}

pub(super) async fn take_batch(
    conn: &mut Conn<'_>,
    supply: Supply<'_>,
    pick: Pick<'_>,
    taking: Taking,
    patience: Duration,
) -> sqlx::Result<Vec<Taken>> {
    run(conn, set_plans("off")).await?;
    let dialect = conn.dialect();
    let query = sqlx::query(AssertSqlSafe(statement(&dialect, pick, taking)))
        .bind(supply.queue)
        .bind(supply.kinds)
        .bind(&supply.process.engine_id)
        .bind(supply.process.token);
    let query = match pick {
        Pick::Next { limit, after } => query
            .bind(limit as i64)
            .bind(after.map_or(i16::MIN, |rank| rank.priority))
            .bind(Time(
                after.map(|rank| rank.scheduled_at).unwrap_or_default(),
            ))
            .bind(after.map_or(0, |rank| rank.id.0)),
        Pick::Only(ids) => query.bind(column(ids, |id| id.0)),
    };
    let jobs = query.try_map(decode).fetch_all(conn.raw()).await?;
    if !jobs.is_empty() {
        run(conn, set_plans("DEFAULT") + &set_patience(patience)).await?;
    }
    Ok(jobs)
}

pub(super) async fn stamp_head(conn: &mut Conn<'_>, supply: Supply<'_>) -> sqlx::Result<bool> {
    let dialect = conn.dialect();
    let schema = &dialect.schema;
    let not_paused = not_paused(&dialect);
    run(conn, set_plans("off")).await?;
    let sql = AssertSqlSafe(format!(
        "UPDATE {schema}.river_job
         SET attempted_at = CASE WHEN attempted_at > scheduled_at THEN attempted_at ELSE now() END
         WHERE id = (SELECT id FROM {schema}.river_job WHERE {DUE} AND {not_paused}
                     ORDER BY priority, scheduled_at, id LIMIT 1 FOR UPDATE SKIP LOCKED)
         RETURNING attempted_at < now() - interval '1 second'"
    ));
    let query = sqlx::query_scalar(sql)
        .bind(supply.queue)
        .bind(supply.kinds);
    Ok(query.fetch_optional(conn.raw()).await? == Some(true))
}

async fn run(conn: &mut Conn<'_>, statements: String) -> sqlx::Result<()> {
    let statements = sqlx::raw_sql(AssertSqlSafe(statements));
    statements.execute(conn.raw()).await.map(drop)
}

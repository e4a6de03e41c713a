//! Taking a batch of jobs inside the transaction that works them.
//!
//! That transaction has the one write lock, so nothing is skipped or waited for. A deleted row
//! leaves the index at once, so a bookmark would save nothing.

use std::time::Duration;

use sqlx::Row;
use sqlx::sqlite::SqliteRow;

use crate::connection::sqlite::{Conn, statement, time};
use crate::dialect::{NOW, sound};
use crate::job::phrases::sqlite::{NEXT_ATTEMPT, signed};
use crate::job::saturate;
use crate::json::to_json;
use crate::{JobId, Pick, Rank, Supply, Taken, Taking};

const NOT_PAUSED: &str =
    "NOT EXISTS (SELECT 1 FROM river_queue WHERE name = $1 AND paused_at IS NOT NULL)";

/// `+kind` keeps the planner off the index on `kind`, which would need a sort.
fn due() -> String {
    format!(
        "state = 'available' AND queue = $1 AND scheduled_at <= {NOW}
         AND +kind IN (SELECT value FROM json_each($2))"
    )
}

/// What [`decode`] reads, after the number of the attempt.
const COLUMNS: &str = concat!(
    "
    id, priority, scheduled_at, iif(json_valid(args, 9), json(args), ''),
    unique_key IS NOT NULL OR json_type(",
    sound!("metadata"),
    r#", '$."braidway:parent"') IS NOT NULL,
    json_type("#,
    sound!("metadata"),
    r#", '$."river:rescue_count"') IS NOT NULL"#
);

fn decode(row: SqliteRow) -> sqlx::Result<Taken> {
    // What is not UTF-8 reads as nothing, to fail its own job alone.
    let text = |column| {
        let bytes = row.try_get_unchecked::<&[u8], _>(column);
        bytes.map(|bytes| str::from_utf8(bytes).unwrap_or_default())
    };
    Ok(Taken {
        attempt: saturate(row.try_get_unchecked(0)?),
        rank: Rank {
            id: JobId(row.try_get_unchecked(1)?),
            priority: row.try_get_unchecked(2)?,
            scheduled_at: time::read(text(3)?).unwrap_or_default(),
        },
        args: text(4)?.to_owned(),
        awaited: row.try_get_unchecked(5)?,
        rescued: row.try_get_unchecked(6)?,
    })
}

fn text(pick: Pick<'_>, taking: Taking) -> String {
    let due = due();
    let allowed = format!(
        "EXISTS (SELECT 1 FROM braidway_process
         WHERE engine_id = $3 AND token = $4) AND {NOT_PAUSED}"
    );
    let rows = match pick {
        Pick::Next { .. } => format!(
            "id IN (SELECT id FROM river_job WHERE {due}
             ORDER BY priority, scheduled_at, id LIMIT iif({allowed}, $5, 0))"
        ),
        // `iif` keeps the planner on the primary key.
        Pick::Only(_) => {
            format!("id IN (SELECT value FROM json_each($5)) AND iif({due} AND {allowed}, 1, 0)")
        }
    };
    let (state, finalized_at) = match taking {
        Taking::Start => ("running", "NULL"),
        Taking::Complete => ("completed", NOW),
        Taking::Delete => {
            return format!(
                "DELETE FROM river_job WHERE {rows} RETURNING {NEXT_ATTEMPT}, {COLUMNS}"
            );
        }
    };
    let signed = signed("$3");
    format!(
        "UPDATE river_job SET
             state = '{state}', finalized_at = {finalized_at},
             attempt = {NEXT_ATTEMPT}, attempted_at = {NOW},
             attempted_by = {signed}
         WHERE {rows} RETURNING attempt, {COLUMNS}"
    )
}

/// SQLite has no such limit.
pub(super) async fn limit_statements(_: &mut Conn<'_>, _: Duration) -> sqlx::Result<()> {
    Ok(())
}

pub(super) async fn take_batch(
    conn: &mut Conn<'_>,
    supply: Supply<'_>,
    pick: Pick<'_>,
    taking: Taking,
    _patience: Duration,
) -> sqlx::Result<Vec<Taken>> {
    let query = statement(text(pick, taking))
        .bind(supply.queue)
        .bind(to_json(&supply.kinds))
        .bind(&supply.process.engine_id)
        .bind(supply.process.token);
    let query = match pick {
        Pick::Next { limit, .. } => query.bind(limit as i64),
        Pick::Only(ids) => query.bind(to_json(&Vec::from_iter(ids.iter().map(|id| id.0)))),
    };
    query.try_map(decode).fetch_all(conn.raw()).await
}

pub(super) async fn stamp_head(conn: &mut Conn<'_>, supply: Supply<'_>) -> sqlx::Result<bool> {
    let due = due();
    let query = statement(format!(
        "UPDATE river_job SET attempted_at = iif(attempted_at > scheduled_at, attempted_at, {NOW})
         WHERE id = (SELECT id FROM river_job WHERE {due} AND {NOT_PAUSED}
                     ORDER BY priority, scheduled_at, id LIMIT 1)
         RETURNING attempted_at < datetime('now', '-1 second', 'subsec')"
    ));
    let query = query.bind(supply.queue).bind(to_json(&supply.kinds));
    let query = query.try_map(|row: SqliteRow| row.try_get_unchecked(0));
    Ok(query.fetch_all(conn.raw()).await?.pop() == Some(true))
}

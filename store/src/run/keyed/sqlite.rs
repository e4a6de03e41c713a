//! Lists of cells on SQLite, as parameters.

use sqlx::AssertSqlSafe;

use super::table::{CellBytes, CellRow, KeyGroup, StoredCell};
use crate::connection::sqlite::Conn;

/// The most cells in one statement.
const BATCH: usize = 1024;

/// Cuts a list into lengths that are powers of four, which keeps the prepared statements few.
fn batches<T>(mut rest: &[T]) -> impl Iterator<Item = &[T]> {
    std::iter::from_fn(move || {
        let length = BATCH.min(1 << (rest.len().checked_ilog2()? & !1));
        rest.split_off(..length)
    })
}

fn repeated(text: &str, times: usize) -> String {
    vec![text; times].join(",")
}

pub(super) async fn read(
    conn: &mut Conn<'_>,
    schema: &str,
    group: KeyGroup,
    names: &[CellBytes],
) -> sqlx::Result<Vec<CellRow>> {
    let mut rows = Vec::new();
    for names in batches(names) {
        let sql = format!(
            "SELECT cell, expires, value FROM {schema}.braidway_state
             WHERE stage = ? AND key_group = ? AND cell IN ({})",
            repeated("?", names.len())
        );
        let query = sqlx::query_as(AssertSqlSafe(sql)).bind(group.stage);
        let mut query = query.bind(group.number);
        for name in names {
            query = query.bind(&**name);
        }
        rows.extend(query.fetch_all(conn.raw()).await?);
    }
    Ok(rows)
}

pub(super) async fn remove(
    conn: &mut Conn<'_>,
    schema: &str,
    group: KeyGroup,
    names: &[CellBytes],
) -> sqlx::Result<()> {
    for names in batches(names) {
        let sql = format!(
            "DELETE FROM {schema}.braidway_state WHERE stage = ? AND key_group = ? AND cell IN ({})",
            repeated("?", names.len())
        );
        let query = sqlx::query(AssertSqlSafe(sql)).bind(group.stage);
        let mut query = query.bind(group.number);
        for name in names {
            query = query.bind(&**name);
        }
        query.execute(conn.raw()).await?;
    }
    Ok(())
}

pub(super) async fn store(
    conn: &mut Conn<'_>,
    schema: &str,
    group: KeyGroup,
    cells: &[StoredCell],
) -> sqlx::Result<()> {
    for cells in batches(cells) {
        let sql = format!(
            "INSERT OR REPLACE INTO {schema}.braidway_state (stage, key_group, cell, expires, value)
             SELECT ?, ?, * FROM (VALUES {})",
            repeated("(?,?,?)", cells.len())
        );
        let query = sqlx::query(AssertSqlSafe(sql)).bind(group.stage);
        let mut query = query.bind(group.number);
        for (name, expires, value) in cells {
            query = query.bind(&**name).bind(*expires).bind(&**value);
        }
        query.execute(conn.raw()).await?;
    }
    Ok(())
}

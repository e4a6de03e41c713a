//! Lists of cells on PostgreSQL, as arrays.
//!
//! A stage's cells come and go by the million, so no plan is kept from a time when there were few.

use sqlx::AssertSqlSafe;

use super::table::{CellBytes, CellRow, KeyGroup, StoredCell};
use crate::connection::postgres::Conn;

/// A statement ends with the cell that takes it to this many bytes.
const BYTES: usize = 16 << 20;

fn slices(names: &[CellBytes]) -> Vec<&[u8]> {
    names.iter().map(|name| &**name).collect()
}

pub(super) async fn read(
    conn: &mut Conn<'_>,
    schema: &str,
    group: KeyGroup,
    names: &[CellBytes],
) -> sqlx::Result<Vec<CellRow>> {
    let sql = format!(
        "SELECT found.* FROM unnest($3::bytea[]) AS wanted (cell), LATERAL (
             SELECT cell, expires, value FROM {schema}.braidway_state
             WHERE stage = $1 AND key_group = $2 AND cell = wanted.cell LIMIT 1) AS found"
    );
    let query = sqlx::query_as(AssertSqlSafe(sql)).persistent(false);
    let query = query.bind(group.stage).bind(i32::from(group.number));
    query.bind(slices(names)).fetch_all(conn.raw()).await
}

pub(super) async fn remove(
    conn: &mut Conn<'_>,
    schema: &str,
    group: KeyGroup,
    names: &[CellBytes],
) -> sqlx::Result<()> {
    if names.is_empty() {
        return Ok(());
    }
    let sql = format!(
        "DELETE FROM {schema}.braidway_state WHERE stage = $1 AND key_group = $2 AND cell = ANY ($3)"
    );
    let query = sqlx::query(AssertSqlSafe(sql)).persistent(false);
    let query = query.bind(group.stage).bind(i32::from(group.number));
    query
        .bind(slices(names))
        .execute(conn.raw())
        .await
        .map(drop)
}

pub(super) async fn store(
    conn: &mut Conn<'_>,
    schema: &str,
    group: KeyGroup,
    cells: &[StoredCell],
) -> sqlx::Result<()> {
    let sql = format!(
        "INSERT INTO {schema}.braidway_state (stage, key_group, cell, expires, value)
         SELECT $1, $2, * FROM unnest($3::bytea[], $4::bigint[], $5::bytea[])
         ON CONFLICT (stage, key_group, cell)
         DO UPDATE SET expires = excluded.expires, value = excluded.value"
    );
    let mut bytes = 0;
    let is_full = |(name, _, value): &StoredCell| {
        bytes = bytes % BYTES + name.len() + value.len();
        bytes >= BYTES
    };
    for cells in Vec::from_iter(cells.split_inclusive(is_full)) {
        let query = sqlx::query(AssertSqlSafe(&*sql)).bind(group.stage);
        let query = query.bind(i32::from(group.number));
        let query = query.bind(Vec::from_iter(cells.iter().map(|cell| &*cell.0)));
        let query = query.bind(Vec::from_iter(cells.iter().map(|cell| cell.1)));
        let query = query.bind(Vec::from_iter(cells.iter().map(|cell| &*cell.2)));
        query.execute(conn.raw()).await?;
    }
    Ok(())
}

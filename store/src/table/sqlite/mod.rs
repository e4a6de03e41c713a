//! Bulk loading through multi-row inserts.

mod column;
mod defaults;
pub(crate) mod definition;
mod insertion;
mod recent;
mod sift;

use sqlx::AssertSqlSafe;

use self::column::Column;
pub(super) use self::defaults::{defaults, evaluate};
use self::insertion::{Insertion, bind, key_hashes, repeats_a_key, rows_in_statement};
use self::sift::{session, sift, undo_refused};
use super::cell::Cell;
use super::load::{Load, RefusedRow};
use super::rows::Field;
use crate::Error;
use crate::connection::sqlite::Conn;
use crate::dialect::quote;
use crate::json::to_json;

/// The declared type of each column of the table `$1`, and whether the table is strict.
const COLUMNS: &str =
    "SELECT name, type, coalesce((SELECT max(strict) FROM pragma_table_list($1)), 0)
     FROM pragma_table_xinfo($1)";

/// The definition of the unique index of the table `$1` on the columns `$2`, a JSON array, unless
/// there is one that is not partial.
const PARTIAL_INDEX: &str = r#"
    SELECT CASE WHEN partial THEN (SELECT sql FROM sqlite_schema WHERE name = list.name) END
    FROM pragma_index_list($1) AS list
    WHERE "unique" AND (
        SELECT count(*) = json_array_length($2)
           AND count(*) = sum(lower(name) IN (SELECT lower(value) FROM json_each($2)))
        FROM pragma_index_info(list.name))
    ORDER BY partial LIMIT 1"#;

const HAS_PARENTS: &str = "SELECT EXISTS (SELECT 1 FROM pragma_foreign_key_list($1))";

/// Whether a row of the table `$1` may affect one with another key: through a view, a trigger, foreign
/// keys that lead back, or the uniqueness of more than the key. `$2` has the other fields.
const RELATES_KEYS: &str = r#"
    WITH others (name) AS (SELECT lower(value) FROM json_each($2))
    SELECT EXISTS (SELECT 1 FROM pragma_table_list($1) WHERE type <> 'table')
        OR EXISTS (SELECT 1 FROM sqlite_schema WHERE type = 'trigger' AND lower(tbl_name) = lower($1))
        OR EXISTS (SELECT 1 FROM pragma_foreign_key_list($1) AS up, pragma_foreign_key_list(up."table") AS back
                   WHERE lower(back."table") = lower($1))
        OR EXISTS (SELECT 1 FROM pragma_table_info($1) WHERE pk AND lower(name) IN others)
        OR EXISTS (SELECT 1 FROM pragma_index_list($1) AS list, pragma_index_info(list.name) AS part
                   WHERE "unique" AND (partial OR part.name IS NULL OR lower(part.name) IN others))"#;

pub(super) async fn load(conn: &mut Conn<'_>, load: &Load<'_>) -> Result<Vec<RefusedRow>, Error> {
    let Some(name) = load.name else {
        write(conn, &Insertion::plain(load)).await?;
        return Ok(Vec::new());
    };
    let columns = columns(conn, name, load).await?;
    let (load, unfit) = load.fit(&columns);
    if !unfit.is_empty() {
        return Ok(unfit);
    }
    let insertion = insertion(conn, name, &load).await?;
    session(conn).mark().await?;
    let Err(error) = write(conn, &insertion).await else {
        return session(conn).keep_marked().await.map(|()| Vec::new());
    };
    let refusal = undo_refused(conn, error).await?;
    match sift(conn, name, &insertion).await? {
        Some(refused) => Ok(load.refuse_each(refused)),
        None => Err(refusal.into()),
    }
}

/// One that the table lacks takes anything, so that it is the loading statement that reports it.
async fn columns(conn: &mut Conn<'_>, table: &str, load: &Load<'_>) -> sqlx::Result<Vec<Column>> {
    let query = sqlx::query_as(COLUMNS).bind(table);
    let all: Vec<(String, String, bool)> = query.fetch_all(conn.raw()).await?;
    let column = |field: &Field| match all
        .iter()
        .find(|(name, ..)| name.eq_ignore_ascii_case(field))
    {
        Some((_, declared, is_strict)) => Column::new(declared, *is_strict),
        None => Column::new("", false),
    };
    Ok(load.columns.iter().map(column).collect())
}

async fn insertion<'a>(
    conn: &mut Conn<'_>,
    table: &str,
    load: &'a Load<'a>,
) -> sqlx::Result<Insertion<'a>> {
    if load.upsert.key.is_empty() {
        return Ok(Insertion::plain(load));
    }
    let query = sqlx::query_scalar::<_, Option<String>>(PARTIAL_INDEX).bind(table);
    let query = query.bind(to_json(&load.upsert.key));
    let index = query.fetch_optional(conn.raw()).await?.flatten();
    let key_condition = index.and_then(|sql| definition::condition(&sql, table, "existing"));
    let query = sqlx::query_scalar(HAS_PARENTS).bind(table);
    let has_parents: bool = query.fetch_one(conn.raw()).await?;
    Ok(Insertion {
        load,
        key_condition,
        keeps_rows_apart: has_parents && repeats_a_key(load),
    })
}

async fn write(conn: &mut Conn<'_>, insertion: &Insertion<'_>) -> sqlx::Result<()> {
    let mut statements = insertion.statements();
    let mut next = statements.next();
    while let Some((sql, arguments)) = next.transpose()? {
        // The connection's thread runs one statement while this one binds the next.
        let running = sqlx::query_with(sql, arguments).execute(conn.raw());
        let outcome;
        (outcome, next) = tokio::join!(biased; running, async { statements.next() });
        outcome?;
    }
    Ok(())
}

/// A number for each row, which is the same where their keys are, if rows of different keys come to
/// the same in any order.
pub(super) async fn independent_keys(
    conn: &mut Conn<'_>,
    load: &Load<'_>,
) -> sqlx::Result<Option<Vec<u64>>> {
    let (table, mut others) = (load.name.unwrap_or_default(), load.columns.to_vec());
    others.retain(|name| !load.upsert.key.iter().any(|it| it == name));
    let query = sqlx::query_scalar(RELATES_KEYS)
        .bind(table)
        .bind(to_json(&others));
    if query.fetch_one(conn.raw()).await? {
        return Ok(None);
    }
    let columns = columns(conn, table, load).await?;
    Ok(Some(key_hashes(&load.fit(&columns).0)))
}

/// No row needs a statement of its own for a repeated key: the one writer can always upsert.
pub(super) async fn repeated_keys(_: &mut Conn<'_>, load: &Load<'_>) -> sqlx::Result<Vec<bool>> {
    Ok(vec![false; load.len()])
}

/// The indexes of the rows for which `table` has one with the same values. Each pair is a column
/// of that table and the index of a field.
pub(super) async fn find(
    conn: &mut Conn<'_>,
    load: &Load<'_>,
    table: &str,
    pairs: &[(&str, usize)],
) -> sqlx::Result<Vec<i64>> {
    let columns = columns(conn, load.name.unwrap_or_default(), load).await?;
    let (load, _) = load.fit(&columns);
    // The `+` leaves it to the table's column how a value is converted.
    let same = |(n, (column, _))| format!("existing.{} = +given.column{}", quote(column), n + 2);
    let same = Vec::from_iter(pairs.iter().copied().enumerate().map(same)).join(" AND ");
    let row = format!("({})", vec!["?"; pairs.len() + 1].join(","));
    let (mut rows, mut left, mut found) = (load.rows().zip(0..), load.len(), Vec::new());
    while let Some(count) = rows_in_statement(left, pairs.len() + 1) {
        left -= count;
        let sql = format!(
            "SELECT column1 FROM (VALUES {}) AS given
             WHERE EXISTS (SELECT 1 FROM {table} AS existing WHERE {same})",
            vec![&*row; count].join(","),
        );
        let mut cells = Vec::with_capacity(count * (pairs.len() + 1));
        for (row, index) in rows.by_ref().take(count) {
            cells.push(Cell::Integer(index));
            cells.extend(
                pairs
                    .iter()
                    .filter_map(|&(_, field)| row.clone().nth(field)),
            );
        }
        let arguments = bind(cells.iter().copied(), cells.len())?;
        let query = sqlx::query_scalar_with::<_, i64, _>(AssertSqlSafe(sql), arguments);
        found.extend(query.fetch_all(conn.raw()).await?);
    }
    Ok(found)
}

//! What a column holds when a row leaves it out.

use sqlx::{AssertSqlSafe, Row};

use crate::connection::sqlite::Conn;
use crate::dialect::Vendor;
use crate::table::cell::{Cell, Form};
use crate::table::load::{ColumnDefault, Target};
use crate::table::values::Values;

/// A primary key may be the row's id, which takes no notice of its default, and fills itself.
const DEFAULTS: &str = "
    SELECT name, dflt_value, pk OR EXISTS (
        SELECT 1 FROM sqlite_schema
        WHERE type = 'trigger' AND lower(tbl_name) = lower($1) AND sql LIKE '%UPDATE%OF%')
    FROM pragma_table_xinfo($1)
    WHERE NOT hidden AND NOT (pk AND lower(type) = 'integer' AND dflt_value NOTNULL)";

const KEYWORDS: &str = "NULL TRUE FALSE CURRENT_DATE CURRENT_TIME CURRENT_TIMESTAMP";

pub(in crate::table) async fn defaults(
    conn: &mut Conn<'_>,
    target: Target<'_>,
) -> sqlx::Result<Vec<ColumnDefault>> {
    let query = sqlx::query_as(DEFAULTS).bind(target.name);
    let column = |(name, sql, is_watched)| ColumnDefault {
        name,
        sql,
        is_watched,
    };
    let columns = query.fetch_all(conn.raw()).await?.into_iter().map(column);
    Ok(columns
        .filter(|it| !it.sql.as_deref().is_some_and(is_name))
        .collect())
}

/// Whether it is an identifier, which stands for its own text only as a default.
fn is_name(default: &str) -> bool {
    let is_letter = |it: char| it.is_ascii_alphabetic() || it == '_' || !it.is_ascii();
    let is_word = default.starts_with(is_letter) && !default.contains(['(', '\'']);
    let is_keyword = KEYWORDS
        .split(' ')
        .any(|it| it.eq_ignore_ascii_case(default));
    default.starts_with(['"', '[', '`']) || is_word && !is_keyword
}

/// The values of a default for this many rows.
pub(in crate::table) async fn evaluate(
    conn: &mut Conn<'_>,
    default: &str,
    rows: usize,
) -> sqlx::Result<Values> {
    let sql = format!(
        "WITH RECURSIVE series (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM series WHERE n < $1)
         SELECT ({default}\n) FROM series"
    );
    let query = sqlx::query(AssertSqlSafe(sql)).bind(rows as i64);
    let mut values = Values::new(Vendor::Sqlite);
    for row in query.fetch_all(conn.raw()).await? {
        let cell = (row
            .try_get(0)
            .map(|it: Option<_>| it.map_or(Cell::Null, Cell::Integer)))
        .or_else(|_| row.try_get(0).map(Cell::Real))
        .or_else(|_| row.try_get(0).map(|text| Cell::Text(text, Form::Default)))
        .or_else(|_| row.try_get(0).map(Cell::Bytes))?;
        values
            .push(cell)
            .map_err(|why| sqlx::Error::Decode(why.into()))?;
    }
    Ok(values)
}

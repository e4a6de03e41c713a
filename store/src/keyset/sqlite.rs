//! What SQLite says of a query's columns and of their values.

use sqlx::sqlite::SqliteRow;
use sqlx::{
    AssertSqlSafe, Column as _, Executor, Row as _, SqlSafeStr, Statement, TypeInfo, ValueRef,
};

use super::query::{Column, Keyed, qualified};
use super::value::Value;
use crate::connection::sqlite::Conn;
use crate::dialect::quote;
use crate::layout::sqlite::describe_column;

pub(super) type Fetched = SqliteRow;

/// Without that word, the key of a last row that is deleted is given out again.
pub(super) const COUNTER: &str = "an `INTEGER PRIMARY KEY AUTOINCREMENT`";

/// The query's columns, unless it has more or fewer parameters than values.
pub(super) async fn columns(
    conn: &mut Conn<'_>,
    query: &Keyed,
) -> sqlx::Result<Option<Vec<Column>>> {
    let sql = AssertSqlSafe(format!("SELECT * FROM {}", query.as_table()));
    let statement = conn.raw().prepare(sql.into_sql_str()).await?;
    let parameters = statement.parameters().and_then(|count| count.right());
    let mut columns = Vec::new();
    for column in statement.columns() {
        let origin = (column.origin().table_column())
            .map(|origin| (origin.table.to_string(), origin.name.to_string()));
        let (table, name) = origin.clone().unzip();
        let sql = "SELECT type FROM pragma_table_xinfo($1) WHERE name = $2";
        let declared = sqlx::query_scalar(sql).bind(table).bind(name);
        let declared: Option<String> = declared.fetch_optional(conn.raw()).await?;
        columns.push(Column {
            name: column.name().to_owned(),
            as_value: qualified(column.name()),
            cast: None,
            origin,
            described: describe_column(column.name(), &declared.unwrap_or_default()),
        });
    }
    Ok((parameters == Some(query.parameters())).then_some(columns))
}

pub(super) fn value(row: &SqliteRow, index: usize) -> sqlx::Result<Value> {
    let raw = row.try_get_raw(index)?;
    let bytes = |hex| Value::Bytes { hex };
    Ok(match raw.type_info().name() {
        _ if raw.is_null() => Value::Null,
        "INTEGER" => Value::Integer(row.try_get_unchecked(index)?),
        "REAL" => Value::real(row.try_get_unchecked(index)?),
        // SQLite does not check that text is UTF-8.
        "TEXT" => String::from_utf8(row.try_get_unchecked(index)?)
            .map_or_else(|invalid| bytes(invalid.into_bytes()), Value::Text),
        _ => bytes(row.try_get_unchecked(index)?),
    })
}

/// Whether the column is a [`COUNTER`]. There are no locks to watch.
pub(super) async fn counter(
    conn: &mut Conn<'_>,
    (table, column): &(String, String),
) -> sqlx::Result<Option<Vec<i64>>> {
    let sql = "SELECT 1 FROM sqlite_schema AS entry, pragma_table_info($1) AS info
               WHERE entry.name = $1 AND entry.sql LIKE '%AUTOINCREMENT%' AND info.name = $2 AND info.pk = 1
                 AND EXISTS (SELECT 1 FROM sqlite_schema WHERE name = 'sqlite_sequence')";
    let found = sqlx::query(sql).bind(table).bind(column);
    if found.fetch_optional(conn.raw()).await?.is_none() {
        return Ok(None);
    }
    // The word may be in a comment or a name. The counter itself appears with the first row.
    let sql = format!(
        "SELECT 1 WHERE $1 IN (SELECT name FROM sqlite_sequence) OR NOT EXISTS (SELECT 1 FROM {})",
        quote(table)
    );
    let found = sqlx::query(AssertSqlSafe(sql)).bind(table);
    Ok(found.fetch_optional(conn.raw()).await?.map(|_| Vec::new()))
}

/// Writers take turns, so one that is open has drawn only keys above all that can be seen.
pub(super) async fn writers(_: &mut Conn<'_>, _: &[i64]) -> sqlx::Result<Vec<Option<String>>> {
    Ok(Vec::new())
}

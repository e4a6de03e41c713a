//! Layouts on SQLite. A comment in a table's definition says that we made it.

mod rebuild;

use sqlx::AssertSqlSafe;

pub(super) use self::rebuild::widen;
use super::column::{GUESSED, Layout, TableColumn};
use crate::DataType;
use crate::connection::sqlite::Conn;
use crate::dialect::{list, quote};
use crate::table::TableName;
use crate::table::sqlite::definition;

const DEFINITION: &str =
    "SELECT sql FROM sqlite_schema WHERE name = $1 COLLATE NOCASE AND type IN ('table', 'view')";

/// The columns that are not generated, whether an insert must fill each, and its place in the key. A key
/// without an index is the row's id, which fills itself. No trigger can fill a column in time.
const COLUMNS: &str = r#"
    SELECT name, type, "notnull" AND upper(coalesce(dflt_value, 'NULL')) = 'NULL'
               AND NOT (pk AND NOT EXISTS (SELECT 1 FROM pragma_index_list($1) WHERE origin = 'pk')), pk
    FROM pragma_table_xinfo($1) WHERE NOT hidden ORDER BY cid"#;

const UNIQUE: &str = r#"
    SELECT part.name FROM pragma_index_list($1) AS list, pragma_index_info(list.name) AS part
    WHERE "unique" AND part.name IS NOT NULL"#;

pub(crate) fn describe_column(name: &str, declared: &str) -> TableColumn {
    let data_type = DataType::of_sqlite(declared);
    TableColumn {
        name: name.to_owned(),
        data_type: data_type.unwrap_or(DataType::Text),
        is_open: matches!(data_type, None | Some(DataType::DateTime)),
        is_required: false,
        decimals: None,
        declared: None,
    }
}

pub(super) async fn layout(
    conn: &mut Conn<'_>,
    table: &TableName<'_>,
) -> sqlx::Result<Option<Layout>> {
    let found = sqlx::query_scalar::<_, String>(DEFINITION).bind(table.bare);
    let Some(sql) = found.fetch_optional(conn.raw()).await? else {
        return Ok(None);
    };
    let is_guessed = definition::body(&sql, table.bare, "").starts_with(&opening());
    let query = sqlx::query_as(COLUMNS).bind(table.bare);
    let mut rows: Vec<(String, String, bool, i64)> = query.fetch_all(conn.raw()).await?;
    let columns = Vec::from_iter(rows.iter().map(|(name, declared, is_required, _)| {
        let mut column = describe_column(name, declared);
        column.is_required = *is_required;
        column.is_open &= !(is_guessed && column.data_type == DataType::DateTime);
        column
    }));
    rows.retain(|&(.., place)| place > 0);
    rows.sort_by_key(|&(.., place)| place);
    let key = rows.into_iter().map(|(name, ..)| name).collect();
    let query = sqlx::query_scalar(UNIQUE).bind(table.bare);
    let unique = query.fetch_all(conn.raw()).await?;
    Ok(Some(Layout {
        columns,
        key,
        unique,
        is_guessed,
        is_postgres: false,
    }))
}

fn opening() -> String {
    format!("(\n  /* {GUESSED} */")
}

pub(super) async fn create(
    conn: &mut Conn<'_>,
    table: &str,
    columns: &[TableColumn],
    key: &[String],
) -> sqlx::Result<()> {
    let mut parts = Vec::from_iter(columns.iter().map(
        |TableColumn {
             name, data_type, ..
         }| {
            let constraint = if key.contains(name) { " NOT NULL" } else { "" };
            format!("{} {}{constraint}", quote(name), data_type.on_sqlite())
        },
    ));
    parts.extend((!key.is_empty()).then(|| format!("PRIMARY KEY ({})", list(key))));
    let sql = format!(
        "CREATE TABLE {table} {}\n  {}\n)",
        opening(),
        parts.join(",\n  ")
    );
    sqlx::raw_sql(AssertSqlSafe(sql))
        .execute(conn.raw())
        .await
        .map(drop)
}

/// It has the only writer.
pub(super) async fn lock(_: &mut Conn<'_>, _: &str) -> sqlx::Result<()> {
    Ok(())
}

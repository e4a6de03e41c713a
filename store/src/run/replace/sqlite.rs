//! Staging tables: what they take from the schema, and how their rows are moved.

use sqlx::AssertSqlSafe;

use super::staging::Reference;
use crate::connection::sqlite::Conn;
use crate::dialect::{list, quote};
use crate::table::sqlite::definition;

/// Each column of each foreign key that is enforced. One that names no columns means the primary key.
const REFERENCES: &str = r#"
    SELECT lower(child.name), lower(key."table"), key.seq, lower(key."from"), lower(coalesce(key."to",
        (SELECT name FROM pragma_table_info(key."table") WHERE pk = key.seq + 1), ''))
    FROM sqlite_schema AS child, pragma_foreign_key_list(child.name) AS key
    WHERE child.type = 'table' AND (SELECT foreign_keys FROM pragma_foreign_keys)
      AND $1 IN ('"' || replace(lower(child.name), '"', '""') || '"',
                 '"' || replace(lower(key."table"), '"', '""') || '"')
    ORDER BY child.name, key.id, key.seq"#;

/// The statements that made an ordinary table and its unique indexes, in that order.
const DEFINITIONS: &str = r#"
    SELECT tbl_name, sql FROM sqlite_schema
    WHERE '"' || replace(lower(tbl_name), '"', '""') || '"' = $1
      AND (sql LIKE 'CREATE TABLE %' OR sql LIKE 'CREATE UNIQUE INDEX %')
    ORDER BY type DESC"#;

/// The column that is a row's id, generated ones, and all those of a view or a virtual table.
const FILLED_AT_THE_END: &str = r#"
    SELECT lower(info.name) FROM sqlite_schema AS own, pragma_table_xinfo(own.name) AS info
    WHERE '"' || replace(lower(own.name), '"', '""') || '"' = $1
      AND (own.sql NOT LIKE 'CREATE TABLE %' OR info.hidden
           OR info.pk AND NOT EXISTS (SELECT 1 FROM pragma_index_list(own.name) WHERE origin = 'pk'))"#;

/// The columns whose defaults a staging table cannot give.
pub(super) async fn filled_at_the_end(
    conn: &mut Conn<'_>,
    table: &str,
) -> sqlx::Result<Vec<String>> {
    sqlx::query_scalar(FILLED_AT_THE_END)
        .bind(table)
        .fetch_all(conn.raw())
        .await
}

/// The foreign keys from a table and to it.
pub(super) async fn references(conn: &mut Conn<'_>, table: &str) -> sqlx::Result<Vec<Reference>> {
    let query = sqlx::query_as::<_, (String, String, i64, String, String)>(REFERENCES);
    let mut references = Vec::<Reference>::new();
    for (child, parent, index, from, to) in query.bind(table).fetch_all(conn.raw()).await? {
        match references.last_mut().filter(|_| index > 0) {
            Some(reference) => {
                reference.from.push(from);
                reference.to.push(to);
            }
            None => references.push(Reference {
                child: quote(&child),
                parent: quote(&parent),
                from: vec![from],
                to: vec![to],
            }),
        }
    }
    Ok(references)
}

/// Makes our table `name`, which refuses what `table` does of rows with these fields, foreign
/// keys and triggers aside.
pub(super) async fn copy_table(
    conn: &mut Conn<'_>,
    table: &str,
    name: &str,
    fields: &[String],
) -> sqlx::Result<()> {
    // Planning an insert reports a missing table or column under the name that the user knows.
    let (copy, columns) = (quote(name), list(fields));
    let nulls = vec!["NULL"; fields.len()].join(", ");
    execute(
        conn,
        format!("EXPLAIN INSERT INTO {table} ({columns}) VALUES ({nulls})"),
    )
    .await?;
    let query = sqlx::query_as::<_, (String, String)>(DEFINITIONS).bind(table);
    let definitions = query.fetch_all(conn.raw()).await?;
    if definitions.is_empty() {
        // A view or a virtual table has no constraints.
        return execute(conn, format!("CREATE TABLE {copy} ({columns})")).await;
    }
    for (index, (original, sql)) in definitions.iter().enumerate() {
        let body = definition::body(sql, original, &copy);
        execute(
            conn,
            match index {
                0 => format!("CREATE TABLE {copy} {body}"),
                _ => format!("CREATE UNIQUE INDEX {name}_key{index} ON {copy} {body}"),
            },
        )
        .await?;
    }
    Ok(())
}

/// Inserts the rows of `staging` for which `which` holds. Those that get a number get it in
/// the order in which they were staged.
pub(super) async fn copy_rows(
    conn: &mut Conn<'_>,
    staging: &str,
    table: &str,
    fields: &str,
    which: &str,
) -> sqlx::Result<()> {
    execute(
        conn,
        format!(
            "INSERT INTO {table} ({fields})
             SELECT {fields} FROM {staging} AS staged NOT INDEXED WHERE {which}"
        ),
    )
    .await
}

/// It has the only writer, too.
pub(super) async fn exclude_writers(_: &mut Conn<'_>, _: &str) -> sqlx::Result<()> {
    Ok(())
}

async fn execute(conn: &mut Conn<'_>, sql: String) -> sqlx::Result<()> {
    let sql = sqlx::raw_sql(AssertSqlSafe(sql));
    sql.execute(conn.raw()).await.map(drop)
}

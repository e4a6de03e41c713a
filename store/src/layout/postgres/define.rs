//! The statements that make and widen a table.

use sqlx::AssertSqlSafe;
use sqlx::postgres::PgDatabaseError;

use super::catalog::SHORT;
use crate::DataType;
use crate::connection::postgres::Conn;
use crate::dialect::{list, quote};
use crate::layout::column::{Change, GUESSED, TableColumn};
use crate::table::TableName;

const IS_BUILT_IN: &str = "SELECT EXISTS (SELECT FROM pg_type
    WHERE oid = to_regtype($1) AND typnamespace = 'pg_catalog'::regnamespace AND typtype <> 'p')";

const COMMENT: &str = "SELECT col_description(attrelid, attnum) FROM pg_attribute
    WHERE attrelid = $1::text::regclass AND attname = $2::name";

/// `jsonb` would not keep the text, and takes no `\u0000`. But only that can be a key.
fn type_name(data_type: DataType, is_key: bool) -> &'static str {
    match data_type {
        DataType::Bool => "boolean",
        DataType::Integer => "bigint",
        DataType::Decimal | DataType::BigDecimal => "numeric",
        DataType::Float => "double precision",
        DataType::Date => "date",
        DataType::Time => "time",
        DataType::DateTime => "timestamp",
        DataType::Timestamp => "timestamptz",
        DataType::Uuid => "uuid",
        DataType::Bytes => "bytea",
        DataType::Json if is_key => "jsonb",
        DataType::Json => "json",
        DataType::Text => "text",
    }
}

pub(in crate::layout) async fn create(
    conn: &mut Conn<'_>,
    table: &str,
    columns: &[TableColumn],
    key: &[String],
) -> sqlx::Result<()> {
    let (mut parts, mut comments) = (Vec::new(), String::new());
    for column in columns {
        let (name, is_key) = (quote(&column.name), key.contains(&column.name));
        let type_name = match column.declared.as_deref() {
            Some(declared)
                if !(is_key && declared == "json") && is_built_in(conn, declared).await? =>
            {
                without_size(declared)
            }
            _ => type_name(column.data_type, is_key).to_owned(),
        };
        parts.push(format!("{name} {type_name}"));
        if (column.data_type, &*type_name) == (DataType::Decimal, "numeric") {
            comments += &format!("; COMMENT ON COLUMN {table}.{name} IS '{SHORT}'");
        }
    }
    parts.extend((!key.is_empty()).then(|| format!("PRIMARY KEY ({})", list(key))));
    let parts = parts.join(", ");
    let sql = format!(
        "CREATE TABLE {table} ({parts}); COMMENT ON TABLE {table} IS '{GUESSED}'{comments}"
    );
    execute(conn, sql).await
}

/// A type without its length or its number of digits, which the table that it came from may outgrow.
fn without_size(declared: &str) -> String {
    let (name, rest) = declared.split_once('(').unwrap_or_default();
    let name = match name {
        "numeric" => name,
        "character varying" => "text",
        "character" => "bpchar",
        "bit" | "bit varying" => "bit varying",
        _ => return declared.to_owned(),
    };
    [name, if rest.ends_with("[]") { "[]" } else { "" }].concat()
}

/// Whether the text is the name of one of this server's own types, and nothing else. With no quote and
/// no comment in it, it is that within a statement too.
async fn is_built_in(conn: &mut Conn<'_>, text: &str) -> sqlx::Result<bool> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_ ,()[]".contains(&byte);
    if !text.bytes().all(is_plain) {
        return Ok(false);
    }
    let mut attempt = conn.begin().await?;
    let query = sqlx::query_scalar(IS_BUILT_IN).bind(text);
    match query.fetch_one(attempt.raw()).await {
        Ok(is_built_in) => attempt.commit().await.map(|()| is_built_in),
        Err(error) if crate::Error::is_transient(&error) => Err(error),
        Err(_) => Ok(false),
    }
}

pub(in crate::layout) async fn lock(conn: &mut Conn<'_>, table: &str) -> sqlx::Result<()> {
    execute(conn, format!("LOCK TABLE {table}")).await
}

/// The inner error says what stands in the way.
pub(in crate::layout) async fn widen(
    conn: &mut Conn<'_>,
    TableName { sql: table, .. }: &TableName<'_>,
    changes: &[Change],
) -> sqlx::Result<Result<(), String>> {
    let (mut clauses, mut comments) = (Vec::new(), String::new());
    for change in changes {
        let (name, to) = (quote(&change.name), type_name(change.to, false));
        let query = sqlx::query_scalar(COMMENT).bind(table).bind(&change.name);
        let comment: Option<String> = query.fetch_one(conn.raw()).await?;
        let is_short = comment.as_deref() == Some(SHORT);
        if change.to == DataType::Decimal && comment.is_none() {
            comments += &format!("; COMMENT ON COLUMN {table}.{name} IS '{SHORT}'");
        } else if change.to != DataType::Decimal && is_short {
            comments += &format!("; COMMENT ON COLUMN {table}.{name} IS NULL");
        }
        // That is a `numeric` of any length already, so no view need stand in the way.
        if !(is_short && change.from == DataType::Decimal && to == "numeric") {
            clauses.push(format!(
                "ALTER {name} TYPE {to} USING {}",
                converted(change, &name)
            ));
        }
    }
    let mut sql = "SET LOCAL TimeZone = 'UTC'; SET LOCAL extra_float_digits = 3".to_owned();
    if !clauses.is_empty() {
        sql += &format!("; ALTER TABLE {table} {}", clauses.join(", "));
    }
    let Err(error) = execute(conn, sql + &comments).await else {
        return Ok(Ok(()));
    };
    let answer = error
        .as_database_error()
        .and_then(|it| it.try_downcast_ref::<PgDatabaseError>());
    match answer
        .filter(|it| it.code() == "0A000")
        .and_then(PgDatabaseError::detail)
    {
        Some(dependent) => Ok(Err(format!(
            "{dependent}, so PostgreSQL cannot change its type; drop that, try again, and make it anew"
        ))),
        None => Err(error),
    }
}

/// A stored value in the new type. The text of JSON has times as ISO 8601 does, under any `DateStyle`.
fn converted(Change { from, to, .. }: &Change, name: &str) -> String {
    match (from, to) {
        // A cast to `numeric` would keep only 15 digits.
        (DataType::Float, DataType::BigDecimal) => format!("{name}::text::numeric"),
        // A cast would make 0.10000000149011612 of a `real` 0.1.
        (DataType::Float, DataType::Float) => format!("{name}::text::double precision"),
        (DataType::Float, DataType::Text) => format!(
            "CASE {name}::text WHEN 'Infinity' THEN 'inf' WHEN '-Infinity' THEN '-inf' WHEN '-0' THEN '-0'
             ELSE {name}::text::numeric::text END"
        ),
        (DataType::BigDecimal, DataType::Text) => format!("{name}::numeric::text"),
        (DataType::Date | DataType::DateTime | DataType::Timestamp, DataType::Text) => {
            format!("replace(to_json({name}) #>> '{{}}', '+00:00', 'Z')")
        }
        (DataType::Bytes, DataType::Text) => format!("E'\\\\x' || encode({name}, 'hex')"),
        _ => format!("{name}::{}", type_name(*to, false)),
    }
}

async fn execute(conn: &mut Conn<'_>, sql: String) -> sqlx::Result<()> {
    let sql = sqlx::raw_sql(AssertSqlSafe(sql));
    sql.execute(conn.raw()).await.map(drop)
}

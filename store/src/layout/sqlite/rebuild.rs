//! Changing the types of columns, which on SQLite takes a new table.
//!
//! The rows wait in a temporary table while theirs is dropped and made again. Nothing is renamed, so
//! the views, triggers and foreign keys that name it stay as they are. Foreign keys must be off.

use sqlx::AssertSqlSafe;

use crate::DataType;
use crate::connection::sqlite::Conn;
use crate::dialect::quote;
use crate::layout::column::Change;
use crate::table::TableName;
use crate::table::sqlite::definition;

/// The statement that made the ordinary table `$1`, and then those of its indexes and triggers.
const DEFINITIONS: &str = "
    SELECT sql FROM sqlite_schema WHERE tbl_name = $1 COLLATE NOCASE AND sql IS NOT NULL
    ORDER BY type NOT IN ('table', 'view'), rowid";

/// Each column, whether it is generated, and whether it is the row's id.
const COLUMNS: &str = "
    SELECT name, hidden <> 0, pk AND NOT EXISTS (SELECT 1 FROM pragma_index_list($1) WHERE origin = 'pk')
    FROM pragma_table_xinfo($1) ORDER BY cid";

const HAS_ROW_IDS: &str = "SELECT NOT wr FROM pragma_table_list($1)";

/// The rows that lack their parents, in the table `$1` and in those that refer to it.
const ORPHANS: &str = r#"
    SELECT coalesce(sum((SELECT count(*) FROM pragma_foreign_key_check(child.name))), 0)
    FROM sqlite_schema AS child WHERE type = 'table' AND EXISTS (
        SELECT 1 FROM pragma_foreign_key_list(child.name) WHERE lower($1) IN (lower(child.name), lower("table")))"#;

/// Floats that are spelt at once.
const PAGE: i64 = 8192;

/// The inner error says what stands in the way.
pub(in crate::layout) async fn widen(
    conn: &mut Conn<'_>,
    &TableName { bare, .. }: &TableName<'_>,
    changes: &[Change],
) -> sqlx::Result<Result<(), String>> {
    let table = format!("main.{}", quote(bare));
    let definitions: Vec<String> = sqlx::query_scalar(DEFINITIONS)
        .bind(bare)
        .fetch_all(conn.raw())
        .await?;
    let Some((own, others)) = definitions
        .split_first()
        .filter(|(it, _)| it.starts_with("CREATE TABLE "))
    else {
        return Ok(Err(
            "it is a view or a virtual table; widen the table behind it".to_owned(),
        ));
    };
    let columns: Vec<(String, bool, bool)> = sqlx::query_as(COLUMNS)
        .bind(bare)
        .fetch_all(conn.raw())
        .await?;
    let change_of = |name: &str| changes.iter().find(|change| change.name == name);
    let id = columns
        .iter()
        .find(|(.., is_id)| *is_id)
        .map(|(name, ..)| name);
    if let Some(id) = id.filter(|id| change_of(id).is_some()) {
        return Ok(Err(format!(
            "column {id:?} numbers the rows, and so takes only integers; change its type by hand"
        )));
    }
    let orphans = count_orphans(conn, bare).await?;

    let (mut names, mut values) = (Vec::new(), Vec::new());
    for (name, ..) in columns.iter().filter(|(_, is_generated, _)| !is_generated) {
        let column = format!("old.{}", quote(name));
        names.push(quote(name));
        values.push(match change_of(name) {
            Some(change) => converted(conn, &table, &column, change, names.len()).await?,
            None => column,
        });
    }
    let has_ids: bool = sqlx::query_scalar(HAS_ROW_IDS)
        .bind(bare)
        .fetch_one(conn.raw())
        .await?;
    let is_free = |id: &&str| {
        !columns
            .iter()
            .any(|(name, ..)| name.eq_ignore_ascii_case(id))
    };
    let mut places = Vec::from_iter((0..names.len()).map(|place| format!("c{place}")));
    let holder = format!("CREATE TEMP TABLE braidway_rows ({})", places.join(", "));
    if has_ids
        && id.is_none()
        && let Some(id) = ["rowid", "_rowid_", "oid"].into_iter().find(is_free)
    {
        names.push(id.to_owned());
        values.push(format!("old.{id}"));
        places.push("rowid".to_owned());
    }
    let counter = read_counter(conn, bare).await?;
    let new_type = |index: usize| Some(change_of(&columns.get(index)?.0)?.to.on_sqlite());
    let [names, values, places] = [names, values, places].map(|list| list.join(", "));
    let steps = [
        holder,
        format!(
            "INSERT INTO temp.braidway_rows ({places}) SELECT {values} FROM {table} AS old NOT INDEXED"
        ),
        format!("DROP TABLE {table}"),
        definition::retyped(own, new_type),
        format!("INSERT OR ABORT INTO {table} ({names}) SELECT {places} FROM temp.braidway_rows"),
        "DROP TABLE temp.braidway_rows; DROP TABLE IF EXISTS temp.braidway_floats".to_owned(),
    ];
    for sql in steps.into_iter().chain(others.iter().cloned()) {
        execute(conn, sql).await?;
    }
    if let Some((name, last)) = counter {
        let sql = "DELETE FROM sqlite_sequence WHERE name = $1; INSERT INTO sqlite_sequence VALUES ($1, $2)";
        sqlx::query(sql)
            .bind(name)
            .bind(last)
            .execute(conn.raw())
            .await?;
    }
    Ok(match count_orphans(conn, bare).await? > orphans {
        true => Err("rows that a foreign key ties together would no longer match; change the types of both by hand".to_owned()),
        false => Ok(()),
    })
}

/// A stored value in the new type. `place` is a number that no other column has.
async fn converted(
    conn: &mut Conn<'_>,
    table: &str,
    column: &str,
    change: &Change,
    place: usize,
) -> sqlx::Result<String> {
    Ok(match change.to {
        DataType::DateTime => {
            format!("iif({column} GLOB '????-??-??', {column} || 'T00:00:00', {column})")
        }
        DataType::Text | DataType::BigDecimal => {
            spell_floats(conn, table, column, change.to, place).await?;
            let integer = match change.from {
                DataType::Bool => format!(
                    "CASE {column} WHEN 0 THEN 'false' WHEN 1 THEN 'true' ELSE {column} END"
                ),
                _ => column.to_owned(),
            };
            format!(
                "CASE typeof({column}) WHEN 'integer' THEN {integer} WHEN 'blob' THEN '\\x' || lower(hex({column}))
                 WHEN 'real' THEN (SELECT spelt FROM temp.braidway_floats AS known
                                   WHERE known.place = {place} AND known.number = +{column})
                 ELSE {column} END"
            )
        }
        _ => column.to_owned(),
    })
}

/// Puts the text of each float of a column into a temporary table. SQLite's own has other digits.
async fn spell_floats(
    conn: &mut Conn<'_>,
    table: &str,
    column: &str,
    to: DataType,
    place: usize,
) -> sqlx::Result<()> {
    let gather = format!(
        "CREATE TEMP TABLE IF NOT EXISTS braidway_floats (place, number, spelt, PRIMARY KEY (place, number)) WITHOUT ROWID;
         INSERT OR IGNORE INTO temp.braidway_floats (place, number)
         SELECT {place}, {column} FROM {table} AS old WHERE typeof({column}) = 'real' ORDER BY 2"
    );
    execute(conn, gather).await?;
    let mut from = f64::NEG_INFINITY;
    loop {
        let page = "SELECT number FROM temp.braidway_floats WHERE place = $1 AND number >= $2 ORDER BY number LIMIT $3";
        let next = sqlx::query_scalar(page)
            .bind(place as i64)
            .bind(from)
            .bind(PAGE);
        let floats: Vec<f64> = next.fetch_all(conn.raw()).await?;
        let texts = Vec::from_iter(floats.iter().map(|&float| to.spell(float)));
        let rows = vec!["(?, ?, ?)"; floats.len()].join(",");
        let Some(&last) = floats.last() else {
            return Ok(());
        };
        let mut store = sqlx::query(AssertSqlSafe(format!(
            "REPLACE INTO temp.braidway_floats VALUES {rows}"
        )));
        for (float, text) in floats.iter().zip(texts) {
            store = store.bind(place as i64).bind(float).bind(text);
        }
        store.execute(conn.raw()).await?;
        if floats.len() < PAGE as usize {
            return Ok(());
        }
        from = last;
    }
}

/// What `AUTOINCREMENT` remembers of the table.
async fn read_counter(conn: &mut Conn<'_>, table: &str) -> sqlx::Result<Option<(String, i64)>> {
    let any = sqlx::query("SELECT 1 FROM sqlite_schema WHERE name = 'sqlite_sequence'");
    if any.fetch_optional(conn.raw()).await?.is_none() {
        return Ok(None);
    }
    let counter =
        sqlx::query_as("SELECT name, seq FROM sqlite_sequence WHERE name = $1 COLLATE NOCASE");
    counter.bind(table).fetch_optional(conn.raw()).await
}

async fn count_orphans(conn: &mut Conn<'_>, table: &str) -> sqlx::Result<i64> {
    sqlx::query_scalar(ORPHANS)
        .bind(table)
        .fetch_one(conn.raw())
        .await
}

async fn execute(conn: &mut Conn<'_>, sql: String) -> sqlx::Result<()> {
    let sql = sqlx::raw_sql(AssertSqlSafe(sql));
    sql.execute(conn.raw()).await.map(drop)
}

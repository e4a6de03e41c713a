//! Staging tables: what they take from the catalog, and how their rows are moved.

use sqlx::AssertSqlSafe;

use super::staging::Reference;
use crate::connection::postgres::Conn;
use crate::dialect::quote;

/// The column that keeps the rows' order, in the staging table of one that numbers its rows.
const POSITION: &str = "braidway_position";

/// Each column, whether it takes numbers from a sequence, and whether something may depend on a
/// trigger to fill it.
const COLUMNS: &str = "
    SELECT attname::text, attidentity <> '',
           coalesce(pg_get_expr(adbin, adrelid) LIKE 'nextval(%', false),
           adbin IS NULL AND EXISTS (
               -- The bits of a trigger that runs for each row, before, an insert.
               SELECT FROM pg_trigger WHERE tgrelid = attrelid AND tgtype & 7 = 7)
           AND (attnotnull OR (SELECT typtype = 'd' FROM pg_type WHERE oid = atttypid) OR EXISTS (
               SELECT FROM pg_depend WHERE refclassid = 'pg_class'::regclass
                                       AND refobjid = attrelid AND refobjsubid = attnum))
    FROM pg_attribute LEFT JOIN pg_attrdef ON adrelid = attrelid AND adnum = attnum
    WHERE attrelid = $1::text::regclass AND attnum > 0 AND NOT attisdropped";

const PLAIN_INDEXES: &str = "
    SELECT indexrelid::regclass::text FROM pg_index
    WHERE indrelid = $1::text::regclass AND NOT indisunique AND NOT indisexclusion";

/// The foreign keys to a table, and those from it to a table that we may read.
pub(super) async fn references(conn: &mut Conn<'_>, table: &str) -> sqlx::Result<Vec<Reference>> {
    let name = |table| {
        format!(
            r#"(SELECT CASE WHEN pg_table_is_visible(oid) THEN '"' || replace(relname, '"', '""') || '"'
                       ELSE oid::regclass::text END FROM pg_class WHERE oid = {table})"#
        )
    };
    let columns = |table, numbers| {
        format!(
            "ARRAY (SELECT attname::text
             FROM unnest({numbers}) WITH ORDINALITY AS key (number, position)
             JOIN pg_attribute ON attrelid = {table} AND attnum = number ORDER BY position)"
        )
    };
    let sql = format!(
        "SELECT {}, {}, {}, {} FROM pg_constraint
         WHERE contype = 'f' AND conparentid = 0 AND (confrelid = $1::text::regclass
            OR conrelid = $1::text::regclass AND has_table_privilege(confrelid, 'SELECT'))
         ORDER BY conname",
        name("conrelid"),
        name("confrelid"),
        columns("conrelid", "conkey"),
        columns("confrelid", "confkey"),
    );
    let query = sqlx::query_as(AssertSqlSafe(sql)).bind(table);
    let rows = query.fetch_all(conn.raw()).await?;
    let reference = |(child, parent, from, to)| Reference {
        child,
        parent,
        from,
        to,
    };
    Ok(rows.into_iter().map(reference).collect())
}

/// The columns whose defaults a staging table cannot give.
pub(super) async fn filled_at_the_end(
    conn: &mut Conn<'_>,
    table: &str,
) -> sqlx::Result<Vec<String>> {
    let sql = format!(
        "SELECT name FROM ({COLUMNS}) AS all_columns (name, is_identity, is_serial, is_left)
         WHERE is_identity OR is_serial OR is_left
            OR EXISTS (SELECT FROM pg_attribute WHERE attrelid = $1::text::regclass
                                                  AND attname = name AND attgenerated <> '')
            OR (SELECT relkind NOT IN ('r', 'p') FROM pg_class WHERE oid = $1::text::regclass)"
    );
    sqlx::query_scalar(AssertSqlSafe(sql))
        .bind(table)
        .fetch_all(conn.raw())
        .await
}

/// Makes our table `name`, which refuses what `table` does of rows with these fields, foreign
/// keys and triggers aside.
pub(super) async fn copy_table(
    conn: &mut Conn<'_>,
    table: &str,
    name: &str,
    fields: &[String],
) -> sqlx::Result<()> {
    let copy = format!("{}.{}", conn.schema.quoted(), quote(name));
    // Without an identity, a publication of all tables would forbid its updates.
    let mut changes = vec!["REPLICA IDENTITY FULL".to_owned()];
    let columns = sqlx::query_as::<_, (String, bool, bool, bool)>(COLUMNS).bind(table);
    let mut numbered = false;
    for (column, identity, serial, left_to_trigger) in columns.fetch_all(conn.raw()).await? {
        let (given, column) = (fields.contains(&column), quote(&column));
        numbered |= !given && (identity || serial);
        if !given && (identity || serial || left_to_trigger) {
            changes.push(format!("DROP {column} CASCADE"));
        } else if serial {
            // It would keep the table from being dropped with its sequence.
            changes.push(format!("ALTER {column} DROP DEFAULT"));
        }
    }
    if numbered {
        changes.push(format!(
            "ADD {POSITION} bigint GENERATED ALWAYS AS IDENTITY"
        ));
    }
    execute(
        conn,
        format!(
        "CREATE TABLE {copy} (LIKE {table} INCLUDING ALL EXCLUDING COMMENTS EXCLUDING STATISTICS);
         ALTER TABLE {copy} {}",
        changes.join(", ")
    ),
    )
    .await?;
    let plain = sqlx::query_scalar::<_, String>(PLAIN_INDEXES).bind(&copy);
    for index in plain.fetch_all(conn.raw()).await? {
        execute(conn, format!("DROP INDEX {index}")).await?;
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
    let numbered = "SELECT attname::text FROM pg_attribute
                    WHERE attrelid = $1::text::regclass AND attname = $2::name";
    let numbered = sqlx::query_scalar::<_, String>(numbered)
        .bind(staging)
        .bind(POSITION);
    let position = numbered.fetch_optional(conn.raw()).await?;
    let order = position.map_or_else(String::new, |column| format!("ORDER BY {column}"));
    execute(
        conn,
        format!(
            "INSERT INTO {table} ({fields}) OVERRIDING SYSTEM VALUE
             SELECT {fields} FROM {staging} AS staged WHERE {which} {order}"
        ),
    )
    .await
}

/// Lets only readers at a table until the transaction ends. Nobody can refer to its rows anew.
pub(super) async fn exclude_writers(conn: &mut Conn<'_>, table: &str) -> sqlx::Result<()> {
    execute(conn, format!("LOCK TABLE {table} IN EXCLUSIVE MODE")).await
}

async fn execute(conn: &mut Conn<'_>, sql: String) -> sqlx::Result<()> {
    let sql = sqlx::raw_sql(AssertSqlSafe(sql));
    sql.execute(conn.raw()).await.map(drop)
}

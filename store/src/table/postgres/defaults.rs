//! What a column holds when a row leaves it out.

use sqlx::AssertSqlSafe;

use super::catalog::lock;
use crate::connection::postgres::Conn;
use crate::dialect::Vendor;
use crate::table::cell::{Cell, Form};
use crate::table::load::{ColumnDefault, Target};
use crate::table::values::Values;

/// A view or a foreign table leaves defaults to the table behind it, and an identity needs no right to
/// its sequence.
const DEFAULTS: &str = "
    SELECT attname::text, '(' || CASE WHEN attidentity <> '' THEN format('nextval(%L)', sequence)
               ELSE coalesce(pg_get_expr(adbin, adrelid), pg_get_expr(typdefaultbin, 0))
           END || ')::' || format_type(atttypid, -1),
           -- The bits of a trigger that runs for each row, before, an insert; or one for some columns.
           EXISTS (SELECT FROM pg_trigger WHERE (tgtype & 7 = 7 OR cardinality(tgattr::int2[]) > 0)
                   AND tgrelid = ANY (ARRAY (SELECT relid::oid FROM pg_partition_tree(attrelid)) || attrelid))
    FROM pg_attribute JOIN pg_class ON pg_class.oid = attrelid JOIN pg_type ON pg_type.oid = atttypid
    LEFT JOIN pg_attrdef ON adrelid = attrelid AND adnum = attnum,
    LATERAL (SELECT CASE WHEN attidentity <> '' THEN pg_get_serial_sequence($1, attname) END)
        AS owned (sequence)
    WHERE attrelid = $1::text::regclass AND attnum > 0 AND NOT attisdropped AND attgenerated = ''
      AND relkind IN ('r', 'p') AND coalesce(has_sequence_privilege(sequence, 'USAGE, UPDATE'), true)";

pub(in crate::table) async fn defaults(
    conn: &mut Conn<'_>,
    target: Target<'_>,
) -> sqlx::Result<Vec<ColumnDefault>> {
    lock(conn, target.table).await?;
    let query = sqlx::query_as(DEFAULTS).bind(target.table);
    let column = |(name, sql, is_watched)| ColumnDefault {
        name,
        sql,
        is_watched,
    };
    Ok(query
        .fetch_all(conn.raw())
        .await?
        .into_iter()
        .map(column)
        .collect())
}

/// The values of a default for this many rows.
pub(in crate::table) async fn evaluate(
    conn: &mut Conn<'_>,
    default: &str,
    rows: usize,
) -> sqlx::Result<Values> {
    let sql = format!("SELECT {default}::text FROM generate_series(1, {rows})");
    let query = sqlx::query_scalar::<_, Option<String>>(AssertSqlSafe(sql));
    let mut values = Values::new(Vendor::Postgres);
    for text in query.persistent(false).fetch_all(conn.raw()).await? {
        let cell = text
            .as_deref()
            .map_or(Cell::Null, |text| Cell::Text(text, Form::Default));
        values
            .push(cell)
            .map_err(|why| sqlx::Error::Decode(why.into()))?;
    }
    Ok(values)
}

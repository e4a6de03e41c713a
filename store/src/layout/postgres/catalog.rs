//! What the catalog says of columns.

use crate::DataType;
use crate::connection::postgres::{Conn, column};
use crate::layout::column::{GUESSED, Layout, TableColumn};
use crate::table::TableName;

/// The comment on a column for [`DataType::Decimal`]. It is stored, so it must stay the same.
pub(super) const SHORT: &str = "Braidway has found no more digits here than a float holds.";

/// The id of the table `$1`, whether its comment has `$2` in it, its primary key, and the columns of its
/// unique indexes.
const TABLE: &str = "
    SELECT oid::bigint, coalesce(strpos(obj_description(oid, 'pg_class'), $2) > 0, false),
           ARRAY (SELECT attname::text
                  FROM pg_index, unnest(indkey::int2[]) WITH ORDINALITY AS part (number, place), pg_attribute
                  WHERE indrelid = pg_class.oid AND indisprimary AND place <= indnkeyatts
                    AND (attrelid, attnum) = (indrelid, number) ORDER BY place),
           ARRAY (SELECT attname::text FROM pg_index JOIN pg_attribute ON attrelid = indrelid
                  WHERE indrelid = pg_class.oid AND indisunique
                    AND attnum = ANY ((indkey::int2[])[0:indnkeyatts - 1]))
    FROM pg_class WHERE oid = to_regclass($1) AND relkind IN ('r', 'p', 'v', 'm', 'f')";

/// The columns that an insert into the table `$1` can write, and whether it has to. A view that takes
/// no inserts has all, so that it is the insert that says so.
const COLUMNS: &str = "
    SELECT attname::text, attnum,
           relkind IN ('r', 'p') AND NOT (atthasdef OR attidentity <> '' OR is_diverted) AND (
               WITH RECURSIVE layer AS (
                   SELECT typbasetype, typnotnull, typdefault FROM pg_type WHERE oid = atttypid
                   UNION ALL SELECT base.typbasetype, base.typnotnull, layer.typdefault
                   FROM layer JOIN pg_type AS base ON base.oid = layer.typbasetype)
               SELECT bool_or(attnotnull OR typnotnull) AND bool_and(typdefault IS NULL) FROM layer)
    FROM pg_class JOIN pg_attribute ON attrelid = pg_class.oid, LATERAL (
        -- The bits of a trigger that runs for each row, before or instead of, an insert.
        SELECT EXISTS (SELECT FROM pg_trigger WHERE tgtype & 5 = 5 AND tgtype & 66 <> 0 AND tgrelid = ANY (
                           ARRAY (SELECT relid::oid FROM pg_partition_tree(attrelid)) || attrelid))
            OR EXISTS (SELECT FROM pg_rewrite WHERE ev_class = attrelid AND ev_type = '3' AND is_instead)
    ) AS inserts (is_diverted)
    WHERE pg_class.oid = $1::bigint::oid AND attnum > 0 AND NOT attisdropped AND attgenerated = ''
      AND (relkind <> 'v' OR is_diverted OR pg_column_is_updatable(attrelid, attnum, false)
           OR pg_relation_is_updatable(attrelid, false) & 8 = 0)
    ORDER BY attnum";

/// For each [`Attribute`]: its type and modifier beneath any domains, their SQL if that means the same
/// in every database, whether its comment is `$4`, and the decimals of money.
const TYPES: &str = "
    WITH RECURSIVE layer (place, type, modifier, depth, remark) AS (
        SELECT place, coalesce(atttypid, given.type::oid), coalesce(atttypmod, -1), 0,
               col_description(attrelid, attnum)
        FROM unnest($1::bigint[], $2::bigint[], $3::int2[]) WITH ORDINALITY AS given (type, owner, number, place)
        LEFT JOIN pg_attribute ON attrelid = owner::oid AND attnum = number
        UNION ALL
        SELECT place, typbasetype, typtypmod, depth + 1, remark
        FROM layer JOIN pg_type ON pg_type.oid = type WHERE typtype = 'd'
    )
    SELECT DISTINCT ON (place) type::bigint, modifier,
           (SELECT format_type(type, modifier) FROM pg_type
            WHERE oid = type AND typnamespace = 'pg_catalog'::regnamespace AND typtype <> 'p'
              AND typname !~ '^_?(reg|pg_|money|aclitem|record)'),
           coalesce(remark = $4, false), scale(0::money::numeric)
    FROM layer ORDER BY place, depth DESC";

/// A column of a table, or one that a query has worked out, which then has only a type.
pub(crate) struct Attribute {
    pub(crate) name: String,
    pub(crate) type_id: i64,
    pub(crate) table_id: i64,
    pub(crate) number: i16,
    pub(crate) is_required: bool,
}

pub(in crate::layout) async fn layout(
    conn: &mut Conn<'_>,
    table: &TableName<'_>,
) -> sqlx::Result<Option<Layout>> {
    let found = sqlx::query_as(TABLE).bind(&table.sql).bind(GUESSED);
    let Some((table_id, is_guessed, key, unique)) = found.fetch_optional(conn.raw()).await? else {
        return Ok(None);
    };
    let attribute = |(name, number, is_required)| Attribute {
        name,
        type_id: 0,
        table_id,
        number,
        is_required,
    };
    let rows = sqlx::query_as(COLUMNS)
        .bind(table_id)
        .fetch_all(conn.raw())
        .await?;
    let attributes = Vec::from_iter(rows.into_iter().map(attribute));
    let columns = describe_columns(conn, attributes).await?;
    Ok(Some(Layout {
        columns,
        key,
        unique,
        is_guessed,
        is_postgres: true,
    }))
}

pub(crate) async fn describe_columns(
    conn: &mut Conn<'_>,
    attributes: Vec<Attribute>,
) -> sqlx::Result<Vec<TableColumn>> {
    let types = sqlx::query_as(TYPES)
        .bind(column(&attributes, |it| it.type_id))
        .bind(column(&attributes, |it| it.table_id))
        .bind(column(&attributes, |it| it.number))
        .bind(SHORT);
    let types: Vec<(i64, i32, Option<String>, bool, i32)> = types.fetch_all(conn.raw()).await?;
    let describe = |(attribute, (id, modifier, declared, is_short, cents)): (Attribute, _)| {
        let (data_type, decimals) = data_type(id, modifier, is_short, cents);
        TableColumn {
            name: attribute.name,
            data_type,
            is_open: false,
            is_required: attribute.is_required,
            decimals,
            declared,
        }
    };
    Ok(attributes.into_iter().zip(types).map(describe).collect())
}

/// What a type holds, and its decimals. The ids of built-in types are fixed in `pg_type.dat`.
fn data_type(id: i64, modifier: i32, is_short: bool, cents: i32) -> (DataType, Option<i32>) {
    let of_time = Some(if modifier < 0 { 6 } else { modifier });
    match id {
        16 => (DataType::Bool, None),
        17 => (DataType::Bytes, None),
        20 | 21 | 23 => (DataType::Integer, None),
        114 | 3802 => (DataType::Json, None),
        700 | 701 => (DataType::Float, None),
        790 => (DataType::BigDecimal, Some(cents)),
        1082 => (DataType::Date, None),
        1083 => (DataType::Time, of_time),
        1114 => (DataType::DateTime, of_time),
        1184 => (DataType::Timestamp, of_time),
        1700 if modifier >= 4 => {
            // The precision is in the upper half, and the scale in the lowest 11 bits, with a sign.
            let (precision, scale) = ((modifier - 4) >> 16, (modifier - 4) << 21 >> 21);
            match precision {
                ..=15 => (DataType::Decimal, Some(scale)),
                _ => (DataType::BigDecimal, Some(scale)),
            }
        }
        1700 if is_short => (DataType::Decimal, None),
        1700 => (DataType::BigDecimal, None),
        2950 => (DataType::Uuid, None),
        _ => (DataType::Text, None),
    }
}

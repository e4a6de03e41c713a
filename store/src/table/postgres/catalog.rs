//! What the catalog says of a table, which decides how it is loaded.
//!
//! The answers hold until the transaction ends.

use sqlx::postgres::types::Oid;
use sqlx::{AssertSqlSafe, Row};

use super::column::{Column, Type};
use crate::connection::postgres::Conn;
use crate::table::load::Load;

/// Each named column, in order, with its type beneath any domains. One that the table lacks passes
/// for text, so that it is the loading statement that reports it.
const COLUMNS: &str = "
    WITH RECURSIVE layer (position, type, modifier, depth, collated, required, generated) AS (
        SELECT position, coalesce(atttypid, 'text'::regtype), coalesce(atttypmod, -1), 0,
               attcollation, attnotnull, attidentity = 'a'
        FROM unnest($2::text[]) WITH ORDINALITY AS field (name, position)
        LEFT JOIN pg_attribute ON attrelid = $1::text::regclass AND attname = field.name::name
        UNION ALL
        SELECT position, (SELECT typbasetype FROM pg_type WHERE oid = type),
               (SELECT typtypmod FROM pg_type WHERE oid = type), depth + 1, collated, required, generated
        FROM layer WHERE type <> 0
    )
    SELECT DISTINCT ON (position) type,
           (SELECT (SELECT coalesce(nullif(typbasetype, 0), oid) FROM pg_type WHERE oid = list.typelem)
            FROM pg_type AS list WHERE oid = type AND typcategory = 'A'),
           format_type(type, -1), format_type(type, modifier),
           coalesce('COLLATE ' || nullif(collated, 0)::regcollation, ''),
           coalesce(required, false), coalesce(generated, false)
    FROM layer WHERE type <> 0 ORDER BY position, depth DESC";

/// The fields of [`Traits`], for the table `$1`, the fields `$2` and the key `$3`. Those are hidden
/// from the planner, which would otherwise plan it anew for each call.
const TRAITS: &str = "
    WITH given AS MATERIALIZED (
        SELECT $1::text::regclass AS name, $2::text[]::name[] AS fields, $3::text[]::name[] AS keys
    ), target AS MATERIALIZED (
        SELECT oid AS id, relkind, relhasrules,
               ARRAY (SELECT relid::oid FROM pg_partition_tree(oid)) || oid AS tree,
               ARRAY (SELECT attnum FROM pg_attribute WHERE attrelid = pg_class.oid
                      AND attname = ANY (keys)) AS key,
               ARRAY (SELECT attnum FROM pg_attribute WHERE attrelid = pg_class.oid
                      AND attname = ANY (fields) AND attname <> ALL (keys)) AS others
        FROM given, pg_class WHERE oid = (SELECT name FROM given)
    )
    SELECT relkind IN ('r', 'p', 'f') AND NOT relhasrules
               -- The bits of a trigger that runs for each row, before it is written.
               AND NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = ANY (tree) AND tgtype & 3 = 3),
           row_security_active(id),
           EXISTS (SELECT FROM (
                   SELECT tableoid, oid FROM pg_constraint WHERE conrelid = ANY (tree)
                   UNION ALL SELECT tableoid, oid FROM pg_constraint
                   WHERE contypid = ANY (ARRAY (SELECT atttypid FROM pg_attribute WHERE attrelid = id))
                   UNION ALL SELECT tableoid, oid FROM pg_attrdef WHERE adrelid = ANY (tree)
                   UNION ALL SELECT 'pg_class'::regclass, indexrelid FROM pg_index WHERE indrelid = ANY (tree)
               ) AS part (class, object) WHERE (
                   -- The two languages of compiled functions.
                   SELECT bool_or((SELECT prolang NOT IN (12, 13) FROM pg_proc WHERE oid = refobjid))
                   FROM pg_depend WHERE classid = class AND objid = object AND refclassid = 'pg_proc'::regclass)),
           EXISTS (SELECT FROM pg_constraint WHERE conrelid = ANY (tree) AND contype = 'f'),
           EXISTS (SELECT FROM pg_trigger WHERE tgrelid = ANY (tree) AND NOT tgisinternal)
               OR EXISTS (SELECT FROM pg_constraint AS up JOIN pg_constraint AS back
                          ON back.conrelid = up.confrelid AND back.confrelid = id WHERE up.conrelid = id),
           EXISTS (SELECT FROM pg_index WHERE indrelid = id AND (indisexclusion
                   OR indisunique AND (indexprs IS NOT NULL OR indkey::int2[] && others))),
           EXISTS (SELECT FROM pg_constraint WHERE conrelid = id AND confrelid = id),
           (SELECT pg_get_expr(indpred, indrelid) FROM pg_index
            WHERE indrelid = id AND indisunique AND indisvalid
              AND indnkeyatts = cardinality(key) AND (indkey::int2[])[0:indnkeyatts - 1] @> key
            ORDER BY indpred IS NOT NULL, indexrelid LIMIT 1)
    FROM target";

/// Each check of the table `$1` that reads only the fields `$2`: what the server says of a row that
/// breaks it, its condition, and the indexes of those fields. The server tries them by name.
const CHECKS: &str = r#"
    SELECT * FROM (
        SELECT format('new row for relation "%s" violates check constraint "%s"', relname, conname),
               pg_get_expr(conbin, conrelid),
               ARRAY (SELECT (SELECT array_position($2::text[], attname::text) - 1 FROM pg_attribute
                              WHERE attrelid = conrelid AND attnum = number)
                      FROM unnest(conkey) AS number) AS fields
        FROM pg_constraint JOIN pg_class ON pg_class.oid = conrelid
        WHERE conrelid = $1::text::regclass AND contype = 'c' AND NOT connoinherit
          AND coalesce(to_jsonb(pg_constraint) ->> 'conenforced', 'true') = 'true'
        ORDER BY conname
    ) AS checks WHERE cardinality(fields) > 0 AND array_position(fields, NULL) IS NULL"#;

/// What a table does beyond storing rows.
#[derive(Clone, Debug)]
pub(super) struct Traits {
    /// Whether no view, rule or trigger stands between a row and the table's constraints.
    pub(super) is_direct: bool,
    /// Whether row-level security applies to this role.
    pub(super) has_policies: bool,
    /// Whether a constraint, a default or an index calls a function that may raise a notice.
    pub(super) calls_functions: bool,
    pub(super) has_parents: bool,
    /// Whether it has triggers, or foreign keys that lead back to it.
    pub(super) sees_order: bool,
    /// Whether an index other than its key's judges a row by other rows.
    pub(super) has_other_keys: bool,
    pub(super) refers_to_itself: bool,
    /// The condition of the key's index, if that is partial.
    pub(super) key_condition: Option<String>,
}

/// A `CHECK` constraint.
pub(super) struct Check {
    pub(super) reason: String,
    pub(super) condition: String,
    pub(super) fields: Vec<usize>,
}

impl Traits {
    /// Those of Braidway's own tables, as far as an insert cares.
    pub(super) const OWN: Self = Self {
        is_direct: true,
        has_policies: false,
        calls_functions: false,
        has_parents: false,
        sees_order: false,
        has_other_keys: false,
        refers_to_itself: false,
        key_condition: None,
    };

    /// `COPY` passes rules by, and takes neither views nor policies. And since nobody reads while it
    /// is sent, enough notices would block it for ever.
    pub(super) fn takes_copy(&self) -> bool {
        self.is_direct && !self.has_policies && !self.calls_functions
    }

    /// Whether rows of different keys come to the same in any order.
    pub(super) fn keys_are_independent(&self) -> bool {
        let relates_rows = self.sees_order || self.has_other_keys || self.key_condition.is_some();
        self.is_direct && !self.has_policies && !relates_rows
    }

    /// Whether the rows of one key come to the same as the newest alone, if each is valid.
    pub(super) fn keeps_only_the_newest(&self) -> bool {
        self.keys_are_independent() && !self.has_parents
    }
}

/// Planning an insert takes the insert's lock, which keeps `ALTER TABLE` out. Unlike `LOCK TABLE`,
/// it is allowed on every table that the user may insert into.
pub(super) async fn lock(conn: &mut Conn<'_>, table: &str) -> sqlx::Result<()> {
    let lock = sqlx::raw_sql(AssertSqlSafe(format!(
        "EXPLAIN INSERT INTO {table} DEFAULT VALUES"
    )));
    lock.execute(conn.raw()).await.map(drop)
}

pub(super) async fn columns(conn: &mut Conn<'_>, load: &Load<'_>) -> sqlx::Result<Vec<Column>> {
    lock(conn, load.table).await?;
    let query = sqlx::query_as(COLUMNS).bind(load.table).bind(load.columns);
    let column = |(oid, element, base, exact, collate, is_required, is_generated)| {
        let element: Option<Oid> = element;
        Column {
            oid,
            kind: Type::of(element.unwrap_or(oid)),
            is_array: element.is_some(),
            base,
            exact,
            collate,
            is_required,
            is_generated,
            locale: Default::default(),
        }
    };
    let rows = query.fetch_all(conn.raw()).await?;
    Ok(rows.into_iter().map(column).collect())
}

pub(super) async fn traits(conn: &mut Conn<'_>, load: &Load<'_>) -> sqlx::Result<Traits> {
    let query = sqlx::query(TRAITS).bind(load.table).bind(load.columns);
    let row = query.bind(load.upsert.key).fetch_one(conn.raw()).await?;
    Ok(Traits {
        is_direct: row.try_get(0)?,
        has_policies: row.try_get(1)?,
        calls_functions: row.try_get(2)?,
        has_parents: row.try_get(3)?,
        sees_order: row.try_get(4)?,
        has_other_keys: row.try_get(5)?,
        refers_to_itself: row.try_get(6)?,
        key_condition: row.try_get(7)?,
    })
}

pub(super) async fn read_checks(conn: &mut Conn<'_>, load: &Load<'_>) -> sqlx::Result<Vec<Check>> {
    let query = sqlx::query_as(CHECKS).bind(load.table).bind(load.columns);
    let check = |(reason, condition, fields): (_, _, Vec<i32>)| Check {
        reason,
        condition,
        fields: fields.into_iter().map(|field| field as usize).collect(),
    };
    let rows = query.fetch_all(conn.raw()).await?;
    Ok(rows.into_iter().map(check).collect())
}

//! What PostgreSQL says of a query's columns, of their values, and of who is writing them.

use sqlx::postgres::{PgDatabaseError, PgRow, PgTypeInfo};
use sqlx::{AssertSqlSafe, Column as _, Row as _, ValueRef};

use super::query::{Column, Keyed, qualified};
use super::value::Value;
use crate::Query;
use crate::connection::Bound;
use crate::connection::postgres::Conn;
use crate::layout::postgres::{Attribute, describe_columns};

pub(super) type Fetched = PgRow;

pub(super) const COUNTER: &str = "a `serial` or identity column, whose sequence counts up and caches \
                                  no numbers, on a server that is no standby";

const BOOL: u32 = 16;
const BYTEA: u32 = 17;
const NAME: u32 = 19;
const INT8: u32 = 20;
const INT2: u32 = 21;
const INT4: u32 = 23;
const TEXT: u32 = 25;
const JSON: u32 = 114;
const FLOAT4: u32 = 700;
const FLOAT8: u32 = 701;
const MONEY: u32 = 790;
const BPCHAR: u32 = 1042;
const VARCHAR: u32 = 1043;
const DATE: u32 = 1082;
const TIMESTAMP: u32 = 1114;
const TIMESTAMPTZ: u32 = 1184;
const JSONB: u32 = 3802;

fn oid(info: &PgTypeInfo) -> u32 {
    info.oid().map_or(0, |oid| oid.0)
}

/// The query's columns, unless it lacks the value of a parameter.
pub(super) async fn columns(
    conn: &mut Conn<'_>,
    query: &Keyed,
) -> sqlx::Result<Option<Vec<Column>>> {
    // Only a row shows the types that the parameters' values lead to, so this gives one of nulls.
    let table = query.as_table();
    let sql = format!("SELECT page.* FROM (SELECT) AS one LEFT JOIN {table} ON false");
    let row = match query
        .bound(Query::new(conn.raw().into(), AssertSqlSafe(sql)))
        .0
    {
        Bound::Postgres(sql, raw) => sql.persistent(false).fetch_one(raw).await,
        #[cfg(feature = "sqlite")]
        Bound::Sqlite(..) => unreachable!("the connection is PostgreSQL's"),
    };
    let row = match row {
        Err(error) if lacks_parameter(&error) => return Ok(None),
        row => row?,
    };
    let types = row.columns().iter().map(|it| oid(it.type_info()).into());
    let sql = "SELECT format_type(type::oid, -1)
               FROM unnest($1::bigint[]) WITH ORDINALITY AS given (type, place) ORDER BY place";
    let names = sqlx::query_scalar(sql).bind(Vec::<i64>::from_iter(types));
    let names: Vec<String> = names.fetch_all(conn.raw()).await?;
    let attributes = Vec::from_iter(row.columns().iter().map(|column| Attribute {
        name: column.name().to_owned(),
        type_id: oid(column.type_info()).into(),
        table_id: column.relation_id().map_or(0, |table| table.0.into()),
        number: column.relation_attribute_no().unwrap_or(0),
        is_required: false,
    }));
    let described = describe_columns(conn, attributes).await?;
    let columns = row.columns().iter().zip(names).zip(described);
    let columns = columns.map(|((column, cast), described)| {
        let origin = column.relation_id().zip(column.relation_attribute_no());
        let oid = oid(column.type_info());
        Column {
            name: column.name().to_owned(),
            as_value: as_value(qualified(column.name()), oid, &cast),
            cast: Some(match oid {
                // Under `lc_monetary`, its own text may have a point between the thousands.
                MONEY => format!("numeric::{cast}"),
                _ => cast,
            }),
            origin: origin.map(|(table, number)| (table.0.to_string(), number.to_string())),
            described,
        }
    });
    Ok(Some(columns.collect()))
}

/// Its code is that of a broken connection, which would be waited out.
fn lacks_parameter(error: &sqlx::Error) -> bool {
    let answer = error.as_database_error();
    let answer = answer.and_then(|it| it.try_downcast_ref::<PgDatabaseError>());
    answer.is_some_and(|it| (it.code(), it.routine()) == ("08P01", Some("exec_bind_message")))
}

/// The server writes out what [`value`] does not read. Its JSON has times as ISO 8601 has them,
/// whatever the settings.
fn as_value(column: String, oid: u32, type_name: &str) -> String {
    match oid {
        BOOL | BYTEA | INT2 | INT4 | INT8 | FLOAT4 | FLOAT8 | JSON | JSONB => column,
        TEXT | VARCHAR | BPCHAR | NAME => column,
        _ if type_name.rsplit('.').next() == Some("citext") => column,
        DATE | TIMESTAMP | TIMESTAMPTZ => {
            format!("replace(to_json({column}) #>> '{{}}', '+00:00', 'Z')")
        }
        MONEY => format!("{column}::numeric::text"),
        _ => format!("{column}::text"),
    }
}

pub(super) fn value(row: &PgRow, index: usize) -> sqlx::Result<Value> {
    if row.try_get_raw(index)?.is_null() {
        return Ok(Value::Null);
    }
    let text = || row.try_get_unchecked::<String, _>(index);
    Ok(match oid(row.column(index).type_info()) {
        BOOL => Value::Bool(row.try_get_unchecked(index)?),
        INT2 => Value::Integer(row.try_get_unchecked::<i16, _>(index)?.into()),
        INT4 => Value::Integer(row.try_get_unchecked::<i32, _>(index)?.into()),
        INT8 => Value::Integer(row.try_get_unchecked(index)?),
        FLOAT4 => {
            // Through its shortest decimal form, so that 0.1 does not become 0.10000000149011612.
            let narrow: f32 = row.try_get_unchecked(index)?;
            let wide = zmij::Buffer::new().format(narrow).parse();
            Value::real(wide.unwrap_or(narrow.into()))
        }
        FLOAT8 => Value::real(row.try_get_unchecked(index)?),
        BYTEA => Value::Bytes {
            hex: row.try_get_unchecked(index)?,
        },
        JSON => Value::Json { json: text()? },
        // Its first byte is the version of its format.
        JSONB => Value::Json {
            json: text()?.split_off(1),
        },
        _ => Value::Text(text()?),
    })
}

/// If the column is a [`COUNTER`], its table and its sequence. A standby sees no locks of the primary.
pub(super) async fn counter(
    conn: &mut Conn<'_>,
    (table, column): &(String, String),
) -> sqlx::Result<Option<Vec<i64>>> {
    let sql = "SELECT ARRAY[attrelid::bigint, seqrelid::bigint]
               FROM pg_attribute LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
               JOIN pg_sequence ON CASE attidentity
                   WHEN '' THEN pg_get_expr(adbin, adrelid) = format('nextval(%L::regclass)', seqrelid::regclass)
                   ELSE seqrelid = pg_get_serial_sequence(attrelid::regclass::text, attname)::regclass END
               WHERE attrelid = $1::text::oid AND attnum = $2::text::int2
                 AND seqincrement > 0 AND seqcache = 1 AND NOT seqcycle AND NOT pg_is_in_recovery()";
    let relations = sqlx::query_scalar(sql).bind(table).bind(column);
    relations.fetch_optional(conn.raw()).await
}

/// The open transactions that have written to one of these, or drawn a number from it. Each keeps
/// this lock until its commit can be seen. One that is prepared has lost its id, and is `None`.
pub(super) async fn writers(
    conn: &mut Conn<'_>,
    relations: &[i64],
) -> sqlx::Result<Vec<Option<String>>> {
    let sql = "SELECT CASE WHEN pid IS NOT NULL THEN virtualtransaction END FROM pg_locks
               WHERE locktype = 'relation' AND mode = 'RowExclusiveLock' AND relation::bigint = ANY ($1)
                 AND database = (SELECT oid FROM pg_database WHERE datname = current_database())";
    let writers = sqlx::query_scalar(sql).bind(relations);
    writers.fetch_all(conn.raw()).await
}

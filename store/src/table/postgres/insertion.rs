//! The statements that insert, upsert or delete rows from an array for each column.

use sqlx::AssertSqlSafe;
use sqlx::postgres::PgArguments;

use super::array::bind;
use super::catalog::Traits;
use super::column::Column;
use super::copy::Binary;
use crate::connection::postgres::Conn;
use crate::dialect::quote;
use crate::table::cell::Cell;
use crate::table::load::Load;
use crate::table::values::Row;

/// Rows that have been fitted to their table.
pub(super) struct Insertion<'a> {
    pub(super) load: &'a Load<'a>,
    pub(super) columns: &'a [Column],
    pub(super) traits: &'a Traits,
}

/// The table `given` of the parameters: a `c0`, `c1` and so on for each field, and a `position`.
pub(super) fn given(fields: &[usize]) -> String {
    let arrays = each(1..=fields.len(), |n| format!("${n}"));
    let names = each(fields.iter(), |field| format!("c{field}"));
    format!("unnest({arrays}) WITH ORDINALITY AS given ({names}, position)")
}

/// The parameters of [`given`], as text.
pub(super) fn arrays(load: &Load<'_>, fields: &[usize]) -> sqlx::Result<PgArguments> {
    let fields = fields.iter().map(|&field| (field, Binary::Text));
    bind(&Vec::from_iter(load.rows()), fields)
}

pub(super) fn each<T>(items: impl Iterator<Item = T>, part: impl Fn(T) -> String) -> String {
    Vec::from_iter(items.map(part)).join(", ")
}

impl Insertion<'_> {
    pub(super) fn fields(&self) -> Vec<usize> {
        (0..self.columns.len()).collect()
    }

    pub(super) fn value(&self, field: usize) -> String {
        self.columns[field].value(&format!("c{field}"))
    }

    /// The parameters for all the fields of these rows, in their columns' types where they can be.
    fn arrays(&self, rows: &[Row<'_>]) -> sqlx::Result<PgArguments> {
        let binary = |column: &Column| Binary::of(column.oid).unwrap_or(Binary::Text);
        bind(rows, self.columns.iter().map(binary).enumerate())
    }

    /// Like [`given`] without its `position`, for which the server would first store all the rows.
    fn streamed(&self) -> String {
        let column = |field| format!("unnest(${}) AS c{field}", field + 1);
        format!("(SELECT {}) AS given", each(0..self.columns.len(), column))
    }

    /// The last row of each key in the order of the keys, and the other rows, if it takes no server to
    /// tell: the key is one integer, and no version decides.
    fn last_of_each_key<'r>(&self, rows: &[Row<'r>]) -> Option<[Vec<Row<'r>>; 2]> {
        let (&[field], None) = (&*self.load.key_fields(), self.load.version) else {
            return None;
        };
        let (Binary::Int2 | Binary::Int4 | Binary::Int8) = Binary::of(self.columns[field].oid)?
        else {
            return None;
        };
        let key = |(index, row): (usize, &Row<'_>)| match row.clone().nth(field)? {
            Cell::Integer(key) => Some((key, index)),
            _ => None,
        };
        let mut keys: Vec<_> = rows.iter().enumerate().map(key).collect::<Option<_>>()?;
        keys.sort_unstable();
        let (mut last, mut others) = (Vec::with_capacity(rows.len()), Vec::new());
        for same in keys.chunk_by(|one, next| one.0 == next.0) {
            let mut same = same.iter().map(|&(_, index)| rows[index].clone());
            last.extend(same.next_back());
            others.extend(same);
        }
        Some([last, others])
    }

    /// Keys are compared as their types.
    fn key(&self) -> String {
        each(self.load.key_fields().into_iter(), |field| {
            self.value(field)
        })
    }

    /// Like `COPY`, it stores what is given for an identity column.
    fn insert(&self, rest: &str) -> String {
        let values = each(0..self.columns.len(), |field| self.value(field));
        let target = self.load.aliased_target();
        format!("INSERT INTO {target} OVERRIDING SYSTEM VALUE SELECT {values} FROM {rest}")
    }

    fn on_conflict(&self) -> String {
        // A row with one of these keys can only be one that has come since they were looked up.
        if self.load.keys_are_new {
            return String::new();
        }
        let condition = self.traits.key_condition.as_deref();
        (self.load).on_conflict(condition, |field| !self.columns[field].is_generated)
    }

    /// Writes every row of `given`. An upsert fails if it would update one row twice.
    pub(super) fn of_all(&self, given: &str) -> String {
        if self.load.deletes {
            return self.delete(given);
        }
        let order = match self.load.upsert.key.is_empty() || self.traits.has_other_keys {
            true => String::new(),
            false => format!("ORDER BY {}, position", self.key()),
        };
        self.insert(&format!("{given} {order} {}", self.on_conflict()))
    }

    /// The values are renamed, since the condition of an index does not qualify its columns.
    fn delete(&self, given: &str) -> String {
        let Load { table, columns, .. } = self.load;
        let value = |field| format!("braidway_value_{field}");
        let values = each(0..columns.len(), |at| {
            format!("{} AS {}", self.value(at), value(at))
        });
        let same = |at: usize| format!("existing.{} = {}", quote(&columns[at]), value(at));
        let mut conditions = Vec::from_iter(self.load.key_fields().into_iter().map(same));
        conditions.extend(self.load.is_no_newer(value));
        conditions.extend(
            self.traits
                .key_condition
                .as_ref()
                .map(|it| format!("({it})")),
        );
        format!(
            "DELETE FROM {table} AS existing USING (SELECT {values} FROM {given}) AS deleted WHERE {}",
            conditions.join(" AND ")
        )
    }

    /// The rows in the order of their keys, where the newest of each has the `recency` 1. A key
    /// with a null in it equals no other.
    fn ranked(&self) -> String {
        let key = self.key();
        let identity = format!("{key}, CASE WHEN num_nulls({key}) > 0 THEN position END");
        let newest = self.load.version.map_or_else(String::new, |field| {
            let collate = &self.columns[field].collate;
            format!("{} {collate} DESC NULLS LAST,", self.value(field))
        });
        format!(
            "SELECT *, row_number() OVER (PARTITION BY {identity}
             ORDER BY {newest} position DESC) AS recency
             FROM {} ORDER BY {identity}",
            given(&self.fields())
        )
    }
}

pub(super) async fn insert_arrays(
    conn: &mut Conn<'_>,
    insertion: &Insertion<'_>,
) -> sqlx::Result<()> {
    let Insertion { load, traits, .. } = insertion;
    let rows = Vec::from_iter(load.rows());
    // An earlier row of a key leaves its mark in the columns that are not updated.
    let is_partial = load.upsert.update_only.is_some() || !load.sparse.is_empty();
    if load.upsert.key.is_empty() || load.deletes || is_partial || !traits.keeps_only_the_newest() {
        let sql = insertion.of_all(&given(&insertion.fields()));
        return run_unprepared(conn, sql, insertion.arrays(&rows)?).await;
    }
    let older = write_newest(conn, insertion, &rows).await?;
    if !older.is_empty() {
        // This stores nothing, but a row is checked before its conflict is found.
        let sql = insertion.insert(&format!("{} ON CONFLICT DO NOTHING", insertion.streamed()));
        run_unprepared(conn, sql, insertion.arrays(&older)?).await?;
    }
    Ok(())
}

/// Upserts the newest row of each key, in the order of the keys, and returns the others.
async fn write_newest<'r>(
    conn: &mut Conn<'_>,
    insertion: &Insertion<'_>,
    rows: &[Row<'r>],
) -> sqlx::Result<Vec<Row<'r>>> {
    let on_conflict = insertion.on_conflict();
    if let Some([newest, older]) = insertion.last_of_each_key(rows) {
        let sql = insertion.insert(&format!("{} {on_conflict}", insertion.streamed()));
        run_unprepared(conn, sql, insertion.arrays(&newest)?).await?;
        return Ok(older);
    }
    let ranked = insertion.ranked();
    let newest = insertion.insert(&format!("ranked WHERE recency = 1 {on_conflict}"));
    let sql = format!(
        "WITH ranked AS ({ranked}), written AS ({newest})
         SELECT ARRAY (SELECT position - 1 FROM ranked WHERE recency > 1)"
    );
    let query = sqlx::query_scalar_with(AssertSqlSafe(sql), insertion.arrays(rows)?);
    let older: Vec<i64> = query.persistent(false).fetch_one(conn.raw()).await?;
    Ok(Vec::from_iter(
        older.into_iter().map(|index| rows[index as usize].clone()),
    ))
}

/// The statement is not kept prepared, since the table's types may change.
pub(super) async fn run_unprepared(
    conn: &mut Conn<'_>,
    sql: String,
    arguments: PgArguments,
) -> sqlx::Result<()> {
    let query = sqlx::query_with(AssertSqlSafe(sql), arguments).persistent(false);
    query.execute(conn.raw()).await.map(drop)
}

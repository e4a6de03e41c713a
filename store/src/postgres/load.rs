//! Bulk loading: `COPY` to insert, and one statement over arrays to upsert.

use std::iter::Peekable;

use sqlx::AssertSqlSafe;
use sqlx::postgres::types::Oid;

use super::Link;
use super::copy::{self, Binary, Format};
use super::pooler::Route;
use crate::table::{Cell, Load, Row, quote};

/// The server works on one piece of a `COPY` while the next is encoded.
const PIECE_BYTES: usize = 128 * 1024;

/// The type beneath any domains of each named column, in order. One that the table lacks passes
/// for text, so that it is the loading statement that reports it.
const BASE_TYPES: &str = "
    WITH RECURSIVE layer (position, type, depth) AS (
        SELECT position, coalesce(atttypid, 'text'::regtype), 0
        FROM unnest($2::text[]) WITH ORDINALITY AS field (name, position)
        LEFT JOIN pg_attribute ON attrelid = $1::text::regclass AND attname = field.name::name
        UNION ALL
        SELECT position, (SELECT typbasetype FROM pg_type WHERE oid = type), depth + 1
        FROM layer WHERE type <> 0
    )
    SELECT DISTINCT ON (position) type, format_type(type, -1)
    FROM layer WHERE type <> 0 ORDER BY position, depth DESC";

/// The clause under which text compares as it does in a column, if that holds text.
const COLLATE: &str = "
    SELECT 'COLLATE ' || attcollation::regcollation FROM pg_attribute
    WHERE attrelid = $1::text::regclass AND attname = $2::text::name AND attcollation <> 0";

#[derive(Clone, Copy)]
pub(crate) struct Cells;

impl Cells {
    #[inline(always)]
    pub(crate) fn check(self, cell: Cell<'_>) -> Result<(), String> {
        match cell {
            Cell::Text(text) if text.bytes().fold(false, |nul, byte| nul | (byte == 0)) => {
                Err("PostgreSQL cannot store text that contains a NUL".into())
            }
            _ => Ok(()),
        }
    }
}

impl Link<'_> {
    pub(crate) async fn load(&mut self, load: &Load<'_>) -> sqlx::Result<()> {
        let (oids, names): (Vec<_>, Vec<_>) = self.base_types(load).await?.into_iter().unzip();
        // After a failed `COPY`, PgBouncer may lose count of the server's replies.
        if !load.key.is_empty() || self.route != Route::Direct {
            return self.insert_arrays(load, &names).await;
        }
        let types: Option<Vec<_>> = oids.into_iter().map(Binary::of).collect();
        let mut rows = load.rows().peekable();
        if let Some(types) = types {
            self.copy(load, &mut rows, Format::Binary(&types)).await?;
        }
        if rows.peek().is_some() {
            self.copy(load, &mut rows, Format::Text).await?;
        }
        Ok(())
    }

    /// The indexes of the rows for which `table` has one with the same values. Each pair is a column
    /// of that table and the index of a field.
    pub(crate) async fn find(
        &mut self,
        load: &Load<'_>,
        table: &str,
        pairs: &[(&str, usize)],
    ) -> sqlx::Result<Vec<i64>> {
        let types = self.base_types(load).await?;
        let (mut arrays, mut texts, mut same) = (Vec::new(), Vec::new(), Vec::new());
        for (n, &(column, field)) in pairs.iter().enumerate() {
            let (column, (_, base_type)) = (quote(column), &types[field]);
            arrays.push(format!("${}::text[]", n + 1));
            texts.push(format!("c{n}"));
            same.push(format!("held.{column} = given.c{n}::{base_type}"));
        }
        let sql = format!(
            "SELECT position - 1 FROM unnest({}) WITH ORDINALITY AS given ({}, position)
             WHERE EXISTS (SELECT FROM {table} AS held WHERE {})",
            arrays.join(", "),
            texts.join(", "),
            same.join(" AND "),
        );
        let mut query = sqlx::query_scalar(AssertSqlSafe(sql)).persistent(false);
        for &(_, field) in pairs {
            let text = |mut row: Row<'_>| copy::as_text(row.nth(field)?, str::to_owned);
            query = query.bind(Vec::from_iter(load.rows().map(text)));
        }
        query.fetch_all(&mut *self.handle).await
    }

    /// The answer holds until the transaction ends.
    async fn base_types(&mut self, load: &Load<'_>) -> sqlx::Result<Vec<(Oid, String)>> {
        // Planning an insert takes the insert's lock, which keeps `ALTER TABLE` out. Unlike
        // `LOCK TABLE`, it is allowed on every table that the user may insert into.
        let lock = format!("EXPLAIN INSERT INTO {} DEFAULT VALUES", load.table);
        let lock = sqlx::raw_sql(AssertSqlSafe(lock));
        lock.execute(&mut *self.handle).await?;
        let types = sqlx::query_as(BASE_TYPES).bind(load.table);
        types.bind(load.columns).fetch_all(&mut *self.handle).await
    }

    /// Copies `rows` up to the first that cannot be written in `format`.
    async fn copy<'a>(
        &mut self,
        load: &Load<'_>,
        rows: &mut Peekable<impl Iterator<Item = Row<'a>>>,
        format: Format<'_>,
    ) -> sqlx::Result<()> {
        let (name, header, trailer) = format.frame();
        let statement = format!("COPY {} FROM STDIN (FORMAT {name})", load.target());
        let mut stream = self.handle.copy_in_raw(&statement).await?;
        let mut piece = Vec::with_capacity(2 * PIECE_BYTES);
        piece.extend_from_slice(header);
        while let Some(row) = rows.peek()
            && format.write(row.clone(), &mut piece)
        {
            rows.next();
            if piece.len() >= PIECE_BYTES {
                stream.send(&*piece).await?;
                piece.clear();
            }
        }
        piece.extend_from_slice(trailer);
        stream.send(piece).await?;
        stream.finish().await.map(drop)
    }

    async fn insert_arrays(&mut self, load: &Load<'_>, types: &[String]) -> sqlx::Result<()> {
        let mut columns = vec![Vec::new(); types.len()];
        for row in load.rows() {
            for (cell, column) in row.zip(&mut columns) {
                column.push(copy::as_text(cell, str::to_owned));
            }
        }
        let mut collate = None;
        if let Some(version) = load.version {
            let query = sqlx::query_scalar::<_, String>(COLLATE).bind(load.table);
            let query = query.bind(load.columns[version]);
            collate = query.fetch_optional(&mut *self.handle).await?;
        }
        let sql = insertion(load, types, &collate.unwrap_or_default());
        // Not kept prepared, since the table's types may change.
        let mut query = sqlx::query(AssertSqlSafe(sql)).persistent(false);
        for column in columns {
            query = query.bind(column);
        }
        query.execute(&mut *self.handle).await.map(drop)
    }
}

/// Inserts rows from an array of text for each column. With a key, it is an upsert.
///
/// Values are cast to base types, since a cast to `varchar(n)` would cut what assignment refuses.
/// Keys are compared as those types, and one with a null in it equals no other. Versions are
/// compared under `collate`.
fn insertion(load: &Load<'_>, types: &[String], collate: &str) -> String {
    let value = |index: usize| format!("c{index}::{}", types[index]);
    let each = |part: &dyn Fn(usize) -> String| {
        let parts: Vec<_> = (0..types.len()).map(part).collect();
        parts.join(", ")
    };
    let arrays = each(&|index| format!("${}::text[]", index + 1));
    let texts = each(&|index| format!("c{index}"));
    if load.key.is_empty() {
        // Like `COPY`, it stores what is given for an identity column.
        return format!(
            "INSERT INTO {} OVERRIDING SYSTEM VALUE
             SELECT {} FROM unnest({arrays}) AS given ({texts})",
            load.target(),
            each(&value),
        );
    }
    let key: Vec<_> = (0..types.len())
        .filter(|&index| load.is_key(load.columns[index]))
        .map(value)
        .collect();
    let key = key.join(", ");
    let identity = format!("{key}, CASE WHEN num_nulls({key}) > 0 THEN position END");
    let newest = match load.version {
        Some(index) => format!("{} {collate} DESC NULLS LAST,", value(index)),
        None => String::new(),
    };
    // A row with one of these keys can only be one that has come since they were looked up.
    let on_conflict = match load.keys_are_new {
        true => String::new(),
        false => load.on_conflict(),
    };
    format!(
        "INSERT INTO {target}
         SELECT {names} FROM (
             SELECT DISTINCT ON ({identity}) {values}
             FROM unnest({arrays}) WITH ORDINALITY AS given ({texts}, position)
             ORDER BY {identity}, {newest} position DESC
         ) AS latest {on_conflict}",
        target = load.aliased_target(),
        names = each(&|index| format!("v{index}")),
        values = each(&|index| format!("{} AS v{index}", value(index))),
    )
}

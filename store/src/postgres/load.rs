//! Bulk loading: `COPY` to insert, and one statement over arrays to upsert.

use std::iter::Peekable;

use sqlx::AssertSqlSafe;
use sqlx::postgres::types::Oid;

use super::Link;
use super::copy::{self, Binary, Format};
use super::pooler::Route;
use crate::table::{Cell, Load, Row};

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
        // Not kept prepared, since the table's types may change.
        let mut query = sqlx::query(AssertSqlSafe(insertion(load, types))).persistent(false);
        for column in columns {
            query = query.bind(column);
        }
        query.execute(&mut *self.handle).await.map(drop)
    }
}

/// Values are cast to base types, since a cast to `varchar(n)` would cut what assignment refuses.
/// Keys are compared as those types, and one with a null in it equals no other.
/// Inserts rows from an array of text for each column. With a key, it is an upsert.
fn insertion(load: &Load<'_>, types: &[String]) -> String {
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
        .filter(|&index| load.key.contains(&load.columns[index]))
        .map(value)
        .collect();
    let key = key.join(", ");
    let identity = format!("{key}, CASE WHEN num_nulls({key}) > 0 THEN position END");
    format!(
        "INSERT INTO {target}
         SELECT {names} FROM (
             SELECT DISTINCT ON ({identity}) {values}
             FROM unnest({arrays}) WITH ORDINALITY AS given ({texts}, position)
             ORDER BY {identity}, position DESC
         ) AS latest {on_conflict}",
        target = load.target(),
        names = each(&|index| format!("v{index}")),
        values = each(&|index| format!("{} AS v{index}", value(index))),
        on_conflict = load.on_conflict(),
    )
}

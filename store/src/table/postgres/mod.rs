//! Bulk loading: `COPY` where that does what `INSERT` would, and otherwise one statement over arrays.

mod array;
mod catalog;
mod column;
mod copy;
mod defaults;
mod insertion;
mod locale;
mod sift;

use std::collections::HashSet;
use std::iter::Peekable;

use sqlx::{AssertSqlSafe, Executor};

use self::catalog::{Traits, columns, lock, traits};
use self::column::{Column, Type};
use self::copy::{Binary, Format};
pub(super) use self::defaults::{defaults, evaluate};
use self::insertion::{Insertion, arrays, each, given, insert_arrays};
use self::locale::{Earlier, adopt_locale, restore_locale};
use self::sift::{failing_checks, write_in_order};
use super::load::{Load, RefusedRow};
use super::values::Row;
use crate::connection::postgres::{Conn, Route};
use crate::dialect::quote;
use crate::error::{Class, postgres as codes};
use crate::{Blame, Error};

/// The server works on one piece of a `COPY` while the next is encoded.
const PIECE_BYTES: usize = 128 * 1024;

/// Nobody reads notices while a `COPY` is sent.
const BEGIN: &str = "SET LOCAL client_min_messages = error; SAVEPOINT braidway_load";
const UNDO: &str = "ROLLBACK TO braidway_load";
const END: &str = "RELEASE braidway_load";

/// An upsert has met two rows with one key.
const TWICE: &str = "21000";

pub(super) async fn load(conn: &mut Conn<'_>, load: &Load<'_>) -> sqlx::Result<Vec<RefusedRow>> {
    let mut columns = columns(conn, load).await?;
    let (load, mut refused, earlier) = fit(conn, load, &mut columns).await?;
    if refused.is_empty() {
        refused = load_fitted(conn, &load, &columns).await?;
    }
    restore_locale(conn, earlier).await?;
    Ok(refused)
}

/// [`Load::fit`], under the database's locale if a time needs that.
async fn fit<'a>(
    conn: &mut Conn<'_>,
    load: &'a Load<'_>,
    columns: &mut [Column],
) -> sqlx::Result<(Load<'a>, Vec<RefusedRow>, Earlier)> {
    let (fitted, unfit) = load.fit(columns);
    if unfit.is_empty()
        || !columns
            .iter()
            .any(|it| matches!(it.kind, Type::Time { .. }))
    {
        return Ok((fitted, unfit, Earlier::default()));
    }
    let (locale, earlier) = adopt_locale(conn).await?;
    columns.iter_mut().for_each(|column| column.locale = locale);
    let (fitted, unfit) = load.fit(columns);
    Ok((fitted, unfit, earlier))
}

async fn load_fitted(
    conn: &mut Conn<'_>,
    load: &Load<'_>,
    columns: &[Column],
) -> sqlx::Result<Vec<RefusedRow>> {
    let traits = &match load.name {
        Some(_) => traits(conn, load).await?,
        None => Traits::OWN,
    };
    let insertion = Insertion {
        load,
        columns,
        traits,
    };
    if load.name.is_none() {
        return write(conn, &insertion).await.map(|()| Vec::new());
    }
    conn.raw().execute(BEGIN).await?;
    let refused = match write(conn, &insertion).await {
        Ok(()) => Vec::new(),
        Err(error) => match sift(conn, &insertion, &error).await? {
            Some(refused) => load.refuse_each(refused),
            None => return Err(error),
        },
    };
    conn.raw().execute(END).await?;
    Ok(refused)
}

async fn write(conn: &mut Conn<'_>, insertion: &Insertion<'_>) -> sqlx::Result<()> {
    let Insertion {
        load,
        columns,
        traits,
    } = insertion;
    let may_conflict = !load.upsert.key.is_empty() || load.upsert.update_only.is_some();
    // After a failed `COPY`, PgBouncer may lose count of the server's replies.
    if may_conflict || conn.route != Route::Direct || !traits.takes_copy() {
        return insert_arrays(conn, insertion).await;
    }
    let types: Option<Vec<_>> = columns.iter().map(|it| Binary::of(it.oid)).collect();
    let mut rows = load.rows().peekable();
    if let Some(types) = types {
        copy(conn, load, &mut rows, Format::Binary(&types)).await?;
    }
    if rows.peek().is_some() {
        copy(conn, load, &mut rows, Format::Text).await?;
    }
    Ok(())
}

/// The rows to which `error` is due, unless it cannot name any. If there are none, it has written
/// all the rows.
async fn sift(
    conn: &mut Conn<'_>,
    insertion: &Insertion<'_>,
    error: &sqlx::Error,
) -> sqlx::Result<Option<Vec<(usize, String)>>> {
    let Insertion { load, traits, .. } = insertion;
    let may_blame = |code: &str| match (code, load.upsert.blame) {
        (codes::NO_PRIVILEGE, _) => traits.has_policies,
        _ if codes::class_of(code) != Class::Refusal => false,
        (codes::NO_PARENT, _) if traits.refers_to_itself => false,
        (_, Blame::InOrder) => true,
        (_, Blame::Alone) => codes::is_of_one_row(code),
    };
    let answer = error
        .as_database_error()
        .filter(|it| codes::class(*it) == Some(Class::Refusal));
    let code = answer.and_then(|answer| answer.code()).unwrap_or_default();
    if answer.is_none() || !(code == TWICE || may_blame(&code)) {
        return Ok(None);
    }
    conn.raw().execute(UNDO).await?;
    if traits.is_direct && !load.deletes && matches!(&*code, codes::NULL | codes::CHECK) {
        // It fails if a value is not even of its column's type.
        match failing_checks(conn, insertion).await {
            Ok(refused) if !refused.is_empty() => return Ok(Some(refused)),
            _ => conn.raw().execute(UNDO).await.map(drop)?,
        }
    }
    if load.keys_are_new && !load.deletes {
        return Ok(None);
    }
    let failures = write_in_order(conn, insertion).await?;
    let is_written = failures.is_empty();
    let blamed = failures.into_iter().filter(|(_, code, _)| may_blame(code));
    let refused = Vec::from_iter(blamed.map(|(row, _, message)| (row, message)));
    Ok((is_written || !refused.is_empty()).then_some(refused))
}

/// The indexes of the rows for which `table` has one with the same values. Each pair is a column
/// of that table and the index of a field.
pub(super) async fn find(
    conn: &mut Conn<'_>,
    load: &Load<'_>,
    table: &str,
    pairs: &[(&str, usize)],
) -> sqlx::Result<Vec<i64>> {
    let mut columns = columns(conn, load).await?;
    let (load, _, earlier) = fit(conn, load, &mut columns).await?;
    let same = |&(column, field): &(&str, usize)| {
        let value = columns[field].value(&format!("given.c{field}"));
        format!("existing.{} = {value}", quote(column))
    };
    let mut fields = Vec::from_iter(pairs.iter().map(|&(_, field)| field));
    fields.sort_unstable();
    fields.dedup();
    let sql = format!(
        "SELECT position - 1 FROM {} WHERE EXISTS (SELECT FROM {table} AS existing WHERE {})",
        given(&fields),
        Vec::from_iter(pairs.iter().map(same)).join(" AND "),
    );
    let query = sqlx::query_scalar_with(AssertSqlSafe(sql), arrays(&load, &fields)?);
    let found = query.persistent(false).fetch_all(conn.raw()).await?;
    restore_locale(conn, earlier).await.map(|()| found)
}

/// A number for each row, which is the same where their keys are, if rows of different keys come to
/// the same in any order.
pub(super) async fn independent_keys(
    conn: &mut Conn<'_>,
    load: &Load<'_>,
) -> sqlx::Result<Option<Vec<u64>>> {
    lock(conn, load.table).await?;
    match traits(conn, load).await?.keys_are_independent() {
        true => number_keys(conn, load).await,
        false => Ok(None),
    }
}

/// Whether each row has the key of an earlier one. New keys are inserted without `ON CONFLICT`, so
/// such a row needs another statement.
pub(super) async fn repeated_keys(conn: &mut Conn<'_>, load: &Load<'_>) -> sqlx::Result<Vec<bool>> {
    let (keys, mut seen) = (number_keys(conn, load).await?, HashSet::new());
    Ok(match keys {
        Some(keys) => keys.into_iter().map(|key| !seen.insert(key)).collect(),
        None => vec![false; load.len()],
    })
}

/// A number for each row, which is the same where their keys are, if all those are valid.
async fn number_keys(conn: &mut Conn<'_>, load: &Load<'_>) -> sqlx::Result<Option<Vec<u64>>> {
    let mut columns = columns(conn, load).await?;
    let (load, _, earlier) = fit(conn, load, &mut columns).await?;
    let fields = load.key_fields();
    let key = each(fields.iter(), |&field| {
        let Column { exact, collate, .. } = &columns[field];
        format!(
            "{}::{exact} {collate}",
            columns[field].value(&format!("c{field}"))
        )
    });
    let given = given(&fields);
    let sql = format!("SELECT dense_rank() OVER (ORDER BY {key}) FROM {given} ORDER BY position");
    let query = sqlx::query_scalar_with::<_, i64, _>(AssertSqlSafe(sql), arrays(&load, &fields)?);
    conn.raw().execute(BEGIN).await?;
    let ranks = match query.persistent(false).fetch_all(conn.raw()).await {
        Ok(ranks) => Some(ranks.into_iter().map(i64::cast_unsigned).collect()),
        // A key is not of its column's type. Writing its row will say so.
        Err(error) if Error::is_refusal(&error) => conn.raw().execute(UNDO).await.map(|_| None)?,
        Err(error) => return Err(error),
    };
    conn.raw().execute(END).await?;
    restore_locale(conn, earlier).await.map(|()| ranks)
}

/// Copies `rows` up to the first that cannot be written in `format`.
async fn copy<'a>(
    conn: &mut Conn<'_>,
    load: &Load<'_>,
    rows: &mut Peekable<impl Iterator<Item = Row<'a>>>,
    format: Format<'_>,
) -> sqlx::Result<()> {
    let (name, header, trailer) = format.frame();
    let statement = format!("COPY {} FROM STDIN (FORMAT {name})", load.target());
    let mut stream = conn.raw().copy_in_raw(&statement).await?;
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

//! Finding the rows that a table refuses.

use sqlx::AssertSqlSafe;
use sqlx::error::ErrorKind;

use super::insertion::{Insertion, bind, rows_in_statement};
use crate::connection::savepoint::{KEEP, MARK};
use crate::connection::sqlite::Conn;
use crate::{Blame, Error, Session};

const REFERS_TO_ITSELF: &str =
    r#"SELECT EXISTS (SELECT 1 FROM pragma_foreign_key_list($1) WHERE lower("table") = lower($1))"#;

/// Writes slices of the rows in order. A slice shrinks while it fails, and grows while it does not.
///
/// Returns the rows that are to blame, unless it cannot name any. If there are none, it has written
/// all the rows.
pub(super) async fn sift(
    conn: &mut Conn<'_>,
    table: &str,
    insertion: &Insertion<'_>,
) -> Result<Option<Vec<(usize, String)>>, Error> {
    let load = insertion.load;
    let query = sqlx::query_scalar(REFERS_TO_ITSELF).bind(table);
    let refers_to_itself: bool = query.fetch_one(conn.raw()).await?;
    let may_blame = |kind| match kind {
        ErrorKind::NotNullViolation | ErrorKind::CheckViolation => true,
        ErrorKind::ForeignKeyViolation if refers_to_itself => false,
        _ => load.upsert.blame == Blame::InOrder,
    };
    let (rows, width) = (Vec::from_iter(load.rows()), load.columns.len());
    let (mut first, mut size, mut refused) = (0, 16, Vec::new());
    while let Some(count) = rows_in_statement((rows.len() - first).min(size), width) {
        let sql = format!("{MARK}; {}; {KEEP}", insertion.sql(count));
        let cells = Vec::from_iter(rows[first..first + count].iter().cloned().flatten());
        let query = sqlx::query_with(AssertSqlSafe(sql), bind(cells.into_iter(), count * width)?);
        let Err(error) = query.execute(conn.raw()).await else {
            (first, size) = (first + count, 2 * count);
            continue;
        };
        let refusal = undo_refused(conn, error).await?;
        size = (count / 4).max(1);
        match refusal.as_database_error().filter(|_| count == 1) {
            Some(answer) if may_blame(answer.kind()) => {
                refused.push((first, answer.message().to_owned()));
                first += 1;
            }
            Some(_) => return Ok(Some(refused).filter(|refused| !refused.is_empty())),
            None => {}
        }
    }
    Ok(Some(refused))
}

pub(super) fn session<'a>(conn: &'a mut Conn<'_>) -> Session<'a> {
    Session::borrowing(Conn::Borrowed(conn.raw()).into())
}

/// Undoes the marked write that ended in `error`, and gives that back. It fails with it instead
/// unless it is a refusal that the transaction has outlived.
pub(super) async fn undo_refused(
    conn: &mut Conn<'_>,
    error: sqlx::Error,
) -> Result<sqlx::Error, Error> {
    match Error::is_refusal(&error) && session(conn).undo_marked().await? {
        true => Ok(error),
        false => Err(error.into()),
    }
}

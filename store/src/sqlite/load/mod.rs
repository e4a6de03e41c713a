//! Bulk loading through multi-row inserts.

mod column;
mod recent;

use std::sync::Arc;

use sqlx::error::ErrorKind;
use sqlx::sqlite::SqliteArguments;
use sqlx::{Arguments, AssertSqlSafe, Executor, SqlSafeStr, SqlStr};

use self::column::Column;
use self::recent::RecentTexts;
use super::{Link, definition};
use crate::class::Class;
use crate::table::{Blame, Cell, Load, RefusedRow, quote};

/// SQLite's limit on the parameters of one statement.
const MAX_PARAMETERS: usize = 32_766;

/// Enough rows that a statement's trip to its connection's thread no longer counts.
const MAX_ROWS: usize = 512;

/// The declared type of each column of the table `$1`, and whether the table is strict.
const COLUMNS: &str =
    "SELECT name, type, coalesce((SELECT max(strict) FROM pragma_table_list($1)), 0)
                       FROM pragma_table_xinfo($1)";

/// The definition of the unique index of the table `$1` on the columns `$2`, a JSON array, unless
/// there is one that is not partial.
const PARTIAL_INDEX: &str = r#"
    SELECT CASE WHEN partial THEN (SELECT sql FROM sqlite_schema WHERE name = list.name) END
    FROM pragma_index_list($1) AS list
    WHERE "unique" AND (
        SELECT count(*) = json_array_length($2)
           AND count(*) = sum(lower(name) IN (SELECT lower(value) FROM json_each($2)))
        FROM pragma_index_info(list.name))
    ORDER BY partial LIMIT 1"#;

const REFERS_TO_ITSELF: &str =
    r#"SELECT EXISTS (SELECT 1 FROM pragma_foreign_key_list($1) WHERE lower("table") = lower($1))"#;

#[derive(Clone, Copy)]
pub(crate) struct Cells;

impl Cells {
    #[inline(always)]
    pub(crate) fn check(self, cell: Cell<'_>) -> Result<(), String> {
        match cell {
            Cell::WideInteger(digits) => Err(format!(
                "SQLite would round {digits}, which is beyond 64 signed bits"
            )),
            Cell::Real(value) if value.is_nan() => Err("SQLite would store NaN as null".into()),
            _ => Ok(()),
        }
    }
}

impl Link<'_> {
    pub(crate) async fn load(&mut self, load: &Load<'_>) -> sqlx::Result<Vec<RefusedRow>> {
        let Some(name) = load.name else {
            return self.write(load, "").await.map(|()| Vec::new());
        };
        let columns = self.columns(name, load).await?;
        let (load, unfit) = load.fit(&columns);
        if !unfit.is_empty() {
            return Ok(unfit);
        }
        let condition = self.key_condition(name, &load).await?;
        let on_conflict = load.on_conflict(condition.as_deref(), |_| true);
        self.handle.execute("SAVEPOINT braidway_load").await?;
        let refused = match self.write(&load, &on_conflict).await {
            Ok(()) => Vec::new(),
            Err(error) if is_refusal(&error) && self.undo("braidway_load").await => {
                match self.sift(name, &load, &on_conflict).await? {
                    Some(refused) => load.refuse_each(refused),
                    None => return Err(error),
                }
            }
            Err(error) => return Err(error),
        };
        self.handle.execute("RELEASE braidway_load").await?;
        Ok(refused)
    }

    /// One that the table lacks takes anything, so that it is the loading statement that reports it.
    async fn columns(&mut self, table: &str, load: &Load<'_>) -> sqlx::Result<Vec<Column>> {
        let query = sqlx::query_as(COLUMNS).bind(table);
        let all: Vec<(String, String, bool)> = query.fetch_all(&mut *self.handle).await?;
        let column = |field: &&str| match all
            .iter()
            .find(|(name, ..)| name.eq_ignore_ascii_case(field))
        {
            Some((_, declared, is_strict)) => Column::new(declared, *is_strict),
            None => Column::new("", false),
        };
        Ok(load.columns.iter().map(column).collect())
    }

    async fn key_condition(
        &mut self,
        table: &str,
        load: &Load<'_>,
    ) -> sqlx::Result<Option<String>> {
        if load.key.is_empty() {
            return Ok(None);
        }
        let query = sqlx::query_scalar::<_, Option<String>>(PARTIAL_INDEX).bind(table);
        let query = query.bind(crate::queue::to_json(&load.key));
        let index = query.fetch_optional(&mut *self.handle).await?.flatten();
        Ok(index.and_then(|sql| definition::condition(&sql, table, "held")))
    }

    /// Returns `false` if the savepoint has gone with its transaction, as after `RAISE(ROLLBACK)`.
    async fn undo(&mut self, savepoint: &str) -> bool {
        let undo = AssertSqlSafe(format!("ROLLBACK TO {savepoint}"));
        self.handle.execute(undo).await.is_ok()
    }

    /// Writes slices of the rows in order. A slice shrinks while it fails, and grows while it does not.
    ///
    /// Returns the rows that are to blame, unless it cannot name any. If there are none, it has written
    /// all the rows.
    async fn sift(
        &mut self,
        table: &str,
        load: &Load<'_>,
        on_conflict: &str,
    ) -> sqlx::Result<Option<Vec<(usize, String)>>> {
        let query = sqlx::query_scalar(REFERS_TO_ITSELF).bind(table);
        let refers_to_itself: bool = query.fetch_one(&mut *self.handle).await?;
        let may_blame = |kind| match kind {
            ErrorKind::NotNullViolation | ErrorKind::CheckViolation => true,
            ErrorKind::ForeignKeyViolation if refers_to_itself => false,
            _ => load.blame == Blame::InOrder,
        };
        let (rows, width) = (Vec::from_iter(load.rows()), load.columns.len());
        let most = (MAX_PARAMETERS / width).clamp(1, MAX_ROWS);
        let (mut first, mut size, mut refused) = (0, 16, Vec::new());
        while let Some(power) = (rows.len() - first).min(size).min(most).checked_ilog2() {
            let count = 1 << power;
            let insert = insert(load, on_conflict, count);
            let sql = format!(
                "SAVEPOINT braidway_slice; {}; RELEASE braidway_slice",
                insert.as_str()
            );
            let cells = Vec::from_iter(rows[first..first + count].iter().cloned().flatten());
            let query =
                sqlx::query_with(AssertSqlSafe(sql), bind(cells.into_iter(), count * width)?);
            let Err(error) = query.execute(&mut *self.handle).await else {
                (first, size) = (first + count, 2 * count);
                continue;
            };
            if !is_refusal(&error) || !self.undo("braidway_slice").await {
                return Err(error);
            }
            self.handle.execute("RELEASE braidway_slice").await?;
            size = (count / 4).max(1);
            match error.as_database_error().filter(|_| count == 1) {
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

    async fn write(&mut self, load: &Load<'_>, on_conflict: &str) -> sqlx::Result<()> {
        let mut statements = statements(load, on_conflict);
        let mut next = statements.next();
        while let Some((sql, arguments)) = next.transpose()? {
            // The connection's thread runs one statement while this one binds the next.
            let running = sqlx::query_with(sql, arguments).execute(&mut *self.handle);
            let outcome;
            (outcome, next) = tokio::join!(biased; running, async { statements.next() });
            outcome?;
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
        let columns = self.columns(load.name.unwrap_or_default(), load).await?;
        let (load, _) = load.fit(&columns);
        // The `+` leaves it to the table's column how a value is converted.
        let same = |(n, (column, _))| format!("held.{} = +given.column{}", quote(column), n + 2);
        let same = Vec::from_iter(pairs.iter().copied().enumerate().map(same)).join(" AND ");
        let row = format!("({})", vec!["?"; pairs.len() + 1].join(","));
        let most = (MAX_PARAMETERS / (pairs.len() + 1)).clamp(1, MAX_ROWS);
        let (mut rows, mut left, mut found) = (load.rows().zip(0..), load.len(), Vec::new());
        while let Some(power) = left.min(most).checked_ilog2() {
            let count = 1 << power;
            left -= count;
            let sql = format!(
                "SELECT column1 FROM (VALUES {}) AS given
                 WHERE EXISTS (SELECT 1 FROM {table} AS held WHERE {same})",
                vec![&*row; count].join(","),
            );
            let mut cells = Vec::with_capacity(count * (pairs.len() + 1));
            for (row, index) in rows.by_ref().take(count) {
                cells.push(Cell::Integer(index));
                cells.extend(
                    pairs
                        .iter()
                        .filter_map(|&(_, field)| row.clone().nth(field)),
                );
            }
            let arguments = bind(cells.iter().copied(), cells.len())?;
            let query = sqlx::query_scalar_with::<_, i64, _>(AssertSqlSafe(sql), arguments);
            found.extend(query.fetch_all(&mut *self.handle).await?);
        }
        Ok(found)
    }
}

fn is_refusal(error: &sqlx::Error) -> bool {
    error.as_database_error().map(Class::of) == Some(Class::Refusal)
}

fn statements(
    load: &Load<'_>,
    on_conflict: &str,
) -> impl Iterator<Item = sqlx::Result<(SqlStr, SqliteArguments)>> + Send {
    let width = load.columns.len();
    let most = (MAX_PARAMETERS / width).clamp(1, MAX_ROWS);
    let (mut rows, mut left) = (load.rows(), load.len());
    let mut latest: Option<(usize, SqlStr)> = None;
    std::iter::from_fn(move || {
        // Powers of two, so that a few prepared statements serve every count.
        let count = 1 << left.min(most).checked_ilog2()?;
        left -= count;
        latest.take_if(|(rows, _)| *rows != count);
        let (_, sql) = latest.get_or_insert_with(|| (count, insert(load, on_conflict, count)));
        let arguments = bind(rows.by_ref().take(count).flatten(), count * width);
        Some(arguments.map(|arguments| (sql.clone(), arguments)))
    })
}

/// SQLite applies the rows one by one, so the last of a key wins.
fn insert(load: &Load<'_>, on_conflict: &str, rows: usize) -> SqlStr {
    let row = format!("({})", vec!["?"; load.columns.len()].join(","));
    let target = load.aliased_target();
    let values = vec![&*row; rows].join(",");
    let sql = format!("INSERT INTO {target} VALUES {values} {on_conflict}");
    AssertSqlSafe(Arc::<str>::from(sql)).into_sql_str()
}

fn bind<'a>(
    mut cells: impl Iterator<Item = Cell<'a>>,
    count: usize,
) -> sqlx::Result<SqliteArguments> {
    let mut arguments = SqliteArguments::default();
    arguments.reserve(count, 0);
    let mut recent = RecentTexts::default();
    let bound = cells.try_for_each(|cell| match cell {
        Cell::Null => arguments.add(None::<i64>),
        Cell::Bool(value) => arguments.add(value),
        Cell::Integer(value) => arguments.add(value),
        Cell::Real(value) => arguments.add(value),
        Cell::Text(text, _) | Cell::WideInteger(text) => arguments.add(recent.share(text)),
        Cell::Bytes(bytes) => arguments.add(bytes),
    });
    bound.map(|()| arguments).map_err(sqlx::Error::Encode)
}

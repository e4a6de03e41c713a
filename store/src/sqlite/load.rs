//! Bulk loading through multi-row inserts.

use std::sync::Arc;

use sqlx::sqlite::SqliteArguments;
use sqlx::{Arguments, AssertSqlSafe, SqlSafeStr, SqlStr};

use super::Link;
use crate::table::{Cell, Load, quote};

/// SQLite's limit on the parameters of one statement.
const MAX_PARAMETERS: usize = 32_766;

/// Enough rows that a statement's trip to its connection's thread no longer counts.
const MAX_ROWS: usize = 512;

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
    pub(crate) async fn load(&mut self, load: &Load<'_>) -> sqlx::Result<()> {
        let mut statements = statements(load);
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

fn statements(
    load: &Load<'_>,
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
        let (_, sql) = latest.get_or_insert_with(|| (count, insert(load, count)));
        let arguments = bind(rows.by_ref().take(count).flatten(), count * width);
        Some(arguments.map(|arguments| (sql.clone(), arguments)))
    })
}

/// SQLite applies the rows one by one, so the last of a key wins.
fn insert(load: &Load<'_>, rows: usize) -> SqlStr {
    let row = format!("({})", vec!["?"; load.columns.len()].join(","));
    let (target, on_conflict) = (load.aliased_target(), load.on_conflict());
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
    let bound = cells.try_for_each(|cell| match cell {
        Cell::Null => arguments.add(None::<i64>),
        Cell::Bool(value) => arguments.add(value),
        Cell::Integer(value) => arguments.add(value),
        Cell::Real(value) => arguments.add(value),
        // One allocation, where sqlx would make two of a `&str`.
        Cell::Text(text) | Cell::WideInteger(text) => arguments.add(Arc::<str>::from(text)),
        Cell::Bytes(bytes) => arguments.add(bytes),
    });
    bound.map(|()| arguments).map_err(sqlx::Error::Encode)
}

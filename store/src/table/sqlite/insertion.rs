//! The statements that insert or upsert rows, and their parameters.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use sqlx::sqlite::SqliteArguments;
use sqlx::{Arguments, AssertSqlSafe, SqlSafeStr, SqlStr};

use super::recent::RecentTexts;
use crate::table::cell::Cell;
use crate::table::load::Load;
use crate::table::values::Row;

/// SQLite's limit on the parameters of one statement.
const MAX_PARAMETERS: usize = 32_766;

/// Enough rows that a statement's trip to its connection's thread no longer counts.
const MAX_ROWS: usize = 1024;

/// Rows that have been fitted to their table.
pub(super) struct Insertion<'a> {
    pub(super) load: &'a Load<'a>,
    pub(super) on_conflict: String,
    /// Whether each row is a statement of its own. Foreign keys are checked at a statement's end, by
    /// when a later row of its key may have replaced one that has no parent.
    pub(super) keeps_rows_apart: bool,
}

impl<'a> Insertion<'a> {
    pub(super) fn plain(load: &'a Load<'a>) -> Self {
        Self {
            load,
            on_conflict: String::new(),
            keeps_rows_apart: false,
        }
    }

    /// What writes this many rows in one trip. SQLite applies them one by one, so the last of a key
    /// wins.
    pub(super) fn sql(&self, rows: usize) -> String {
        let row = format!("({})", vec!["?"; self.load.columns.len()].join(","));
        let (target, on_conflict) = (self.load.aliased_target(), &self.on_conflict);
        let insert = |values: &str| format!("INSERT INTO {target} VALUES {values} {on_conflict}");
        match self.keeps_rows_apart {
            true => vec![insert(&row); rows].join(";"),
            false => insert(&vec![&*row; rows].join(",")),
        }
    }

    /// What writes all the rows.
    pub(super) fn statements(
        &self,
    ) -> impl Iterator<Item = sqlx::Result<(SqlStr, SqliteArguments)>> + Send {
        let width = self.load.columns.len();
        let (mut rows, mut left) = (self.load.rows(), self.load.len());
        let mut latest: Option<(usize, SqlStr)> = None;
        std::iter::from_fn(move || {
            let count = rows_in_statement(left, width)?;
            left -= count;
            latest.take_if(|(rows, _)| *rows != count);
            let sql = || AssertSqlSafe(Arc::<str>::from(self.sql(count))).into_sql_str();
            let (_, sql) = latest.get_or_insert_with(|| (count, sql()));
            let arguments = bind(rows.by_ref().take(count).flatten(), count * width);
            Some(arguments.map(|arguments| (sql.clone(), arguments)))
        })
    }
}

/// How many of `rows`, with `width` parameters each, the next statement takes, unless there are none.
/// It is a power of two, so that a few prepared statements serve every count.
pub(super) fn rows_in_statement(rows: usize, width: usize) -> Option<usize> {
    let most = (MAX_PARAMETERS / width).clamp(1, MAX_ROWS);
    rows.min(most).checked_ilog2().map(|power| 1 << power)
}

/// Whether two rows may have the same key, under any of SQLite's collations and affinities.
pub(super) fn repeats_a_key(load: &Load<'_>) -> bool {
    let is_key = Vec::from_iter(load.columns.iter().map(|column| load.is_key(column)));
    let hash = |row: Row<'_>| {
        let mut hasher = DefaultHasher::new();
        let key = row.zip(&is_key).filter(|(_, is_key)| **is_key);
        key.for_each(|(cell, _)| hash_loosely(cell, &mut hasher));
        hasher.finish()
    };
    let mut seen = HashSet::with_capacity(load.len());
    !load.rows().map(hash).all(|key| seen.insert(key))
}

fn hash_loosely(cell: Cell<'_>, hasher: &mut DefaultHasher) {
    match cell {
        Cell::Null => {}
        Cell::Bool(value) => i64::from(value).hash(hasher),
        Cell::Integer(value) => value.hash(hasher),
        Cell::Real(value) if value.fract() == 0.0 => (value as i64).hash(hasher),
        Cell::Real(value) => value.to_bits().hash(hasher),
        Cell::Text(text, _) | Cell::WideInteger(text) => {
            let text = text.trim_ascii_end();
            match text.parse::<i64>() {
                Ok(value) => value.hash(hasher),
                Err(_) => text.to_ascii_lowercase().hash(hasher),
            }
        }
        Cell::Bytes(bytes) => bytes.hash(hasher),
    }
}

pub(super) fn bind<'a>(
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

//! The statements that insert, upsert or delete rows, and their parameters.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use sqlx::sqlite::SqliteArguments;
use sqlx::{Arguments, AssertSqlSafe, SqlSafeStr, SqlStr};

use super::recent::RecentTexts;
use crate::dialect::{list, quote};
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
    /// The condition of the key's index, if that is partial.
    pub(super) key_condition: Option<String>,
    /// Whether each row is a statement of its own. Foreign keys are checked at a statement's end, by
    /// when a later row of its key may have replaced one that has no parent.
    pub(super) keeps_rows_apart: bool,
}

impl<'a> Insertion<'a> {
    pub(super) fn plain(load: &'a Load<'a>) -> Self {
        Self {
            load,
            key_condition: None,
            keeps_rows_apart: false,
        }
    }

    /// What writes this many rows in one trip. SQLite applies them one by one, so the last of a key
    /// wins.
    pub(super) fn sql(&self, rows: usize) -> String {
        let row = format!("({})", vec!["?"; self.load.columns.len()].join(","));
        if self.load.deletes {
            return self.delete(&vec![&*row; rows].join(","));
        }
        let target = self.load.aliased_target();
        let on_conflict = self
            .load
            .on_conflict(self.key_condition.as_deref(), |_| true);
        let insert = |values: &str| format!("INSERT INTO {target} VALUES {values} {on_conflict}");
        match self.keeps_rows_apart {
            true => vec![insert(&row); rows].join(";"),
            false => insert(&vec![&*row; rows].join(",")),
        }
    }

    fn delete(&self, values: &str) -> String {
        let Load {
            table,
            columns,
            upsert,
            ..
        } = self.load;
        // The `+` leaves it to the table's column how a value is converted.
        let value = |field| format!("+given.column{}", field + 1);
        let same = |at: usize| format!("existing.{} = {}", quote(&columns[at]), value(at));
        let mut conditions = Vec::from_iter(self.load.key_fields().into_iter().map(same));
        conditions.extend(self.load.is_no_newer(value));
        let (conditions, key) = (conditions.join(" AND "), list(upsert.key));
        let is_indexed = self.key_condition.as_deref().unwrap_or("TRUE");
        format!(
            "DELETE FROM {table} AS existing WHERE ({is_indexed}) AND ({key}) IN (
                 SELECT {key} FROM (VALUES {values}) AS given CROSS JOIN {table} AS existing
                 WHERE ({is_indexed}) AND {conditions})"
        )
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

/// A number for each row, which is the same if their keys may be, under any of SQLite's collations and
/// affinities.
pub(super) fn key_hashes(load: &Load<'_>) -> Vec<u64> {
    let fields = load.key_fields();
    let hash = |row: Row<'_>| {
        let mut hasher = DefaultHasher::new();
        let key = fields.iter().filter_map(|&field| row.clone().nth(field));
        key.for_each(|cell| hash_loosely(cell, &mut hasher));
        hasher.finish()
    };
    load.rows().map(hash).collect()
}

pub(super) fn repeats_a_key(load: &Load<'_>) -> bool {
    let mut seen = HashSet::with_capacity(load.len());
    !key_hashes(load).into_iter().all(|key| seen.insert(key))
}

fn hash_loosely(cell: Cell<'_>, hasher: &mut DefaultHasher) {
    match cell {
        Cell::Null | Cell::Absent => {}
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
        Cell::Null | Cell::Absent => arguments.add(None::<i64>),
        Cell::Bool(value) => arguments.add(value),
        Cell::Integer(value) => arguments.add(value),
        Cell::Real(value) => arguments.add(value),
        Cell::Text(text, _) | Cell::WideInteger(text) => arguments.add(recent.share(text)),
        Cell::Bytes(bytes) => arguments.add(bytes),
    });
    bound.map(|()| arguments).map_err(sqlx::Error::Encode)
}

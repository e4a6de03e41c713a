//! Rows on their way into a table, and those that it refuses.

use std::borrow::Cow;
use std::collections::HashMap;

#[cfg(feature = "postgres")]
use super::cell::Kinds;
use super::rows::Field;
use super::values::Row;
use crate::Rows;
use crate::dialect::{list, quote};

/// What becomes of a row whose key the table holds. By default there is no key.
#[derive(Clone, Copy, Debug, Default)]
pub struct Upsert<'a> {
    /// Fields that have a unique index. Without any, rows are only inserted.
    pub key: &'a [String],
    /// The field whose highest value wins, with null as the lowest. Among equals, the last does.
    pub if_newer: Option<&'a str>,
    /// The only fields that an update writes, besides that of `if_newer`. If the list is empty, a
    /// conflict is ignored: that of the key, or without a key any.
    pub update_only: Option<&'a [String]>,
    /// Whether these rows, or others of their source, may be deletions.
    pub may_delete: bool,
    /// Whether the table's rows may be the newer ones. Unless `if_newer` decides, none is updated.
    pub may_be_stale: bool,
    /// Which refused rows are named. Any other refusal is an error.
    pub blame: Blame,
}

impl Upsert<'_> {
    /// Whether a row may be refused because the table holds its key.
    pub(super) fn guards_rows(&self) -> bool {
        self.may_be_stale && !self.key.is_empty()
    }

    /// Whether a row whose key the table holds writes this field.
    pub(super) fn updates(&self, field: &str) -> bool {
        let is_among = |names: &[String]| names.iter().any(|name| name == field);
        let is_chosen = self.update_only.is_none_or(is_among) || self.if_newer == Some(field);
        is_chosen && !self.key.is_empty() && !is_among(self.key)
    }
}

/// For what a row may be blamed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Blame {
    /// Only for what it would be refused for alone, since the other rows may yet be withdrawn.
    #[default]
    Alone,
    /// Also for a clash with the rows before it, such as a repeated unique key.
    InOrder,
}

/// A row that is known to be at fault.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RefusedRow {
    /// The index of its [`Rows`].
    pub batch: usize,
    /// Its index among them.
    pub row: usize,
    /// Why, and what to do.
    pub reason: Cow<'static, str>,
}

/// Where rows go, and how.
#[derive(Clone, Copy)]
pub(crate) struct Target<'a> {
    /// As SQL.
    pub(crate) table: &'a str,
    /// The name of the application's table that this is, or is a copy of. Our own have none.
    pub(crate) name: Option<&'a str>,
    pub(crate) upsert: Upsert<'a>,
    /// The fields in which a null stands for no value, so that an update keeps what is there.
    pub(super) sparse: &'a [Field],
}

impl<'a> Target<'a> {
    pub(crate) fn new(table: &'a str, name: Option<&'a str>, upsert: Upsert<'a>) -> Self {
        Self {
            table,
            name,
            upsert,
            sparse: &[],
        }
    }
}

/// A column whose default can be worked out ahead of an insert.
pub(super) struct ColumnDefault {
    pub(super) name: String,
    /// As SQL, unless it is null.
    pub(super) sql: Option<String>,
    /// Whether a trigger could fill it, or tell that an update has set it to itself.
    pub(super) is_watched: bool,
}

/// At least one row on its way into a table. All have the same columns.
pub(crate) struct Load<'a> {
    /// See [`Target`].
    pub(crate) table: &'a str,
    pub(crate) name: Option<&'a str>,
    pub(crate) upsert: Upsert<'a>,
    pub(super) sparse: &'a [Field],
    pub(crate) columns: &'a [Field],
    /// The index of the column that says which row of a key is newer.
    pub(crate) version: Option<usize>,
    /// Whether the table's rows with these keys are deleted.
    pub(crate) deletes: bool,
    /// Whether the table must hold none of the keys.
    pub(crate) keys_are_new: bool,
    /// Each with its index among those of the call. None is empty.
    pub(super) batches: Vec<(usize, Cow<'a, Rows>)>,
}

impl<'a> Load<'a> {
    /// One for each run of batches that have the same columns.
    pub(crate) fn all(target: Target<'a>, batches: &[&'a Rows]) -> Vec<Self> {
        let mut batches = Vec::from_iter(batches.iter().copied().enumerate());
        batches.retain(|(_, rows)| !rows.is_empty());
        let alike = batches.chunk_by(|(_, a), (_, b)| a.columns == b.columns);
        alike.map(|batches| Self::new(target, batches)).collect()
    }

    pub(super) fn new(target: Target<'a>, batches: &[(usize, &'a Rows)]) -> Self {
        let Target {
            table,
            name,
            upsert,
            sparse,
        } = target;
        let first = batches[0].1;
        let (columns, deletes) = (&first.columns, first.deletions.len() == first.len());
        let version = upsert.if_newer.and_then(|name| first.position(name));
        let changes_rows = deletes || columns.iter().any(|column| upsert.updates(column));
        Self {
            table,
            name,
            upsert,
            sparse,
            columns,
            version,
            deletes,
            keys_are_new: upsert.may_be_stale && version.is_none() && changes_rows,
            batches: Vec::from_iter(batches.iter().map(|&(at, rows)| (at, Cow::Borrowed(rows)))),
        }
    }

    pub(crate) fn rows(&self) -> impl Iterator<Item = Row<'_>> + Send {
        let mut at = (0, 0);
        std::iter::from_fn(move || {
            let (batch, row) = at;
            let (_, rows) = self.batches.get(batch)?;
            let last = (row + 1) * self.columns.len() == rows.values.len();
            at = if last {
                (batch + 1, 0)
            } else {
                (batch, row + 1)
            };
            Some(rows.row(row))
        })
    }

    pub(crate) fn len(&self) -> usize {
        self.batches.iter().map(|(_, rows)| rows.len()).sum()
    }

    /// Whether a field may have a cell of one of these kinds.
    #[cfg(feature = "postgres")]
    pub(crate) fn has(&self, field: usize, kinds: Kinds) -> bool {
        (self.batches.iter()).any(|(_, rows)| rows.kinds[field].meets(kinds))
    }

    /// Refuses each row for which `at_fault` gives true.
    pub(crate) fn refuse(
        &self,
        at_fault: impl Iterator<Item = bool>,
        reason: Cow<'static, str>,
    ) -> Vec<RefusedRow> {
        self.refusals(at_fault.map(|at_fault| at_fault.then(|| reason.clone())))
    }

    /// Refuses the rows with these indexes, each for its reason.
    pub(crate) fn refuse_each(&self, rows: Vec<(usize, String)>) -> Vec<RefusedRow> {
        let end = rows.iter().map(|(row, _)| row + 1).max().unwrap_or(0);
        let mut reasons = HashMap::<_, _>::from_iter(rows);
        self.refusals((0..end).map(|row| reasons.remove(&row).map(Cow::Owned)))
    }

    fn refusals(
        &self,
        reasons: impl Iterator<Item = Option<Cow<'static, str>>>,
    ) -> Vec<RefusedRow> {
        let indexes = (self.batches.iter())
            .flat_map(|(batch, rows)| (0..rows.len()).map(move |row| (*batch, row)));
        let refusal = |((batch, row), reason): (_, Option<_>)| {
            reason.map(|reason| RefusedRow { batch, row, reason })
        };
        indexes.zip(reasons).filter_map(refusal).collect()
    }

    /// The indexes of the key's fields.
    pub(crate) fn key_fields(&self) -> Vec<usize> {
        let is_key = |&field: &usize| self.upsert.key.iter().any(|it| *it == self.columns[field]);
        (0..self.columns.len()).filter(is_key).collect()
    }

    /// The table and its columns, as `INSERT` and `COPY` name them.
    #[cfg(feature = "postgres")]
    pub(crate) fn target(&self) -> String {
        format!("{} ({})", self.table, list(self.columns))
    }

    /// The table and its columns, for an `INSERT` that ends in [`Self::on_conflict`].
    pub(crate) fn aliased_target(&self) -> String {
        format!("{} AS existing ({})", self.table, list(self.columns))
    }

    /// The condition that the row `existing` is no newer than the version `given`, if versions decide.
    pub(crate) fn is_no_newer(&self, given: impl FnOnce(usize) -> String) -> Option<String> {
        let field = self.version?;
        let (existing, given) = (quote(&self.columns[field]), given(field));
        Some(format!(
            "(existing.{existing} IS NULL OR existing.{existing} <= {given})"
        ))
    }

    /// The clause that says what an `INSERT` does about a conflict. `condition` is that of the key's
    /// index, and `may_change` says whether the column of a field can be updated.
    pub(crate) fn on_conflict(
        &self,
        condition: Option<&str>,
        may_change: impl Fn(usize) -> bool,
    ) -> String {
        let Upsert {
            key, update_only, ..
        } = self.upsert;
        if key.is_empty() {
            return update_only
                .map_or("", |_| "ON CONFLICT DO NOTHING")
                .to_owned();
        }
        let others = self.columns.iter().enumerate();
        let updates: Vec<_> = others
            .filter(|&(field, name)| self.upsert.updates(name) && may_change(field))
            .map(|(_, name)| match self.sparse.contains(name) {
                true => format!("{0} = coalesce(excluded.{0}, existing.{0})", quote(name)),
                false => format!("{0} = excluded.{0}", quote(name)),
            })
            .collect();
        let mut action = match updates.is_empty() {
            true => "NOTHING".to_owned(),
            false => format!("UPDATE SET {}", updates.join(", ")),
        };
        let excluded = |field: usize| format!("excluded.{}", quote(&self.columns[field]));
        if let Some(is_no_newer) = self.is_no_newer(excluded).filter(|_| !updates.is_empty()) {
            action += &format!(" WHERE {is_no_newer}");
        }
        let condition = condition.map_or_else(String::new, |it| format!("WHERE {it}"));
        format!("ON CONFLICT ({}) {condition} DO {action}", list(key))
    }
}

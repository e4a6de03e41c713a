//! Rows that differ in their fields, or of which some are deletions, as few statements.
//!
//! The result is that of a statement for each row, in order. A row passes an earlier one only if
//! their keys differ, and the caller has found that nothing else in the table relates them.

use std::collections::HashMap;

use super::cell::{Cell, Form, Kinds};
use super::load::{RefusedRow, Upsert};
use super::rows::{Field, Rows};

/// Rows that one statement writes: their indexes, and those of the fields that each has.
pub(super) struct Part {
    pub(super) rows: Vec<usize>,
    pub(super) fields: Vec<usize>,
}

/// A field that some rows lack.
pub(super) struct Gap {
    pub(super) field: usize,
    pub(super) lacking: Vec<usize>,
    /// Whether an update by those rows must keep the column's value. No row has a null in it then.
    pub(super) must_keep: bool,
}

/// The rows of several batches, with the fields of all.
pub(super) struct Merged {
    pub(super) rows: Rows,
    /// The batch of each, and its index there.
    origins: Vec<(usize, usize)>,
}

impl<'a> Upsert<'a> {
    /// The fields that it names.
    fn named(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        let listed = self.key.iter().chain(self.update_only.unwrap_or_default());
        listed.map(String::as_str).chain(self.if_newer)
    }

    /// Whether one statement suits all of these batches as they are. None is empty.
    pub(super) fn takes_whole(&self, batches: &[(usize, &Rows)]) -> bool {
        let columns = &batches[0].1.columns;
        let is_whole = |(_, rows): &(_, &Rows)| {
            let has_gaps = rows.kinds.iter().any(|kinds| kinds.meets(Kinds::ABSENT));
            rows.columns == *columns && rows.deletions.is_empty() && !has_gaps
        };
        batches.iter().all(is_whole) && self.named().all(|name| columns.iter().any(|it| it == name))
    }
}

impl Rows {
    fn with_columns(&self, columns: Vec<Field>) -> Self {
        let kinds = vec![Kinds::default(); columns.len()];
        Self {
            columns,
            kinds,
            values: self.values.alike(),
            ..Self::new(self.values.vendor)
        }
    }

    /// Adds a row of `other`, which has each of our fields at the index given, or not at all.
    fn copy(&mut self, other: &Self, row: usize, fields: &[Option<usize>]) -> Result<(), String> {
        self.deletions
            .extend(other.is_deletion(row).then_some(self.len()));
        for (kinds, field) in self.kinds.iter_mut().zip(fields) {
            let cell = field.map_or(Cell::Absent, |field| other.cell(row, field));
            *kinds = *kinds | Kinds::of(cell);
            self.values.push(cell)?;
        }
        Ok(())
    }
}

impl Merged {
    /// The fields that `upsert` names are among its own, spelt as they are there.
    pub(super) fn new(upsert: &Upsert<'_>, batches: &[(usize, &Rows)]) -> Result<Self, String> {
        let mut names = batches[0].1.with_columns(Vec::new());
        let given = batches.iter().flat_map(|(_, rows)| &rows.columns);
        for name in upsert.named().chain(given.map(|name| &**name)) {
            if names.position(name).is_none() {
                names.columns.push(name.to_owned().into());
            }
        }
        let (mut rows, mut origins) = (names.with_columns(names.columns.clone()), Vec::new());
        for &(batch, given) in batches {
            let fields = Vec::from_iter(rows.columns.iter().map(|name| given.position(name)));
            for row in 0..given.len() {
                rows.copy(given, row, &fields)?;
                origins.push((batch, row));
            }
        }
        Ok(Self { rows, origins })
    }

    /// The gaps that are worth filling. A field that no row has is better left out, unless it is the
    /// version. A key is never made up: a default would merge different rows, or repeat the same.
    pub(super) fn gaps(&self, upsert: &Upsert<'_>) -> Vec<Gap> {
        let rows = &self.rows;
        let is_blank = rows.columns.iter().all(|name| rows.count(name) == 0);
        let updated = Vec::from_iter(rows.columns.iter().map(|name| upsert.updates(name)));
        // A row with nothing to update must not touch the table's.
        let updates = |row| {
            let mut cells = rows.row(row).zip(&updated);
            upsert.if_newer.is_some() || cells.any(|(cell, &updated)| updated && !cell.is_absent())
        };
        let mut gaps = Vec::new();
        for (field, name) in rows.columns.iter().enumerate() {
            let is_key = upsert.key.iter().any(|it| it == name);
            let is_version = upsert.if_newer == Some(name);
            let must_keep = updated[field] && !is_version;
            let is_null = |row| {
                matches!(
                    rows.cell(row, field),
                    Cell::Null | Cell::Text("null", Form::Json)
                )
            };
            let is_unused = rows.count(name) == 0 && !is_version && !is_blank;
            if is_key || is_unused || must_keep && (0..rows.len()).any(is_null) {
                continue;
            }
            let lacks = |&row: &usize| rows.cell(row, field).is_absent() && !rows.is_deletion(row);
            let lacking = (0..rows.len())
                .filter(lacks)
                .filter(|&row| !must_keep || updates(row));
            gaps.push(Gap {
                field,
                lacking: lacking.collect(),
                must_keep,
            });
        }
        gaps.retain(|gap| !gap.lacking.is_empty());
        gaps
    }

    /// The rows that no statement can write, for what they lack.
    pub(super) fn incomplete(&self, upsert: &Upsert<'_>) -> Vec<RefusedRow> {
        let rows = &self.rows;
        let index = |name: &str| rows.position(name);
        let key = Vec::from_iter(upsert.key.iter().filter_map(|name| index(name)));
        let version = upsert.if_newer.and_then(index);
        let refusal = |row| {
            let mut needed = key
                .iter()
                .copied()
                .chain(version.filter(|_| !rows.is_deletion(row)));
            let reason = match needed.find(|&field| rows.cell(row, field).is_absent()) {
                Some(field) => format!(
                    "field `{}`: it is left out, but decides which row is changed; give it a value",
                    rows.columns[field]
                ),
                None if rows.row(row).all(Cell::is_absent) => "it has no fields".to_owned(),
                None => return None,
            };
            Some(self.refusal(row, reason.into()))
        };
        (0..rows.len()).filter_map(refusal).collect()
    }

    pub(super) fn refusal(&self, row: usize, reason: Field) -> RefusedRow {
        let (batch, row) = self.origins[row];
        RefusedRow { batch, row, reason }
    }

    /// The statements, in order. `keys` has a number for each row, which is the same for rows that
    /// must keep their order. Without it, all must.
    pub(super) fn parts(&self, keys: Option<&[u64]>) -> Vec<Part> {
        let mut parts = Vec::<Part>::new();
        let (mut of_shape, mut last_of_key) = (HashMap::<_, Vec<usize>>::new(), HashMap::new());
        let mut fields = Vec::new();
        for row in 0..self.rows.len() {
            let cells = self.rows.row(row).enumerate();
            fields.clear();
            fields.extend(cells.filter(|(_, it)| !it.is_absent()).map(|(at, _)| at));
            // Most rows are like the one before, once their gaps are filled.
            if let Some(part) = parts.last_mut().filter(|_| keys.is_none())
                && part.fields == fields
                && self.rows.is_deletion(row - 1) == self.rows.is_deletion(row)
            {
                part.rows.push(row);
                continue;
            }
            let alike = of_shape
                .entry((self.rows.is_deletion(row), fields.clone()))
                .or_default();
            let last = last_of_key.entry(keys.map(|keys| keys[row])).or_insert(0);
            let first = alike.partition_point(|part| part < last);
            if first == alike.len() {
                alike.push(parts.len());
                parts.push(Part {
                    rows: Vec::new(),
                    fields: fields.clone(),
                });
            }
            *last = alike[first];
            parts[*last].rows.push(row);
        }
        parts
    }

    pub(super) fn rows_of(&self, part: &Part) -> Rows {
        let columns = part
            .fields
            .iter()
            .map(|&field| self.rows.columns[field].clone());
        let mut rows = self.rows.with_columns(columns.collect());
        let fields = Vec::from_iter(part.fields.iter().copied().map(Some));
        for &row in &part.rows {
            rows.copy(&self.rows, row, &fields)
                .expect("it has been pushed before");
        }
        rows
    }
}

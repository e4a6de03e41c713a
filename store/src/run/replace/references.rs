//! The foreign keys of a table that is being replaced.
//!
//! A staging table has none: they would hold on to other tables' rows, or cascade into the staged
//! ones, for as long as a run takes. Its rows are looked up in those tables instead.

#[cfg(feature = "postgres")]
use super::postgres;
#[cfg(feature = "sqlite")]
use super::sqlite;
use super::staging::{Reference, Replacement, Staging};
use crate::Error;
use crate::dialect::{Dialect, list};
use crate::run::Sinks;
use crate::table::load::RefusedRow;
use crate::table::{Cell, Form, Load};

/// A table that is to be replaced, with the foreign keys from it and to it.
pub(super) struct Member {
    pub(super) replacement: Replacement,
    pub(super) references: Vec<Reference>,
}

impl Replacement {
    /// Whether the rows have a field for each of these columns.
    pub(super) fn fills(&self, dialect: &Dialect, columns: &[String]) -> bool {
        let fields = Vec::from_iter(self.fields.iter().map(|field| dialect.folded(field)));
        columns.iter().all(|column| fields.contains(column))
    }
}

impl Sinks<'_, '_> {
    async fn references(&mut self, table: &str) -> Result<Vec<Reference>, Error> {
        by_database!(self.session, references(table))
    }

    /// The rows that refer to one which another table will not have. A table that the run replaces
    /// counts with the rows that have been staged for it.
    pub(super) async fn dangling_rows(
        &mut self,
        staging: &Staging,
        loads: &[Load<'_>],
    ) -> Result<Vec<RefusedRow>, Error> {
        let (target, mut refused) = (&staging.own.target, Vec::new());
        let mut references = self.references(target).await?;
        references.retain(|reference| reference.parent != *target);
        let dialect = self.dialect();
        for Reference {
            parent, from, to, ..
        } in &references
        {
            let table = match staging.pending.iter().find(|other| other.target == *parent) {
                None => Some(parent.clone()),
                // Columns that the rows do not fill have their values only in the end.
                Some(other) if other.staging.is_some() && !other.fills(&dialect, to) => continue,
                Some(other) => other.staging.as_ref().map(|name| dialect.qualified(name)),
            };
            for load in loads {
                let index = |from: &String| {
                    load.columns
                        .iter()
                        .position(|it| dialect.folded(it) == *from)
                };
                let fields: Option<Vec<_>> = from.iter().map(index).collect();
                let Some(fields) = fields else { continue };
                let pairs = Vec::from_iter(to.iter().map(String::as_str).zip(fields));
                let found = match &table {
                    Some(table) => self.session.tables().found(load, table, &pairs).await?,
                    None => vec![false; load.len()],
                };
                let dangling = load.rows().zip(found).map(|(row, found)| {
                    let is_null = |&(_, field): &_| {
                        matches!(
                            row.clone().nth(field),
                            Some(Cell::Null | Cell::Absent | Cell::Text("null", Form::Json))
                        )
                    };
                    !found && !pairs.iter().any(is_null)
                });
                let reason = format!(
                    "it violates a foreign key: table {parent} has no row for its {}",
                    list(from)
                );
                refused.extend(load.refuse(dangling, reason.into()));
            }
        }
        Ok(refused)
    }

    /// A table and all of its run's that foreign keys tie to it, each before those that refer to it.
    pub(super) async fn family(&mut self, staging: Staging) -> Result<Vec<Member>, Error> {
        let Staging {
            own, mut pending, ..
        } = staging;
        pending.retain(|other| other.target != own.target);
        let (mut reached, mut members) = (vec![own], Vec::new());
        while let Some(replacement) = reached.pop() {
            let references = self.references(&replacement.target).await?;
            let tied = |other: &mut Replacement| {
                let names = |it: &Reference| it.child == other.target || it.parent == other.target;
                references.iter().any(names)
            };
            reached.extend(pending.extract_if(.., tied));
            members.push(Member {
                replacement,
                references,
            });
        }

        let mut sorted = Vec::new();
        while !members.is_empty() {
            let is_unsorted =
                |table: &String| members.iter().any(|it| it.replacement.target == *table);
            let is_next = |member: &Member| {
                let target = &member.replacement.target;
                let mut parents = member.references.iter().map(|it| &it.parent);
                !parents.any(|parent| parent != target && is_unsorted(parent))
            };
            // No order suits tables that refer to each other in a circle.
            let next = members.iter().position(is_next).unwrap_or(0);
            sorted.push(members.remove(next));
        }
        Ok(sorted)
    }
}

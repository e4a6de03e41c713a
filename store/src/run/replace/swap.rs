//! Moving staged rows into their tables.
//!
//! No row is deleted while a row that stays refers to it, so nothing ever cascades. A table that
//! others refer to keeps the rows whose keys were staged, and has them updated.

use sqlx::AssertSqlSafe;

#[cfg(feature = "postgres")]
use super::postgres;
use super::references::Member;
#[cfg(feature = "sqlite")]
use super::sqlite;
use super::staging::Reference;
use crate::Error;
use crate::dialect::{Dialect, list, quote};
use crate::run::Sinks;

/// The statements for one table. In them its rows are `existing`, and the staging table's are
/// `staged`.
struct Swap<'a> {
    table: &'a str,
    fields: &'a [String],
    /// As SQL.
    staging: Option<String>,
    /// The foreign keys that lead to it, unless they are all its own.
    referrers: Vec<&'a Reference>,
    /// The fields by which a row is known to stay. Without any, none stays.
    key: &'a [String],
}

impl<'a> Swap<'a> {
    fn new(dialect: &Dialect, member: &'a Member) -> Self {
        let replacement = &member.replacement;
        let table = &*replacement.target;
        let mut referrers =
            Vec::from_iter(member.references.iter().filter(|it| it.parent == table));
        if referrers.iter().all(|reference| reference.child == table) {
            referrers.clear();
        }
        let mut referred = referrers.iter().map(|&reference| &*reference.to);
        let key = match (&replacement.staging, &*referrers, &*replacement.key) {
            (None, _, _) | (_, [], _) => &[],
            (_, _, []) => referred
                .find(|to| replacement.fills(dialect, to))
                .unwrap_or(&[]),
            (_, _, key) => key,
        };
        Self {
            table,
            fields: &replacement.fields,
            staging: replacement
                .staging
                .as_ref()
                .map(|name| dialect.qualified(name)),
            referrers,
            key,
        }
    }

    /// Whether the row `alias` of the table has been staged.
    fn stays(&self, alias: &str) -> String {
        match (&self.staging, self.key) {
            (None, _) | (_, []) => "FALSE".to_owned(),
            (Some(staging), key) => {
                let same = equal(("staged", key), (alias, key));
                format!("EXISTS (SELECT 1 FROM {staging} AS staged WHERE {same})")
            }
        }
    }

    /// Whether a row refers to `existing`, other than one that leaves the table with it if
    /// `for_good`.
    fn is_referred(&self, reference: &Reference, for_good: bool) -> String {
        let mut refers = equal(("child", &reference.from), ("existing", &reference.to));
        if for_good && reference.child == self.table {
            refers = format!("{refers} AND {}", self.stays("child"));
        }
        format!(
            "EXISTS (SELECT 1 FROM {} AS child WHERE {refers})",
            reference.child
        )
    }

    fn delete(&self, spare_referred: bool) -> String {
        if self.referrers.is_empty() {
            return format!("DELETE FROM {}", self.table);
        }
        let mut sql = format!(
            "DELETE FROM {} AS existing WHERE NOT {}",
            self.table,
            self.stays("existing")
        );
        for reference in self.referrers.iter().filter(|_| spare_referred) {
            sql = format!("{sql} AND NOT {}", self.is_referred(reference, false));
        }
        sql
    }

    fn update(&self) -> Option<String> {
        let is_key = |field: &str| self.key.iter().any(|key| key == field);
        let others = self.fields.iter().filter(|field| !is_key(field));
        let updates = Vec::from_iter(others.map(|field| format!("{0} = staged.{0}", quote(field))));
        let staging = self.staging.as_ref()?;
        (!self.key.is_empty() && !updates.is_empty()).then(|| {
            let same = equal(("staged", self.key), ("existing", self.key));
            let (table, updates) = (self.table, updates.join(", "));
            format!(
                "UPDATE {table} AS existing SET {updates} FROM {staging} AS staged WHERE {same}"
            )
        })
    }

    /// Whether a staged row has a key, by which the last deletion knows to spare it.
    fn has_key(&self) -> String {
        let each = self
            .key
            .iter()
            .map(|field| format!("staged.{} IS NOT NULL", quote(field)));
        match self.key {
            [] => "FALSE".to_owned(),
            _ => Vec::from_iter(each).join(" AND "),
        }
    }

    fn is_new(&self) -> String {
        if self.key.is_empty() {
            return if self.referrers.is_empty() {
                "TRUE"
            } else {
                "FALSE"
            }
            .to_owned();
        }
        let (table, same) = (
            self.table,
            equal(("staged", self.key), ("existing", self.key)),
        );
        format!(
            "{} AND NOT EXISTS (SELECT 1 FROM {table} AS existing WHERE {same})",
            self.has_key()
        )
    }
}

/// Whether two rows have the same values in these columns of theirs.
fn equal((left, lefts): (&str, &[String]), (right, rights): (&str, &[String])) -> String {
    let pairs = lefts.iter().zip(rights);
    let each = pairs.map(|(a, b)| format!("{right}.{} = {left}.{}", quote(b), quote(a)));
    Vec::from_iter(each).join(" AND ")
}

impl Sinks<'_, '_> {
    /// `family` has each table before those that refer to it.
    pub(super) async fn swap(&mut self, family: &[Member]) -> Result<(), Error> {
        let dialect = self.dialect();
        let swaps = Vec::from_iter(family.iter().map(|member| Swap::new(&dialect, member)));
        for swap in &swaps {
            self.seize(swap.table).await?;
        }
        // Rows go as early as they can, to free their unique values for the new ones.
        for swap in swaps.iter().rev() {
            self.session
                .run_once(AssertSqlSafe(swap.delete(true)))
                .await?;
        }
        for swap in &swaps {
            // An update may free a unique value, or refer to a new row of its own table.
            let nested = swap.referrers.iter().any(|it| it.child == swap.table);
            if !nested && let Some(update) = swap.update() {
                self.session.run_once(AssertSqlSafe(update)).await?;
            }
            self.insert_staged(swap, &swap.is_new()).await?;
            if nested && let Some(update) = swap.update() {
                self.session.run_once(AssertSqlSafe(update)).await?;
            }
        }
        for (swap, member) in swaps.iter().zip(family).rev() {
            if !swap.referrers.is_empty() {
                self.check_unreferred(swap, member).await?;
                self.session
                    .run_once(AssertSqlSafe(swap.delete(false)))
                    .await?;
                self.insert_staged(swap, &format!("NOT ({})", swap.has_key()))
                    .await?;
            }
        }
        Ok(())
    }

    /// Keeps every other writer from a table, and ends the claim of the run that last replaced it.
    async fn seize(&mut self, table: &str) -> Result<(), Error> {
        let task = format!("replace {table}");
        self.session.take_turn(&task).await?;
        let schema = self.dialect().schema;
        let sql = format!(
            "UPDATE {schema}.braidway_replacement SET state = 'superseded'
             WHERE target = $1 AND state = 'done'"
        );
        self.query(&sql).bind(table).execute().await?;
        by_database!(self.session, exclude_writers(table))
    }

    async fn insert_staged(&mut self, swap: &Swap<'_>, which: &str) -> Result<(), Error> {
        let (table, fields) = (swap.table, list(swap.fields));
        let Some(staging) = &swap.staging else {
            return Ok(());
        };
        by_database!(self.session, copy_rows(staging, table, &fields, which))
    }

    async fn check_unreferred(&mut self, swap: &Swap<'_>, member: &Member) -> Result<(), Error> {
        for reference in &swap.referrers {
            let sql = format!(
                "SELECT count(*) FROM {} AS existing WHERE NOT {} AND {}",
                swap.table,
                swap.stays("existing"),
                swap.is_referred(reference, true)
            );
            let query = self.query(&sql);
            let (count,): (i64,) = query.fetch().await?[0];
            let child = &reference.child;
            let problem = match (count, swap.key, &swap.staging) {
                (0, _, _) => continue,
                (_, [], Some(_)) => format!(
                    "table {child} refers to {count} of its rows by {}, which the new rows lack; \
                     say with `upsert` which columns identify a row",
                    list(&reference.to)
                ),
                _ => format!(
                    "table {child} refers to {count} of its rows that the input no longer has; \
                     remove those references, or replace that table in the same pipeline"
                ),
            };
            return Err(member.replacement.impossible(problem));
        }
        Ok(())
    }
}

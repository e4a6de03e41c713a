//! Loading rows: inserting them, or upserting and deleting them by a key.

use super::Tables;
use super::cell::Cell;
use super::load::{Load, RefusedRow, Target};
use super::parts::{Gap, Merged, Part};
#[cfg(feature = "postgres")]
use super::postgres;
use super::rows::Field;
#[cfg(feature = "sqlite")]
use super::sqlite;
use crate::dialect::quote;
use crate::{Error, Rows, Upsert};

const STALE: &str = "the table has a row with its key, and it may overwrite a newer row; \
                     let a column decide with `if_newer`, or retry with `.overwrite()` or `--overwrite`";

const GONE: &str = "the table has no row with its key, which a later item may have deleted; \
                    retry with `.overwrite()` or `--overwrite`";

impl Tables<'_, '_> {
    /// Inserts rows into the application's table, which is `name` or `schema.name`. With a key, a row
    /// whose key the table already holds updates the other columns that it has, or deletes that row.
    ///
    /// Call it in a transaction, and roll that back if it returns any refusal.
    ///
    /// Rows of one key keep their order. On PostgreSQL an upsert otherwise goes in key order, so that
    /// two calls seldom deadlock. It goes in the order given if another unique index judges the rows,
    /// or if keys repeat and a trigger or a constraint must see each row.
    pub async fn upsert(
        self,
        table: &str,
        upsert: Upsert<'_>,
        batches: &[&Rows],
    ) -> Result<Vec<RefusedRow>, Error> {
        let resolved = self.session.tables().resolve(table).await?;
        let (table, name) = (&*resolved.sql, Some(resolved.bare));
        self.write_rows(Target::new(table, name, upsert), batches)
            .await
    }

    /// `table` is one of ours.
    pub(crate) async fn load_into(self, table: &str, batches: &[&Rows]) -> Result<(), Error> {
        let table = &format!("{}.{table}", self.dialect().schema);
        let (name, upsert) = (None, Upsert::default());
        self.write_rows(Target::new(table, name, upsert), batches)
            .await
            .map(drop)
    }

    pub(crate) async fn write_rows(
        mut self,
        target: Target<'_>,
        batches: &[&Rows],
    ) -> Result<Vec<RefusedRow>, Error> {
        let mut batches = Vec::from_iter(batches.iter().copied().enumerate());
        batches.retain(|(_, rows)| !rows.is_empty());
        if batches.is_empty() {
            return Ok(Vec::new());
        }
        for (_, rows) in &batches {
            check_fields(&target.upsert, rows)?;
        }
        if !target.upsert.takes_whole(&batches) || target.upsert.guards_rows() {
            let merged = Merged::new(&target.upsert, &batches).map_err(unencodable)?;
            return self.write_merged(target, merged).await;
        }
        let load = &Load::new(target, &batches);
        by_database!(self.session, load(load))
    }

    async fn write_merged(
        &mut self,
        target: Target<'_>,
        mut merged: Merged,
    ) -> Result<Vec<RefusedRow>, Error> {
        for name in target.upsert.update_only.unwrap_or_default() {
            if merged.rows.count(name) == 0 {
                self.check_column(target.table, name).await?;
            }
        }
        let sparse = &self.fill_gaps(target, &mut merged).await?;
        let target = Target { sparse, ..target };
        let mut refused = merged.incomplete(&target.upsert);
        if !refused.is_empty() {
            // A name that is misspelt, in the key or in the rows, is one error and not a refusal of each.
            if refused.len() == merged.rows.len() && !target.upsert.key.is_empty() {
                for name in &merged.rows.columns {
                    self.check_column(target.table, name).await?;
                }
            }
            return Ok(refused);
        }
        let mut parts = merged.parts(None);
        if parts.len() > 2 && !target.upsert.key.is_empty() {
            let load = &Load::new(target, &[(0, &merged.rows)]);
            parts = merged.parts(by_database!(self.session, independent_keys(load))?.as_deref());
        }
        let mut is_repeat = vec![false; merged.rows.len()];
        if target.upsert.guards_rows() {
            for part in &parts {
                let rows = merged.rows_of(part);
                for stale in self.stale_rows(&Load::new(target, &[(0, &rows)])).await? {
                    refused.push(merged.refusal(part.rows[stale.row], stale.reason));
                }
            }
            let load = &Load::new(target, &[(0, &merged.rows)]);
            is_repeat = by_database!(self.session, repeated_keys(load))?;
        }
        if !refused.is_empty() {
            return Ok(refused);
        }
        for Part { rows, fields } in parts {
            for rows in rows.chunk_by(|&one, &next| is_repeat[one] == is_repeat[next]) {
                // The row that a repeated key finds is this transaction's own, and so the older.
                let mut target = target;
                target.upsert.may_be_stale &= !is_repeat[rows[0]];
                let (rows, fields) = (rows.to_vec(), fields.clone());
                refused.extend(
                    self.write_part(target, &merged, Part { rows, fields })
                        .await?,
                );
            }
        }
        Ok(refused)
    }

    /// Writes all of a part that is not refused, so that later parts are judged after those rows.
    async fn write_part(
        &mut self,
        target: Target<'_>,
        merged: &Merged,
        mut part: Part,
    ) -> Result<Vec<RefusedRow>, Error> {
        let mut all = Vec::new();
        self.query("SAVEPOINT braidway_part").execute().await?;
        while !part.rows.is_empty() {
            let rows = merged.rows_of(&part);
            let load = &Load::new(target, &[(0, &rows)]);
            let mut is_kept = vec![true; part.rows.len()];
            for RefusedRow { row, reason, .. } in by_database!(self.session, load(load))? {
                is_kept[row] = false;
                all.push(merged.refusal(part.rows[row], reason));
            }
            if !is_kept.contains(&false) {
                break;
            }
            self.query("ROLLBACK TO braidway_part").execute().await?;
            let mut is_kept = is_kept.into_iter();
            part.rows.retain(|_| is_kept.next() == Some(true));
        }
        self.query("RELEASE braidway_part").execute().await?;
        Ok(all)
    }

    /// Has the database report a column that it lacks, where no row would bring that to light.
    async fn check_column(&mut self, table: &str, name: &str) -> Result<(), Error> {
        let column = quote(name);
        let sql = format!("SELECT existing.{column} FROM {table} AS existing LIMIT 0");
        self.session.run_once(sqlx::AssertSqlSafe(sql)).await?;
        Ok(())
    }

    /// Puts their columns' defaults in the place of absent cells, so that more rows are alike. Returns
    /// the fields that have become [sparse](Target::sparse).
    async fn fill_gaps(
        &mut self,
        target: Target<'_>,
        merged: &mut Merged,
    ) -> Result<Vec<Field>, Error> {
        let (gaps, mut sparse) = (merged.gaps(&target.upsert), Vec::new());
        if gaps.is_empty() {
            return Ok(sparse);
        }
        let (width, rows) = (merged.rows.columns.len(), &mut merged.rows);
        let defaults = by_database!(self.session, defaults(target))?;
        for Gap {
            field,
            lacking,
            must_keep,
        } in gaps
        {
            let name = &rows.columns[field];
            let Some(default) = defaults.iter().find(|it| rows.is_same(&it.name, name)) else {
                continue;
            };
            if must_keep && (default.sql.is_some() || default.is_watched) {
                continue;
            }
            // A default such as `now()` would make an item of unknown age the newest.
            if target.upsert.if_newer == Some(name) && default.sql.is_some() {
                continue;
            }
            sparse.extend(must_keep.then(|| name.clone()));
            let values = match &default.sql {
                Some(sql) => Some(by_database!(self.session, evaluate(sql, lacking.len()))?),
                None => None,
            };
            for (index, row) in lacking.into_iter().enumerate() {
                let cell = values.as_ref().map_or(Cell::Null, |it| it.get(index));
                rows.set(row * width + field, cell).map_err(unencodable)?;
            }
        }
        Ok(sparse)
    }

    /// The retried rows that could undo something newer.
    async fn stale_rows(&mut self, load: &Load<'_>) -> Result<Vec<RefusedRow>, Error> {
        let may_revive = load.upsert.may_be_stale && load.upsert.may_delete && !load.deletes;
        if !load.keys_are_new && !may_revive {
            return Ok(Vec::new());
        }
        let key = Vec::from_iter(
            load.key_fields()
                .into_iter()
                .map(|at| (&*load.columns[at], at)),
        );
        let found = self.session.tables().found(load, load.table, &key).await?;
        let mut stale = load.refuse(
            found.iter().map(|&it| it && load.keys_are_new),
            STALE.into(),
        );
        stale.extend(load.refuse(found.iter().map(|&it| !it && may_revive), GONE.into()));
        Ok(stale)
    }

    /// Whether `table` has a row with the same values, for each row. Each pair is a column of that
    /// table and the index of a field.
    pub(crate) async fn found(
        self,
        load: &Load<'_>,
        table: &str,
        pairs: &[(&str, usize)],
    ) -> Result<Vec<bool>, Error> {
        let mut found = vec![false; load.len()];
        for index in by_database!(self.session, find(load, table, pairs))? {
            found[index as usize] = true;
        }
        Ok(found)
    }
}

/// Fails if the rows are structs, which can never have a field that `upsert` needs.
fn check_fields(upsert: &Upsert<'_>, rows: &Rows) -> Result<(), Error> {
    let lacks = |name: &&str| !rows.is_open && rows.position(name).is_none();
    if let Some(column) = upsert.key.iter().map(String::as_str).find(lacks) {
        return Err(Error::KeyNotInRow {
            column: column.to_owned(),
        });
    }
    match upsert.if_newer.filter(lacks) {
        Some(column) => Err(Error::VersionNotInRow {
            column: column.to_owned(),
        }),
        None => Ok(()),
    }
}

fn unencodable(why: String) -> sqlx::Error {
    sqlx::Error::Encode(why.into())
}

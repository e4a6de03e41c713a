//! The fields of a staging table: all that any row of the run has had, or has skipped.
//!
//! A row that lacks one of them takes the staging table's default, which is the table's own.

#[cfg(feature = "postgres")]
use super::postgres;
#[cfg(feature = "sqlite")]
use super::sqlite;
use super::staging::Replacement;
use crate::json::to_json;
use crate::run::Sinks;
use crate::{Error, Rows, RunId};

impl Sinks<'_, '_> {
    /// Makes the staging table if these rows are the first, and records the fields that they add.
    pub(super) async fn make_room(
        &mut self,
        run: RunId,
        own: &mut Replacement,
        batches: &[&Rows],
    ) -> Result<(), Error> {
        let (dialect, mut fields) = (self.dialect(), own.fields.clone());
        let Some(first) = batches.iter().find(|rows| !rows.is_empty()) else {
            return Ok(());
        };
        let is_new = |fields: &[String], name: &str| {
            let name = dialect.folded(name);
            fields.iter().all(|it| dialect.folded(it) != name)
        };
        let mut skipped = Vec::new();
        for rows in batches {
            for name in &rows.columns {
                match (is_new(&fields, name), rows.count(name)) {
                    (true, 0) => skipped.push(name),
                    (true, _) => fields.push(name.to_string()),
                    (false, _) => {}
                }
            }
        }
        if fields.is_empty() {
            fields.extend(first.columns.iter().map(|name| name.to_string()));
        }
        let mut sparse = Vec::new();
        for (index, name) in fields.iter().enumerate() {
            let is_late = own.staging.is_some() && index >= own.fields.len();
            if is_late || batches.iter().any(|rows| rows.count(name) < rows.len()) {
                sparse.push(dialect.folded(name));
            }
        }
        let target = &*own.target;
        if !sparse.is_empty() || !skipped.is_empty() {
            let deferred = by_database!(self.session, filled_at_the_end(target))?;
            if let Some(name) = sparse.iter().find(|name| deferred.contains(name)) {
                return Err(own.impossible(format!(
                    "only some rows have the field `{name}`, and its default is not known until the \
                     run finishes; give it to all rows or to none, and delete the run"
                )));
            }
            // A row that is updated in place must lose its old value, also if no row has a new one.
            for name in skipped {
                if is_new(&fields, name) && !deferred.contains(&dialect.folded(name)) {
                    fields.push(name.to_string());
                }
            }
        }
        if fields == own.fields {
            return Ok(());
        }
        if own.staging.is_none() {
            let all = self.replacements(run).await?;
            let made = all.iter().filter(|other| other.staging.is_some()).count();
            let name = format!("braidway_staging_{run}_{made}");
            // Reverting the migration leaves these tables, and gives out the runs' ids again.
            self.drop_table(&name).await?;
            by_database!(self.session, copy_table(target, &name, &fields))?;
            own.staging = Some(name);
        }
        let sql = format!(
            "UPDATE {}.braidway_replacement SET staging = $3, fields = $4
             WHERE run_id = $1 AND target = $2",
            dialect.schema
        );
        let query = self
            .query(&sql)
            .bind(run.0)
            .bind(target)
            .bind(own.staging.clone());
        query.bind(to_json(&fields)).execute().await?;
        own.fields = fields;
        Ok(())
    }
}

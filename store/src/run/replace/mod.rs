//! Replacing a table's rows with a run's.
//!
//! The rows wait in a staging table, and the transaction that finishes the run moves them. That
//! table is made in a commit and recorded in `braidway_replacement`, so it exists exactly when the
//! record says so. Whoever touches either has the run's [turn](crate::Sinks::lock_staging).

mod fields;
#[cfg(feature = "postgres")]
mod postgres;
mod references;
mod renamed;
#[cfg(feature = "sqlite")]
mod sqlite;
mod staging;
mod swap;

use sqlx::AssertSqlSafe;

pub use self::staging::Replacing;
use self::staging::{Replacement, Staging};
use super::Sinks;
use crate::json::to_json;
use crate::table::load::{RefusedRow, Target};
use crate::table::{Load, TableName};
use crate::{Error, PartKind, Rows, RunId, RunRow, Upsert};

/// Whether items have reached the end of the branch of a sink that has staged none.
fn has_missed_items(run: &RunRow, sink: &str) -> bool {
    let sinks = run
        .terms
        .shape
        .iter()
        .filter(|part| part.kind == PartKind::Sink);
    let branch = sinks
        .clone()
        .find(|part| part.name == sink)
        .map(|part| part.fed_by);
    let mut siblings = sinks.filter(|part| Some(part.fed_by) == branch);
    siblings.any(|part| run.counts.passed.of(&part.name) > 0)
}

impl Sinks<'_, '_> {
    /// Says where these rows go, and makes the staging table if they are the first. Call it in the
    /// transaction that writes them.
    pub async fn replacing(
        mut self,
        run: RunId,
        sink: &str,
        table: &str,
        batches: &[&Rows],
    ) -> Result<Replacing, Error> {
        let mut staging = match self.open_replacement(run, sink, table).await? {
            Replacing::Staging(staging) => staging,
            other => return Ok(other),
        };
        self.make_room(run, &mut staging.own, batches).await?;
        Ok(Replacing::Staging(staging))
    }

    /// Like [`upsert`](crate::Tables::upsert), for the rows that `staging` was given for.
    pub async fn stage_rows(
        mut self,
        staging: &Staging,
        upsert: Upsert<'_>,
        batches: &[&Rows],
    ) -> Result<Vec<RefusedRow>, Error> {
        let Some(name) = &staging.own.staging else {
            return Ok(Vec::new());
        };
        let dialect = self.dialect();
        let table = dialect.qualified(name);
        let target = Target::new(&table, Some(&staging.name), upsert);
        let dangling = self
            .dangling_rows(staging, &Load::all(target, batches))
            .await?;
        if !dangling.is_empty() {
            return Ok(dangling);
        }
        let written = self.session.tables().write_rows(target, batches).await;
        let mut refused = written.map_err(|error| renamed::rename(error, name, &staging.name))?;
        for row in refused.iter_mut().filter(|row| row.reason.contains(name)) {
            row.reason = row.reason.replace(name, &staging.name).into();
        }
        Ok(refused)
    }

    /// Makes a table hold exactly the rows that the run has staged for it, unless the run has
    /// finished before. Call it in the transaction that finishes the run.
    ///
    /// Tables that refer to each other are replaced together, by the call for the last of them. One
    /// that no call of [`Self::replacing`] has named must come before those that it refers to.
    pub async fn replace(
        mut self,
        run: RunId,
        sink: &str,
        table: &str,
        key: &[String],
    ) -> Result<(), Error> {
        let Replacing::Staging(mut staging) = self.open_replacement(run, sink, table).await? else {
            return Ok(());
        };
        (staging.own.key, staging.own.ready) = (key.to_vec(), true);
        let schema = self.dialect().schema;
        let sql = format!(
            "UPDATE {schema}.braidway_replacement SET key = $3, waiting = 0
             WHERE run_id = $1 AND target = $2"
        );
        let query = self.query(&sql).bind(run.0).bind(&*staging.own.target);
        query.bind(to_json(&key)).execute().await?;

        let family = self.family(staging).await?;
        if family.iter().all(|member| member.replacement.ready) {
            self.swap(&family).await?;
            for member in &family {
                self.close_replacement(run, &member.replacement, "done")
                    .await?;
            }
        }
        Ok(())
    }

    /// Waits for the commits that are staging rows of a run, and keeps others out until the
    /// transaction ends. A commit takes this lock before the run's.
    pub(crate) async fn lock_staging(self, run: RunId) -> Result<(), Error> {
        self.session.take_turn(&format!("staging {run}")).await
    }

    /// The names of the tables in which rows wait to replace those of `table`, which is SQL. Nothing
    /// more is staged in them until the transaction ends.
    pub(crate) async fn staging_copies(mut self, table: &str) -> Result<Vec<String>, Error> {
        let dialect = self.dialect();
        let sql = format!(
            "SELECT run_id, staging FROM {}.braidway_replacement
             WHERE target = $1 AND state = 'staging' AND staging IS NOT NULL ORDER BY run_id",
            dialect.schema
        );
        let query = self.query(&sql).bind(dialect.folded(table));
        let copies: Vec<(i64, String)> = query.fetch().await?;
        for &(run, _) in &copies {
            self.session.sinks().lock_staging(RunId(run)).await?;
        }
        Ok(copies.into_iter().map(|(_, name)| name).collect())
    }

    /// Drops the rows that a run has staged. Call it in the transaction that cancels or deletes it.
    pub(crate) async fn drop_staging(mut self, run: RunId) -> Result<(), Error> {
        self.session.sinks().lock_staging(run).await?;
        for replacement in self.replacements(run).await? {
            if replacement.state == "staging" {
                self.close_replacement(run, &replacement, "dropped").await?;
            }
        }
        Ok(())
    }

    async fn open_replacement(
        &mut self,
        run: RunId,
        sink: &str,
        table: &str,
    ) -> Result<Replacing, Error> {
        self.session.sinks().lock_staging(run).await?;
        let dialect = self.dialect();
        let schema = &dialect.schema;
        let TableName { sql, bare } = self.session.tables().resolve(table).await?;
        let target = dialect.folded(&sql);
        let mut all = self.replacements(run).await?;
        if all.iter().all(|known| known.target != target) {
            let sql = format!(
                "INSERT INTO {schema}.braidway_replacement (run_id, target)
                 SELECT id, $2 FROM {schema}.braidway_run WHERE id = $1 AND finished_at IS NULL"
            );
            let begun = self
                .query(&sql)
                .bind(run.0)
                .bind(&*target)
                .execute()
                .await?
                == 1;
            if begun
                && self
                    .session
                    .runs()
                    .run(run)
                    .await?
                    .is_some_and(|row| has_missed_items(&row, sink))
            {
                let problem = format!(
                    "run {run} wrote part of its input before it was told to replace it; \
                     delete that run, so that the whole input is read"
                );
                let table = target;
                return Err(Error::Irreplaceable { table, problem });
            }
            all = self.replacements(run).await?;
        }
        let Some(own) = all.iter().find(|known| known.target == target).cloned() else {
            return Ok(Replacing::Done);
        };
        if own.state == "staging" {
            all.retain(|other| other.state == "staging");
            let (name, pending) = (bare.to_owned(), all);
            return Ok(Replacing::Staging(Staging { name, own, pending }));
        }
        // A run that replaces the table again marks this row first, and so waits for our rows.
        let sql = format!(
            "UPDATE {schema}.braidway_replacement SET state = state
             WHERE run_id = $1 AND target = $2 AND state = 'done'"
        );
        let locked = self
            .query(&sql)
            .bind(run.0)
            .bind(&*target)
            .execute()
            .await?;
        Ok(match locked {
            0 => Replacing::Superseded,
            _ => Replacing::Done,
        })
    }

    async fn replacements(&mut self, run: RunId) -> Result<Vec<Replacement>, Error> {
        let schema = self.dialect().schema;
        let sql = format!(
            "SELECT target, state, staging, fields, key, waiting
             FROM {schema}.braidway_replacement WHERE run_id = $1"
        );
        type Stored = (String, String, Option<String>, String, String, Option<i64>);
        let rows: Vec<Stored> = self.query(&sql).bind(run.0).fetch().await?;
        let names = |json: &str| {
            serde_json::from_str(json).map_err(|error| sqlx::Error::Decode(error.into()))
        };
        let decode = |(target, state, staging, fields, key, waiting): Stored| {
            Ok(Replacement {
                target,
                state,
                staging,
                fields: names(&fields)?,
                key: names(&key)?,
                ready: waiting.is_some(),
            })
        };
        rows.into_iter().map(decode).collect()
    }

    async fn close_replacement(
        &mut self,
        run: RunId,
        replacement: &Replacement,
        state: &str,
    ) -> Result<(), Error> {
        if let Some(name) = &replacement.staging {
            self.drop_table(name).await?;
        }
        let schema = self.dialect().schema;
        let sql = format!(
            "UPDATE {schema}.braidway_replacement SET state = $3, waiting = NULL
             WHERE run_id = $1 AND target = $2"
        );
        let query = self.query(&sql).bind(run.0).bind(&*replacement.target);
        query.bind(state).execute().await.map(drop)
    }

    async fn drop_table(&mut self, name: &str) -> Result<(), Error> {
        let dialect = self.dialect();
        let sql = format!("DROP TABLE IF EXISTS {}", dialect.qualified(name));
        self.session.run_once(AssertSqlSafe(sql)).await
    }
}

//! Saving what a listing has found.
//!
//! A pipeline counts its saved listings. Saving raises that count first, and does nothing if it is
//! not the one that the listing began with.

use super::claim::NOT_IDLE;
use super::{Splits, columns, restart_clock};
use crate::json::to_json;
use crate::{Change, Changes, Counts, Error, NewRun, RunId, RunRow, RunState};

impl Splits<'_, '_> {
    /// How many listings of a pipeline's inputs have been saved.
    pub async fn listings(mut self, pipeline: &str) -> Result<i64, Error> {
        let schema = self.dialect().schema;
        let sql = format!("SELECT listings FROM {schema}.braidway_pipeline WHERE name = $1");
        let mut rows = self.query(&sql).bind(pipeline).fetch().await?;
        Ok(rows.pop().map_or(0, |(listings,)| listings))
    }

    /// Applies a listing's changes to `run`, or to a new one, and returns that. A finished run that
    /// gains work is running again, and a cancelled one is left as it is.
    ///
    /// Returns `None`, having changed nothing, unless the pipeline still has that many `listings` and
    /// each split its version.
    pub async fn save_listing(
        self,
        new: &NewRun,
        listings: i64,
        run: Option<RunId>,
        changes: &Changes,
    ) -> Result<Option<RunRow>, Error> {
        let schema = self.dialect().schema;
        let mut tx = self.session.begin().await?;
        let sql = format!(
            "INSERT INTO {schema}.braidway_pipeline AS pipeline VALUES ($1, $2 + 1)
             ON CONFLICT (name) DO UPDATE SET listings = $2 + 1 WHERE pipeline.listings = $2"
        );
        let query = tx.query(&sql).bind(&*new.pipeline).bind(listings);
        if query.execute().await? == 0 {
            return Ok(None);
        }
        let id = match run {
            Some(run) if !changes.takes_key => run,
            _ => tx.splits().take_key(new, run, changes.cancels).await?,
        };
        let Some(mut run) = tx.runs().lock_run(id).await? else {
            return Ok(None);
        };
        if run.state != RunState::Cancelled {
            let Some(changed) = tx.splits().change_splits(&run, changes).await? else {
                return Ok(None);
            };
            run = changed;
        }
        tx.commit().await?;
        Ok(Some(run))
    }

    /// Gives the key of `new` to `run`, or to a run that this makes.
    async fn take_key(
        &mut self,
        new: &NewRun,
        run: Option<RunId>,
        cancels: bool,
    ) -> Result<RunId, Error> {
        let schema = self.dialect().schema;
        let sql = format!(
            "UPDATE {schema}.braidway_run SET key = 'run:' || id
             WHERE pipeline = $1 AND key = $2 RETURNING id"
        );
        let query = self.query(&sql).bind(&*new.pipeline).bind(&*new.key);
        if let Some((retired,)) = query.fetch().await?.pop().filter(|_| cancels) {
            self.session.runs().cancel_run(RunId(retired)).await?;
        }
        if let Some(run) = run {
            let sql =
                format!("UPDATE {schema}.braidway_run SET key = $2, input_name = $3 WHERE id = $1");
            let query = self.query(&sql).bind(run.0).bind(&*new.key);
            query.bind(&*new.input_name).execute().await?;
            return Ok(run);
        }
        let sql = format!(
            "INSERT INTO {schema}.braidway_run
                 (pipeline, key, input_name, edges, shape, reject_limit)
             VALUES ($1, $2, $3, $4, $5, 1) RETURNING id"
        );
        let query = self.query(&sql).bind(&*new.pipeline).bind(&*new.key);
        let query = query.bind(&*new.input_name).bind(to_json(&new.terms.edges));
        let rows: Vec<(i64,)> = query.bind(to_json(&new.terms.shape)).fetch().await?;
        let run = RunId(rows[0].0);
        (self.session.stages().add_stages(run, &new.terms.shape)).await?;
        Ok(run)
    }

    async fn change_splits(
        &mut self,
        run: &RunRow,
        changes: &Changes,
    ) -> Result<Option<RunRow>, Error> {
        let dialect = self.dialect();
        let schema = &dialect.schema;
        let restart_clock = restart_clock(&dialect);
        let (mut added, mut updated, mut size) = (Vec::new(), Vec::new(), None);
        let mut grow = |by: Option<i64>| size = by.map(|by| by + size.unwrap_or(0)).or(size);
        for (index, change) in (1_i64..).zip(&changes.splits) {
            match change {
                Change::Add(split) => added.push(split.values(index, 0, 0)),
                Change::Update(id, version, split) => {
                    updated.push(split.values(index, *id, *version))
                }
                Change::Remove(id, version) => match self.remove_split(*id, *version).await? {
                    Some((of, remaining)) if of == run.id => grow(remaining.map(|size| -size)),
                    Some(_) => {}
                    None => return Ok(None),
                },
            }
        }
        let rank = format!(
            "(SELECT ranks FROM {schema}.braidway_run
             WHERE id = $1) + CAST(given.value ->> 9 AS bigint)"
        );
        let flag = |index: usize| format!("CAST(given.value ->> {index} AS bigint) = 1");
        let (given, returning) = (
            dialect.json_rows("$2"),
            "RETURNING CASE WHEN NOT ended THEN remaining END, ended",
        );
        let [in_sequence, whole_file, ended, endless] = [6, 7, 8, 14].map(flag);
        let mut stored: Vec<(Option<i64>, bool)> = Vec::new();
        if !updated.is_empty() {
            let ids = to_json(&Vec::from_iter(updated.iter().map(|values| values.10)));
            let sql = format!(
                "SELECT CAST(sum(remaining) AS bigint) FROM {schema}.braidway_split
                 WHERE {} AND NOT ended",
                dialect.is_among_numbers("id", "$1")
            );
            let before: Vec<(Option<i64>,)> = self.query(&sql).bind(&*ids).fetch().await?;
            grow(before[0].0.map(|size| -size));
            let sql = format!(
                "UPDATE {schema}.braidway_split AS split
                 SET file = given.value ->> 1, part_of = given.value ->> 12,
                     location = given.value ->> 2, fingerprint = given.value ->> 3,
                     position = given.value ->> 4, remaining = CAST(given.value ->> 5 AS bigint),
                     in_sequence = {in_sequence}, ended = {ended}, endless = {endless}, {NOT_IDLE},
                     unproven = (split.unproven OR split.read = 0) AND {whole_file},
                     all_rejected = split.all_rejected AND {ended},
                     rank = CASE WHEN split.ended THEN {rank} ELSE split.rank END,
                     version = split.version + 1, worker = NULL, declined = ',', error = NULL
                 FROM {given} AS given
                 WHERE split.id = CAST(given.value ->> 10 AS bigint) AND {}
                   AND split.run_id + 0 = $1
                   AND split.version = CAST(given.value ->> 11 AS bigint) {returning}",
                dialect.is_among_numbers("split.id", "$3")
            );
            let query = self.query(&sql).bind(run.id.0).bind(to_json(&updated));
            stored = query.bind(&*ids).fetch().await?;
            if stored.len() != updated.len() {
                return Ok(None);
            }
        }
        if !added.is_empty() {
            let sql = format!(
                "INSERT INTO {schema}.braidway_split (run_id, name, file, location, fingerprint,
                     position, remaining, in_sequence, unproven, ended, rank, part_of, source, endless)
                 SELECT $1, given.value ->> 0, given.value ->> 1, given.value ->> 2, given.value ->> 3,
                     given.value ->> 4, CAST(given.value ->> 5
                       AS bigint), {in_sequence}, {whole_file}, {ended},
                     {rank}, given.value ->> 12, CAST(given.value ->> 13 AS integer), {endless}
                 FROM {given} AS given
                   WHERE true ON CONFLICT (run_id, name) DO NOTHING {returning}"
            );
            let query = self.query(&sql).bind(run.id.0).bind(to_json(&added));
            stored.extend(query.fetch::<(Option<i64>, bool)>().await?);
        }
        stored.iter().for_each(|&(remaining, _)| grow(remaining));

        let reopens = run.state == RunState::Finished && stored.iter().any(|(_, ended)| !ended);
        let reopen = match reopens {
            true => format!(", state = 'running', {restart_clock}"),
            false => String::new(),
        };
        let sql = format!(
            "UPDATE {schema}.braidway_run AS run SET ranks = ranks + $2, listed = $3,
                 input_size = coalesce(input_size + $4, input_size, $4) {reopen}
             WHERE id = $1 RETURNING {}",
            dialect.run_columns()
        );
        // A run that stays finished lacks no split.
        let listed = changes.listed || (run.state == RunState::Finished && !reopens);
        let query = self
            .query(&sql)
            .bind(run.id.0)
            .bind(changes.splits.len() as i64);
        columns::one(query.bind(listed).bind(size)).await
    }

    /// Gives the run of the split and what was left of it, unless it has another version. The records
    /// of one that was all rejected leave that run's account, as if they had never been read.
    async fn remove_split(
        &mut self,
        id: i64,
        version: i64,
    ) -> Result<Option<(RunId, Option<i64>)>, Error> {
        let dialect = self.dialect();
        let schema = &dialect.schema;
        let sql = format!(
            "DELETE FROM {schema}.braidway_split WHERE id = $1 AND version = $2
             RETURNING run_id, CASE WHEN NOT ended THEN remaining END, read, all_rejected, file"
        );
        let query = self.query(&sql).bind(id).bind(version);
        let Some((run, remaining, read, all_rejected, file)) = query
            .fetch::<(_, _, i64, bool, Option<String>)>()
            .await?
            .pop()
        else {
            return Ok(None);
        };
        if all_rejected && let Some(run) = self.session.runs().lock_run(RunId(run)).await? {
            let sql = format!(
                "DELETE FROM {schema}.braidway_reject WHERE run_id = $1 AND split_id = $2
                   AND coalesce(file, '') = $3 RETURNING stage"
            );
            let query = self.query(&sql).bind(run.id.0).bind(id);
            let stages: Vec<(String,)> = query.bind(file.unwrap_or_default()).fetch().await?;
            let (mut passed, mut rejected) = (Counts::default(), Counts::default());
            for (stage,) in &stages {
                rejected.add(stage, -1);
                run.terms
                    .feeders(stage)
                    .for_each(|part| passed.add(&part.name, -1));
            }
            let sql = format!(
                "UPDATE {schema}.braidway_run SET read = read - $2, rejected = rejected - $3,
                     added = added - ($3 - $2), {}, {} WHERE id = $1",
                dialect.add_counts("passed_by_part", "$4"),
                dialect.add_counts("rejected_by_part", "$5"),
            );
            let query = self
                .query(&sql)
                .bind(run.id.0)
                .bind(read)
                .bind(stages.len() as i64);
            query
                .bind(to_json(&passed))
                .bind(to_json(&rejected))
                .execute()
                .await?;
        }
        Ok(Some((RunId(run), remaining)))
    }
}

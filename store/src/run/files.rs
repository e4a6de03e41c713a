//! Which run of a pipeline loads each input file.
//!
//! A text belongs to at most one run of a pipeline. Runs take theirs as they are opened, in turn.

use std::collections::{HashMap, HashSet};

use super::{RunId, RunRow, RunState};
use crate::queue::to_json;
use crate::session::Link;
use crate::{Error, Session};

/// One of the files of an input.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InputFile {
    /// How many of the input's files come before it.
    pub index: usize,
    /// What reports and rejects call it.
    pub name: String,
    /// What identifies its text.
    pub hash: String,
}

/// A file that a run leaves out, because another run of its pipeline had loaded the same text.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Skipped {
    /// The file, in the input of the run that leaves it out.
    pub file: InputFile,
    /// The run that loaded it, and has its rejects.
    pub loaded_by: RunId,
}

/// A file that can be neither loaded nor skipped, since another run may have loaded part of it.
#[derive(Clone, Debug)]
pub struct Overlap {
    /// The file's name.
    pub file: String,
    /// The other run, which is unfinished or cancelled.
    pub run: RunRow,
}

impl Session<'_> {
    /// Waits until no other transaction is opening a run of `pipeline`, and keeps them waiting until
    /// this one ends.
    pub async fn lock_pipeline(&mut self, pipeline: &str) -> Result<(), Error> {
        match &mut self.link {
            #[cfg(feature = "postgres")]
            Link::Postgres(link) => Ok(link.take_turn(&format!("open {pipeline}")).await?),
            // A transaction that writes is the only one.
            #[cfg(feature = "sqlite")]
            Link::Sqlite(_) => {
                let _ = pipeline;
                Ok(())
            }
        }
    }

    /// Makes `files` those of `run`, under [`Self::lock_pipeline`]. It takes the texts that no run
    /// has, and skips those that a finished run has. What it has once skipped, it always skips.
    ///
    /// After an overlap, the transaction must be rolled back.
    pub async fn take_files(
        &mut self,
        run: &RunRow,
        files: &[InputFile],
    ) -> Result<Result<(), Overlap>, Error> {
        let before = self.skipped_files(run.id).await?.into_iter();
        let before: HashMap<_, _> = before.map(|was| (was.file.hash, was.loaded_by)).collect();
        let release = [
            "DELETE FROM {schema}.braidway_skipped_file WHERE run_id = $1",
            "DELETE FROM {schema}.braidway_taken_file WHERE run_id = $1 AND NOT kept",
        ];
        self.on_run(run.id, release).await?;

        let owners = self.owners(&run.pipeline, files).await?;
        let (mut taken, mut skipped, mut finished) = (HashSet::new(), Vec::new(), HashSet::new());
        for file in files {
            let loaded_by = match (before.get(&file.hash), owners.get(&file.hash)) {
                (Some(&owner), _) => owner,
                (None, Some(&owner)) if owner == run.id => continue,
                (None, Some(&owner)) if finished.contains(&owner) => owner,
                (None, Some(&owner)) => match self.run(owner).await? {
                    Some(other) if other.has_loaded_all() => {
                        finished.insert(owner);
                        owner
                    }
                    Some(run) => {
                        let file = file.name.clone();
                        return Ok(Err(Overlap { file, run }));
                    }
                    // It has just been deleted.
                    None => {
                        taken.insert([&file.hash]);
                        continue;
                    }
                },
                (None, None) => {
                    taken.insert([&file.hash]);
                    continue;
                }
            };
            skipped.push((file.index, &file.name, &file.hash, loaded_by.0));
        }

        let rows = self.json_rows();
        let sql = format!(
            "INSERT INTO {{schema}}.braidway_taken_file (hash, run_id, pipeline)
             SELECT value ->> 0, $2, $3 FROM {rows}"
        );
        let query = self.query(&sql).bind(to_json(&taken)).bind(run.id.0);
        query.bind(&*run.pipeline).execute().await?;
        let sql = format!(
            "INSERT INTO {{schema}}.braidway_skipped_file (ordinal, name, hash, loaded_by, run_id)
             SELECT CAST(value ->> 0 AS bigint), value ->> 1, value ->> 2,
                    CAST(value ->> 3 AS bigint), $2 FROM {rows}"
        );
        let query = self.query(&sql).bind(to_json(&skipped)).bind(run.id.0);
        query.execute().await?;
        Ok(Ok(()))
    }

    /// The files that a run leaves out, in order.
    pub async fn skipped_files(&mut self, run: RunId) -> Result<Vec<Skipped>, Error> {
        let sql = "SELECT ordinal, name, hash, loaded_by FROM {schema}.braidway_skipped_file
                   WHERE run_id = $1 ORDER BY ordinal";
        let rows = self.query(sql).bind(run.0).fetch().await?;
        let skipped = |(index, name, hash, loaded_by): (i64, _, _, _)| Skipped {
            file: InputFile {
                index: index as usize,
                name,
                hash,
            },
            loaded_by: RunId(loaded_by),
        };
        Ok(rows.into_iter().map(skipped).collect())
    }

    /// The run that has taken each hash, where one has.
    async fn owners(
        &mut self,
        pipeline: &str,
        files: &[InputFile],
    ) -> Result<HashMap<String, RunId>, Error> {
        // A subquery is one look-up for each file, where a join could be planned as a scan for each.
        let sql = format!(
            "SELECT value ->> 0, (SELECT run_id FROM {{schema}}.braidway_taken_file
                                  WHERE hash = value ->> 0 AND pipeline = $2) FROM {}",
            self.json_rows()
        );
        let hashes = Vec::from_iter(files.iter().map(|file| [&file.hash]));
        let query = self.query(&sql).bind(to_json(&hashes)).bind(pipeline);
        let rows = query.fetch::<(String, Option<i64>)>().await?.into_iter();
        Ok(rows
            .filter_map(|(hash, run)| Some((hash, RunId(run?))))
            .collect())
    }

    /// A table of the elements of the JSON array `$1`, in the column `value`.
    fn json_rows(&self) -> &'static str {
        match self.link {
            #[cfg(feature = "postgres")]
            Link::Postgres(_) => "jsonb_array_elements(CAST($1 AS jsonb))",
            #[cfg(feature = "sqlite")]
            Link::Sqlite(_) => "json_each($1)",
        }
    }
}

impl RunRow {
    /// Whether it has finished, even if it is now retrying its rejects.
    fn has_loaded_all(&self) -> bool {
        self.finished_at.is_some() && self.state != RunState::Cancelled
    }
}

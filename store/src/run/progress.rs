//! What a commit writes beside its output: the run's counts, and then its fence.

use super::worker::UNDISMISSED;
use super::{PartCounts, REVISE, RunId, RunRow, Terms, WorkerId, row};
use crate::queue::to_json;
use crate::{Account, Error, Session, diagnostic};

/// What one commit adds to a run.
#[derive(Clone, Debug, Default)]
pub struct Tally {
    /// What became of its items.
    pub account: Account,
    /// What the parts did with them.
    pub counts: PartCounts,
    /// The items that it took off a durable edge.
    pub consumed: u64,
    /// The rejects that it retried.
    pub retried: u64,
    /// How much of the input's size it read.
    pub progress: i64,
}

/// A move of one split.
#[derive(Clone, Debug)]
pub struct Move {
    /// The split's row.
    pub split: i64,
    /// The version that it must have.
    pub version: i64,
    /// Where it stands afterwards.
    pub position: String,
    /// Its new fingerprint, if any.
    pub fingerprint: Option<String>,
    /// How much of it is left.
    pub remaining: Option<u64>,
    /// The records that were read.
    pub read: u64,
    /// Whether it has ended.
    pub ended: bool,
}

impl Move {
    /// A version that no split has had.
    pub fn new_version() -> i64 {
        // Listings add to it, so it leaves room.
        crate::process::new_token() >> 1
    }
}

impl Session<'_> {
    /// Marks a running run as failed, unless it has other terms by now. The first reason stands.
    pub async fn fail_run(&mut self, id: RunId, terms: &Terms, reason: &str) -> Result<(), Error> {
        let sql = format!(
            "UPDATE {{schema}}.braidway_run SET state = 'failed', error = $2, {REVISE}
             WHERE id = $1 AND state = 'running' AND shape = $3"
        );
        let query = self
            .query(&sql)
            .bind(id.0)
            .bind(diagnostic::abridge(reason));
        query.bind(to_json(&terms.shape)).execute().await?;
        Ok(())
    }

    /// Marks a run as finished. Call it under its lock.
    pub async fn finish_run(&mut self, id: RunId) -> Result<(), Error> {
        let sql = "UPDATE {schema}.braidway_run SET state = 'finished', finished_at = {now} WHERE id = $1";
        self.on_run(id, [sql]).await.map(drop)
    }

    /// Locks a run and adds a commit to it. Returns the run as that leaves it, or `None` if the
    /// commit must not happen: the run is paused, cancelled or deleted, or has another shape.
    pub async fn record(
        &mut self,
        id: RunId,
        terms: &Terms,
        tally: &Tally,
    ) -> Result<Option<RunRow>, Error> {
        let sql = format!(
            "UPDATE {{schema}}.braidway_run SET {REVISE},
                read = read + $2, added = added + $3, written = written + $4, filtered = filtered + $5,
                rejected = rejected + $6, held = held + $7, progress = progress + $8, {}, {}
            WHERE id = $1 AND shape = $9 AND state NOT IN ('paused', 'cancelled')
            RETURNING {}",
            self.add_counts("passed_by_part", "$10"),
            self.add_counts("rejected_by_part", "$11"),
            self.run_columns()
        );
        let Tally {
            account, counts, ..
        } = tally;
        let mut query = self.query(&sql).bind(id.0);
        for count in [
            account.read,
            account.added,
            account.written,
            account.filtered,
        ] {
            query = query.bind(count as i64);
        }
        let query = query.bind(account.rejected as i64 - tally.retried as i64);
        let query = query.bind(account.held as i64 - tally.consumed as i64);
        let query = query.bind(tally.progress).bind(to_json(&terms.shape));
        let query = query.bind(to_json(&counts.passed));
        row::one(query.bind(to_json(&counts.rejected))).await
    }

    /// Moves splits, and gives each the version `to`. Returns `false` unless the worker has them all,
    /// at the versions that it expects.
    pub async fn move_splits(
        &mut self,
        worker: WorkerId,
        moves: &[Move],
        to: i64,
    ) -> Result<bool, Error> {
        let sql = format!(
            "UPDATE {{schema}}.braidway_split AS split SET
                 version = $3, deaths = 0, error = NULL, position = given.value ->> 2,
                 fingerprint = coalesce(given.value ->> 3, split.fingerprint),
                 remaining = CAST(given.value ->> 4 AS bigint),
                 read = split.read + CAST(given.value ->> 5 AS bigint),
                 ended = CAST(given.value ->> 6 AS bigint) = 1,
                 worker = CASE CAST(given.value ->> 6 AS bigint) WHEN 0 THEN split.worker END
             FROM {} AS given
             WHERE split.id = CAST(given.value ->> 0 AS bigint) AND {}
               AND split.version = CAST(given.value ->> 1 AS bigint) AND split.worker = $2
               AND {UNDISMISSED}",
            self.json_rows("$1"),
            self.among_numbers("split.id", "$4"),
        );
        let ids = Vec::from_iter(moves.iter().map(|moved| moved.split));
        let rows = Vec::from_iter(moves.iter().map(|it| {
            let (fingerprint, ended) = (&it.fingerprint, u8::from(it.ended));
            (
                it.split,
                it.version,
                &it.position,
                fingerprint,
                it.remaining,
                it.read,
                ended,
            )
        }));
        let query = self
            .query(&sql)
            .bind(to_json(&rows))
            .bind(worker.0)
            .bind(to);
        Ok(query.bind(to_json(&ids)).execute().await? == moves.len() as u64)
    }

    /// The version of each of these splits that exists.
    pub async fn split_versions(&mut self, splits: &[i64]) -> Result<Vec<(i64, i64)>, Error> {
        let among = self.among_numbers("id", "$1");
        let sql = format!("SELECT id, version FROM {{schema}}.braidway_split WHERE {among}");
        self.query(&sql).bind(to_json(&splits)).fetch().await
    }

    /// Removes chunks. Returns `false` unless the worker had them all.
    pub async fn consume(&mut self, worker: WorkerId, chunks: &[i64]) -> Result<bool, Error> {
        let among = self.among_numbers("id", "$1");
        let sql = format!(
            "DELETE FROM {{schema}}.braidway_chunk WHERE {among} AND worker = $2 AND {UNDISMISSED}"
        );
        let query = self.query(&sql).bind(to_json(&chunks)).bind(worker.0);
        Ok(query.execute().await? == chunks.len() as u64)
    }

    /// Notes that an item of each of these splits has been written or filtered.
    pub async fn prove_splits(&mut self, splits: &[i64]) -> Result<(), Error> {
        if !splits.is_empty() {
            let sql = format!(
                "UPDATE {{schema}}.braidway_split SET unproven = false WHERE {} AND unproven",
                self.among_numbers("id", "$1")
            );
            self.query(&sql).bind(to_json(&splits)).execute().await?;
        }
        Ok(())
    }

    /// Marks the whole files whose records have all been rejected, of a run that holds no items. Gives
    /// the name of each, its number of records, and the stage and reason of its first reject.
    pub async fn mark_all_rejected(
        &mut self,
        run: RunId,
    ) -> Result<Vec<(String, i64, String, String)>, Error> {
        let which = "run_id = $1 AND unproven AND ended AND read > 0 AND NOT all_rejected";
        let sql = format!(
            "SELECT coalesce(split.file, split.name), split.read, reject.stage, reject.reason
             FROM (SELECT * FROM {{schema}}.braidway_split WHERE {which}) AS split
             JOIN {{schema}}.braidway_reject AS reject ON reject.id = (
                 SELECT id FROM {{schema}}.braidway_reject
                 WHERE run_id = $1 AND coalesce(file, '') = coalesce(split.file, '') AND split_id = split.id
                 ORDER BY line, id LIMIT 1)
             ORDER BY split.rank"
        );
        let files: Vec<_> = self.query(&sql).bind(run.0).fetch().await?;
        if !files.is_empty() {
            let mark =
                format!("UPDATE {{schema}}.braidway_split SET all_rejected = true WHERE {which}");
            self.on_run(run, [&*mark]).await?;
        }
        Ok(files)
    }
}

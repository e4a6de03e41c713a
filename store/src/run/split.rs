//! Working on splits: claiming them, moving them on and giving them back.

use super::Splits;
use super::claim::{CLAIM, NOT_IDLE};
use super::ledger::SPLIT_COLUMNS;
use super::worker::{open_to, unclaimed, undismissed};
use crate::json::to_json;
use crate::random::new_token;
use crate::{Claim, Error, RunId, SplitRow, WorkerId, diagnostic};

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
    /// Whether it has turned out to have no end.
    pub endless: bool,
    /// Whether it is idle afterwards.
    pub idle: bool,
    /// When it had last been read as far as it went, in milliseconds since 1970.
    pub caught_up_at: Option<i64>,
}

impl Move {
    /// A version that no split has had.
    pub fn new_version() -> i64 {
        // Listings add to it, so it leaves room.
        new_token() >> 1
    }
}

impl Splits<'_, '_> {
    /// Claims the first splits of a source that are free, in the order of their ranks.
    ///
    /// With `bytes` they are neighbours in the sequence, of which none follows that much input or one
    /// without a size. Otherwise they are not in sequence.
    pub async fn claim_splits(
        self,
        claim: Claim<'_>,
        source: u32,
        bytes: Option<u64>,
    ) -> Result<Vec<SplitRow>, Error> {
        let kind = format!(
            "NOT ended AND in_sequence = {} AND source = {source}",
            bytes.is_some()
        );
        let dialect = self.dialect();
        let schema = &dialect.schema;
        let mut tx = claim.begin(self.session, "split", &kind).await?;
        let free = format!("{} AND {}", open_to("$2"), unclaimed(&dialect));
        let open = format!(
            "FROM {schema}.braidway_split WHERE run_id = $1 AND NOT ended AND source = {source}"
        );
        let which = match bytes {
            Some(_) => format!(
                "in_sequence = true AND rank >= (
                     SELECT rank {open} AND in_sequence = true AND {free} ORDER BY rank LIMIT 1)"
            ),
            None => format!("in_sequence = false AND {free}"),
        };
        let sql = format!("SELECT id, remaining, {free} {open} AND {which} ORDER BY rank LIMIT $3");
        let mut ordered = tx.on_indexes().await?;
        let next: Vec<(i64, Option<i64>, bool)> = claim.bind(ordered.query(&sql)).fetch().await?;
        drop(ordered);
        let (mut ids, mut before) = (Vec::new(), 0_u64);
        for (id, size, is_free) in next {
            if !is_free || bytes.is_some_and(|bytes| before >= bytes) {
                break;
            }
            before = before.saturating_add(size.map_or(u64::MAX, |size| size as u64));
            ids.push(id);
        }
        let sql = format!(
            "UPDATE {schema}.braidway_split SET {CLAIM}, {NOT_IDLE} WHERE {}
             RETURNING {SPLIT_COLUMNS}, false AS cancelled",
            dialect.is_among_numbers("id", "$1")
        );
        let query = tx.query(&sql).bind(to_json(&ids)).bind(claim.worker.0);
        let mut splits: Vec<SplitRow> = query.fetch().await?;
        tx.commit().await?;
        splits.sort_unstable_by_key(|split| split.rank);
        Ok(splits)
    }

    /// Gives back all the splits of a source that a worker has claimed.
    pub async fn release_splits(
        self,
        run: RunId,
        source: u32,
        worker: WorkerId,
    ) -> Result<(), Error> {
        let schema = self.dialect().schema;
        let mut tx = self.session.begin().await?;
        tx.runs().lock_run(run).await?;
        let sql = format!(
            "UPDATE {schema}.braidway_split SET worker = NULL, {NOT_IDLE}
             WHERE run_id = $1 AND NOT ended AND source = {source} AND worker = $2"
        );
        tx.query(&sql).bind(run.0).bind(worker.0).execute().await?;
        tx.commit().await
    }

    /// Gives back a split, which goes to the back of the line unless it is in sequence. Call it under
    /// the run's lock.
    pub async fn yield_split(mut self, split: i64, worker: WorkerId) -> Result<(), Error> {
        let schema = self.dialect().schema;
        let sql = format!(
            "UPDATE {schema}.braidway_split AS split SET worker = NULL, {NOT_IDLE},
                 rank = rank + CASE WHEN in_sequence THEN 0 ELSE
                     (SELECT ranks FROM {schema}.braidway_run WHERE id = split.run_id) END
             WHERE id = $1 AND worker = $2"
        );
        self.query(&sql)
            .bind(split)
            .bind(worker.0)
            .execute()
            .await?;
        Ok(())
    }

    /// Leaves a split to the other workers, for a reason or because it is idle, which it then stays.
    /// Call it under the run's lock.
    pub async fn decline_split(
        mut self,
        split: i64,
        worker: WorkerId,
        reason: Option<&str>,
    ) -> Result<(), Error> {
        let schema = self.dialect().schema;
        let sql = format!(
            "UPDATE {schema}.braidway_split SET worker = NULL, deaths = 0, error = $3,
                 declined = declined || CAST($2 AS bigint) || ',', caught_up_at = NULL,
                 idle_for = CASE WHEN $4 THEN idle_for END
             WHERE id = $1 AND worker = $2"
        );
        let query = self.query(&sql).bind(split).bind(worker.0);
        query
            .bind(reason.map(diagnostic::abridge))
            .bind(reason.is_none())
            .execute()
            .await?;
        Ok(())
    }

    /// Lets every worker try again the splits that were declined for an error.
    pub async fn forget_declines(self, run: RunId) -> Result<(), Error> {
        let schema = self.dialect().schema;
        let mut tx = self.session.begin().await?;
        tx.runs().lock_run(run).await?;
        let sql = format!(
            "UPDATE {schema}.braidway_split SET declined = ','
             WHERE run_id = $1 AND NOT ended AND error IS NOT NULL"
        );
        tx.runs().on_run(run, [sql]).await?;
        tx.commit().await
    }

    /// The rank of a source's first split in sequence that has not ended and is not among `claimed`.
    /// All before it may commit.
    pub async fn next_split(
        mut self,
        run: RunId,
        source: u32,
        claimed: &[i64],
    ) -> Result<Option<i64>, Error> {
        let dialect = self.dialect();
        let schema = &dialect.schema;
        let sql = format!(
            "SELECT rank FROM {schema}.braidway_split
             WHERE run_id = $1 AND NOT ended AND in_sequence = true AND source = {source}
               AND NOT {} ORDER BY rank LIMIT 1",
            dialect.is_among_numbers("id", "$2")
        );
        let query = self.query(&sql).bind(run.0).bind(to_json(&claimed));
        Ok(query.fetch().await?.pop().map(|(rank,)| rank))
    }

    /// Moves splits, and gives each the version `to`. Returns `false` unless the worker has them all,
    /// at the versions that it expects.
    pub async fn move_splits(
        mut self,
        worker: WorkerId,
        moves: &[Move],
        to: i64,
    ) -> Result<bool, Error> {
        let dialect = self.dialect();
        let schema = &dialect.schema;
        let undismissed = undismissed(&dialect);
        let sql = format!(
            "UPDATE {schema}.braidway_split AS split SET
                 version = $3, deaths = 0, error = NULL, position = given.value ->> 2,
                 fingerprint = coalesce(given.value ->> 3, split.fingerprint),
                 remaining = CAST(given.value ->> 4 AS bigint),
                 read = split.read + CAST(given.value ->> 5 AS bigint),
                 ended = CAST(given.value ->> 6 AS bigint) = 1,
                 worker = CASE CAST(given.value ->> 6 AS bigint) WHEN 0 THEN split.worker END,
                 endless = split.endless OR CAST(given.value ->> 7 AS bigint) = 1,
                 idle_for = CASE CAST(given.value ->> 8 AS bigint) WHEN 1 THEN split.worker END,
                 caught_up_at = CAST(given.value ->> 9 AS bigint)
             FROM {} AS given
             WHERE split.id = CAST(given.value ->> 0 AS bigint) AND {}
               AND split.version = CAST(given.value ->> 1 AS bigint) AND split.worker = $2
               AND {undismissed}",
            dialect.json_rows("$1"),
            dialect.is_among_numbers("split.id", "$4"),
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
                u8::from(it.endless),
                u8::from(it.idle),
                it.caught_up_at,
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
    pub async fn split_versions(mut self, splits: &[i64]) -> Result<Vec<(i64, i64)>, Error> {
        let dialect = self.dialect();
        let schema = &dialect.schema;
        let among = dialect.is_among_numbers("id", "$1");
        let sql = format!("SELECT id, version FROM {schema}.braidway_split WHERE {among}");
        self.query(&sql).bind(to_json(&splits)).fetch().await
    }

    /// Notes that an item of each of these splits has been written or filtered.
    pub async fn prove_splits(mut self, splits: &[i64]) -> Result<(), Error> {
        let dialect = self.dialect();
        let schema = &dialect.schema;
        if !splits.is_empty() {
            let sql = format!(
                "UPDATE {schema}.braidway_split SET unproven = false WHERE {} AND unproven",
                dialect.is_among_numbers("id", "$1")
            );
            self.query(&sql).bind(to_json(&splits)).execute().await?;
        }
        Ok(())
    }

    /// Marks the whole files whose records have all been rejected, of a run that holds no items. Gives
    /// the name of each, its number of records, and the stage and reason of its first reject.
    pub async fn mark_all_rejected(
        mut self,
        run: RunId,
    ) -> Result<Vec<(String, i64, String, String)>, Error> {
        let schema = self.dialect().schema;
        let is_rejected = "unproven AND ended AND read > 0";
        let which = format!(
            "run_id = $1 AND {is_rejected} AND NOT all_rejected AND (part_of IS NULL OR part_of IN (
                 SELECT part_of FROM {schema}.braidway_split WHERE run_id = $1 GROUP BY part_of
                 HAVING min(CASE WHEN {is_rejected} THEN 1 ELSE 0 END) = 1))"
        );
        let sql = format!(
            "SELECT coalesce(split.file, split.name), split.records, reject.stage, reject.reason
             FROM (SELECT *, CAST(sum(read) OVER parts AS bigint) AS records,
                       min(id) OVER parts AS first_part
                   FROM {schema}.braidway_split WHERE {which}
                   WINDOW parts AS (PARTITION BY coalesce(part_of, name))) AS split
             JOIN {schema}.braidway_reject AS reject ON reject.id = (
                 SELECT id FROM {schema}.braidway_reject
                 WHERE run_id = $1 AND coalesce(file, '') = coalesce(split.file, '')
                   AND split_id = split.id
                 ORDER BY line, id LIMIT 1)
             WHERE split.id = split.first_part ORDER BY split.rank"
        );
        let files: Vec<_> = self.query(&sql).bind(run.0).fetch().await?;
        if !files.is_empty() {
            let mark =
                format!("UPDATE {schema}.braidway_split SET all_rejected = true WHERE {which}");
            self.session.runs().on_run(run, [mark]).await?;
        }
        Ok(files)
    }
}

//! Claiming splits and chunks, and whose turn it is.
//!
//! Claims are made under the run's lock, so each takes the first that are free. One that is repeated
//! first gives back what an earlier try may have taken, whose reply was lost.

use super::ledger::{SPLIT_COLUMNS, SplitRow};
use super::worker::{open_to, unclaimed};
use super::{RunId, WorkerId};
use crate::queue::to_json;
use crate::{Error, Session, diagnostic};

/// The assignments of a claim by the worker `$2`. A worker that leaves gives back what it has, so
/// another that is still named has died.
const CLAIM: &str = "deaths = deaths + CASE WHEN worker IS NULL THEN 0 ELSE 1 END, worker = $2";

/// What a worker asks for.
#[derive(Clone, Copy, Debug)]
pub struct Claim<'a> {
    /// The run.
    pub run: RunId,
    /// The worker.
    pub worker: WorkerId,
    /// If it has tried this claim before, the rows that it knows that it has.
    pub held: Option<&'a [i64]>,
    /// The most rows to take.
    pub limit: usize,
}

/// A chunk that a worker has claimed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ClaimedChunk {
    /// Its row.
    pub id: i64,
    /// The items in it.
    pub items: u64,
    /// The workers that have died with it.
    pub deaths: u64,
}

impl Session<'_> {
    /// Claims the first chunks before `segment` that are free.
    pub async fn claim_chunks(
        &mut self,
        claim: Claim<'_>,
        segment: u32,
    ) -> Result<Vec<ClaimedChunk>, Error> {
        let mut tx = self
            .begin_claim(claim, "chunk", &format!("segment = {segment}"))
            .await?;
        let sql = format!(
            "UPDATE {{schema}}.braidway_chunk SET {CLAIM} WHERE id IN (
                 SELECT id FROM {{schema}}.braidway_chunk WHERE run_id = $1 AND segment = $4 AND {}
                 ORDER BY id LIMIT $3)
             RETURNING id, items, deaths",
            unclaimed()
        );
        let query = tx.claiming(&sql, claim).bind(segment as i32);
        let rows = query.fetch().await?;
        tx.commit().await?;
        let chunk = |(id, items, deaths): (i64, i64, i64)| ClaimedChunk {
            id,
            items: items as u64,
            deaths: deaths as u64,
        };
        let mut chunks = Vec::from_iter(rows.into_iter().map(chunk));
        chunks.sort_unstable();
        Ok(chunks)
    }

    /// Claims the first splits that are free, in the order of their ranks.
    ///
    /// With `bytes` they are neighbours in the sequence, of which none follows that much input or one
    /// without a size. Otherwise they are not in sequence.
    pub async fn claim_splits(
        &mut self,
        claim: Claim<'_>,
        bytes: Option<u64>,
    ) -> Result<Vec<SplitRow>, Error> {
        let kind = format!("NOT ended AND in_sequence = {}", bytes.is_some());
        let mut tx = self.begin_claim(claim, "split", &kind).await?;
        let free = format!("{} AND {}", open_to("$2"), unclaimed());
        let open = "FROM {schema}.braidway_split WHERE run_id = $1 AND NOT ended";
        let which = match bytes {
            Some(_) => format!(
                "in_sequence = true AND rank >= (
                     SELECT rank {open} AND in_sequence = true AND {free} ORDER BY rank LIMIT 1)"
            ),
            None => format!("in_sequence = false AND {free}"),
        };
        let sql = format!("SELECT id, remaining, {free} {open} AND {which} ORDER BY rank LIMIT $3");
        let mut ordered = tx.on_indexes().await?;
        let next: Vec<(i64, Option<i64>, bool)> = ordered.claiming(&sql, claim).fetch().await?;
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
            "UPDATE {{schema}}.braidway_split SET {CLAIM} WHERE {}
             RETURNING {SPLIT_COLUMNS}, false AS cancelled",
            tx.among_numbers("id", "$1")
        );
        let query = tx.query(&sql).bind(to_json(&ids)).bind(claim.worker.0);
        let mut splits: Vec<SplitRow> = query.fetch().await?;
        tx.commit().await?;
        splits.sort_unstable_by_key(|split| split.rank);
        Ok(splits)
    }

    /// Gives back all the splits that a worker has claimed.
    pub async fn release_splits(&mut self, run: RunId, worker: WorkerId) -> Result<(), Error> {
        let mut tx = self.begin().await?;
        tx.lock_run(run).await?;
        let sql = "UPDATE {schema}.braidway_split SET worker = NULL
                   WHERE run_id = $1 AND NOT ended AND worker = $2";
        tx.query(sql).bind(run.0).bind(worker.0).execute().await?;
        tx.commit().await
    }

    /// Gives back a split, which goes to the back of the line unless it is in sequence. Call it under
    /// the run's lock.
    pub async fn yield_split(&mut self, split: i64, worker: WorkerId) -> Result<(), Error> {
        let sql = "UPDATE {schema}.braidway_split AS split SET worker = NULL,
                       rank = rank + CASE WHEN in_sequence THEN 0 ELSE
                           (SELECT ranks FROM {schema}.braidway_run WHERE id = split.run_id) END
                   WHERE id = $1 AND worker = $2";
        self.query(sql).bind(split).bind(worker.0).execute().await?;
        Ok(())
    }

    /// Leaves a split to the other workers, for a reason or because it is idle. Call it under the
    /// run's lock.
    pub async fn decline_split(
        &mut self,
        split: i64,
        worker: WorkerId,
        reason: Option<&str>,
    ) -> Result<(), Error> {
        let sql = "UPDATE {schema}.braidway_split SET worker = NULL, deaths = 0, error = $3,
                       declined = declined || CAST($2 AS bigint) || ','
                   WHERE id = $1 AND worker = $2";
        let query = self.query(sql).bind(split).bind(worker.0);
        query
            .bind(reason.map(diagnostic::abridge))
            .execute()
            .await?;
        Ok(())
    }

    /// Lets every worker try again the splits that were declined for an error.
    pub async fn forget_declines(&mut self, run: RunId) -> Result<(), Error> {
        let mut tx = self.begin().await?;
        tx.lock_run(run).await?;
        let sql = "UPDATE {schema}.braidway_split SET declined = ','
                   WHERE run_id = $1 AND NOT ended AND error IS NOT NULL";
        tx.on_run(run, [sql]).await?;
        tx.commit().await
    }

    /// Lets a chunk that has outlived too many workers have as many again.
    pub async fn forget_deaths(&mut self, chunk: i64) -> Result<(), Error> {
        let sql = "UPDATE {schema}.braidway_chunk SET deaths = 0 WHERE id = $1";
        self.query(sql).bind(chunk).execute().await.map(drop)
    }

    /// The first chunk before `segment` that is not among `held`. All before it may commit.
    pub async fn next_chunk(
        &mut self,
        run: RunId,
        segment: u32,
        held: &[i64],
    ) -> Result<Option<i64>, Error> {
        let sql = format!(
            "SELECT id FROM {{schema}}.braidway_chunk
             WHERE run_id = $1 AND segment = $2 AND NOT {} ORDER BY id LIMIT 1",
            self.among_numbers("id", "$3")
        );
        let query = self.query(&sql).bind(run.0).bind(segment as i32);
        let mut rows = query.bind(to_json(&held)).fetch().await?;
        Ok(rows.pop().map(|(id,)| id))
    }

    /// The rank of the first split in sequence that has not ended and is not among `held`. All
    /// before it may commit.
    pub async fn next_split(&mut self, run: RunId, held: &[i64]) -> Result<Option<i64>, Error> {
        let sql = format!(
            "SELECT rank FROM {{schema}}.braidway_split
             WHERE run_id = $1 AND NOT ended AND in_sequence = true AND NOT {} ORDER BY rank LIMIT 1",
            self.among_numbers("id", "$2")
        );
        let query = self.query(&sql).bind(run.0).bind(to_json(&held));
        Ok(query.fetch().await?.pop().map(|(rank,)| rank))
    }

    /// Takes the run's lock, and frees the rows of this `kind` that the worker has and does not hold.
    async fn begin_claim(
        &mut self,
        claim: Claim<'_>,
        table: &str,
        kind: &str,
    ) -> Result<Session<'_>, Error> {
        let mut tx = self.begin().await?;
        tx.lock_run(claim.run).await?;
        if let Some(held) = claim.held {
            let sql = format!(
                "UPDATE {{schema}}.braidway_{table} SET worker = NULL
                 WHERE run_id = $1 AND {kind} AND worker = $2 AND NOT {}",
                tx.among_numbers("id", "$3")
            );
            let query = tx.query(&sql).bind(claim.run.0).bind(claim.worker.0);
            query.bind(to_json(&held)).execute().await?;
        }
        Ok(tx)
    }

    fn claiming(&mut self, sql: &str, claim: Claim<'_>) -> crate::Query<'_> {
        let query = self.query(sql).bind(claim.run.0).bind(claim.worker.0);
        query.bind(claim.limit as i64)
    }
}

//! The chunks on a run's durable edges. Their ids give the order in which they were committed.

use std::collections::BTreeMap;

use super::Chunks;
use super::claim::CLAIM;
use super::worker::{unclaimed, undismissed};
use crate::json::to_json;
use crate::{Claim, Error, RunId, WorkerId};

/// What waits for one segment of a run, or is being worked on by it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Backlog {
    /// The stored chunks.
    pub chunks: u64,
    /// The items in them.
    pub items: u64,
    /// Their size as stored.
    pub bytes: u64,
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

impl Chunks<'_, '_> {
    /// Puts a chunk on the durable edge before `segment`. Call it in a transaction.
    pub async fn enqueue(
        mut self,
        run: RunId,
        segment: u32,
        items: u64,
        payload: &[u8],
    ) -> Result<(), Error> {
        let schema = self.dialect().schema;
        let sql = format!(
            "INSERT INTO {schema}.braidway_chunk (run_id, segment, items, payload)
             VALUES ($1, $2, $3, $4)"
        );
        let query = self.query(&sql).bind(run.0).bind(segment as i32);
        query.bind(items as i64).bind(payload).execute().await?;
        self.session.shrink_buffers();
        Ok(())
    }

    /// The payload of a chunk, unless it has been consumed.
    pub async fn payload(mut self, chunk: i64) -> Result<Option<Vec<u8>>, Error> {
        let schema = self.dialect().schema;
        let sql = format!("SELECT payload FROM {schema}.braidway_chunk WHERE id = $1");
        let mut rows = self.query(&sql).bind(chunk).fetch().await?;
        self.session.shrink_buffers();
        Ok(rows.pop().map(|(payload,)| payload))
    }

    /// The id and segment of each of a run's chunks whose payload begins with this byte.
    pub async fn chunks_in_format(
        mut self,
        run: RunId,
        format: u8,
    ) -> Result<Vec<(i64, i32)>, Error> {
        let schema = self.dialect().schema;
        let sql = format!(
            "SELECT id, segment FROM {schema}.braidway_chunk
             WHERE run_id = $1 AND substr(payload, 1, 1) = $2"
        );
        self.query(&sql)
            .bind(run.0)
            .bind(vec![format])
            .fetch()
            .await
    }

    /// How many of these chunks have not been consumed.
    pub async fn count_chunks(mut self, chunks: &[i64]) -> Result<usize, Error> {
        let dialect = self.dialect();
        let schema = &dialect.schema;
        let among = dialect.is_among_numbers("id", "$1");
        let sql = format!("SELECT id FROM {schema}.braidway_chunk WHERE {among}");
        Ok(self
            .query(&sql)
            .bind(to_json(&chunks))
            .fetch::<(i64,)>()
            .await?
            .len())
    }

    /// The backlog of each segment of a run that has one.
    pub async fn backlogs(mut self, run: RunId) -> Result<BTreeMap<u32, Backlog>, Error> {
        let schema = self.dialect().schema;
        let sql = format!(
            "SELECT segment, count(*), CAST(sum(items) AS bigint), sum(length(payload))
             FROM {schema}.braidway_chunk WHERE run_id = $1 GROUP BY segment"
        );
        let rows = self.query(&sql).bind(run.0).fetch().await?;
        let backlog = |(segment, chunks, items, bytes): (i32, i64, i64, i64)| {
            let [chunks, items, bytes] = [chunks, items, bytes].map(|count| count as u64);
            (
                segment as u32,
                Backlog {
                    chunks,
                    items,
                    bytes,
                },
            )
        };
        Ok(rows.into_iter().map(backlog).collect())
    }

    /// Claims the first chunks before `segment` that are free.
    pub async fn claim_chunks(
        self,
        claim: Claim<'_>,
        segment: u32,
    ) -> Result<Vec<ClaimedChunk>, Error> {
        let kind = format!("segment = {segment}");
        let dialect = self.dialect();
        let schema = &dialect.schema;
        let mut tx = claim.begin(self.session, "chunk", &kind).await?;
        let sql = format!(
            "UPDATE {schema}.braidway_chunk SET {CLAIM} WHERE id IN (
                 SELECT id FROM {schema}.braidway_chunk WHERE run_id = $1 AND segment = $4 AND {}
                 ORDER BY id LIMIT $3)
             RETURNING id, items, deaths",
            unclaimed(&dialect)
        );
        let query = claim.bind(tx.query(&sql)).bind(segment as i32);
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

    /// Frees the chunks before `segment` that a worker has claimed.
    pub async fn release_chunks(
        self,
        run: RunId,
        worker: WorkerId,
        segment: u32,
    ) -> Result<(), Error> {
        let schema = self.dialect().schema;
        let mut tx = self.session.begin().await?;
        tx.runs().lock_run(run).await?;
        let sql = format!(
            "UPDATE {schema}.braidway_chunk SET worker = NULL
             WHERE run_id = $1 AND worker = $2 AND segment = $3"
        );
        let query = tx.query(&sql).bind(run.0).bind(worker.0);
        query.bind(segment as i32).execute().await?;
        tx.commit().await
    }

    /// Lets a chunk that has outlived too many workers have as many again.
    pub async fn forget_deaths(mut self, chunk: i64) -> Result<(), Error> {
        let schema = self.dialect().schema;
        let sql = format!("UPDATE {schema}.braidway_chunk SET deaths = 0 WHERE id = $1");
        self.query(&sql).bind(chunk).execute().await.map(drop)
    }

    /// The first chunk before `segment` that is not among `claimed`. All before it may commit.
    pub async fn next_chunk(
        mut self,
        run: RunId,
        segment: u32,
        claimed: &[i64],
    ) -> Result<Option<i64>, Error> {
        let dialect = self.dialect();
        let schema = &dialect.schema;
        let sql = format!(
            "SELECT id FROM {schema}.braidway_chunk
             WHERE run_id = $1 AND segment = $2 AND NOT {} ORDER BY id LIMIT 1",
            dialect.is_among_numbers("id", "$3")
        );
        let query = self.query(&sql).bind(run.0).bind(segment as i32);
        let mut rows = query.bind(to_json(&claimed)).fetch().await?;
        Ok(rows.pop().map(|(id,)| id))
    }

    /// Removes chunks. Returns `false` unless the worker had them all.
    pub async fn consume(mut self, worker: WorkerId, chunks: &[i64]) -> Result<bool, Error> {
        let dialect = self.dialect();
        let schema = &dialect.schema;
        let undismissed = undismissed(&dialect);
        let among = dialect.is_among_numbers("id", "$1");
        let sql = format!(
            "DELETE FROM {schema}.braidway_chunk WHERE {among} AND worker = $2 AND {undismissed}"
        );
        let query = self.query(&sql).bind(to_json(&chunks)).bind(worker.0);
        Ok(query.execute().await? == chunks.len() as u64)
    }
}

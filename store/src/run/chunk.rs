//! The chunks on a run's durable edges. Their ids give the order in which they were committed.

use std::collections::BTreeMap;

use crate::queue::to_json;
use crate::{Error, RunId, Session};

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

impl Session<'_> {
    /// Puts a chunk on the durable edge before `segment`. Call it in a transaction.
    pub async fn enqueue(
        &mut self,
        run: RunId,
        segment: u32,
        items: u64,
        payload: &[u8],
    ) -> Result<(), Error> {
        let sql = "INSERT INTO {schema}.braidway_chunk (run_id, segment, items, payload)
                   VALUES ($1, $2, $3, $4)";
        let query = self.query(sql).bind(run.0).bind(segment as i32);
        query.bind(items as i64).bind(payload).execute().await?;
        self.shrink_buffers();
        Ok(())
    }

    /// The payload of a chunk, unless it has been consumed.
    pub async fn payload(&mut self, chunk: i64) -> Result<Option<Vec<u8>>, Error> {
        let sql = "SELECT payload FROM {schema}.braidway_chunk WHERE id = $1";
        let mut rows = self.query(sql).bind(chunk).fetch().await?;
        self.shrink_buffers();
        Ok(rows.pop().map(|(payload,)| payload))
    }

    /// The id and segment of each of a run's chunks whose payload begins with this byte.
    pub async fn chunks_in_format(
        &mut self,
        run: RunId,
        format: u8,
    ) -> Result<Vec<(i64, i32)>, Error> {
        let sql = "SELECT id, segment FROM {schema}.braidway_chunk
                   WHERE run_id = $1 AND substr(payload, 1, 1) = $2";
        self.query(sql).bind(run.0).bind(vec![format]).fetch().await
    }

    /// How many of these chunks have not been consumed.
    pub async fn count_chunks(&mut self, chunks: &[i64]) -> Result<usize, Error> {
        let among = self.among_numbers("id", "$1");
        let sql = format!("SELECT id FROM {{schema}}.braidway_chunk WHERE {among}");
        Ok(self
            .query(&sql)
            .bind(to_json(&chunks))
            .fetch::<(i64,)>()
            .await?
            .len())
    }

    /// The backlog of each segment of a run that has one.
    pub async fn backlogs(&mut self, run: RunId) -> Result<BTreeMap<u32, Backlog>, Error> {
        let sql = "SELECT segment, count(*), CAST(sum(items) AS bigint), sum(length(payload))
                   FROM {schema}.braidway_chunk WHERE run_id = $1 GROUP BY segment";
        let rows = self.query(sql).bind(run.0).fetch().await?;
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
}

//! The chunks on a run's durable edges, and the jobs that work on a run.
//!
//! Run and chunk rows are the truth. Their jobs may be discarded or deleted by any client of the
//! queue, and are then made again.

use std::collections::BTreeMap;

use crate::{Error, JobId, NewJob, RunId, Session};

/// A piece of a run's work, which has one job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Task {
    /// The segment that does it. Segment 0 reads the source.
    pub segment: u32,
    /// The row of the chunk to consume, unless the task is to read the source.
    chunk: Option<i64>,
}

impl Task {
    /// Whether it is to read the source, and not to consume a chunk.
    pub fn is_source(self) -> bool {
        self.chunk.is_none()
    }
}

/// A [`Task`] that is not done, but whose job is missing or final.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Orphan {
    /// The work.
    pub task: Task,
    /// Its last job, if that ran out of attempts.
    pub exhausted: Option<JobId>,
}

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
    /// Puts a chunk on the durable edge before `segment`, with the `job` that will consume it.
    /// Call it in a transaction.
    pub async fn enqueue(
        &mut self,
        run: RunId,
        segment: u32,
        job: &NewJob,
        items: u64,
        payload: &[u8],
    ) -> Result<(), Error> {
        let job = self.insert_one(job).await?;
        let sql = "INSERT INTO {schema}.braidway_chunk (run_id, segment, job_id, items, payload)
                   VALUES ($1, $2, $3, $4, $5)";
        let query = self.query(sql).bind(run.0).bind(segment as i32);
        let query = query.bind(job.0).bind(items as i64);
        query.bind(payload).execute().await?;
        Ok(())
    }

    /// The number of items and the payload of the chunk that `job` works on, unless it has been consumed.
    pub async fn payload(&mut self, job: JobId) -> Result<Option<(u64, Vec<u8>)>, Error> {
        let sql = "SELECT items, payload FROM {schema}.braidway_chunk WHERE job_id = $1";
        let mut rows = self.query(sql).bind(job.0).fetch().await?;
        Ok(rows
            .pop()
            .map(|(items, payload): (i64, _)| (items as u64, payload)))
    }

    /// Removes the chunk that `job` works on. Returns `false` if it was gone already.
    pub async fn consume(&mut self, job: JobId) -> Result<bool, Error> {
        let sql = "DELETE FROM {schema}.braidway_chunk WHERE job_id = $1";
        Ok(self.query(sql).bind(job.0).execute().await? == 1)
    }

    /// How many chunks wait for `segment`, or are being worked on by it.
    pub async fn backlog(&mut self, run: RunId, segment: u32) -> Result<usize, Error> {
        let sql = "SELECT count(*) FROM {schema}.braidway_chunk WHERE run_id = $1 AND segment = $2";
        let query = self.query(sql).bind(run.0).bind(segment as i32);
        let rows: Vec<(i64,)> = query.fetch().await?;
        Ok(rows[0].0 as usize)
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

    /// The tasks of a run that no job will do.
    pub async fn orphans(&mut self, run: RunId) -> Result<Vec<Orphan>, Error> {
        let sql = "
            SELECT task.segment, task.chunk_id,
                   CASE WHEN job.attempt >= job.max_attempts THEN job.id END
            FROM (
                SELECT segment, id AS chunk_id, job_id
                FROM {schema}.braidway_chunk WHERE run_id = $1
                UNION ALL
                SELECT 0, NULL, source_job_id
                FROM {schema}.braidway_run WHERE id = $1 AND NOT source_ended
                    AND state <> 'cancelled'
            ) AS task
            LEFT JOIN {schema}.river_job AS job ON job.id = task.job_id
            WHERE job.id IS NULL OR job.finalized_at IS NOT NULL";
        let rows = self.query(sql).bind(run.0).fetch().await?;
        let orphan = |(segment, chunk, exhausted): (i32, Option<i64>, Option<i64>)| Orphan {
            task: Task {
                segment: segment as u32,
                chunk,
            },
            exhausted: exhausted.map(JobId),
        };
        Ok(rows.into_iter().map(orphan).collect())
    }

    /// Gives each of a run's [`Self::orphans`] a new job, which `job_for` makes.
    pub async fn adopt_orphans(
        &mut self,
        run: RunId,
        job_for: impl Fn(Task) -> NewJob,
    ) -> Result<(), Error> {
        let mut tx = self.begin().await?;
        // Under the run's lock, two processes cannot both find the same task without a job.
        let lock = "UPDATE {schema}.braidway_run SET state = state WHERE id = $1";
        tx.query(lock).bind(run.0).execute().await?;
        for Orphan { task, .. } in tx.orphans(run).await? {
            let job = tx.insert_one(&job_for(task)).await?;
            let sql = match task.chunk {
                Some(_) => "UPDATE {schema}.braidway_chunk SET job_id = $2 WHERE id = $1",
                None => "UPDATE {schema}.braidway_run SET source_job_id = $2 WHERE id = $1",
            };
            let query = tx.query(sql).bind(task.chunk.unwrap_or(run.0));
            query.bind(job.0).execute().await?;
        }
        tx.commit().await
    }

    async fn insert_one(&mut self, job: &NewJob) -> Result<JobId, Error> {
        Ok(self.insert(std::slice::from_ref(job)).await?[0].id)
    }
}

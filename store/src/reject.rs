//! Items that a run set aside.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use serde::{Serialize, Serializer};

use crate::{Error, NewJob, RunId, RunRow, Session, diagnostic};

/// An item that was set aside, and why.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Reject {
    /// The source, stage or sink that refused it.
    pub stage: String,
    /// The file that its record is in, if the input has files.
    pub file: Option<String>,
    /// Where its record starts in that file, or in the input.
    pub line: u64,
    /// The source's record, or after a durable edge the item that crossed it, as JSON. A NUL is
    /// written `\0`.
    pub content: String,
    /// What was wrong, cut to 16 KiB.
    pub reason: String,
    replay: Vec<u8>,
}

impl Reject {
    /// A reject with its text made fit to store.
    pub fn new(stage: &str, file: Option<&str>, line: u64, content: &str, reason: &str) -> Self {
        Self {
            stage: stage.to_owned(),
            file: file.map(diagnostic::escape),
            line,
            content: diagnostic::escape(content),
            reason: diagnostic::abridge(reason),
            replay: Vec::new(),
        }
    }

    /// Adds what its segment needs to make the item again. That is stored, and never listed.
    #[doc(hidden)]
    pub fn with_replay(self, replay: Vec<u8>) -> Self {
        Self { replay, ..self }
    }

    /// About how many bytes it takes to store.
    #[doc(hidden)]
    pub fn size(&self) -> usize {
        self.content.len() + self.reason.len() + self.replay.len()
    }
}

/// A place in the list of a run's rejects. The default is its start.
#[derive(Clone, Debug, Default)]
pub struct RejectCursor {
    file: String,
    line: i64,
    id: i64,
}

/// Some of a run's rejects, the most recent first.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct RejectPage {
    /// The rejects.
    pub rejects: Vec<Reject>,
    /// Where the next page begins, if there are older ones.
    pub older: Option<i64>,
}

/// Rejects of one segment that are to be put back before it.
#[derive(Clone, Debug)]
pub struct Retry<'a> {
    /// Their run, as it was last seen.
    pub run: &'a RunRow,
    /// The segment that rejected them.
    pub segment: u32,
    /// The job for each chunk of them.
    pub job: NewJob,
    /// The ids that are still to be looked at.
    pub ids: RangeInclusive<i64>,
}

/// The most rejects in one chunk of a retry.
const RETRY_CHUNK: i64 = 256;

/// A page of a listing, or a chunk of a retry, ends with the reject that takes it to this many bytes.
const BATCH_BYTES: i64 = 4 << 20;

#[derive(Serialize)]
struct Stored<'a> {
    run_id: i64,
    stage: &'a str,
    file: Option<&'a str>,
    line: i64,
    content: &'a str,
    reason: &'a str,
    edge: &'a str,
    #[serde(serialize_with = "blob")]
    replay: &'a [u8],
}

fn blob<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bytes(bytes)
}

impl Session<'_> {
    /// Stores the rejects of the segment that begins at `edge`. [`Self::record`] counts them.
    pub async fn reject(
        &mut self,
        run: RunId,
        edge: &str,
        rejects: &[&Reject],
    ) -> Result<(), Error> {
        let (mut rows, table) = self.rows_for("{schema}.braidway_reject");
        for reject in rejects {
            let stored = Stored {
                run_id: run.0,
                stage: &reject.stage,
                file: reject.file.as_deref(),
                line: reject.line as i64,
                content: &reject.content,
                reason: &reject.reason,
                edge,
                replay: &reject.replay,
            };
            rows.push(&stored)
                .map_err(|unfit| sqlx::Error::Encode(unfit.into()))?;
        }
        self.load_into(&table, &[&rows]).await
    }

    /// The next `limit` rejects of a run, by file and line, or fewer once they take 4 MiB.
    /// Moves `cursor` past them.
    pub async fn rejects(
        &mut self,
        run: RunId,
        cursor: &mut RejectCursor,
        limit: u32,
    ) -> Result<Vec<Reject>, Error> {
        let sql = "
            SELECT id, stage, file, line, content, reason FROM {schema}.braidway_reject
            WHERE id IN (
                SELECT id FROM (
                    SELECT id, sum(size) OVER (ORDER BY name, line, id) - size AS earlier FROM (
                        SELECT id, coalesce(file, '') AS name, line,
                               octet_length(content) + octet_length(reason) AS size
                        FROM {schema}.braidway_reject
                        WHERE run_id = $1 AND (coalesce(file, ''), line, id) > ($2, $3, $4)
                        ORDER BY coalesce(file, ''), line, id LIMIT $5) AS page) AS summed
                WHERE earlier < $6)
            ORDER BY coalesce(file, ''), line, id";
        let query = self.query(sql).bind(run.0).bind(&*cursor.file);
        let query = query.bind(cursor.line).bind(cursor.id);
        let rows = query
            .bind(i64::from(limit))
            .bind(BATCH_BYTES)
            .fetch()
            .await?;
        let reject = |(id, stage, file, line, content, reason): (_, _, Option<String>, _, _, _)| {
            *cursor = RejectCursor {
                file: file.clone().unwrap_or_default(),
                line,
                id,
            };
            Reject {
                stage,
                file,
                line: line as u64,
                content,
                reason,
                replay: Vec::new(),
            }
        };
        Ok(rows.into_iter().map(reject).collect())
    }

    /// The latest `limit` rejects whose ids are below `before`, of one part or of all, or fewer once
    /// they take 4 MiB.
    pub async fn reject_page(
        &mut self,
        run: &RunRow,
        stage: Option<&str>,
        before: i64,
        limit: usize,
    ) -> Result<RejectPage, Error> {
        // One index serves both listings: that of all parts is merged from theirs.
        let stages = run.counts.rejected.parts();
        let stages = Vec::from_iter(stages.filter(|&part| stage.is_none_or(|one| one == part)));
        let sql = "SELECT id, CAST(octet_length(content) + octet_length(reason) AS bigint)
                   FROM {schema}.braidway_reject WHERE run_id = $1 AND stage = $2 AND id + 0 < $3
                   ORDER BY id + 0 DESC LIMIT $4";
        let mut sizes: Vec<(i64, i64)> = Vec::new();
        for &stage in &stages {
            let query = self.query(sql).bind(run.id.0).bind(stage).bind(before);
            sizes.extend(query.bind(limit as i64 + 1).fetch::<(i64, i64)>().await?);
        }
        sizes.sort_unstable_by_key(|&(id, _)| Reverse(id));
        let mut bytes = 0;
        let fit = sizes.iter().take(limit).take_while(|(_, size)| {
            bytes += size;
            bytes - size < BATCH_BYTES
        });
        let Some(&(last, _)) = fit.last() else {
            return Ok(RejectPage::default());
        };

        let sql = "SELECT id, file, line, content, reason FROM {schema}.braidway_reject
                   WHERE run_id = $1 AND stage = $2 AND id + 0 BETWEEN $3 AND $4";
        let mut rejects = BTreeMap::new();
        for stage in stages {
            let query = self.query(sql).bind(run.id.0).bind(stage).bind(last);
            let rows: Vec<(i64, _, i64, _, _)> = query.bind(sizes[0].0).fetch().await?;
            for (id, file, line, content, reason) in rows {
                let reject = Reject {
                    stage: stage.to_owned(),
                    file,
                    line: line as u64,
                    content,
                    reason,
                    replay: Vec::new(),
                };
                rejects.insert(Reverse(id), reject);
            }
        }
        Ok(RejectPage {
            rejects: rejects.into_values().collect(),
            older: sizes.iter().any(|&(id, _)| id < last).then_some(last),
        })
    }

    /// For each edge after which a run has rejects, the span of their ids.
    pub async fn reject_spans(
        &mut self,
        run: RunId,
    ) -> Result<Vec<(String, RangeInclusive<i64>)>, Error> {
        let sql = "SELECT edge, min(id), max(id) FROM {schema}.braidway_reject
                   WHERE run_id = $1 GROUP BY edge";
        let rows = self.query(sql).bind(run.0).fetch().await?;
        let span = |(edge, first, last)| (edge, first..=last);
        Ok(rows.into_iter().map(span).collect())
    }

    /// Turns the next few rejects into held items, in chunks that `pack` makes from the replays of
    /// one file, and returns how many. A finished run is then running again.
    ///
    /// Returns `None`, having changed nothing, if the run is cancelled or has other edges by now.
    pub async fn retry_rejects(
        &mut self,
        retry: &mut Retry<'_>,
        pack: impl Fn(&[Vec<u8>]) -> Vec<u8>,
    ) -> Result<Option<u64>, Error> {
        let (run, segment) = (retry.run, retry.segment);
        let mut tx = self.begin().await?;
        let sql = "
            DELETE FROM {schema}.braidway_reject WHERE id IN (
                SELECT id FROM (
                    SELECT id, sum(size) OVER (ORDER BY id) - size AS earlier FROM (
                        SELECT id, length(replay) AS size FROM {schema}.braidway_reject
                        WHERE run_id = $1 AND edge = $2 AND id BETWEEN $3 AND $4
                        ORDER BY id LIMIT $5) AS page) AS summed
                WHERE earlier < $6)
            RETURNING id, stage, file, replay";
        let query = tx.query(sql).bind(run.id.0).bind(run.terms.edge(segment));
        let query = query.bind(*retry.ids.start()).bind(*retry.ids.end());
        let mut rows: Vec<(i64, String, Option<String>, Vec<u8>)> =
            query.bind(RETRY_CHUNK).bind(BATCH_BYTES).fetch().await?;
        rows.sort_unstable();
        let (Some(&(last, ..)), count) = (rows.last(), rows.len() as u64) else {
            return Ok(Some(0));
        };
        let mut files = BTreeMap::<_, Vec<_>>::new();
        let mut stages = Vec::new();
        for (_, stage, file, replay) in rows {
            stages.push(stage);
            files.entry(file).or_default().push(replay);
        }
        for replays in files.values() {
            let (items, payload) = (replays.len() as u64, pack(replays));
            tx.enqueue(run.id, segment, &retry.job, items, &payload)
                .await?;
        }
        if !tx.hold_again(run, &stages).await? {
            return Ok(None);
        }
        tx.commit().await?;
        retry.ids = last + 1..=*retry.ids.end();
        Ok(Some(count))
    }
}

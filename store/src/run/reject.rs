//! Items that a run set aside.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::{Serialize, Serializer};

use super::Rejects;
use crate::{Error, Rows, RunId, RunRow, diagnostic};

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
    stored: Stored,
}

/// What is stored with a reject, and never listed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Stored {
    split: i64,
    edge: String,
    cause: String,
    retry_input: Vec<u8>,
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
            stored: Stored::default(),
        }
    }

    /// Adds the row of its split, the edge that begins its segment, its cause, and what that
    /// segment needs to make the item again.
    #[doc(hidden)]
    pub fn with_origin(self, split: i64, edge: &str, cause: &str, retry_input: Vec<u8>) -> Self {
        let stored = Stored {
            split,
            edge: edge.to_owned(),
            cause: diagnostic::escape(cause),
            retry_input,
        };
        Self { stored, ..self }
    }

    /// About how many bytes it takes to store.
    #[doc(hidden)]
    pub fn size(&self) -> usize {
        self.content.len() + self.reason.len() + self.stored.retry_input.len()
    }
}

/// A position in the list of a run's rejects. The default is its start.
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

/// A page of a listing, or a chunk of a retry, ends with the reject that takes it to this many bytes.
pub(super) const BATCH_BYTES: i64 = 4 << 20;

#[derive(Serialize)]
struct Row<'a> {
    run_id: i64,
    split_id: i64,
    cause: &'a str,
    stage: &'a str,
    file: Option<&'a str>,
    line: i64,
    content: &'a str,
    reason: &'a str,
    edge: &'a str,
    #[serde(rename = "replay", serialize_with = "blob")]
    retry_input: &'a [u8],
}

fn blob<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bytes(bytes)
}

impl Rejects<'_, '_> {
    /// Stores rejects. [`record`](crate::Runs::record) counts them.
    pub async fn reject(self, run: RunId, rejects: &[&Reject]) -> Result<(), Error> {
        let mut rows = Rows::new(self.session.vendor());
        for reject in rejects {
            let stored = Row {
                run_id: run.0,
                split_id: reject.stored.split,
                cause: &reject.stored.cause,
                stage: &reject.stage,
                file: reject.file.as_deref(),
                line: reject.line as i64,
                content: &reject.content,
                reason: &reject.reason,
                edge: &reject.stored.edge,
                retry_input: &reject.stored.retry_input,
            };
            rows.push(&stored)
                .map_err(|unfit| sqlx::Error::Encode(unfit.into()))?;
        }
        self.session
            .tables()
            .load_into("braidway_reject", &[&rows])
            .await
    }

    /// The next `limit` rejects of a run, by file and line, or fewer once they take 4 MiB.
    /// Moves `cursor` past them.
    pub async fn list(
        mut self,
        run: RunId,
        cursor: &mut RejectCursor,
        limit: u32,
    ) -> Result<Vec<Reject>, Error> {
        let schema = self.dialect().schema;
        let sql = format!(
            "SELECT id, stage, file, line, content, reason FROM {schema}.braidway_reject
             WHERE id IN (
                 SELECT id FROM (
                     SELECT id, sum(size) OVER (ORDER BY name, line, id) - size AS earlier FROM (
                         SELECT id, coalesce(file, '') AS name, line,
                                octet_length(content) + octet_length(reason) AS size
                         FROM {schema}.braidway_reject
                         WHERE run_id = $1 AND (coalesce(file, ''), line, id) > ($2, $3, $4)
                         ORDER BY coalesce(file, ''), line, id LIMIT $5) AS page) AS summed
                 WHERE earlier < $6)
             ORDER BY coalesce(file, ''), line, id"
        );
        let query = self.query(&sql).bind(run.0).bind(&*cursor.file);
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
                stored: Stored::default(),
            }
        };
        Ok(rows.into_iter().map(reject).collect())
    }

    /// The latest `limit` rejects whose ids are below `before`, of one part or of all, or fewer once
    /// they take 4 MiB.
    pub async fn reject_page(
        mut self,
        run: &RunRow,
        stage: Option<&str>,
        before: i64,
        limit: usize,
    ) -> Result<RejectPage, Error> {
        // One index serves both listings: that of all parts is merged from theirs.
        let stages = run.counts.rejected.parts();
        let stages = Vec::from_iter(stages.filter(|&part| stage.is_none_or(|one| one == part)));
        let schema = self.dialect().schema;
        let sql = format!(
            "SELECT id, CAST(octet_length(content) + octet_length(reason) AS bigint)
             FROM {schema}.braidway_reject WHERE run_id = $1 AND stage = $2 AND id + 0 < $3
             ORDER BY id + 0 DESC LIMIT $4"
        );
        let mut sizes: Vec<(i64, i64)> = Vec::new();
        for &stage in &stages {
            let query = self.query(&sql).bind(run.id.0).bind(stage).bind(before);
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

        let sql = format!(
            "SELECT id, file, line, content, reason FROM {schema}.braidway_reject
             WHERE run_id = $1 AND stage = $2 AND id + 0 BETWEEN $3 AND $4"
        );
        let mut rejects = BTreeMap::new();
        for stage in stages {
            let query = self.query(&sql).bind(run.id.0).bind(stage).bind(last);
            let rows: Vec<(i64, _, i64, _, _)> = query.bind(sizes[0].0).fetch().await?;
            for (id, file, line, content, reason) in rows {
                let reject = Reject {
                    stage: stage.to_owned(),
                    file,
                    line: line as u64,
                    content,
                    reason,
                    stored: Stored::default(),
                };
                rejects.insert(Reverse(id), reject);
            }
        }
        Ok(RejectPage {
            rejects: rejects.into_values().collect(),
            older: sizes.iter().any(|&(id, _)| id < last).then_some(last),
        })
    }

    /// The stage, cause and number of the `limit` commonest causes of a run's rejects. Those that have
    /// none come first.
    pub async fn causes(
        mut self,
        run: RunId,
        limit: u32,
    ) -> Result<Vec<(String, Option<String>, u64)>, Error> {
        let schema = self.dialect().schema;
        let sql = format!(
            "SELECT stage, cause, count(*) FROM {schema}.braidway_reject WHERE run_id = $1
             GROUP BY stage, cause ORDER BY cause IS NOT NULL, count(*) DESC LIMIT $2"
        );
        let query = self.query(&sql).bind(run.0).bind(i64::from(limit));
        let rows = query.fetch::<(_, _, i64)>().await?.into_iter();
        Ok(rows
            .map(|(stage, cause, rejects)| (stage, cause, rejects as u64))
            .collect())
    }

    /// The id, stage, reason and the start of the content of the next 1,000 rejects with no cause.
    pub async fn rejects_without_cause(
        mut self,
        run: RunId,
        after: i64,
    ) -> Result<Vec<(i64, String, String, String)>, Error> {
        let schema = self.dialect().schema;
        let sql = format!(
            "SELECT id, stage, reason, substr(content, 1, 4096) FROM {schema}.braidway_reject
             WHERE run_id = $1 AND id > $2 AND cause IS NULL ORDER BY id LIMIT 1000"
        );
        self.query(&sql).bind(run.0).bind(after).fetch().await
    }
}

//! The children that a job waits for.
//!
//! A child's own row says how it stands, whoever ends it, so ending one costs no write here. When
//! that row is deleted, a trigger copies its outcome.

use super::Workflows;
use crate::dialect::{Dialect, Vendor};
use crate::id::id_list;
use crate::{Error, JobId, JobState};

/// How a child ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ChildRow {
    /// The child.
    pub id: JobId,
    /// Its final state, or `None` if it was deleted before it had one.
    pub state: Option<JobState>,
    /// Its output as JSON if it completed, and otherwise its last error.
    pub outcome: Option<String>,
}

/// How the children of one step stand.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ChildOutcomes {
    /// At least one is not in a final state.
    Unfinished,
    /// All have ended, and their outcomes take this many bytes, which is over the limit.
    TooLarge(u64),
    /// All have ended. They are in the order in which they were started.
    Finished(Vec<ChildRow>),
}

type Columns = (i64, bool, Option<String>, Option<String>, i64);

impl Workflows<'_, '_> {
    /// Makes `children` those of a wait that has just begun.
    pub async fn adopt(mut self, job: JobId, step: &str, children: &[JobId]) -> Result<(), Error> {
        let dialect = self.dialect();
        let schema = &dialect.schema;
        let numbered = dialect.numbered_ids("$3");
        let sql = format!(
            "INSERT INTO {schema}.braidway_child (job_id, step, place, child_id)
             SELECT $1, $2, place, id FROM {numbered}"
        );
        let adopt = self.query(&sql).bind(job.0).bind(step);
        adopt.bind(id_list(children)).execute().await?;
        self.watch_children(job, step, 0).await
    }

    /// Reads how the children of a locked job's step stand, and at most `limit` bytes of outcomes.
    pub async fn children(
        mut self,
        job: JobId,
        step: &str,
        limit: usize,
    ) -> Result<ChildOutcomes, Error> {
        let dialect = self.dialect();
        let schema = &dialect.schema;
        let output = dialect.output();
        let last_error = dialect.last_error();
        let sql = format!(
            "WITH child AS MATERIALIZED (
                 SELECT place, child_id, job.id IS NOT NULL AND finalized_at IS NULL AS unfinished,
                     coalesce(CAST(job.state AS text), kept.state) AS state,
                     CASE WHEN job.id IS NULL THEN outcome
                          WHEN job.state = 'completed' THEN {output} ELSE {last_error} END
                            AS outcome
                 FROM {schema}.braidway_child AS kept
                 LEFT JOIN {schema}.river_job AS job ON job.id = child_id
                 WHERE job_id = $1 AND step = $2
             ), total AS MATERIALIZED (
                 SELECT CAST(coalesce(sum(octet_length(outcome)), 0) AS bigint) AS bytes FROM child
             )
             SELECT child_id, unfinished, state, CASE WHEN bytes <= $3 THEN outcome END, bytes
             FROM child, total ORDER BY place"
        );
        let read = self.query(&sql).bind(job.0).bind(step);
        let rows: Vec<Columns> = read.bind(limit as i64).fetch().await?;
        if let Some(index) = rows.iter().position(|(_, unfinished, ..)| *unfinished) {
            // It may be one that had finished, and has been retried since.
            self.watch_children(job, step, index as i64).await?;
            return Ok(ChildOutcomes::Unfinished);
        }
        if let Some((.., bytes)) = rows.first().filter(|(.., bytes)| *bytes > limit as i64) {
            return Ok(ChildOutcomes::TooLarge(bytes.unsigned_abs()));
        }
        let child = |(id, _, state, outcome, _): (_, _, Option<String>, _, _)| {
            let state = state.as_deref().map(JobState::from_label).transpose()?;
            let id = JobId(id);
            Ok(ChildRow { id, state, outcome })
        };
        let children: Result<_, Error> = rows.into_iter().map(child).collect();
        children.map(ChildOutcomes::Finished)
    }

    async fn watch_children(&mut self, job: JobId, step: &str, from: i64) -> Result<(), Error> {
        let schema = self.dialect().schema;
        let sql = format!(
            "UPDATE {schema}.braidway_wait SET unfinished = $1
             WHERE job_id = $2 AND step = $3"
        );
        let watch = self.query(&sql).bind(from).bind(job.0).bind(step);
        watch.execute().await.map(drop)
    }

    /// Records that these jobs have completed, for parents that will not find their rows, and
    /// returns those parents.
    pub async fn tell_parents(mut self, children: &[JobId]) -> Result<Vec<JobId>, Error> {
        if children.is_empty() {
            return Ok(Vec::new());
        }
        let dialect = self.dialect();
        let schema = &dialect.schema;
        let among_ids = dialect.among_ids("$1");
        let sql = format!(
            "UPDATE {schema}.braidway_child SET state = 'completed'
             WHERE child_id {among_ids} RETURNING job_id"
        );
        let parents: Vec<(i64,)> = self.query(&sql).bind(id_list(children)).fetch().await?;
        let mut parents = Vec::from_iter(parents.into_iter().map(|(id,)| JobId(id)));
        parents.sort_unstable();
        parents.dedup();
        Ok(parents)
    }
}

impl Dialect {
    /// A table of the ids in a list, each with its `place` from 0.
    fn numbered_ids(&self, list: &str) -> String {
        match self.vendor {
            Vendor::Postgres => format!(
                "(SELECT number - 1 AS place, id
                                         FROM unnest(translate({list}, '[]', '{{}}')::int8[])
                 WITH ORDINALITY AS list (id, number)) AS list"
            ),
            Vendor::Sqlite => format!("(SELECT key AS place, value AS id FROM json_each({list}))"),
        }
    }
}

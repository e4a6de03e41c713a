//! What is left to do when a workflow ends: cancelling its children, and starting its compensations.
//!
//! Both follow from rows alone, so it does not matter who ended the job, nor who dies meanwhile.
//! Whoever ends one winds it up at once if it can, and every scheduler looks for the rest. A job
//! that is locked is left for the next look.

use std::collections::BTreeSet;

use crate::wait::{BATCH, list};
use crate::{COMPENSATED, Error, JobId, Session};

const UNSETTLED: &str = "
    SELECT job_id FROM {schema}.braidway_wait
    WHERE {chosen} AND unfinished IS NOT NULL
      AND (SELECT {abandoned} FROM {schema}.river_job AS job WHERE id = job_id)
    UNION
    SELECT job_id FROM {schema}.braidway_compensation AS own
    WHERE {chosen} AND (
        SELECT finalized_at IS NULL FROM {schema}.river_job
        WHERE id = CASE WHEN owed THEN started_id ELSE job_id END) IS NOT TRUE
      AND NOT EXISTS (SELECT 1 FROM {schema}.braidway_compensation AS later
                      WHERE later.job_id = own.job_id AND later.id > own.id)";

/// A job that is only discarded may be retried, and will then want its children.
const ABANDONED: &str = "(job.state = 'cancelled' OR job.state = 'discarded' AND EXISTS (
    SELECT 1 FROM {schema}.braidway_record WHERE job_id = job.id AND key = '{compensated}'))";

const LOCK_FAILED: &str = "
    SELECT id FROM {schema}.river_job
    WHERE id {among $1} AND (state IN ('cancelled', 'discarded')) IS TRUE {skip locked}";

const ABANDONED_AMONG: &str =
    "SELECT id FROM {schema}.river_job AS job WHERE id {among $1} AND {abandoned} IS TRUE";

/// A job that held a child's unique key without being anybody's child is not ours to cancel.
const CHILDREN: &str = "
    SELECT job_id, child_id FROM {schema}.braidway_child
    WHERE job_id {among $1} AND (
        SELECT finalized_at IS NULL AND {is a child} FROM {schema}.river_job WHERE id = child_id)";

const LOCK_CHILDREN: &str = "
    SELECT id FROM {schema}.river_job
    WHERE id {among $1} AND (finalized_at IS NULL) IS TRUE {skip locked}";

const AWAITED: &str = "
    SELECT child_id FROM {schema}.braidway_child
    WHERE child_id {among $1}
      AND (SELECT finalized_at IS NULL FROM {schema}.river_job WHERE id = job_id)";

/// Fills in `{abandoned}`, the condition that `job` will never hear from its children.
fn abandoned(sql: &str) -> String {
    sql.replace(
        "{abandoned}",
        &ABANDONED.replace("{compensated}", COMPENSATED),
    )
}

impl Session<'_> {
    /// Does what is due for those of `jobs` that have ended, and for their descendants, in the open
    /// transaction. Returns the queues in which it has started compensations.
    pub(crate) async fn wind_up(&mut self, jobs: &[JobId]) -> Result<Vec<String>, Error> {
        let (mut queues, mut jobs) = (Vec::new(), self.unsettled(Some(jobs)).await?);
        while !jobs.is_empty() {
            let failed = self.ids(LOCK_FAILED, &jobs).await?;
            self.owe_compensations(&failed).await?;
            let parents = self.ids(&abandoned(ABANDONED_AMONG), &failed).await?;
            let children = self.cancel_children(&parents).await?;
            queues.extend(self.advance_compensations(&jobs).await?);
            jobs = self.unsettled(Some(&children)).await?;
        }
        Ok(queues)
    }

    /// The jobs for which something is due: among these, or else the first batch of all.
    pub(crate) async fn unsettled(&mut self, among: Option<&[JobId]>) -> Result<Vec<JobId>, Error> {
        match among {
            Some(jobs) => {
                let sql = abandoned(UNSETTLED).replace("{chosen}", "job_id {among $1}");
                self.ids(&sql, jobs).await
            }
            None => {
                let sql = abandoned(UNSETTLED).replace("{chosen}", "TRUE") + " LIMIT $1";
                let rows: Vec<(i64,)> = self.query(&sql).bind(BATCH).fetch().await?;
                Ok(rows.into_iter().map(|(id,)| JobId(id)).collect())
            }
        }
    }

    /// Cancels the children of these locked parents that no unfinished job awaits, and returns them.
    async fn cancel_children(&mut self, parents: &[JobId]) -> Result<Vec<JobId>, Error> {
        if parents.is_empty() {
            return Ok(Vec::new());
        }
        let read = self.phrased(CHILDREN).bind(list(parents));
        let family: Vec<(i64, i64)> = read.fetch().await?;
        let children = Vec::from_iter(family.iter().map(|(_, child)| JobId(*child)));
        // Locked first: of two parents that are cancelled at once, the second then sees the first.
        let locked = self.ids(LOCK_CHILDREN, &children).await?;
        let awaited = BTreeSet::from_iter(self.ids(AWAITED, &locked).await?);
        let locked = BTreeSet::from_iter(locked);
        let orphans = Vec::from_iter(locked.difference(&awaited).copied());
        if !orphans.is_empty() {
            self.cancel_rows(&orphans).await?;
        }

        let mut done = BTreeSet::from_iter(parents.iter().copied());
        for (parent, child) in family {
            if !locked.contains(&JobId(child)) {
                done.remove(&JobId(parent));
            }
        }
        let sql = "UPDATE {schema}.braidway_wait SET unfinished = NULL WHERE job_id {among $1}";
        let done = list(&Vec::from_iter(done));
        self.phrased(sql).bind(done).execute().await?;
        Ok(orphans)
    }

    /// The ids that a statement selects, given `jobs` as `$1`.
    async fn ids(&mut self, sql: &str, jobs: &[JobId]) -> Result<Vec<JobId>, Error> {
        if jobs.is_empty() {
            return Ok(Vec::new());
        }
        let rows: Vec<(i64,)> = self.phrased(sql).bind(list(jobs)).fetch().await?;
        Ok(rows.into_iter().map(|(id,)| JobId(id)).collect())
    }
}

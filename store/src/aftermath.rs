//! What is left to do when a workflow ends: cancelling its children, and starting its compensations.
//!
//! Both follow from rows alone, so it does not matter who ended the job, nor who dies meanwhile.
//! Whoever ends one winds it up at once if it can, and every scheduler sweeps for the rest, a batch
//! at each look. A job that is locked is left for a later look.

use std::collections::BTreeSet;

use crate::wait::{BATCH, list};
use crate::{COMPENSATED, Error, JobId, Session};

const UNSETTLED: &str = "
    SELECT job_id FROM {schema}.braidway_wait
    WHERE job_id {among $1} AND unfinished IS NOT NULL
      AND (SELECT {abandoned} FROM {schema}.river_job AS job WHERE id = job_id)
    UNION
    SELECT job_id FROM {schema}.braidway_compensation AS own
    WHERE job_id {among $1} AND (
        SELECT finalized_at IS NULL FROM {schema}.river_job
        WHERE id = CASE WHEN owed THEN started_id ELSE job_id END) IS NOT TRUE
      AND NOT EXISTS (SELECT 1 FROM {schema}.braidway_compensation AS later
                      WHERE later.job_id = own.job_id AND (later.place, later.id) > (own.place, own.id))";

const FOLLOWING: &str = "
    SELECT job_id FROM (
        SELECT DISTINCT job_id FROM {schema}.braidway_compensation
        WHERE job_id > $1 ORDER BY job_id LIMIT $2) AS sagas
    UNION
    SELECT job_id FROM (
        SELECT DISTINCT job_id FROM {schema}.braidway_wait
        WHERE job_id > $1 AND unfinished IS NOT NULL ORDER BY job_id LIMIT $2) AS parents
    ORDER BY job_id LIMIT $2";

const OWING: &str = "SELECT DISTINCT job_id FROM {schema}.braidway_compensation WHERE owed ORDER BY job_id LIMIT $1";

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

/// A unique child may be another workflow's compensation as well.
const AWAITED: &str = "
    SELECT child_id FROM {schema}.braidway_child
    WHERE child_id {among $1}
      AND (SELECT finalized_at IS NULL FROM {schema}.river_job WHERE id = job_id)
    UNION
    SELECT started_id FROM {schema}.braidway_compensation
    WHERE started_id {among $1} AND started_id IS NOT NULL";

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
        let (mut reached, mut jobs) = (Vec::new(), self.unsettled(jobs).await?);
        while !jobs.is_empty() {
            let failed = self.ids(LOCK_FAILED, &jobs).await?;
            self.owe_compensations(&failed).await?;
            let parents = self.ids(&abandoned(ABANDONED_AMONG), &failed).await?;
            let children = self.cancel_children(&parents).await?;
            reached.append(&mut jobs);
            jobs = self.unsettled(&children).await?;
        }
        match reached.is_empty() {
            true => Ok(Vec::new()),
            false => self.advance_compensations(&reached).await,
        }
    }

    /// Those of `jobs` for which something is due.
    async fn unsettled(&mut self, jobs: &[JobId]) -> Result<Vec<JobId>, Error> {
        self.ids(&abandoned(UNSETTLED), jobs).await
    }

    /// The jobs for which something is due, among a batch of those being compensated and the batch
    /// of workflows that follows `after`. If more follow, it also gives the last of that batch.
    pub(crate) async fn sweep(
        &mut self,
        after: Option<JobId>,
    ) -> Result<(Vec<JobId>, Option<JobId>), Error> {
        let read = self
            .query(FOLLOWING)
            .bind(after.map_or(i64::MIN, |job| job.0));
        let following: Vec<(i64,)> = read.bind(BATCH).fetch().await?;
        let last = following.get(BATCH as usize - 1).map(|(id,)| JobId(*id));
        let owing: Vec<(i64,)> = self.query(OWING).bind(BATCH).fetch().await?;
        let jobs = Vec::from_iter(following.into_iter().chain(owing).map(|(id,)| JobId(id)));
        Ok((self.unsettled(&jobs).await?, last))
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

//! What is left to do when a workflow ends: cancelling its children, and starting its compensations.
//!
//! Both follow from rows alone, so it does not matter who ended the job, nor who dies meanwhile.
//! Whoever ends one winds it up at once if it can, and every scheduler sweeps for the rest, a batch
//! at each look. A job that is locked is left for a later look.

use std::collections::BTreeSet;

use super::Workflows;
use crate::dialect::Dialect;
use crate::id::id_list;
use crate::{COMPENSATED, Error, JobId, JobRow, Jobs};

/// The most workflows that one look sweeps, or wakes. The next look takes the rest.
pub(super) const BATCH: i64 = 10_000;

/// The condition that `job` will never hear from its children. One that is only discarded may be
/// retried, and will then want them.
fn abandoned(dialect: &Dialect) -> String {
    let schema = &dialect.schema;
    format!(
        "(job.state = 'cancelled' OR job.state = 'discarded' AND EXISTS (
             SELECT 1 FROM {schema}.braidway_record
               WHERE job_id = job.id AND key = '{COMPENSATED}'))"
    )
}

impl Workflows<'_, '_> {
    /// Does what is due for those of `jobs` that have ended, and for their descendants, in the open
    /// transaction. Returns the queues in which it has started compensations.
    pub(crate) async fn wind_up(mut self, jobs: &[JobId]) -> Result<Vec<String>, Error> {
        let (mut reached, mut jobs) = (Vec::new(), self.unsettled(jobs).await?);
        let dialect = self.dialect();
        let schema = &dialect.schema;
        let among_ids = dialect.among_ids("$1");
        let skip_locked = dialect.skip_locked;
        while !jobs.is_empty() {
            let sql = format!(
                "SELECT id FROM {schema}.river_job
                 WHERE id {among_ids}
                   AND (state IN ('cancelled', 'discarded')) IS TRUE {skip_locked}"
            );
            let failed = self.ids(&sql, &jobs).await?;
            self.session.workflows().owe_compensations(&failed).await?;
            let sql = format!(
                "SELECT id FROM {schema}.river_job AS job WHERE id {among_ids} AND {} IS TRUE",
                abandoned(&dialect)
            );
            let parents = self.ids(&sql, &failed).await?;
            let children = self.cancel_children(&parents).await?;
            reached.append(&mut jobs);
            jobs = self.unsettled(&children).await?;
        }
        if reached.is_empty() {
            return Ok(Vec::new());
        }
        let workflows = self.session.workflows();
        workflows.advance_compensations(&reached).await
    }

    /// Those of `jobs` for which something is due.
    async fn unsettled(&mut self, jobs: &[JobId]) -> Result<Vec<JobId>, Error> {
        let dialect = self.dialect();
        let schema = &dialect.schema;
        let among_ids = dialect.among_ids("$1");
        let sql = format!(
            "SELECT job_id FROM {schema}.braidway_wait
             WHERE job_id {among_ids} AND unfinished IS NOT NULL
                 AND (SELECT {} FROM {schema}.river_job AS job WHERE id = job_id)
             UNION
             SELECT job_id FROM {schema}.braidway_compensation AS own
             WHERE job_id {among_ids} AND (
                     SELECT finalized_at IS NULL FROM {schema}.river_job
                     WHERE id = CASE WHEN owed THEN started_id ELSE job_id END) IS NOT TRUE
                 AND NOT EXISTS (SELECT 1 FROM {schema}.braidway_compensation AS later
                     WHERE later.job_id = own.job_id
                       AND (later.place, later.id) > (own.place, own.id))",
            abandoned(&dialect)
        );
        self.ids(&sql, jobs).await
    }

    /// The jobs for which something is due, among a batch of those being compensated and the batch
    /// of workflows that follows `after`. If more follow, it also gives the last of that batch.
    pub(crate) async fn sweep(
        mut self,
        after: Option<JobId>,
    ) -> Result<(Vec<JobId>, Option<JobId>), Error> {
        let schema = self.dialect().schema;
        let sql = format!(
            "SELECT job_id FROM (
                 SELECT DISTINCT job_id FROM {schema}.braidway_compensation
                 WHERE job_id > $1 ORDER BY job_id LIMIT $2) AS sagas
             UNION
             SELECT job_id FROM (
                 SELECT DISTINCT job_id FROM {schema}.braidway_wait
                 WHERE job_id > $1 AND unfinished IS NOT NULL ORDER BY job_id LIMIT $2) AS parents
             ORDER BY job_id LIMIT $2"
        );
        let read = self.query(&sql).bind(after.map_or(i64::MIN, |job| job.0));
        let following: Vec<(i64,)> = read.bind(BATCH).fetch().await?;
        let last = following.get(BATCH as usize - 1).map(|(id,)| JobId(*id));
        let sql = format!(
            "SELECT DISTINCT job_id FROM {schema}.braidway_compensation WHERE owed
             ORDER BY job_id LIMIT $1"
        );
        let owing: Vec<(i64,)> = self.query(&sql).bind(BATCH).fetch().await?;
        let jobs = Vec::from_iter(following.into_iter().chain(owing).map(|(id,)| JobId(id)));
        Ok((self.unsettled(&jobs).await?, last))
    }

    /// Cancels the children of these locked parents that no unfinished job awaits, and returns them.
    async fn cancel_children(&mut self, parents: &[JobId]) -> Result<Vec<JobId>, Error> {
        if parents.is_empty() {
            return Ok(Vec::new());
        }
        let dialect = self.dialect();
        let schema = &dialect.schema;
        let among_ids = dialect.among_ids("$1");
        let is_child = dialect.is_child();
        // A job that had a child's unique key without being anybody's child is not ours to cancel.
        let sql = format!(
            "SELECT job_id, child_id FROM {schema}.braidway_child
             WHERE job_id {among_ids} AND (
                 SELECT finalized_at IS NULL AND {is_child} FROM {schema}.river_job
                   WHERE id = child_id)"
        );
        let read = self.query(&sql).bind(id_list(parents));
        let family: Vec<(i64, i64)> = read.fetch().await?;
        let children = Vec::from_iter(family.iter().map(|(_, child)| JobId(*child)));
        let skip_locked = dialect.skip_locked;
        let sql = format!(
            "SELECT id FROM {schema}.river_job
             WHERE id {among_ids} AND (finalized_at IS NULL) IS TRUE {skip_locked}"
        );
        // Locked first: of two parents that are cancelled at once, the second then sees the first.
        let locked = self.ids(&sql, &children).await?;
        // A unique child may be another workflow's compensation as well.
        let sql = format!(
            "SELECT child_id FROM {schema}.braidway_child
             WHERE child_id {among_ids}
               AND (SELECT finalized_at IS NULL FROM {schema}.river_job WHERE id = job_id)
             UNION
             SELECT started_id FROM {schema}.braidway_compensation
             WHERE started_id {among_ids} AND started_id IS NOT NULL"
        );
        let awaited = BTreeSet::from_iter(self.ids(&sql, &locked).await?);
        let locked = BTreeSet::from_iter(locked);
        let orphans = Vec::from_iter(locked.difference(&awaited).copied());
        if !orphans.is_empty() {
            self.session.jobs().cancel_rows(&orphans).await?;
        }

        let mut done = BTreeSet::from_iter(parents.iter().copied());
        for (parent, child) in family {
            if !locked.contains(&JobId(child)) {
                done.remove(&JobId(parent));
            }
        }
        let sql =
            format!("UPDATE {schema}.braidway_wait SET unfinished = NULL WHERE job_id {among_ids}");
        let done = id_list(&Vec::from_iter(done));
        self.query(&sql).bind(done).execute().await?;
        Ok(orphans)
    }

    /// The ids that a statement selects, given `jobs` as `$1`.
    async fn ids(&mut self, sql: &str, jobs: &[JobId]) -> Result<Vec<JobId>, Error> {
        if jobs.is_empty() {
            return Ok(Vec::new());
        }
        let rows: Vec<(i64,)> = self.query(sql).bind(id_list(jobs)).fetch().await?;
        Ok(rows.into_iter().map(|(id,)| JobId(id)).collect())
    }
}

impl Jobs<'_, '_> {
    /// Cancels a locked job that is not final, with its children, and starts its compensations. One
    /// that is running is only marked, for its owner to end.
    pub async fn cancel_job(self, job: JobRow) -> Result<JobRow, Error> {
        let job = self.session.jobs().cancel_row(job).await?;
        self.session.workflows().wind_up(&[job.id]).await?;
        Ok(job)
    }
}

//! Waking suspended jobs.
//!
//! A suspended job is scheduled for the earliest time at which one of its waits can end. One
//! statement, in [`wake`](crate::Workflows::wake), works that time out. Whoever may have changed it
//! (the suspension itself, a signal, the end of a child) locks the job's row first and runs that
//! statement afterwards. On PostgreSQL it then has a snapshot taken under the lock, so whichever of
//! two comes second sees what the first did.
//!
//! Waking a job too early is harmless: it replays its steps, and is suspended again.

use std::collections::BTreeSet;

use super::Workflows;
use super::aftermath::BATCH;
use crate::dialect::Dialect;
use crate::id::id_list;
use crate::{Error, JobId, Notification, SCHEDULE_AHEAD};

impl Workflows<'_, '_> {
    /// Brings each of these jobs that is suspended forward to when one of its waits can end.
    /// Returns the queues of those that moved, which it has notified.
    ///
    /// An earlier statement of the open transaction must have locked the jobs.
    pub async fn wake(mut self, jobs: &[JobId]) -> Result<Vec<String>, Error> {
        if jobs.is_empty() {
            return Ok(Vec::new());
        }
        let dialect = self.dialect();
        let Dialect { schema, now, .. } = &dialect;
        let among_ids = dialect.among_ids("$1");
        // Each child is passed once, however many looks it takes, so a fan-in costs linear time.
        let sql = format!(
            "UPDATE {schema}.braidway_wait AS wait SET unfinished = (
                 SELECT place FROM {schema}.braidway_child AS child
                 WHERE child.job_id = wait.job_id AND child.step = wait.step
                   AND place >= wait.unfinished
                   AND (SELECT finalized_at IS NULL FROM {schema}.river_job WHERE id = child_id)
                 ORDER BY place LIMIT 1)
             WHERE job_id {among_ids} AND unfinished IS NOT NULL"
        );
        let pass = self.query(&sql).bind(id_list(jobs));
        pass.execute().await?;
        let then = dialect.now_plus("$1");
        let among_jobs = dialect.among_ids("$2");
        let sql = format!(
            "UPDATE {schema}.river_job AS job SET
                 scheduled_at = due.moment,
                 state = CASE WHEN due.moment <= {then} THEN 'available' ELSE job.state END
             FROM (
                 SELECT job_id, attempted_at, min(CASE
                     WHEN kind = 'children' AND unfinished IS NULL OR EXISTS (
                         SELECT 1 FROM {schema}.braidway_signal AS sent
                         WHERE sent.job_id = wait.job_id AND sent.name = wait.signal)
                     THEN {now} ELSE deadline END) AS moment
                 FROM {schema}.braidway_wait AS wait WHERE job_id {among_jobs}
                 GROUP BY job_id, attempted_at
             ) AS due
             WHERE job.id {among_jobs} AND job.id = due.job_id
               AND job.attempted_at = due.attempted_at
               AND (job.state IN ('scheduled', 'available')
                 AND job.scheduled_at > due.moment) IS TRUE
             RETURNING queue"
        );
        let wake = self.query(&sql).bind(SCHEDULE_AHEAD.as_secs_f64());
        let moved: Vec<(String,)> = wake.bind(id_list(jobs)).fetch().await?;
        let queues = BTreeSet::from_iter(moved.into_iter().map(|(queue,)| queue));
        let news = Notification::inserts(queues.iter().map(String::as_str));
        self.session.notify(&news).await?;
        Ok(Vec::from_iter(queues))
    }

    /// [Wakes](Self::wake) parents of which a child has just ended, and winds up
    /// those that have ended themselves. It is only a hint, and fails rather than wait long for a
    /// locked one.
    pub async fn wake_parents(self, parents: &[JobId]) -> Result<Vec<String>, Error> {
        let dialect = self.dialect();
        let schema = &dialect.schema;
        let mut tx = self.session.begin_impatiently().await?;
        let among_ids = dialect.among_ids("$1");
        let for_update = dialect.for_update;
        let sql = format!(
            "SELECT id FROM {schema}.river_job WHERE id {among_ids} ORDER BY id {for_update}"
        );
        tx.query(&sql).bind(id_list(parents)).execute().await?;
        let mut queues = tx.workflows().wake(parents).await?;
        queues.extend(tx.workflows().wind_up(parents).await?);
        tx.commit().await.map(|()| queues)
    }

    /// Looks for parents whose children have ended in any way at all, and [wakes](Self::wake)
    /// those that are not locked. It winds up what nobody else has, too, among the 10,000 workflows
    /// that follow `after`. Returns the queues, and the `after` of the next look.
    pub async fn wake_ready_parents(
        self,
        after: Option<JobId>,
    ) -> Result<(Vec<String>, Option<JobId>), Error> {
        let dialect = self.dialect();
        let Dialect { schema, now, .. } = &dialect;
        let mut tx = self.session.begin().await?;
        let skip_locked = dialect.skip_locked;
        // The suspended parents whose first unfinished child has since finished or gone.
        let sql = format!(
            "SELECT id FROM {schema}.river_job AS job
             WHERE (state IN ('scheduled', 'available') AND scheduled_at > {now}) IS TRUE
               AND id IN (
                 SELECT job_id FROM {schema}.braidway_wait AS wait
                 WHERE unfinished IS NOT NULL AND (
                     SELECT (SELECT finalized_at IS NULL FROM {schema}.river_job
                       WHERE id = child_id)
                     FROM {schema}.braidway_child AS child
                     WHERE child.job_id = wait.job_id AND child.step = wait.step
                       AND place = wait.unfinished
                 ) IS NOT TRUE)
             LIMIT $1 {skip_locked}"
        );
        let parents: Vec<(i64,)> = tx.query(&sql).bind(BATCH).fetch().await?;
        let parents = Vec::from_iter(parents.into_iter().map(|(id,)| JobId(id)));
        let mut queues = tx.workflows().wake(&parents).await?;
        let (unsettled, last) = tx.workflows().sweep(after).await?;
        tx.commit().await?;
        if !unsettled.is_empty() {
            let mut tx = self.session.begin().await?;
            queues.extend(tx.workflows().wind_up(&unsettled).await?);
            tx.commit().await?;
        }
        Ok((queues, last))
    }
}

//! Starting attempts.

mod bookmark;
#[cfg(feature = "postgres")]
mod postgres;
#[cfg(feature = "sqlite")]
mod sqlite;

pub use self::bookmark::Bookmark;
use super::Attempts;
use crate::dialect::{Dialect, Vendor};
use crate::job::fetch_jobs;
use crate::{Error, Inserted, JobId, JobRow, JobState, NewJob, Process, Store};

impl Store {
    /// Whether [`insert_claimed`](crate::Attempts::insert_claimed) can succeed, which a caller
    /// learns here without waiting for a connection.
    pub fn inserts_claimed(&self) -> bool {
        self.vendor() == Vendor::Postgres
    }
}

impl Attempts<'_, '_> {
    /// Starts an attempt at up to `limit` due jobs of these kinds, most urgent first. It may
    /// overlook those behind `bookmark`.
    ///
    /// A process that is not registered gets none, since nobody would recover them.
    pub async fn claim(
        mut self,
        bookmark: &Bookmark,
        process: &Process,
        queue: &str,
        kinds: &[String],
        limit: usize,
    ) -> Result<Vec<JobRow>, Error> {
        self.take_due(bookmark, process, queue, kinds, limit, false)
            .await
    }

    /// Like [`Self::claim`], for jobs that may have to wait for a worker. A crash would spend an
    /// attempt of each, so it ends before the first that has only one left.
    pub async fn claim_ahead(
        mut self,
        bookmark: &Bookmark,
        process: &Process,
        queue: &str,
        kinds: &[String],
        limit: usize,
    ) -> Result<Vec<JobRow>, Error> {
        self.take_due(bookmark, process, queue, kinds, limit, true)
            .await
    }

    async fn take_due(
        &mut self,
        bookmark: &Bookmark,
        process: &Process,
        queue: &str,
        kinds: &[String],
        limit: usize,
        ahead: bool,
    ) -> Result<Vec<JobRow>, Error> {
        let mut rows = by_database!(
            self.session,
            claim(bookmark, process, queue, kinds, limit as i64, ahead)
        )?;
        rows.sort_unstable_by_key(|row| (row.priority, row.scheduled_at, row.id));
        Ok(rows)
    }

    /// Inserts a job that is due now and not unique, and starts an attempt at it. Gives its row as
    /// it was inserted, and as it was claimed.
    ///
    /// It inserts nothing if another job of the queue is due, if the process may not claim, or
    /// unless the store [does this](Store::inserts_claimed).
    pub async fn insert_claimed(
        self,
        process: &Process,
        job: &NewJob,
    ) -> Result<Option<(Inserted, JobRow)>, Error> {
        let made = by_database!(self.session, insert_claimed(process, job))?;
        Ok(made.map(|made| {
            let inserted = job.stored(made);
            let claimed = JobRow {
                state: JobState::Running,
                attempt: 1,
                attempted_at: Some(inserted.created_at),
                attempted_by: vec![process.engine_id.clone()],
                ..inserted.job.clone()
            };
            (inserted, claimed)
        }))
    }

    /// Starts an attempt at one job, if it waits and its time has come, whatever its queue.
    pub async fn claim_job(mut self, owner: &str, id: JobId) -> Result<Option<JobRow>, Error> {
        let dialect = self.dialect();
        let Dialect { schema, now, .. } = &dialect;
        let begin_attempt = dialect.begin_attempt();
        let columns = dialect.job_columns();
        let sql = format!(
            "UPDATE {schema}.river_job AS job SET {begin_attempt}
             WHERE id = $2 AND state IN ('available', 'retryable', 'scheduled')
                 AND scheduled_at <= {now}
             RETURNING {columns}"
        );
        Ok(fetch_jobs(self.query(&sql).bind(owner).bind(id.0))
            .await?
            .pop())
    }
}

//! Starting attempts.

use jiff::Timestamp;

use crate::insert::Made;
use crate::session::Link;
use crate::store::Pools;
use crate::{Error, Inserted, JobId, JobRow, JobState, NewJob, Process, Session, Store};

/// How far claims have come through a queue: for each priority, the last job that they took.
///
/// PostgreSQL's index keeps an entry for every claimed job until it is vacuumed, and a claim that
/// begins at a bookmark need not pass them. It also misses any job that has appeared behind the
/// bookmark, so begin again from the default now and then.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Bookmark(pub(crate) [Option<(Timestamp, JobId)>; 4]);

impl Bookmark {
    /// Moves it past a job that has been claimed.
    pub fn pass(&mut self, job: &JobRow) {
        if let Some(last) = self.0.get_mut(usize::from(job.priority).wrapping_sub(1)) {
            *last = (*last).max(Some((job.scheduled_at, job.id)));
        }
    }
}

impl Store {
    /// Whether [`Session::insert_claimed`] can succeed, which a caller learns here without waiting
    /// for a connection.
    pub fn inserts_claimed(&self) -> bool {
        match self.shared.model {
            #[cfg(feature = "postgres")]
            Pools::Postgres(_) => true,
            #[cfg(feature = "sqlite")]
            Pools::Sqlite(_) => false,
        }
    }
}

impl Session<'_> {
    /// Starts an attempt at up to `limit` due jobs of these kinds, most urgent first. It may
    /// overlook those behind `bookmark`.
    ///
    /// A process that is not registered gets none, since nobody would recover them.
    pub async fn claim(
        &mut self,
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
        &mut self,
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
        let mut rows = on_database!(&mut self.link, Link(link) => {
            link.claim(bookmark, process, queue, kinds, limit as i64, ahead).await
        })?;
        rows.sort_unstable_by_key(|row| (row.priority, row.scheduled_at, row.id));
        Ok(rows)
    }

    /// Inserts a job that is due now and not unique, and starts an attempt at it. Gives its row as
    /// it was inserted, and as it was claimed.
    ///
    /// It inserts nothing if another job of the queue is due, if the process may not claim, or
    /// unless the store [does this](Store::inserts_claimed).
    pub async fn insert_claimed(
        &mut self,
        process: &Process,
        job: &NewJob,
    ) -> Result<Option<(Inserted, JobRow)>, Error> {
        let made: Option<Made> = match &mut self.link {
            #[cfg(feature = "postgres")]
            Link::Postgres(link) => link.insert_claimed(process, job).await?,
            #[cfg(feature = "sqlite")]
            Link::Sqlite(_) => None,
        };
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
}

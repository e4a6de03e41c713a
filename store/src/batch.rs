//! Jobs that are taken and ended by one statement, inside the transaction that does their work.
//!
//! Nobody sees such a job running: it is available until that transaction commits.

use std::time::Duration;

use jiff::Timestamp;

use crate::session::Link;
use crate::wait::list;
use crate::{Error, JobId, Process, Session};

/// A job of a batch. It has few fields, since reading them is much of what a batch costs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Taken {
    /// Its place in the queue.
    pub rank: Rank,
    /// The number of this attempt.
    pub attempt: u16,
    /// Its arguments, as JSON.
    pub args: String,
    /// Whether a parent may be waiting for it.
    pub awaited: bool,
    /// Whether a process has ever died during an attempt at it.
    pub rescued: bool,
}

/// A job's place in the order of its queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    pub(crate) priority: i16,
    /// When the job was due.
    pub scheduled_at: Timestamp,
    /// The job.
    pub id: JobId,
}

/// The due jobs of some kinds in one queue, unless it is paused.
#[derive(Clone, Copy, Debug)]
pub struct Supply<'a> {
    /// Who takes them.
    pub process: &'a Process,
    /// The queue.
    pub queue: &'a str,
    /// The kinds.
    pub kinds: &'a [String],
}

/// Which jobs of a [`Supply`] to take.
#[derive(Clone, Copy, Debug)]
pub enum Pick<'a> {
    /// The most urgent that are not locked.
    Next {
        /// How many at most.
        limit: usize,
        /// Those up to here may be passed over, which saves reading their dead index entries.
        after: Option<Rank>,
    },
    /// These, waiting for any that are locked.
    Only(&'a [JobId]),
}

/// What taking a job does to its row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Taking {
    /// It is completed.
    Complete,
    /// It is deleted. [`Session::tell_parents`] must follow for those that are awaited.
    Delete,
    /// It is running, as after a claim.
    Start,
}

impl Session<'_> {
    /// Takes jobs, and returns them most urgent first. It must be in a transaction, each of whose
    /// later statements PostgreSQL ends after `patience`, so that one that hangs frees the rows.
    pub async fn take_batch(
        &mut self,
        supply: Supply<'_>,
        pick: Pick<'_>,
        taking: Taking,
        patience: Duration,
    ) -> Result<Vec<Taken>, Error> {
        let mut jobs = on_database!(&mut self.link, Link(link) => {
            link.take_batch(supply, pick, taking, patience).await
        })?;
        jobs.sort_unstable_by_key(|job| job.rank);
        Ok(jobs)
    }

    /// Has PostgreSQL end each later statement of this transaction after `patience`.
    pub async fn limit_statements(&mut self, patience: Duration) -> Result<(), Error> {
        Ok(on_database!(&mut self.link, Link(link) => link.limit_statements(patience).await)?)
    }

    /// Records that these jobs have completed, for parents that will not find their rows, and
    /// returns those parents.
    pub async fn tell_parents(&mut self, children: &[JobId]) -> Result<Vec<JobId>, Error> {
        if children.is_empty() {
            return Ok(Vec::new());
        }
        let sql = "UPDATE {schema}.braidway_child SET state = 'completed'
                   WHERE child_id {among $1} RETURNING job_id";
        let parents: Vec<(i64,)> = self.phrased(sql).bind(list(children)).fetch().await?;
        let mut parents = Vec::from_iter(parents.into_iter().map(|(id,)| JobId(id)));
        parents.sort_unstable();
        parents.dedup();
        Ok(parents)
    }

    /// Deletes jobs that this transaction has completed.
    pub async fn delete_taken(&mut self, jobs: &[JobId]) -> Result<(), Error> {
        let sql = "DELETE FROM {schema}.river_job WHERE id {among $1}";
        self.phrased(sql).bind(list(jobs)).execute().await.map(drop)
    }

    /// Stamps the most urgent job, to show that a batch is about to begin with it. Returns whether
    /// it has borne such a stamp for over a second, in which case that batch never ended.
    ///
    /// The stamp is an `attempted_at` after `scheduled_at`, which the end of an attempt never
    /// leaves on an available job.
    pub async fn stamp_head(&mut self, supply: Supply<'_>) -> Result<bool, Error> {
        Ok(on_database!(&mut self.link, Link(link) => link.stamp_head(supply).await)?)
    }
}

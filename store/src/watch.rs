//! What a running engine asks in order to keep up: when its jobs fall due, and which of its
//! attempts have been cancelled. And what it tells in return: the queues and kinds that it serves.

use std::time::Duration;

use jiff::Timestamp;

use crate::session::Link;
use crate::{Error, JobId, Process, Session};

/// The most jobs that one call to [`Session::promote`] moves.
const BATCH: i64 = 10_000;

/// What a queue has in store, by the database's clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Outlook {
    /// Whether a job is available and due.
    pub due: bool,
    /// Whether a job is due, but needs [`Session::promote`] first.
    pub overdue: bool,
    /// How long until the next job of any kind falls due, rounded up.
    pub next: Option<Duration>,
}

impl Session<'_> {
    /// Looks at a queue for jobs of these kinds. It writes nothing.
    pub async fn outlook(&mut self, queue: &str, kinds: &[String]) -> Result<Outlook, Error> {
        let (due, overdue, millis) =
            on_database!(&mut self.link, Link(link) => link.outlook(queue, kinds).await)?;
        let next = millis.map(|millis| Duration::from_millis(millis.max(0.0).ceil() as u64));
        Ok(Outlook { due, overdue, next })
    }

    /// Makes a queue's scheduled and retryable jobs of these kinds available if their time has
    /// come, and returns how many it moved. A unique job that has let go of its key could collide,
    /// and is left to the scheduler.
    pub async fn promote(&mut self, queue: &str, kinds: &[String]) -> Result<u64, Error> {
        Ok(on_database!(&mut self.link, Link(link) => link.promote(queue, kinds, BATCH).await)?)
    }

    /// The running jobs of `process` that somebody has cancelled, each with its `attempted_at`.
    pub async fn cancelled_attempts(
        &mut self,
        process: &Process,
    ) -> Result<Vec<(JobId, Option<Timestamp>)>, Error> {
        Ok(on_database!(&mut self.link, Link(link) => link.cancelled_attempts(process).await)?)
    }

    /// Records that `process` serves these kinds on these queues, and no others.
    pub async fn advertise(
        &mut self,
        process: &Process,
        queues: &[String],
        kinds: &[String],
    ) -> Result<(), Error> {
        Ok(
            on_database!(&mut self.link, Link(link) => link.advertise(process, queues, kinds).await)?,
        )
    }

    /// Creates the rows of these queues, or marks them as still in use.
    pub async fn touch_queues(&mut self, queues: &[String]) -> Result<(), Error> {
        // One at a time, so that this holds no lock while it waits for another.
        let sql = "INSERT INTO {schema}.river_queue (name, created_at, updated_at)
                   VALUES ($1, {now}, {now})
                   ON CONFLICT (name) DO UPDATE SET updated_at = excluded.updated_at";
        for queue in queues {
            self.query(sql).bind(queue).execute().await?;
        }
        Ok(())
    }
}

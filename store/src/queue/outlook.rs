//! What a running engine asks in order to keep up: when a queue's jobs fall due.

use std::time::Duration;

use super::Queues;
#[cfg(feature = "postgres")]
use super::postgres;
#[cfg(feature = "sqlite")]
use super::sqlite;
use crate::Error;

/// The most jobs that one call to [`promote`](crate::Queues::promote) moves.
const BATCH: i64 = 10_000;

/// What a queue has in store, by the database's clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Outlook {
    /// Whether a job is available and due.
    pub due: bool,
    /// Whether a job is due, but needs [`promote`](crate::Queues::promote) first.
    pub overdue: bool,
    /// How long until the next job of any kind falls due, rounded up.
    pub next: Option<Duration>,
}

impl Queues<'_, '_> {
    /// Looks at a queue for jobs of these kinds. It writes nothing.
    pub async fn outlook(self, queue: &str, kinds: &[String]) -> Result<Outlook, Error> {
        let (due, overdue, millis) = by_database!(self.session, outlook(queue, kinds))?;
        let next = millis.map(|millis| Duration::from_millis(millis.max(0.0).ceil() as u64));
        Ok(Outlook { due, overdue, next })
    }

    /// Makes a queue's scheduled and retryable jobs of these kinds available if their time has
    /// come, and returns how many it moved. A unique job that has let go of its key could collide,
    /// and is left to the scheduler.
    pub async fn promote(self, queue: &str, kinds: &[String]) -> Result<u64, Error> {
        by_database!(self.session, promote(queue, kinds, BATCH))
    }
}

//! What an operator wants to know: processes, queues, throughput, and what is wrong.
//!
//! These calls only read, so a role that may only `SELECT` can make them. Each follows an index and
//! stops at a cap, so it takes no longer among millions of jobs. After 10 s it fails with
//! [`DatabaseError::TimedOut`](crate::DatabaseError::TimedOut). Dropping one is harmless.
//!
//! ```
//! use braidway::{Engine, JobState};
//!
//! async fn print_backlogs(engine: &Engine) -> Result<(), braidway::Error> {
//!     for queue in engine.queue_stats().await? {
//!         let count = queue.count(JobState::Available);
//!         println!("{}: {}{}", queue.name, count.jobs, if count.capped { "+" } else { "" });
//!     }
//!     Ok(())
//! }
//! ```
//!
//! [`JobLog::read`](crate::extension::JobLog::read) gives a job's logs, and
//! [`Filter::timeout`](crate::job::Filter::timeout) bounds a search.

mod diagnosis;
mod finding;
mod snapshots;

use std::time::Duration;

#[doc(inline)]
pub use braidway_store::{Bucket, Count, Leader, Liveness, ProcessInfo, QueueStats, Throughput};

use self::diagnosis::Facts;
pub use self::finding::{Check, Finding, Severity};
use crate::bounds::within;
use crate::{Engine, Error};

/// How long [`Engine::diagnose`] lets a due job wait, an attempt run or a snapshot stay open.
pub const PATIENCE: Duration = Duration::from_secs(10 * 60);

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_BUCKETS: u32 = 1000;
const YEAR: Duration = Duration::from_secs(365 * 24 * 60 * 60);

/// # Inspecting
impl Engine {
    /// The started engines and the running pipelines of every process, oldest first. River's
    /// clients do not register, and are not among them.
    pub async fn processes(&self) -> Result<Vec<ProcessInfo>, Error> {
        let (store, locks) = (self.store(), &self.store().locks());
        let read = store.read_within(TIMEOUT, |session| {
            Box::pin(session.inspection().process_infos(locks))
        });
        Ok(read.await?)
    }

    /// The leader, if there is one.
    pub async fn leader(&self) -> Result<Option<Leader>, Error> {
        let store = self.store();
        let read = store.read_within(TIMEOUT, |session| Box::pin(session.inspection().leader()));
        Ok(read.await?)
    }

    /// The first 1,000 queues, by name, that an engine has worked or that have unfinished jobs.
    ///
    /// A [`Count`] is exact up to 100,000. If more than ten counts are large the cap is lower, so
    /// that together they pass about a million jobs. [`Self::count_jobs`] has no cap.
    pub async fn queue_stats(&self) -> Result<Vec<QueueStats>, Error> {
        let store = self.store();
        let read = store.read_within(TIMEOUT, |session| {
            Box::pin(session.inspection().queue_stats())
        });
        Ok(read.await?)
    }

    /// The jobs that were completed and discarded in the last `window`, of 1 s to a year, in 1 to
    /// 1,000 `buckets`. Jobs that have been deleted are not counted.
    ///
    /// The window is halved until it holds at most 100,000 of each, so that the counts are exact.
    /// Label a chart from the result's `start` and `bucket`.
    pub async fn throughput(&self, window: Duration, buckets: u32) -> Result<Throughput, Error> {
        within("window", window, Duration::from_secs(1)..=YEAR)?;
        if !(1..=MAX_BUCKETS).contains(&buckets) {
            let what = format!("the number of buckets, {buckets},");
            return Err(Error::invalid(what, "must be from 1 to 1,000"));
        }
        let (store, width) = (self.store(), (window / buckets).as_millis() as i64);
        let read = store.read_within(TIMEOUT, |session| {
            Box::pin(session.inspection().throughput(width, buckets))
        });
        Ok(read.await?)
    }

    /// Makes every [`Check`], in order. Each gives one finding if all is well, and otherwise its ten
    /// worst and the number of the rest. A database that is idle and empty has nothing amiss.
    pub async fn diagnose(&self) -> Result<Vec<Finding>, Error> {
        self.diagnose_with(PATIENCE).await
    }

    /// Like [`Self::diagnose`], with up to a year in place of [`PATIENCE`].
    pub async fn diagnose_with(&self, patience: Duration) -> Result<Vec<Finding>, Error> {
        within("patience", patience, Duration::ZERO..=YEAR)?;
        let store = self.store();
        let read = store.read_within(TIMEOUT, |session| {
            Box::pin(Facts::read(session, store, patience))
        });
        Ok(read.await?.findings())
    }
}

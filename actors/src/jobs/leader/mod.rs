//! Electing one leader among the clients of a database, and the upkeep that it does for them all.
//!
//! It all runs on the liveness thread, where job traffic cannot starve it. The election has a
//! connection and an admission runtime of its own, apart from the heartbeat's and the upkeep's.
//! Whatever may call the application's code runs on the application's runtime.

mod cleaner;
mod election;
mod reindexer;
mod rescuer;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, join_all};
use jiff::Timestamp;
use tokio::runtime::Handle;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

pub use self::cleaner::Cleaning;
pub(crate) use self::election::Election;
use super::database::DEADLINE;
use super::error::contain;
use super::gate::Gate;
use crate::{Error, Handler};

/// The longest that a service waits before its first round, so that they do not all start at once.
const STAGGER: Duration = Duration::from_secs(1);

/// Between two batches, so that others get a turn at the database.
const BREATHER: Duration = Duration::from_millis(50);

/// How long the end of a term waits for the application's runtime.
const HANDOVER: Duration = Duration::from_secs(5);

/// How an execution stands for leader, and what it does when it leads.
#[derive(Clone)]
pub struct Candidacy {
    /// How often to bid, or to renew. A term that is not renewed ends 10 s later than that.
    pub elect_interval: Duration,
    /// How often to look for stuck jobs of other clients.
    pub rescue_interval: Duration,
    /// After how long such a job is stuck.
    pub rescue_age: Duration,
    /// What to delete, and when.
    pub cleanings: Vec<Cleaning>,
    /// The indexes to rebuild.
    pub indexes: Vec<String>,
    /// How long rebuilding one may take.
    pub reindex_timeout: Duration,
    /// The application's part.
    pub duties: Arc<dyn Duties>,
}

impl fmt::Debug for Candidacy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Candidacy").finish_non_exhaustive()
    }
}

/// What a leader needs from the application. It is called on the application's runtime.
pub trait Duties: Send + Sync + 'static {
    /// Runs for one term, and returns soon after `ended` fires.
    fn lead(&self, ended: CancellationToken) -> BoxFuture<'_, ()>;

    /// Whether the handler works jobs of this kind, and so knows how long they may take.
    fn knows(&self, kind: &str) -> bool;

    /// The first time after `time` at which to rebuild the indexes.
    fn next_reindex(&self, time: Timestamp) -> Option<Timestamp>;
}

/// What the leader's services work with.
pub(crate) struct Office {
    pub(crate) candidacy: Candidacy,
    pub(crate) gate: Gate,
    pub(crate) handler: Arc<dyn Handler>,
    pub(crate) runtime: Handle,
}

impl Office {
    /// Runs every service until `ended`, and waits for the calls that they have under way.
    async fn serve(&self, ended: &CancellationToken) -> Result<(), Error> {
        let (database, closer) = self.gate.open("upkeep", 1, DEADLINE)?;
        let cleanings = self.candidacy.cleanings.iter();
        let cleaners = join_all(cleanings.map(|cleaning| cleaning.run(&database)));
        let sweeps = async { tokio::join!(cleaners, rescuer::run(self, &database)) };
        let (_, (), led) = tokio::join!(
            ended.run_until_cancelled(sweeps),
            reindexer::run(self, ended),
            self.lead(ended),
        );
        closer.close().await;
        led
    }

    /// Runs the application's part of the term. A panic there ends the term.
    async fn lead(&self, ended: &CancellationToken) -> Result<(), Error> {
        let (duties, token) = (self.candidacy.duties.clone(), ended.clone());
        let task = self.runtime.spawn(contain("leadership", async move {
            let on_panic = token.clone().drop_guard();
            duties.lead(token).await;
            on_panic.disarm();
            Ok(())
        }));
        ended.cancelled().await;
        match timeout(HANDOVER, task).await {
            Ok(Ok(led)) => led,
            // The application's runtime is blocked, or gone.
            Ok(Err(_)) | Err(_) => Ok(()),
        }
    }

    /// Asks the application something. A panic is logged, and gives `None`.
    async fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&dyn Duties) -> T + Send + 'static,
    ) -> Option<T> {
        let duties = self.candidacy.duties.clone();
        let answer = self.runtime.spawn(async move { question(&*duties) }).await;
        let report = |error: &_| tracing::error!(%error, "the leader's callback failed");
        answer.inspect_err(report).ok()
    }
}

/// Does a round soon, and another `interval` after each.
async fn repeat(interval: Duration, mut round: impl AsyncFnMut()) {
    sleep(interval.min(STAGGER).mul_f64(fastrand::f64())).await;
    loop {
        round().await;
        sleep(interval).await;
    }
}

//! Electing one leader among the clients of a database, and the upkeep that it does for them all.
//!
//! It all runs on the liveness thread, where job traffic cannot starve it. The election has a
//! connection and an admission runtime of its own, apart from the heartbeat's and the upkeep's.
//! Whatever may call the application's code runs on the application's runtime.

mod cleaner;
mod election;
mod reindexer;
mod rescuer;
mod term;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use braidway_store::Cleanable;
use futures_util::future::BoxFuture;
use jiff::Timestamp;
use tokio::runtime::Handle;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

pub(super) use self::election::Election;
use super::database::Database;
use crate::{Handler, catch_panic_in};

/// The longest that a service waits before its first round, so that they do not all start at once.
const STAGGER: Duration = Duration::from_secs(1);

/// Between two batches, so that others get a turn at the database.
const BATCH_PAUSE: Duration = Duration::from_millis(50);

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

/// One sort of row to delete.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cleaning {
    /// Which.
    pub litter: Cleanable,
    /// How long each is kept.
    pub retention: Duration,
    /// How often to look.
    pub interval: Duration,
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

/// What the election and the leader's services work with.
pub(super) struct Candidate {
    pub(super) candidacy: Candidacy,
    pub(super) engine_id: String,
    /// Only for making siblings.
    pub(super) database: Database,
    pub(super) handler: Arc<dyn Handler>,
    pub(super) runtime: Handle,
}

impl Candidate {
    /// Asks the application something. A panic is logged, and gives `None`.
    async fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&dyn Duties) -> T + Send + 'static,
    ) -> Option<T> {
        let duties = self.candidacy.duties.clone();
        let asking = async move { catch_panic_in(|| question(&*duties)) };
        let error = match self.runtime.spawn(asking).await {
            Ok(Ok(answer)) => return Some(answer),
            Ok(Err(panic)) => panic.to_string(),
            Err(gone) => gone.to_string(),
        };
        tracing::error!(%error, "the leader's callback failed");
        None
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

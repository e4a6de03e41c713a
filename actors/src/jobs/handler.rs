//! The application's work, as an execution sees it: in rows, and without users' types.

use std::error::Error as StdError;
use std::sync::Arc;
use std::time::Duration;

use braidway_store::{JobRow, Taken, Transaction};
use futures_util::future::BoxFuture;

use crate::{Cancellation, Intake, Report};

/// The work that an [`Execution`](crate::Execution) does for each job it claims.
///
/// It runs on the application's runtime. A panic in [`Self::work`] fails that attempt alone.
pub trait Handler: Send + Sync + 'static {
    /// Makes one attempt at `job`. It must end soon after `cancel` asks it to, so code that may not
    /// belongs inside [`Cancellation::enforce`].
    fn work(&self, job: Arc<JobRow>, cancel: Cancellation) -> BoxFuture<'_, Report>;

    /// How long [`Self::work`] lets an attempt at `job` run, if there is a limit.
    fn timeout(&self, job: &JobRow) -> Option<Duration>;

    /// When to try `job` again after a failure that no handler saw, such as a rescue. `None` leaves
    /// it to the default.
    fn retry_delay(&self, _job: &JobRow, _error: &str) -> Option<Duration> {
        None
    }

    /// Called once, before the first attempt.
    fn attach(&self, _intake: Intake) {}

    /// The work of the [transactional](crate::QueueSettings::transactional) kinds.
    fn batch_handlers(&self) -> Vec<Arc<dyn BatchHandler>> {
        Vec::new()
    }
}

/// Why a batch did not commit.
pub type BatchError = Box<dyn StdError + Send + Sync>;

/// The work of one transactional kind.
pub trait BatchHandler: Send + Sync + 'static {
    /// How its batches are made.
    fn settings(&self) -> &BatchSettings;

    /// Does the jobs' writes. It must not panic. It may be called again with any part of them.
    fn work<'a>(
        &'a self,
        jobs: &'a [Taken],
        tx: &'a mut Transaction,
    ) -> BoxFuture<'a, Result<(), BatchError>>;

    /// What it means for `job` that it has failed by itself. No transaction is open.
    fn review(&self, job: Arc<JobRow>, error: BatchError) -> BoxFuture<'_, Report>;
}

/// How the batches of one transactional kind are made.
#[derive(Clone, Debug)]
pub struct BatchSettings {
    /// The kind, and then its aliases.
    pub kinds: Vec<String>,
    /// The most jobs in one.
    pub size: usize,
    /// How many may be open at once, over all queues.
    pub concurrency: usize,
    /// How long the work and the commit of one may take.
    pub timeout: Duration,
    /// Whether completed jobs are deleted, whatever their queue does.
    pub delete_completed: bool,
}

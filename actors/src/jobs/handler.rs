use std::sync::Arc;
use std::time::Duration;

use braidway_store::JobRow;
use futures_util::future::BoxFuture;

use crate::{BatchHandler, Cancellation, Intake, Report};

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

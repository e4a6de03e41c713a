use std::sync::Arc;
use std::time::Duration;

use braidway_store::JobRow;
use futures_util::future::BoxFuture;
use tokio_util::sync::CancellationToken;

use crate::Outcome;

/// The work that an [`Execution`](crate::Execution) does for each job it claims.
///
/// Both methods run on the application's runtime. A panic in either fails that attempt alone.
pub trait Handler: Send + Sync + 'static {
    /// Makes one attempt at `job`. `cancel` asks it to end early.
    fn work(&self, job: Arc<JobRow>, cancel: CancellationToken) -> BoxFuture<'_, Outcome>;

    /// After how long an attempt at `job` is asked to end. If it has not ended 10 s after that, or
    /// after any other request to end, it is dropped and fails.
    fn timeout(&self, job: &JobRow) -> Option<Duration>;
}

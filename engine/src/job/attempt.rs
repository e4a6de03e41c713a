//! What a worker is given, and how it fails.

use std::sync::Arc;
use std::time::Duration;

use braidway_actors::Outcome;
use braidway_store::explain;
use tokio_util::sync::CancellationToken;

use crate::{BoxError, Engine, JobRow};

/// One attempt at a job.
#[derive(Debug)]
pub struct Job<A> {
    /// The job's arguments.
    pub args: A,
    pub(super) row: Arc<JobRow>,
    pub(super) engine: Engine,
    pub(super) cancel: CancellationToken,
}

impl<A> Job<A> {
    /// The job's row, as it was claimed.
    pub fn row(&self) -> &JobRow {
        &self.row
    }

    /// The engine that runs it.
    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    /// Waits until the attempt is asked to end, by its timeout or by
    /// [`stop_and_cancel`](crate::Running::stop_and_cancel).
    ///
    /// Return the error that this gives: after a timeout the attempt fails, and after a stop it
    /// does not count.
    pub fn cancelled(&self) -> impl Future<Output = JobError> + Send + use<A> {
        let cancelled = self.cancel.clone().cancelled_owned();
        async {
            cancelled.await;
            JobError(Outcome::Interrupted)
        }
    }
}

/// Why an attempt failed. `?` makes one from any error.
///
/// By default the job runs again after n⁴ seconds, give or take a tenth, at its nth failure.
#[derive(Debug)]
pub struct JobError(pub(super) Outcome);

impl JobError {
    /// Fails the attempt, and tries again after `delay` if the job has attempts left.
    pub fn retry_after(delay: Duration, error: impl Into<BoxError>) -> Self {
        Self(Outcome::Failure {
            error: explain(&*error.into()),
            retry_after: Some(delay),
        })
    }

    /// Gives the job up, whatever attempts it has left.
    pub fn discard(error: impl Into<BoxError>) -> Self {
        let error = explain(&*error.into());
        Self(Outcome::Discard { error })
    }
}

impl<E: Into<BoxError>> From<E> for JobError {
    fn from(error: E) -> Self {
        Self(Outcome::failure(explain(&*error.into())))
    }
}

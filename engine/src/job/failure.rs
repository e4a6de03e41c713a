//! From the end of an attempt to its report: the error handler and the retry policy.

use std::mem::take;
use std::time::Duration;

use braidway_actors::{Outcome, Reason, Report, catch_panic_in};
use futures_util::FutureExt;

use super::{Attempt, JobErrorKind, Workers};
use crate::hook::{Hook, contain};
use crate::{Builder, Engine, JobError, JobRow, JobState};

#[derive(Default)]
struct FailureHooks {
    error_handler: Option<Hook<(Attempt, JobError), Verdict>>,
    retry_policy: Option<RetryPolicy>,
}

type RetryPolicy = Box<dyn Fn(&JobRow, &JobError) -> Option<Duration> + Send + Sync>;

/// What the [error handler](Builder::error_handler) makes of a failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The failure takes its course.
    Keep,
    /// The error is recorded, and the job is cancelled.
    Cancel,
}

impl Builder {
    /// Sets what is told of each error and panic, after all middleware and before it is stored. It
    /// is not told of snoozes, cancels or interruptions.
    ///
    /// If it panics or takes over 30 s, that is logged, and the failure takes its course.
    pub fn error_handler<F, Fut>(mut self, handler: F) -> Self
    where
        F: Fn(Attempt, JobError) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Verdict> + Send + 'static,
    {
        let handler = move |(attempt, error)| handler(attempt, error).boxed();
        self.part::<FailureHooks>().error_handler = Some(Box::new(handler));
        self
    }

    /// Sets how long a failed job waits. The policy is given the row as it was claimed, whose
    /// errors do not yet include this one.
    ///
    /// It runs only when there will be a retry, and neither [`JobError::retry_after`] nor
    /// [`Worker::retry_delay`](crate::Worker::retry_delay) has chosen a delay. `None`, a panic or a
    /// delay over 292 years gives the default: n⁴ seconds, give or take a tenth, at the nth failure.
    pub fn retry_policy(
        mut self,
        policy: impl Fn(&JobRow, &JobError) -> Option<Duration> + Send + Sync + 'static,
    ) -> Self {
        self.part::<FailureHooks>().retry_policy = Some(Box::new(policy));
        self
    }
}

impl Engine {
    /// The worker's choice, or else the policy's.
    pub(crate) fn retry_delay(&self, job: &JobRow, error: &JobError) -> Option<Duration> {
        let choose = || {
            let worker = self.part::<Workers>().of(job);
            let own = worker.and_then(|worker| worker.retry_delay(job, error));
            own.or_else(|| self.part::<FailureHooks>().retry_policy.as_ref()?(job, error))
        };
        catch_panic_in(choose).unwrap_or_else(|panic| {
            let panic = panic.message();
            tracing::error!(job = %job.id, %panic, "the retry policy panicked; using the default");
            None
        })
    }
}

impl Attempt {
    pub(crate) async fn report(&self, result: Result<(), JobError>) -> Report {
        let (outcome, trace) = match &result {
            Ok(()) => {
                self.clear_progress();
                (Outcome::Success, None)
            }
            // Boxed, so that the future of an attempt that succeeds stays small.
            Err(error) => (Box::pin(self.review(error)).await, error.trace()),
        };
        let mut state = self.state();
        Report {
            outcome,
            trace: trace.unwrap_or_default().to_owned(),
            metadata: take(&mut state.staged.keys),
            after_completion: true,
            delete_completed: state.delete_completed,
        }
    }

    async fn review(&self, error: &JobError) -> Outcome {
        self.save_progress().await;
        let mut outcome = error.outcome();
        if self.cancellation().reason() == Some(Reason::Remote) {
            return outcome;
        }
        let (engine, job) = (self.engine(), self.row());
        if let Some(handler) = &engine.part::<FailureHooks>().error_handler
            && let JobErrorKind::Failure | JobErrorKind::Panic | JobErrorKind::Discard =
                error.kind()
        {
            let handle = async { handler((self.clone(), error.clone())).await };
            if contain("the error handler", handle).await == Some(Verdict::Cancel) {
                let error = error.to_string();
                return Outcome::Cancel { error };
            }
        }
        if let Outcome::Failure { retry_after, .. } = &mut outcome
            && retry_after.is_none()
            && !job.is_last_attempt()
            && !self.has_completed().await
        {
            *retry_after = engine.retry_delay(job, error);
        }
        outcome
    }

    async fn has_completed(&self) -> bool {
        let completing = self.state().completing;
        completing && (self.stored_row().await).is_some_and(|row| row.state == JobState::Completed)
    }
}

//! One kind of job, with a worker on each side.

use std::time::Duration;

use braidway::JobError;
use riverqueue::{BoxError, WorkCancelled, WorkContext, WorkOutcome};
use serde::{Deserialize, Serialize};

/// Its characters are those that encoders of JSON disagree on.
pub(crate) const AWKWARD: &str = "<é & \"\\\u{2028}\u{1}\n😀>";

#[derive(Clone, Debug, Deserialize, Serialize, riverqueue::JobArgs)]
#[river(kind = "task")]
pub(crate) struct Task {
    pub(crate) action: Action,
    pub(crate) text: String,
}

impl braidway::JobArgs for Task {
    const KIND: &'static str = "task";
}

/// A task that succeeds has its text as its output.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub(crate) enum Action {
    Succeed,
    /// Fails the first attempt, in the second of two resumable steps.
    FailOnce,
    /// Snoozes for a day.
    Snooze,
    /// Runs until it is cancelled.
    Wait,
}

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// What the two steps of [`Action::FailOnce`] return.
fn step(number: u8, first_attempt: bool) -> Result<(), BoxError> {
    match (number, first_attempt) {
        (1, false) => Err("a finished step ran again".into()),
        (2, true) => Err(AWKWARD.into()),
        _ => Ok(()),
    }
}

pub(crate) async fn our_worker(job: braidway::Job<Task>) -> Result<(), JobError> {
    match job.args.action {
        Action::Succeed => {}
        Action::FailOnce => {
            for (name, number) in [("one", 1), ("two", 2)] {
                let result = step(number, job.row().attempt == 1);
                job.resumable_step(name, async || Ok(result?)).await?;
            }
        }
        Action::Snooze => return Err(JobError::snooze(DAY)),
        Action::Wait => return Err(job.cancelled().await),
    }
    Ok(job.set_output(&job.args.text)?)
}

pub(crate) async fn rivers_worker(
    context: WorkContext,
    job: riverqueue::Job<Task>,
) -> Result<WorkOutcome, BoxError> {
    match job.args.action {
        Action::Succeed => {}
        Action::FailOnce => {
            for (name, number) in [("one", 1), ("two", 2)] {
                let result = step(number, job.row.attempt == 1);
                context.resumable_step(name, async || result).await?;
            }
        }
        Action::Snooze => return Ok(WorkOutcome::Snooze(DAY)),
        Action::Wait => {
            context.cancellation_token().cancelled().await;
            return Err(WorkCancelled.into());
        }
    }
    context.record_output(&job.args.text)?;
    Ok(WorkOutcome::Complete)
}

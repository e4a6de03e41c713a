//! The ways in which an attempt can end, other than success.
//!
//! A step's error can end an attempt, and keeps the `JobError` that its effect returned. So it lives
//! here too, and `replay` exports it.

mod convert;
pub(crate) mod step;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use braidway_actors::{Outcome, Reason};
use braidway_store::{MAX_DELAY, explain};

use crate::BoxError;

type Cause = dyn std::error::Error + Send + Sync;

#[derive(Debug, thiserror::Error)]
#[error("job cancelled remotely")]
struct CancelledRemotely;

/// Why an attempt did not succeed. `?` makes one from any error.
///
/// By default the job then runs again after n⁴ seconds, give or take a tenth, at its nth failure.
/// The message is stored with the job, cut to 16 KiB and with each NUL written as `\0`.
///
/// An [overload](crate::admission::Error::is_overload), or an error caused by one, says nothing
/// about the job. `?` makes it a [snooze](Self::snooze) of a second, which costs no attempt.
#[derive(Clone, Debug)]
pub struct JobError {
    kind: JobErrorKind,
    cause: Arc<Cause>,
    delay: Option<Duration>,
    trace: Option<Arc<str>>,
}

/// What a [`JobError`] does to its job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum JobErrorKind {
    /// An error or a timeout. The job runs again if it has attempts left.
    Failure,
    /// A panic, which counts as a failure.
    Panic,
    /// The job is given up.
    Discard,
    /// The job is called off.
    Cancel,
    /// The job runs again later, and the attempt does not count.
    Snooze,
    /// The engine is stopping, and the attempt does not count.
    Interrupt,
    /// The job cannot go on with this code. It is pending until it is retried, and the attempt
    /// does not count.
    Park,
    /// The job runs again when one of its sleeps or other waits can end, with all its attempts.
    Suspend,
}

impl JobError {
    fn new(kind: JobErrorKind, cause: impl Into<BoxError>) -> Self {
        Self {
            kind,
            cause: cause.into().into(),
            delay: None,
            trace: None,
        }
    }

    /// Gives the job up, whatever attempts it has left.
    pub fn discard(error: impl Into<BoxError>) -> Self {
        Self::new(JobErrorKind::Discard, error)
    }

    /// Calls the job off, and records `reason` among its errors.
    pub fn cancel(reason: impl Into<BoxError>) -> Self {
        Self::new(JobErrorKind::Cancel, reason)
    }

    /// Runs the job again after `delay`, which may be zero. It costs no attempt and records no
    /// error; the metadata's `snoozes` goes up by one.
    ///
    /// A delay over 292 years cannot be stored, and fails the attempt.
    pub fn snooze(delay: Duration) -> Self {
        if delay > MAX_DELAY {
            let problem = format!("cannot snooze for {delay:?}; the limit is 292 years");
            return Self::new(JobErrorKind::Failure, problem);
        }
        Self {
            delay: Some(delay),
            ..Self::new(JobErrorKind::Snooze, format!("snoozed for {delay:?}"))
        }
    }

    /// Leaves the job pending until it is retried, with `reason` among its errors.
    pub(crate) fn park(reason: impl Into<BoxError>) -> Self {
        Self::new(JobErrorKind::Park, reason)
    }

    pub(crate) fn suspend() -> Self {
        let message = "the job is suspended until its wait ends; return this error as it is";
        Self::new(JobErrorKind::Suspend, message)
    }

    /// The delay that it asks for.
    pub(crate) fn delay(&self) -> Option<Duration> {
        self.delay
    }

    /// What this does to the job.
    pub fn kind(&self) -> JobErrorKind {
        self.kind
    }

    /// The error that this was made from, which can be downcast.
    pub fn cause(&self) -> &(dyn std::error::Error + Send + Sync + 'static) {
        &*self.cause
    }

    /// The location and stack of a panic, if the application's panic hook called
    /// [`record_panic`](crate::record_panic) for it. Braidway installs no hook.
    pub fn trace(&self) -> Option<&str> {
        self.trace.as_deref()
    }

    pub(super) fn panic(message: &str, trace: Option<String>) -> Self {
        Self {
            trace: trace.map(Into::into),
            ..Self::new(JobErrorKind::Panic, format!("panicked: {message}"))
        }
    }

    /// What an attempt returns when it does as it was asked.
    pub(crate) fn ended(reason: Reason) -> Self {
        match reason {
            Reason::Timeout(limit) => {
                Self::new(JobErrorKind::Failure, format!("timed out after {limit:?}"))
            }
            Reason::Remote => Self::cancel(CancelledRemotely),
            Reason::Shutdown => Self::new(JobErrorKind::Interrupt, "the engine is stopping"),
        }
    }

    /// Whether it only reports what has happened to one attempt: a suspension, a parking or a cancel.
    pub(crate) fn is_personal(&self) -> bool {
        matches!(self.kind, JobErrorKind::Suspend | JobErrorKind::Park)
            || self.kind == JobErrorKind::Cancel && self.cause.is::<CancelledRemotely>()
    }

    /// What this means for the job, before the error handler and the retry policy have their say.
    pub(super) fn outcome(&self) -> Outcome {
        let error = self.to_string();
        match self.kind {
            JobErrorKind::Failure | JobErrorKind::Panic => Outcome::Failure {
                error,
                retry_after: self.delay,
            },
            JobErrorKind::Discard => Outcome::Discard { error },
            JobErrorKind::Cancel => Outcome::Cancel {
                error: format!("JobCancelError: {error}"),
            },
            JobErrorKind::Snooze => Outcome::Snooze(self.delay.unwrap_or_default()),
            JobErrorKind::Interrupt => Outcome::Interrupted,
            JobErrorKind::Suspend => Outcome::Suspend,
            JobErrorKind::Park => Outcome::Park { error },
        }
    }
}

impl fmt::Display for JobError {
    /// The message and its causes, on one line.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&explain(&*self.cause))
    }
}

//! What any error means to a job, and to a step. Each finds the other among an error's causes.

use std::time::Duration;

use braidway_store::explain;

use super::step::{Cause, Error};
use super::{JobError, JobErrorKind};
use crate::{BoxError, DatabaseError};

/// How long a job waits after an admission runtime had no room for its call.
const OVERLOAD_SNOOZE: Duration = Duration::from_secs(1);

impl JobError {
    /// A failure, unless a step's error is among its causes. That one keeps its meaning.
    fn failure(error: impl Into<BoxError>) -> Self {
        let mut error = Self::new(JobErrorKind::Failure, error);
        let Some(step) = Error::find(&*error.cause) else {
            return error;
        };
        let permanent = step.is_permanent();
        if let Some(origin) = step.origin().cloned() {
            let cause = error.cause;
            error = Self { cause, ..origin };
        }
        if permanent && matches!(error.kind, JobErrorKind::Failure | JobErrorKind::Panic) {
            error.kind = JobErrorKind::Discard;
        }
        error
    }

    /// Fails the attempt, and tries again after `delay` if the job has attempts left. A delay over
    /// 292 years gives way to the default.
    pub fn retry_after(delay: Duration, error: impl Into<BoxError>) -> Self {
        Self {
            delay: Some(delay),
            ..Self::failure(error)
        }
    }
}

impl<E: Into<BoxError>> From<E> for JobError {
    fn from(error: E) -> Self {
        let mut error = Self::failure(error);
        let unchosen = error.kind == JobErrorKind::Failure && error.delay.is_none();
        if unchosen && DatabaseError::is_overload(&*error.cause) {
            (error.kind, error.delay) = (JobErrorKind::Snooze, Some(OVERLOAD_SNOOZE));
        }
        error
    }
}

impl Error {
    /// A failure of the store, unless the store refused with an error of ours.
    pub(crate) fn store(cause: impl Into<BoxError>) -> Self {
        match cause.into().downcast::<Self>() {
            Ok(own) if own.is_never_recorded() => *own,
            Ok(other) => Self::new(Self::STORE, format!("the store failed: {other}")),
            Err(cause) => {
                let message = format!("the store failed: {}", explain(&*cause));
                Self::new(Self::STORE, message).acting_as(cause.into())
            }
        }
    }

    /// What the application's code meant by an error of type `E`.
    pub(crate) fn returned<E: Into<JobError>>(error: E) -> Self {
        let origin = error.into();
        let mut error = match Self::find(origin.cause()) {
            Some(inner) if origin.cause().is::<Self>() => inner.clone(),
            Some(inner) => {
                let mut wrapped = inner.clone();
                wrapped.0.message = origin.to_string();
                wrapped
            }
            None => {
                let mut error = Self::new(Self::FAILED, origin.to_string());
                error.0.cause = Some(Cause {
                    type_name: std::any::type_name::<E>().to_owned(),
                    message: origin.to_string(),
                });
                error
            }
        };
        error.0.permanent = origin.kind() == JobErrorKind::Discard;
        match origin.kind() {
            _ if error.is_never_recorded() => {}
            JobErrorKind::Failure | JobErrorKind::Discard => {}
            JobErrorKind::Panic => error.0.code = Self::EXCEPTION.to_owned(),
            _ => error.0.code = Self::CANCELED.to_owned(),
        }
        error.acting_as(origin)
    }
}

//! A step's options, and what its effect is told.

use tokio_util::sync::CancellationToken;

use super::{Decision, Retry};
use crate::job::AnyJob;

/// A step's id and options. Where one is asked for, a string will do.
#[derive(Clone, Debug)]
pub struct Step {
    pub(super) id: String,
    pub(super) tag: Option<String>,
    /// The kind of wait that it is, if it is one.
    pub(super) wait: Option<&'static str>,
    pub(super) failures: Option<Failures>,
    pub(super) retry: Option<Retry>,
    pub(super) compensation: Option<Box<AnyJob>>,
    /// Whether its effect is rolled back if it fails.
    pub(super) transactional: bool,
    /// That of the gate in which it runs.
    pub(super) decision: Option<Decision>,
}

/// Which of an effect's failures are recorded, and so are final. A cancellation never is, nor an
/// error of the store, a gate or a record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Failures {
    /// Those from [`Error::permanent`](super::Error::permanent) and
    /// [`JobError::discard`](crate::JobError::discard), the last that a [`Retry`] allows, and any
    /// after which the code begins another step or a wait.
    #[default]
    Permanent,
    /// Panics and transient errors too.
    All,
    /// None.
    None,
}

impl Step {
    /// A step with this id, which is trimmed, and must then be 1 to 1,024 bytes.
    pub fn new(id: impl AsRef<str>) -> Self {
        Self {
            id: id.as_ref().trim().to_owned(),
            tag: None,
            wait: None,
            failures: None,
            retry: None,
            compensation: None,
            transactional: false,
            decision: None,
        }
    }

    /// A job's wait of this kind. It shares no record with an effect, or a wait of another kind.
    pub(super) fn wait(id: &str, kind: &'static str) -> Self {
        Self {
            wait: Some(kind),
            ..Self::new(id)
        }
    }

    /// That of the gate in which it runs, or 0.
    pub(super) fn version(&self) -> i32 {
        self.decision.as_ref().map_or(0, |gate| gate.version)
    }

    /// Names the type of its value. A record with another tag is refused, even if it would decode.
    #[must_use]
    pub fn tag(mut self, tag: impl Into<String>) -> Self {
        self.tag = Some(tag.into());
        self
    }

    /// Sets which failures are recorded.
    #[must_use]
    pub fn failures(mut self, failures: Failures) -> Self {
        self.failures = Some(failures);
        self
    }

    /// Gives a job's step retries of its own, which cost the job no attempt. The job is suspended
    /// for each pause, so the worker must return the step's error with `?` as it would a wait's, or
    /// go on to a step, which then gives that error. The last failure is recorded, as is a
    /// permanent one at once.
    #[must_use]
    pub fn retry(mut self, retry: Retry) -> Self {
        self.retry = Some(retry);
        self
    }

    /// Names the job that undoes a job's step. If the step's job is cancelled or discarded, its
    /// compensations are inserted one at a time, in the reverse of the order in which their steps
    /// began. Each keeps its options, but is due at once.
    ///
    /// It is stored before the effect begins, since an effect that fails or is killed may still have
    /// happened. So it must do no harm if there is nothing to undo. That of a
    /// [transactional step](crate::job::Attempt::transactional_step) is stored exactly if the step
    /// commits. One that the step lacked when it ran is stored when it is replayed, and takes its
    /// step's position in the order.
    #[must_use]
    pub fn compensate(mut self, job: impl Into<AnyJob>) -> Self {
        self.compensation = Some(Box::new(job.into()));
        self
    }
}

impl<S: AsRef<str>> From<S> for Step {
    fn from(id: S) -> Self {
        Self::new(id)
    }
}

/// What an effect is told. Its scope and id are the same in every attempt.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Effect {
    /// The name of its scope.
    pub scope: String,
    /// The id of its step.
    pub id: String,
    /// Fires when it should give up.
    pub token: CancellationToken,
}

impl Effect {
    /// `{scope}/{id}`, which no other step has. A service that is given it can ignore a repeat.
    pub fn idempotency_key(&self) -> String {
        let scope = self.scope.replace('%', "%25").replace('/', "%2F");
        format!("{scope}/{}", self.id)
    }
}

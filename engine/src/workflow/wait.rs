//! What sleeps, signals and children have in common: a step that may not be able to end yet.
//!
//! Each time the worker comes to one, a transaction that holds the job looks at what it waits for.
//! If that has happened, the same transaction records the outcome. If not, the job is suspended.

use std::fmt::Display;

use braidway_store::{MAX_DELAY, NewWait, Session, Standing, Wait};
use futures_util::future::BoxFuture;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::JobStore;
use crate::job::Attempt;
use crate::replay::{Capture, Error, Step};
use crate::{Engine, JobError, JobId, Operation};

/// A value that is recorded as it came, and given its type afterwards.
pub(super) type Json = Box<RawValue>;

/// Gives a wait's outcome, or `None` if it has none yet.
type Look<'s, T> = BoxFuture<'s, Result<Option<T>, JobError>>;

impl Attempt {
    /// Gives the recorded outcome of `wait`, or records the one that `look` finds, or suspends.
    pub(super) async fn wait<'a, T: Serialize + DeserializeOwned>(
        &'a self,
        mut wait: NewWait<'a>,
        look: impl for<'s> FnOnce(&'s mut Session<'a>, Standing) -> Look<'s, T>,
    ) -> Result<T, JobError> {
        let (scope, store) = self.scope_and_store();
        wait.step = wait.step.trim();
        let step = Step::wait(wait.step, wait.kind);
        let mut open = false;
        let work = async {
            let perform = |capture| async {
                let outcome = Box::pin(reach(capture, &store, self.row().id, wait, look)).await?;
                open = outcome.is_none();
                outcome.ok_or_else(|| Error::returned(JobError::suspend()))
            };
            let outcome = scope.capture(step, perform).await;
            if open {
                // Outside the step, so that a second caller of it can have its turn.
                return Err(scope.suspend().await);
            }
            outcome
        };
        Ok(scope.track(work).await?)
    }

    /// Reads `json`, which `step` was given from outside. If it is not a `T`, the job is parked.
    pub(super) fn decode<T: DeserializeOwned>(
        &self,
        step: &str,
        what: impl Display,
        json: &str,
    ) -> Result<T, JobError> {
        serde_json::from_str(json).map_err(|error| {
            let wanted = std::any::type_name::<T>();
            let problem = format!(
                "{what} does not fit `{wanted}`: {error}; put that right, and retry the job"
            );
            let error = Error::new(Error::REPLAY, problem).with("stepId", step);
            self.scope().report(error.parking()).into()
        })
    }
}

async fn reach<'a, T: Serialize + DeserializeOwned>(
    capture: Capture<'_>,
    store: &JobStore,
    job: JobId,
    wait: NewWait<'_>,
    look: impl for<'s> FnOnce(&'s mut Session<'a>, Standing) -> Look<'s, T>,
) -> Result<Option<T>, Error> {
    if wait.limit > MAX_DELAY {
        let problem = format!("cannot wait for {:?}; the limit is 292 years", wait.limit);
        return Err(Error::invalid(problem));
    }
    let writing = store.writing.lock().await;
    let mut session: Session<'a> = store.begin().await.map_err(Error::store)?;
    store.hold(&mut session).await.map_err(Error::store)?;
    let standing = session.reach_wait(job, wait).await.map_err(Error::store)?;
    if standing.is_new
        && store
            .discover(&mut session, capture.id())
            .await
            .map_err(Error::store)?
    {
        return Err(Error::store(
            "an earlier call has ended this wait; call it again for the outcome",
        ));
    }
    if standing.kind != wait.kind {
        let problem = format!(
            "it began as a wait of kind `{}`, and the code asks for kind `{}`; restore the code \
             that began it, and put the change behind a new version",
            standing.kind, wait.kind
        );
        return Err(Error::new(Error::REPLAY, problem).parking());
    }
    let Some(value) = capture.run(true, look(&mut session, standing)).await? else {
        return session.commit().await.map(|()| None).map_err(Error::store);
    };
    let (record, outcome) = capture.prepare(Ok(value))?;
    let ended = session.end_wait(job, wait.step).await;
    ended.map_err(Error::store)?;
    let added = store.commit(session, capture.id(), &record).await;
    drop(writing);
    let added = added.map_err(Error::store)?;
    capture.conclude(added, &record, outcome).await.map(Some)
}

impl Engine {
    /// Reads what a job is waiting for, sorted by step. A finished job waits for nothing.
    pub fn waits(&self, id: JobId) -> Operation<'_, Vec<Wait>> {
        self.read(Ok(id), |session, id| {
            Box::pin(async move {
                let waits = session.waits(id).await?;
                if waits.is_empty() && session.job(id).await?.is_none() {
                    return Err(crate::Error::JobNotFound(id));
                }
                Ok(waits)
            })
        })
    }
}

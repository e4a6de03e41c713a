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
use super::arrivals::{Answer, Arrival};
use crate::job::Attempt;
use crate::replay::{Capture, Error, Scope, Step};
use crate::{Engine, JobError, JobId, Operation};

/// A value that is recorded as it came, and given its type afterwards.
pub(super) type Json = Box<RawValue>;

/// Gives a wait's outcome, or `None` if it has none yet.
type Look<'s, T> = BoxFuture<'s, Result<Option<T>, JobError>>;

/// A wait, and the ways in which it can end.
pub(super) struct Terms<'a, T> {
    pub(super) wait: NewWait<'a>,
    /// The signals that end it, if it is a race.
    pub(super) rivals: &'a [&'a str],
    /// Its outcome when its time is up, if it has a time.
    pub(super) lapse: Option<T>,
}

impl JobStore {
    /// Gives the recorded outcome of a wait, or records the one that `look` finds, or suspends.
    pub(super) async fn wait<'a, T: Serialize + DeserializeOwned>(
        &self,
        scope: &Scope,
        mut terms: Terms<'a, T>,
        look: impl for<'s> FnOnce(&'s mut Session<'a>, Standing) -> Look<'s, T>,
    ) -> Result<T, Error> {
        terms.wait.step = terms.wait.step.trim();
        let step = Step::wait(terms.wait.step, terms.wait.kind);
        let mut open = false;
        let work = async {
            let perform = |capture| async {
                let outcome = Box::pin(reach(capture, self, terms, look)).await?;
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
        scope.track(work).await
    }
}

impl Attempt {
    /// [`JobStore::wait`], in this job's scope.
    pub(super) async fn wait<'a, T: Serialize + DeserializeOwned>(
        &'a self,
        terms: Terms<'a, T>,
        look: impl for<'s> FnOnce(&'s mut Session<'a>, Standing) -> Look<'s, T>,
    ) -> Result<T, JobError> {
        let (scope, store) = self.scope_and_store();
        Ok(store.wait(&scope, terms, look).await?)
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
    Terms {
        wait,
        rivals,
        lapse,
    }: Terms<'_, T>,
    look: impl for<'s> FnOnce(&'s mut Session<'a>, Standing) -> Look<'s, T>,
) -> Result<Option<T>, Error> {
    if wait.limit > MAX_DELAY {
        let problem = format!("cannot wait for {:?}; the limit is 292 years", wait.limit);
        return Err(Error::invalid(problem));
    }
    let mut rows = vec![(wait.step.to_owned(), wait.signal.map(str::to_owned))];
    for name in rivals {
        rows.push((
            format!("{}::signal {name}", wait.step),
            Some((*name).to_owned()),
        ));
    }
    if let Some(lapse) = lapse {
        let lapse = capture
            .run(true, async { Ok::<_, JobError>(lapse) })
            .await?;
        let (lapse, outcome) = capture.prepare(Ok(lapse))?;
        let (kind, limit, rows) = (wait.kind, wait.limit, rows.clone());
        let arrival = Arrival {
            kind,
            limit,
            rows,
            lapse,
        };
        match store.arrive(&arrival).await? {
            Answer::Open(_) => return Ok(None),
            Answer::Lapsed => {
                return capture
                    .conclude(true, &arrival.lapse, outcome)
                    .await
                    .map(Some);
            }
            Answer::Stirred => {}
        }
    }
    let (job, writing) = (store.job, store.writing.lock().await);
    let mut session: Session<'a> = store.begin_held().await.map_err(Error::store)?;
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
    let steps = Vec::from_iter(rows.iter().map(|(step, _)| step.as_str()));
    let ended = session.end_waits(job, &steps).await;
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

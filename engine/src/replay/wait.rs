//! What sleeps, signals and children have in common: a step that may not be able to end yet.
//!
//! Each time the worker comes to one, a transaction that locks the job looks at what it waits for.
//! If that has happened, the same transaction records the outcome. If not, the job is suspended.

use std::time::Duration;

use braidway_store::{MAX_DELAY, NewWait, Session, WaitStatus};
use futures_util::future::BoxFuture;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::capture::Capture;
use super::job::{Answer, Arrival, JobSteps, sleep_wait};
use super::{Error, Scope, Step};
use crate::JobError;

/// Gives a wait's outcome, or `None` if it has none yet.
pub(crate) type Look<'s, T> = BoxFuture<'s, Result<Option<T>, JobError>>;

/// A wait, and the ways in which it can end.
pub(crate) struct Terms<'a, T> {
    pub(crate) wait: NewWait<'a>,
    /// The signals that end it, if it is a race.
    pub(crate) signals: &'a [&'a str],
    /// Its outcome when its time is up, if it has a time.
    pub(crate) lapse: Option<T>,
}

impl JobSteps {
    /// Gives the recorded outcome of a wait, or records the one that `look` finds, or suspends.
    pub(crate) async fn wait<'a, T: Serialize + DeserializeOwned>(
        &self,
        scope: &Scope,
        mut terms: Terms<'a, T>,
        look: impl for<'s> FnOnce(&'s mut Session<'a>, WaitStatus) -> Look<'s, T>,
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

    /// Boxed, so that the future of a step that may be retried stays small.
    pub(crate) fn sleep<'a>(
        &'a self,
        scope: &'a Scope,
        step: &'a str,
        time: Duration,
    ) -> BoxFuture<'a, Result<(), Error>> {
        let terms = Terms {
            wait: sleep_wait(step, time),
            signals: &[],
            lapse: Some(()),
        };
        Box::pin(self.wait(scope, terms, |_, standing| {
            Box::pin(async move { Ok(standing.expired.then_some(())) })
        }))
    }
}

async fn reach<'a, T: Serialize + DeserializeOwned>(
    capture: Capture<'_>,
    steps: &JobSteps,
    Terms {
        wait,
        signals,
        lapse,
    }: Terms<'_, T>,
    look: impl for<'s> FnOnce(&'s mut Session<'a>, WaitStatus) -> Look<'s, T>,
) -> Result<Option<T>, Error> {
    if wait.limit > MAX_DELAY {
        let problem = format!("cannot wait for {:?}; the limit is 292 years", wait.limit);
        return Err(Error::invalid(problem));
    }
    let store = &steps.store;
    let mut rows = vec![(wait.step.to_owned(), wait.signal.map(str::to_owned))];
    for name in signals {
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
        match steps.arrivals.arrive(store, &arrival).await? {
            Answer::Open(_) => return Ok(None),
            Answer::Lapsed => {
                return capture
                    .conclude(true, &arrival.lapse, outcome)
                    .await
                    .map(Some);
            }
            Answer::Unclear => {}
        }
    }
    let (job, writing) = (store.job, store.writing.lock().await);
    let mut session: Session<'a> = store.begin_locked().await.map_err(Error::store)?;
    let standing = session
        .workflows()
        .reach_wait(job, wait)
        .await
        .map_err(Error::store)?;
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
    let ended = session.workflows().end_waits(job, &steps).await;
    ended.map_err(Error::store)?;
    let added = store.commit(session, capture.id(), &record).await;
    drop(writing);
    let added = added.map_err(Error::store)?;
    capture.conclude(added, &record, outcome).await.map(Some)
}

//! Running an effect until its outcome is recorded: by itself, or in the transaction of its record.

use std::time::Duration;

use futures_util::FutureExt;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::capture::Capture;
use super::job::{JobSteps, JobStore};
use super::retry::{failure_id, pause_id};
use super::{Effect, Error, Scope, Step};
use crate::{Connection, JobError};

impl Scope {
    /// Gives the step's recorded outcome, or else runs `effect`, records its outcome and gives that.
    ///
    /// The effect runs at least once: a crash before the record is written makes it run again.
    /// Steps are matched by id, so in a loop the id must include the iteration. The value is always
    /// read back from its JSON, so the first run gets just what a replay will:
    ///
    /// ```compile_fail,E0277
    /// # async fn run(scope: braidway::replay::Scope) {
    /// let now = || async { Ok::<_, std::io::Error>(std::time::Instant::now()) };
    /// let _ = scope.step("an Instant is not Serialize", now).await;
    /// # }
    /// ```
    ///
    /// A failure is recorded if another step then begins on this scope or a clone of it, so code that
    /// has handled it takes the same path next time. Outside a job, that covers only a step with no
    /// other under way beside it; give concurrent ones [`Failures::All`](super::Failures::All).
    ///
    /// # Cancel safety
    ///
    /// Dropped before the effect ends, it records nothing. Dropped later, it may have. If a job's
    /// worker drops it and goes on to another step, it is [abandoned](Error::ABANDONED): it never
    /// runs again, and its replay waits to be dropped likewise.
    pub async fn step<T, E, Fut>(
        &self,
        step: impl Into<Step>,
        effect: impl FnOnce() -> Fut + Send,
    ) -> Result<T, Error>
    where
        T: Serialize + DeserializeOwned + Send,
        E: Into<JobError>,
        Fut: Future<Output = Result<T, E>> + Send,
    {
        self.step_with(step, |_| effect()).await
    }

    /// Like [`Self::step`], for an effect that wants its idempotency key or its token.
    pub async fn step_with<T, E, Fut>(
        &self,
        step: impl Into<Step>,
        effect: impl FnOnce(Effect) -> Fut + Send,
    ) -> Result<T, Error>
    where
        T: Serialize + DeserializeOwned + Send,
        E: Into<JobError>,
        Fut: Future<Output = Result<T, E>> + Send,
    {
        // Its type is erased, or steps three deep would pass the compiler's recursion limit.
        self.capture(step.into(), |mut capture| async move {
            capture.await_retry().await?;
            if let (Some(job), Some(compensation)) = (&self.job, capture.compensation()) {
                job.store
                    .plan_alone(capture.id(), job.store.position_now(), compensation)
                    .await?;
            }
            let outcome = capture.run(false, async { effect(capture.effect()).await });
            capture.keep(outcome.await).await
        })
        .boxed()
        .await
    }
}

impl JobSteps {
    /// Runs a step whose writes commit with its record.
    pub(crate) async fn transactional_step<T: Serialize + DeserializeOwned>(
        &self,
        scope: &Scope,
        mut step: Step,
        effect: impl AsyncFnOnce(Connection<'_>) -> Result<T, JobError>,
    ) -> Result<T, Error> {
        step.transactional = true;
        let perform = |capture| transact(capture, &self.store, effect);
        scope.capture(step, perform).await
    }
}

async fn transact<T: Serialize + DeserializeOwned>(
    mut capture: Capture<'_>,
    store: &JobStore,
    effect: impl AsyncFnOnce(Connection<'_>) -> Result<T, JobError>,
) -> Result<T, Error> {
    capture.await_retry().await?;
    let writing = store.writing.lock().await;
    let mut session = store.begin().await.map_err(Error::store)?;
    let connection = session.connection();
    let outcome = capture.run(true, async { effect(connection).await }).await;
    if outcome.is_err() {
        drop((session, writing));
        return capture.keep(outcome).await;
    }
    let (record, outcome) = capture.prepare(outcome)?;
    if let Some(compensation) = capture.compensation() {
        store
            .plan(
                &mut session,
                capture.id(),
                store.position_now(),
                compensation,
            )
            .await?;
    }
    let added = store.commit(session, capture.id(), &record).await;
    drop(writing);
    (capture.conclude(added.map_err(Error::store)?, &record, outcome)).await
}

impl Capture<'_> {
    /// Counts the step's failures under its own retries, and waits out the pause after the latest.
    async fn await_retry(&mut self) -> Result<(), Error> {
        let (Some(job), Some(_)) = (&self.scope.job, self.step.retry) else {
            return Ok(());
        };
        while job.store.knows(&failure_id(self.id(), self.failures + 1)) {
            self.failures += 1;
        }
        if self.failures > 0 {
            // It began with the failure, and keeps that deadline.
            let pause = pause_id(self.id(), self.failures);
            job.sleep(self.scope, &pause, Duration::ZERO).await?;
        }
        Ok(())
    }
}

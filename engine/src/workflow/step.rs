//! An attempt's steps and gates, and a job's history.

use braidway_store::RecordOwner;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::job::Attempt;
use crate::replay::{Effect, Entry, Gate, Scope, Step};
use crate::{Connection, Engine, Error, JobError, JobId, Operation};

impl Attempt {
    /// Runs `effect` unless an attempt at this job has recorded its outcome, and gives that outcome.
    /// See [`Scope::step`].
    ///
    /// An error that the worker returns does to the job what it would outside a step, so the next
    /// attempt runs the effect again. If the worker goes on to another step or a wait instead, the
    /// failure is recorded first, and the step gives it from then on. So it does after a
    /// [`JobError::discard`], and after the last of [its own retries](Step::retry).
    ///
    /// If a record does not fit the code, the job is parked until it is retried, whatever the worker
    /// returns.
    ///
    /// ```
    /// # use braidway::{Job, JobError};
    /// # struct Order { cents: i64 }
    /// # async fn charge(cents: i64) -> std::io::Result<String> { Ok(String::new()) }
    /// # async fn ship(receipt: &str) -> std::io::Result<()> { Ok(()) }
    /// async fn fulfil(job: Job<Order>) -> Result<(), JobError> {
    ///     let receipt = job.step("charge", || charge(job.args.cents)).await?;
    ///     job.step("ship", || ship(&receipt)).await
    /// }
    /// ```
    pub async fn step<T, E, Fut>(
        &self,
        step: impl Into<Step>,
        effect: impl FnOnce() -> Fut + Send,
    ) -> Result<T, JobError>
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
    ) -> Result<T, JobError>
    where
        T: Serialize + DeserializeOwned + Send,
        E: Into<JobError>,
        Fut: Future<Output = Result<T, E>> + Send,
    {
        Ok(self.scope().step_with(step, effect).await?)
    }

    /// A [step](Self::step) whose writes commit with its record, and so happen exactly once. They are
    /// rolled back if it fails, or if the job has passed to another attempt.
    ///
    /// It may contain no other step, and the job's other steps wait for it to record theirs.
    ///
    /// ```
    /// # use braidway::{Job, JobError};
    /// # struct Order { id: i64 }
    /// async fn reserve(job: Job<Order>) -> Result<(), JobError> {
    ///     job.transactional_step("reserve", async |mut tx| {
    ///         tx.query("UPDATE stock SET held = held + 1").execute().await?;
    ///         Ok(())
    ///     })
    ///     .await
    /// }
    /// ```
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped, the writes and the record have both committed, or neither has.
    pub async fn transactional_step<T: Serialize + DeserializeOwned>(
        &self,
        step: impl Into<Step>,
        effect: impl AsyncFnOnce(Connection<'_>) -> Result<T, JobError>,
    ) -> Result<T, JobError> {
        let (scope, steps) = self.workflow();
        Ok(steps.transactional_step(scope, step.into(), effect).await?)
    }

    /// The [gate](Scope::gate) of one change to this job's code.
    pub fn gate<'a>(&self, change: &str, min: i32, max: i32) -> Gate<'a> {
        self.scope().gate(change, min, max)
    }

    /// This job's steps and gates, for code that also runs outside jobs.
    pub fn scope(&self) -> Scope {
        self.workflow().0.clone()
    }
}

impl Engine {
    /// Reads what a job's steps and gates have recorded, oldest first. It is deleted with the job.
    pub fn steps(&self, id: JobId) -> Operation<'_, Vec<Entry>> {
        self.read(Ok(id), |session, id| {
            Box::pin(async move {
                let records = session.workflows().records(RecordOwner::Job(id)).await?;
                if records.is_empty() && session.jobs().job(id).await?.is_none() {
                    return Err(Error::JobNotFound(id));
                }
                Ok(Entry::all(records))
            })
        })
    }
}

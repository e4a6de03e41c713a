//! An attempt's steps and gates, and a job's history.

use std::sync::Arc;
use std::time::Duration;

use braidway_store::Holder;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::JobStore;
use super::continuation::round;
use crate::job::Attempt;
use crate::replay::{Capture, Context, Effect, Entry, Error, Gate, Measure, Replay, Scope, Step};
use crate::{Connection, Engine, JobError, JobId, Operation};

/// What an attempt has once it has asked for its scope.
pub(crate) struct Workflow {
    scope: Scope,
    store: Arc<JobStore>,
    measure: Option<Measure>,
}

impl Workflow {
    fn new(attempt: &Attempt, timeout: Option<Duration>) -> Self {
        let (row, store) = (attempt.row(), Arc::new(JobStore::new(attempt, timeout)));
        // Another database has the same ids, and may send its idempotency keys to the same service.
        let name = format!("job-{}-{}", row.id, row.created_at.as_millisecond());
        let name = match round(row) {
            0 => name,
            round => format!("{name}-{round}"),
        };
        let run = row.attempted_at.unwrap_or_default().to_string();
        let context = Context::new(&row.kind, &name, &run, &row.queue);
        let limit = attempt.engine().config().workers.steps.step_bytes;
        let replay = Replay::shared(store.clone()).max_step_bytes(limit);
        Self {
            measure: Some(Measure::start(&context)),
            scope: Scope::new(replay, &name, Some(store.clone()))
                .with_token(attempt.cancellation().token().child_token())
                .with_context(context),
            store,
        }
    }
}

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
        let (scope, store) = self.scope_and_store();
        let perform = |capture| transact(capture, &store, effect);
        let mut step = step.into();
        step.transactional = true;
        Ok(scope.capture(step, perform).await?)
    }

    /// The [gate](Scope::gate) of one change to this job's code.
    pub fn gate<'a>(&self, change: &str, min: i32, max: i32) -> Gate<'a> {
        self.scope().gate(change, min, max)
    }

    /// This job's steps and gates, for code that also runs outside jobs.
    pub fn scope(&self) -> Scope {
        self.workflow(|workflow| workflow.scope.clone())
    }

    pub(super) fn scope_and_store(&self) -> (Scope, Arc<JobStore>) {
        self.workflow(|own| (own.scope.clone(), own.store.clone()))
    }

    /// Refuses to complete a job that a step has parked, or a wait has suspended.
    pub(crate) fn check_may_complete(&self) -> Result<(), crate::Error> {
        self.check_records(Ok(())).map_err(|error| {
            let problem = format!("cannot complete; return the error of its step or wait: {error}");
            crate::Error::invalid(format!("job {}", self.row().id), problem)
        })
    }

    /// Whether a wait has suspended the job, so that this attempt may do no more.
    fn is_suspended(&self) -> bool {
        (self.state().workflow.as_ref()).is_some_and(|own| own.store.activity.is_suspended())
    }

    fn workflow<T>(&self, read: impl FnOnce(&Workflow) -> T) -> T {
        let mut state = self.state();
        let timeout = state.timeout;
        let new = || Box::new(Workflow::new(self, timeout));
        read(state.workflow.get_or_insert_with(new))
    }

    /// Puts the error that parks the job, if a step has met one, in place of `result`, and a
    /// suspension in place of a success that ignored it.
    pub(crate) fn check_records(&self, result: Result<(), JobError>) -> Result<(), JobError> {
        let stopped = (self.state().workflow.as_ref()).and_then(|own| own.store.stopped());
        match stopped {
            Some(error) => Err(error.into()),
            None if result.is_ok() && self.is_suspended() => Err(JobError::suspend()),
            None => result,
        }
    }

    /// Counts the end of an attempt that used steps.
    pub(crate) fn end_workflow(&self, result: &Result<(), JobError>) {
        let measure = (self.state().workflow.as_mut()).and_then(|own| own.measure.take());
        if let Some(measure) = measure {
            measure.end(result.clone().err().map(Error::returned).as_ref());
        }
    }
}

async fn transact<T: Serialize + DeserializeOwned>(
    capture: Capture<'_>,
    store: &JobStore,
    effect: impl AsyncFnOnce(Connection<'_>) -> Result<T, JobError>,
) -> Result<T, Error> {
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
            .plan(&mut session, capture.id(), store.place_now(), compensation)
            .await?;
    }
    let added = store.commit(session, capture.id(), &record).await;
    drop(writing);
    (capture.conclude(added.map_err(Error::store)?, &record, outcome)).await
}

impl Engine {
    /// Reads what a job's steps and gates have recorded, oldest first. It is deleted with the job.
    pub fn steps(&self, id: JobId) -> Operation<'_, Vec<Entry>> {
        self.read(Ok(id), |session, id| {
            Box::pin(async move {
                let records = session.records(Holder::Job(id)).await?;
                if records.is_empty() && session.job(id).await?.is_none() {
                    return Err(crate::Error::JobNotFound(id));
                }
                Ok(Entry::all(records))
            })
        })
    }
}

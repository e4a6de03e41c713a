//! Resumable steps: the parts of a job that a later attempt need not repeat.
//!
//! Progress is never stored ahead of the work. In particular, a checkpoint whose transaction rolls
//! back leaves no trace, in the row or in what the attempt saves when it ends.

use std::time::Duration;

use braidway_store::{Access, Fence};
use parking_lot::{MappedMutexGuard, MutexGuard};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use tokio::time::timeout;

use super::Attempt;
use super::progress::{Progress, Steps};
use crate::{Error, JobError, Operation, round_trip};

/// How long a finished step waits for its progress to be stored. The worker itself may hold the lock,
/// in a transaction on a pool of its own.
const PATIENCE: Duration = Duration::from_secs(5);

impl Attempt {
    /// Runs `step`, unless an earlier attempt finished it.
    ///
    /// These steps are River's. Choose them for a [cursor](Self::resumable_step_with_cursor), or
    /// for a job that River's clients also work. Otherwise choose [`Self::step`], which records
    /// each step's value as it ends.
    ///
    /// Steps have distinct names, run one after another, and come in the same order in every
    /// attempt. Once one fails, no later step runs and the attempt fails.
    ///
    /// Progress is stored as each step ends, so a step must commit its writes before then. If the
    /// worker has a transaction open, or the database does not answer within 5 s, it is stored later:
    /// when the attempt ends, at the latest. A success clears it.
    ///
    /// ```
    /// # use braidway::{Job, JobError};
    /// # struct Export;
    /// # async fn prepare() -> Result<(), JobError> { Ok(()) }
    /// # async fn upload(page: u32) -> Result<(), JobError> { Ok(()) }
    /// async fn export(job: Job<Export>) -> Result<(), JobError> {
    ///     job.resumable_step("prepare", prepare).await?;
    ///     job.resumable_step_with_cursor("upload", async |first: u32, cursor| {
    ///         for page in first..100 {
    ///             upload(page).await?;
    ///             cursor.set(&(page + 1))?;
    ///         }
    ///         Ok(())
    ///     })
    ///     .await
    /// }
    /// ```
    pub async fn resumable_step<Fut>(
        &self,
        name: &str,
        step: impl FnOnce() -> Fut,
    ) -> Result<(), JobError>
    where
        Fut: Future<Output = Result<(), JobError>>,
    {
        if !self.steps().enter(name, false)? {
            return Ok(());
        }
        let result = step().await;
        self.leave_step(name, result).await
    }

    /// Like [`Self::resumable_step`], for a step that can resume partway. It is given the position
    /// that an earlier attempt saved, or else the default, and a [`StepCursor`] to save its own.
    pub async fn resumable_step_with_cursor<C, Fut>(
        &self,
        name: &str,
        step: impl FnOnce(C, StepCursor<C>) -> Fut,
    ) -> Result<(), JobError>
    where
        C: Serialize + DeserializeOwned + Default,
        Fut: Future<Output = Result<(), JobError>>,
    {
        if !self.steps().enter(name, true)? {
            return Ok(());
        }
        let run = async {
            let saved = self.steps().progress.cursor(name).cloned();
            let start = saved.map_or_else(|| Ok(C::default()), serde_json::from_value);
            let start = start.map_err(|error| {
                format!("the saved cursor of step {name:?} does not fit its type: {error}")
            })?;
            let cursor = StepCursor {
                attempt: self.clone(),
                step: name.to_owned(),
                to_json: round_trip::to_json::<C>,
            };
            step(start, cursor).await
        };
        let result = run.await;
        self.leave_step(name, result).await
    }

    /// Ends the step under way, and stores the progress if it has succeeded.
    async fn leave_step(&self, name: &str, result: Result<(), JobError>) -> Result<(), JobError> {
        let keys = {
            let mut steps = self.steps();
            steps.leave(name, result)?;
            (!steps.is_slow).then(|| steps.progress.clone().into_keys())
        };
        // The write could wait for the caller's own transaction, or get ahead of its commit.
        let Some(keys) = keys.filter(|_| !self.engine().store().is_used_by_caller()) else {
            return Ok(());
        };
        let job = self.row().id;
        match timeout(PATIENCE, Box::pin(self.store_progress(&keys))).await {
            Ok(Ok(true)) => {}
            Ok(Ok(false)) => return Err(self.steps().fail(Error::Superseded(job).into())),
            Ok(Err(error)) => tracing::warn!(%job, %error, "a step's progress is not stored yet"),
            Err(_) => {
                self.steps().is_slow = true;
                tracing::warn!(%job, "storing a step's progress took too long, and is put off");
            }
        }
        Ok(())
    }

    /// Gives `false` if the attempt has been superseded. One that has completed its job has not.
    async fn store_progress(&self, keys: &Map<String, Value>) -> Result<bool, Error> {
        let fence = Fence::of(self.row());
        // In a transaction, so that a write which is given up cannot land after a later one.
        let mut session = self.engine().store().atomic(None, Access::Write).await?;
        let is_current = session.attempts().checkpoint(&fence, keys).await?
            || session.attempts().lock_attempt(&fence).await?;
        session.commit().await?;
        Ok(is_current)
    }

    /// Records now that the [step](Self::resumable_step) under way is finished. With
    /// [`tx`](Operation::tx), that commits together with the step's own writes, so that not even a
    /// crash repeats them.
    ///
    /// Fails with [`Error::Superseded`] if the job has passed to another attempt, and the
    /// transaction then cannot commit.
    pub fn checkpoint(&self) -> Operation<'_, ()> {
        self.write_checkpoint(Ok(None))
    }

    fn write_checkpoint<'a>(
        &'a self,
        cursor: Result<Option<(&'a str, Value)>, Error>,
    ) -> Operation<'a, ()> {
        Operation::new(async move |connection| {
            let keys = self.checkpoint_keys(cursor?)?;
            let fence = Fence::of(self.row());
            let written = self.fenced(connection, |session| {
                Box::pin(async move {
                    Ok(session
                        .attempts()
                        .checkpoint(&fence, &keys)
                        .await?
                        .then_some(()))
                })
            });
            written.await
        })
    }

    fn checkpoint_keys(&self, cursor: Option<(&str, Value)>) -> Result<Map<String, Value>, Error> {
        let mut steps = self.steps();
        let name = steps.current(cursor.as_ref().map(|(step, _)| *step))?;
        let mut progress = steps.progress.clone();
        if let Some((step, position)) = cursor {
            progress.set_cursor(step, position);
            // Whatever is saved from now on must clear this cursor from the row.
            steps.progress.cursors.get_or_insert_default();
        }
        progress.step = Some(name.clone());
        steps.checkpointed = Some(name);
        Ok(progress.into_keys())
    }

    /// Fails a worker that returned success with a step failed, unfinished or never met.
    pub(crate) fn check_steps(&self) -> Result<(), JobError> {
        if self.state().steps.is_none() && !self.row().metadata.contains("river:resumable_") {
            return Ok(());
        }
        self.steps().check_success()
    }

    /// Stages the progress of an attempt that did not succeed, unless the row has newer.
    pub(super) async fn save_progress(&self) {
        let Some(steps) = self.state().steps.take() else {
            return;
        };
        if steps.checkpointed.is_some() {
            // If the row cannot be read, leaving it alone can only repeat work.
            let Some(row) = self.stored_row().await else {
                return;
            };
            let stored = Progress::of(&row);
            if stored.step == steps.checkpointed && stored != Progress::of(self.row()) {
                return;
            }
        }
        self.state().staged.keys.extend(steps.progress.into_keys());
    }

    /// Stages the end of a successful attempt's progress, so that `retry_job` runs its steps again.
    pub(super) fn clear_progress(&self) {
        let mut state = self.state();
        if let Some(steps) = state.steps.take() {
            state.staged.keys.extend(steps.progress.erasure());
        }
    }

    /// The keys that clear the job's progress from its metadata, so that every step would run again.
    pub(crate) fn erasure_of_progress(&self) -> Map<String, Value> {
        self.steps().progress.erasure()
    }

    /// Keeps this attempt from undoing the [erasure](Self::erasure_of_progress).
    pub(crate) fn forget_progress(&self) {
        self.steps().progress = Progress::default();
    }

    fn steps(&self) -> MappedMutexGuard<'_, Steps> {
        MutexGuard::map(self.state(), |state| {
            &mut **state
                .steps
                .get_or_insert_with(|| Box::new(Steps::new(self.row())))
        })
    }
}

/// Saves how far a [step](Attempt::resumable_step_with_cursor) has come.
///
/// A position is checked and limited like [staged metadata](Attempt::set_metadata). One that would not
/// read back as it was written is refused.
#[derive(Debug)]
pub struct StepCursor<C> {
    attempt: Attempt,
    step: String,
    to_json: fn(&C) -> Result<String, String>,
}

impl<C: Serialize> StepCursor<C> {
    /// Sets where the next attempt resumes, if this one fails, snoozes or is interrupted.
    pub fn set(&self, position: &C) -> Result<(), Error> {
        let position = self.admit(position)?;
        let mut steps = self.attempt.steps();
        steps.current(Some(&self.step))?;
        steps.progress.set_cursor(&self.step, position);
        steps.checkpointed = None;
        Ok(())
    }

    /// Stores now where the next attempt resumes, so that it survives a crash. With
    /// [`tx`](Operation::tx), the position holds exactly if that transaction commits.
    ///
    /// Fails with [`Error::Superseded`] if the job has passed to another attempt, and the
    /// transaction then cannot commit.
    pub fn checkpoint<'a>(&'a self, position: &C) -> Operation<'a, ()> {
        let cursor = self
            .admit(position)
            .map(|position| Some((&*self.step, position)));
        self.attempt.write_checkpoint(cursor)
    }

    fn admit(&self, position: &C) -> Result<Value, Error> {
        let what = format!("the cursor of step {:?}", self.step);
        let encoded = (self.to_json)(position);
        self.attempt.admit(&what, &self.step, position, encoded)
    }
}

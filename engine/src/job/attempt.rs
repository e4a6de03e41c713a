//! What a worker is given.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use braidway_actors::Cancellation;
use braidway_store::{Access, Session, Settlement, Transition};
use futures_util::future::BoxFuture;
use parking_lot::{Mutex, MutexGuard};
use serde::Serialize;

use super::resumable::Steps;
use super::staged::Staged;
use crate::batch::Room;
use crate::workflow::Workflow;
use crate::{Connection, Engine, Error, JobError, JobRow, Operation};

/// One attempt at a job, with its arguments. It has all the methods of [`Attempt`].
#[derive(Debug)]
pub struct Job<A> {
    /// The job's arguments.
    pub args: A,
    pub(crate) attempt: Attempt,
}

impl<A> Deref for Job<A> {
    type Target = Attempt;

    fn deref(&self) -> &Attempt {
        &self.attempt
    }
}

/// One attempt at a job of any kind. Clones are cheap, and are the same attempt.
///
/// If the job passes to another attempt, as it does when this process freezes for long enough,
/// nothing that this one stages, checkpoints or returns is stored.
#[derive(Clone)]
pub struct Attempt(Arc<Shared>);

struct Shared {
    row: Arc<JobRow>,
    engine: Engine,
    cancel: Cancellation,
    state: Mutex<State>,
}

#[derive(Default)]
pub(crate) struct State {
    pub(super) staged: Staged,
    /// Read from the row when first needed.
    pub(super) steps: Option<Box<Steps>>,
    /// Where it may wait for a batch, if the engine has a batch worker.
    pub(crate) room: Option<Arc<Room>>,
    /// How long the worker may run.
    pub(crate) timeout: Option<Duration>,
    /// Made by the first step or gate.
    pub(crate) workflow: Option<Box<Workflow>>,
    /// Whether [`Attempt::complete`] has run. Its transaction may not have committed.
    pub(super) completing: bool,
    /// Whether the worker has returned a success, which then stands if what follows it is cut off.
    pub(super) succeeded: bool,
    /// Whether the job's kind asks for its row to be deleted once it is completed.
    pub(super) delete_completed: bool,
}

impl Attempt {
    pub(crate) fn new(engine: Engine, row: Arc<JobRow>, cancel: Cancellation) -> Self {
        let state = Mutex::default();
        Self(Arc::new(Shared {
            row,
            engine,
            cancel,
            state,
        }))
    }

    /// The job's row, as it was claimed.
    pub fn row(&self) -> &JobRow {
        &self.0.row
    }

    /// The engine that runs it.
    pub fn engine(&self) -> &Engine {
        &self.0.engine
    }

    /// Waits until the attempt is asked to end: by its timeout, by a cancel of the job, or by
    /// [`stop_and_cancel`](crate::Running::stop_and_cancel). If it is still running 10 s later, it
    /// is dropped and fails.
    ///
    /// Return the error that this gives. After a timeout the attempt fails, after a cancel the job
    /// is cancelled, and after a stop the attempt does not count. A success always stands.
    pub fn cancelled(&self) -> impl Future<Output = JobError> + Send + use<> {
        let cancel = self.0.cancel.clone();
        async move { JobError::ended(cancel.requested().await) }
    }

    /// Fails, with the error of [`Self::cancelled`], if the attempt has been asked to end.
    pub fn check_cancelled(&self) -> Result<(), JobError> {
        let reason = self.0.cancel.reason();
        reason.map_or(Ok(()), |reason| Err(JobError::ended(reason)))
    }

    /// Stages the job's output, which is the key `output` of its metadata. See
    /// [`Self::set_metadata`].
    pub fn set_output(&self, output: &(impl Serialize + ?Sized)) -> Result<(), Error> {
        self.set_metadata("output", output)
    }

    /// Stages a top-level key of the job's metadata, to be stored with the attempt's result,
    /// whatever that is. The key is replaced whole, and a null is stored as null.
    ///
    /// Fails, and stages nothing, if the value cannot be stored as it is, or would pass the
    /// [limit](crate::Builder::max_staged_bytes).
    pub fn set_metadata(&self, key: &str, value: &(impl Serialize + ?Sized)) -> Result<(), Error> {
        let value = self.admit(&format!("the metadata key {key:?}"), key, value)?;
        self.state().staged.keys.insert(key.to_owned(), value);
        Ok(())
    }

    /// Completes the job now, with the metadata staged so far, and returns its row. With
    /// [`tx`](Operation::tx), the job is completed exactly if that transaction commits.
    ///
    /// Once committed, the completion stands even if the worker then fails. Call it last in the
    /// transaction, since it locks the job's row.
    ///
    /// Fails with [`Error::Superseded`] if the job has passed to another attempt. The transaction
    /// then cannot commit (on SQLite, provided that its foreign keys are on, as they are by default).
    ///
    /// ```
    /// # use braidway::{Job, JobError};
    /// # struct Refund { order: i64 }
    /// async fn refund(job: Job<Refund>) -> Result<(), JobError> {
    ///     let mut tx = job.engine().begin().await?;
    ///     tx.query("INSERT INTO refunds VALUES ($1)").bind(job.args.order).execute().await?;
    ///     job.complete().tx(&mut tx).await?;
    ///     Ok(tx.commit().await?)
    /// }
    /// ```
    pub fn complete(&self) -> Operation<'_, JobRow> {
        Operation::new(move |connection| {
            self.fenced(connection, move |session| {
                Box::pin(async move {
                    self.check_may_complete()?;
                    let mut settlement = Settlement::new(self.row(), Transition::Complete);
                    settlement.metadata = self.state().staged.keys.clone();
                    self.state().completing = true;
                    Ok(session.settle_returning(&[settlement]).await?.pop())
                })
            })
        })
    }

    /// Makes a write that gives `None` if this attempt has been superseded. The caller's
    /// transaction then cannot commit, even if the error is ignored.
    pub(super) async fn fenced<'a, T: Send + 'a>(
        &'a self,
        connection: Option<Connection<'a>>,
        write: impl for<'s> FnOnce(&'s mut Session<'a>) -> BoxFuture<'s, Result<Option<T>, Error>>,
    ) -> Result<T, Error> {
        let joined = connection.is_some();
        let mut session = self
            .engine()
            .store()
            .atomic(connection, Access::Write)
            .await?;
        let written = write(&mut session).await?;
        if written.is_none() && joined {
            session.veto().await?;
        }
        session.commit().await?;
        written.ok_or(Error::Superseded(self.row().id))
    }

    /// Tells it from every other attempt that exists at the same time.
    pub(crate) fn identity(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    pub(crate) fn cancellation(&self) -> &Cancellation {
        &self.0.cancel
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock()
    }
}

impl fmt::Debug for Attempt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut attempt = f.debug_struct("Attempt");
        attempt.field("row", self.row()).finish_non_exhaustive()
    }
}

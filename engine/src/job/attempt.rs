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
use serde_json::Value;

use super::progress::Steps;
use super::staged::{Staged, StagedLimit};
use crate::hook::contain;
use crate::type_map::TypeMap;
use crate::{Connection, Engine, Error, JobError, JobRow, json};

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
    parts: TypeMap,
}

#[derive(Default)]
pub(crate) struct State {
    pub(super) staged: Staged,
    /// Read from the row when first needed.
    pub(super) steps: Option<Box<Steps>>,
    /// How long the worker may run.
    pub(crate) timeout: Option<Duration>,
    /// Whether [`Attempt::complete`] has run. Its transaction may not have committed.
    pub(super) completing: bool,
    /// Whether the worker has returned a success, which then stands if what follows it is cut off.
    pub(crate) succeeded: bool,
    /// Whether the job's kind asks for its row to be deleted once it is completed.
    pub(super) delete_completed: bool,
}

impl Attempt {
    pub(crate) fn new(engine: Engine, row: Arc<JobRow>, cancel: Cancellation) -> Self {
        Self(Arc::new(Shared {
            row,
            engine,
            cancel,
            state: Mutex::default(),
            parts: TypeMap::default(),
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
        let what = format!("the metadata key {key:?}");
        self.stage(key, self.admit(&what, key, value, json::write(value))?);
        Ok(())
    }

    /// Checks `value`, and counts it against the limit in place of the last one called `what`.
    /// `encoded` is what [`json::write`] made of it, which refuses a NaN where `to_value` gives null.
    pub(super) fn admit(
        &self,
        what: &str,
        name: &str,
        value: &(impl Serialize + ?Sized),
        encoded: Result<String, String>,
    ) -> Result<Value, Error> {
        let admitted = encoded.and_then(|encoded| {
            let value = serde_json::to_value(value).map_err(json::unwritable)?;
            json::check_member(name, &value)?;
            let (size, StagedLimit(limit)) = (name.len() + encoded.len(), self.engine().part());
            self.state().staged.count(what, size, *limit)?;
            Ok(value)
        });
        admitted.map_err(|problem| Error::invalid(what, problem))
    }

    /// Stages a key that has been admitted, or one of the engine's own that keeps to its own limit.
    pub(crate) fn stage(&self, key: &str, value: Value) {
        self.state().staged.keys.insert(key.to_owned(), value);
    }

    /// The write that completes the job now, with the metadata staged so far.
    pub(crate) fn begin_completion(&self) -> Settlement {
        let mut settlement = Settlement::new(self.row(), Transition::Complete);
        let mut state = self.state();
        settlement.metadata = state.staged.keys.clone();
        state.completing = true;
        settlement
    }

    /// Makes a write that gives `None` if this attempt has been superseded. The caller's
    /// transaction then cannot commit, even if the error is ignored.
    pub(crate) async fn fenced<'a, T: Send + 'a>(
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
            session.attempts().veto().await?;
        }
        session.commit().await?;
        written.ok_or(Error::Superseded(self.row().id))
    }

    /// The job's row as it is now, to learn whether a transaction of the worker's committed.
    pub(super) async fn stored_row(&self) -> Option<JobRow> {
        let read = async {
            let mut session = self.engine().store().session(Access::Read).await?;
            session.jobs().job(self.row().id).await
        };
        contain("a read of a failed job", read).await?.ok()?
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

    /// Where workflows and batches keep what they know of this attempt. Most attempts leave it empty.
    pub(crate) fn parts(&self) -> &TypeMap {
        &self.0.parts
    }
}

impl fmt::Debug for Attempt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut attempt = f.debug_struct("Attempt");
        attempt.field("row", self.row()).finish_non_exhaustive()
    }
}

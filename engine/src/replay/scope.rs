//! A store with its settings, and one piece of work in it.

use std::fmt;
use std::sync::Arc;

use jiff::Timestamp;
use tokio_util::sync::CancellationToken;

use super::handled::Handled;
use super::job::JobSteps;
use super::limits::{DEFAULT_RESULT_BYTES, check_id, check_result_limit};
use super::turn::{Locks, Turn, Turns};
use super::{Context, Entry, Error, Record, RecordKind, Step, Store, payload};

/// A [`Store`] with its settings. Among its clones and their scopes, a step runs once at a time.
#[derive(Clone)]
pub struct Replay {
    store: Arc<dyn Store>,
    clock: Arc<dyn Fn() -> Timestamp + Send + Sync>,
    pub(super) max_result_bytes: usize,
    locks: Locks,
}

impl Replay {
    /// Keeps records in `store`.
    pub fn new(store: impl Store) -> Self {
        Self::shared(Arc::new(store))
    }

    /// Like [`Self::new`], for a store that is chosen at run time.
    pub fn shared(store: Arc<dyn Store>) -> Self {
        Self {
            store,
            clock: Arc::new(Timestamp::now),
            max_result_bytes: DEFAULT_RESULT_BYTES,
            locks: Locks::default(),
        }
    }

    /// Sets what dates the records, in place of the system's clock.
    #[must_use]
    pub fn clock(mut self, clock: impl Fn() -> Timestamp + Send + Sync + 'static) -> Self {
        self.clock = Arc::new(clock);
        self
    }

    /// Sets how large one step's outcome may be, as JSON: 4 MiB by default, and at most 256 MiB.
    /// The step of a larger one gives an error until the limit is raised, and does not run again.
    #[must_use]
    pub fn max_step_bytes(mut self, bytes: usize) -> Self {
        self.max_result_bytes = bytes;
        self
    }

    /// The records of one piece of work. Give it the same name each time that it is tried, and give
    /// that name to no other.
    pub fn scope(&self, name: &str) -> Result<Scope, Error> {
        check_id("a scope's name", name)?;
        check_result_limit(self.max_result_bytes).map_err(|e| Error::invalid(e.to_string()))?;
        Ok(Scope::new(self.clone(), name, None))
    }
}

/// The steps and gates of one piece of work. Clones are cheap.
#[derive(Clone)]
pub struct Scope {
    pub(super) replay: Replay,
    name: Arc<str>,
    pub(super) turns: Turns,
    pub(super) token: CancellationToken,
    pub(super) context: Option<Context>,
    /// `None` unless the work is a job.
    pub(super) job: Option<Arc<JobSteps>>,
    /// Unused if the work is a job.
    pub(super) handled: Arc<Handled>,
}

impl Scope {
    pub(crate) fn new(replay: Replay, name: &str, job: Option<Arc<JobSteps>>) -> Self {
        let name = Arc::<str>::from(name);
        Self {
            turns: Turns::new(replay.locks.clone(), name.clone()),
            replay,
            name,
            token: CancellationToken::new(),
            context: None,
            job,
            handled: Arc::default(),
        }
    }

    /// Sets the token that effects are given. Once it is cancelled, no effect begins.
    #[must_use]
    pub fn with_token(mut self, token: CancellationToken) -> Self {
        self.token = token;
        self
    }

    /// Sets the context whose clock each step advances, and which counts those that are replayed.
    #[must_use]
    pub fn with_context(mut self, context: Context) -> Self {
        self.context = Some(context);
        self
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its context. A job's scope always has one.
    pub fn context(&self) -> Option<&Context> {
        self.context.as_ref()
    }

    /// Reads what has been recorded, oldest first.
    pub async fn history(&self) -> Result<Vec<Entry>, Error> {
        let records = self.replay.store.list(&self.name).await;
        Ok(Entry::all(records.map_err(Error::store)?))
    }

    /// Deletes what has been recorded, so that every step would run again. A job's open waits go
    /// too, except any that the current attempt is waiting at. Its children go on, and its unreceived
    /// signals are kept.
    pub async fn delete(&self) -> Result<(), Error> {
        self.check_usable()?;
        self.handled.clear();
        (self.replay.store.delete(&self.name).await).map_err(Error::store)
    }

    pub(super) fn record(&self, kind: RecordKind, version: i32, payload: &[u8]) -> Record {
        let now = (self.replay.clock)();
        Record {
            kind,
            version,
            payload: payload.into(),
            recorded_at: Timestamp::from_millisecond(now.as_millisecond()).unwrap_or(now),
        }
    }

    pub(super) fn failure_record(&self, step: &Step, error: Error) -> Record {
        let bytes = payload::write::<()>(&Err(error), step).expect("a failure is plain data");
        self.record(RecordKind::Effect, step.version(), &bytes)
    }

    /// Refuses what would wait for its own caller, and whatever follows a job's misfit.
    pub(crate) fn check_usable(&self) -> Result<(), Error> {
        if self.turns.in_transaction() {
            return Err(Error::invalid(
                "a transactional step cannot contain steps or gates; move them before or after it",
            ));
        }
        let stopped = self.job.as_ref().and_then(|job| job.store.stopped());
        stopped.map_or(Ok(()), Err)
    }

    /// Reads a record, which must be of this kind.
    pub(super) async fn get(&self, key: &str, kind: RecordKind) -> Result<Option<Record>, Error> {
        let found = self.replay.store.get(&self.name, key).await;
        match found.map_err(Error::store)? {
            Some(record) if record.kind != kind => Err(Error::misfit(format!(
                "`{key}` is recorded as kind `{}`, and the code asks for kind `{}`",
                record.kind.as_str(),
                kind.as_str()
            ))),
            found => Ok(found),
        }
    }

    pub(super) async fn try_add(&self, key: &str, record: &Record) -> Result<bool, Error> {
        (self.replay.store.try_add(&self.name, key, record).await).map_err(Error::store)
    }

    /// Reads the record that another writer got in first.
    pub(super) async fn winner(&self, key: &str, kind: RecordKind) -> Result<Record, Error> {
        let missing = || Error::store(format!("it refused to add `{key}`, but has no such record"));
        self.get(key, kind).await?.ok_or_else(missing)
    }

    /// Waits until no other caller is in the step `id`.
    pub(super) async fn take_turn(&self, id: &str) -> Result<Turn, Error> {
        let mut turn = self.turns.join(id)?;
        let is_taken = turn.try_take() || {
            // Whoever has the turn may be waiting for all else to settle.
            let _aside = self.job.as_ref().map(|job| job.activity.step_aside());
            turn.take().await
        };
        match is_taken {
            true => Ok(turn),
            false => Err(self.suspend().await),
        }
    }

    /// Runs a step or a gate, which a job's waits let finish. None begins once they have suspended it.
    pub(crate) fn track<T>(
        &self,
        work: impl Future<Output = Result<T, Error>>,
    ) -> impl Future<Output = Result<T, Error>> {
        // Boxed first, so that nested steps do not multiply the size of their callers' futures.
        let work = Box::pin(work);
        async move {
            let Some(job) = &self.job else {
                let _under_way = self.handled.enter();
                return work.await;
            };
            let outcome = job.activity.track(work).await;
            outcome.unwrap_or_else(|| Err(self.suspension()))
        }
    }

    /// Suspends the job for a tracked caller that cannot end yet, once all else has settled.
    pub(crate) async fn suspend(&self) -> Error {
        if let Some(job) = &self.job {
            self.turns.stall();
            job.activity.suspend(self.token.cancelled()).await;
        }
        self.suspension()
    }

    /// The error that suspends a job. The effects around the caller give it too, whatever they return.
    fn suspension(&self) -> Error {
        let error = Error::returned(crate::JobError::suspend());
        self.turns.spoil(&error);
        error
    }

    /// Every error passes here on its way out, so that a worker cannot hide one that parks its job,
    /// nor record a result that it made up in its place.
    pub(crate) fn report(&self, error: Error) -> Error {
        if let Some(job) = &self.job
            && error.parks()
        {
            job.store.stop(&error);
            self.turns.spoil(&error);
        }
        error
    }
}

impl fmt::Debug for Replay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Replay").finish_non_exhaustive()
    }
}

impl fmt::Debug for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut scope = f.debug_struct("Scope");
        scope.field("name", &self.name).finish_non_exhaustive()
    }
}

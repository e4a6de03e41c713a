//! A store with its settings, and one piece of work in it.

use std::fmt;
use std::sync::Arc;

use jiff::Timestamp;
use tokio_util::sync::CancellationToken;

use super::handled::Handled;
use super::turn::{self, Turns};
use super::{Context, Entry, Error, Record, RecordKind, Store};
use crate::workflow::JobStore;

pub(crate) const DEFAULT_RESULT_BYTES: usize = 4 * 1024 * 1024;
pub(super) const HIGHEST_RESULT_BYTES: usize = 256 * 1024 * 1024;

/// A scope and a key of this length fit together in an entry of a PostgreSQL index.
pub(super) const MAX_ID_BYTES: usize = 1024;

/// A [`Store`] with its settings. Among its clones and their scopes, a step runs once at a time.
#[derive(Clone)]
pub struct Replay {
    store: Arc<dyn Store>,
    clock: Arc<dyn Fn() -> Timestamp + Send + Sync>,
    pub(super) max_result_bytes: usize,
    pub(super) turns: Turns,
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
            turns: Turns::default(),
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

pub(crate) fn check_result_limit(bytes: usize) -> Result<(), crate::Error> {
    if (1..=HIGHEST_RESULT_BYTES).contains(&bytes) {
        return Ok(());
    }
    let what = format!("the limit of {bytes} bytes for a step");
    Err(crate::Error::invalid(
        what,
        "must be from 1 byte to 256 MiB",
    ))
}

pub(super) fn check_id(what: &str, id: &str) -> Result<(), Error> {
    let problem = match id.len() {
        _ if id.trim().is_empty() => "is blank".to_owned(),
        _ if id.contains('\0') => "contains a NUL character".to_owned(),
        ..=MAX_ID_BYTES => return Ok(()),
        bytes => format!("is {bytes} bytes long"),
    };
    let allowed = format!("give 1 to {MAX_ID_BYTES} bytes of text");
    Err(Error::invalid(format!("{what} {problem}; {allowed}")))
}

/// The steps and gates of one piece of work. Clones are cheap.
#[derive(Clone)]
pub struct Scope {
    pub(super) replay: Replay,
    pub(super) name: Arc<str>,
    pub(super) token: CancellationToken,
    pub(super) context: Option<Context>,
    /// The store again, if the work is a job.
    pub(super) job: Option<Arc<JobStore>>,
    /// Unused if the work is a job.
    pub(super) handled: Arc<Handled>,
}

impl Scope {
    pub(crate) fn new(replay: Replay, name: &str, job: Option<Arc<JobStore>>) -> Self {
        Self {
            replay,
            name: name.into(),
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

    /// Refuses what would wait for its own caller, and whatever follows a job's misfit.
    pub(crate) fn check_usable(&self) -> Result<(), Error> {
        if turn::in_transaction(self) {
            return Err(Error::invalid(
                "a transactional step cannot contain steps or gates; move them before or after it",
            ));
        }
        let stopped = self.job.as_ref().and_then(|job| job.stopped());
        stopped.map_or(Ok(()), Err)
    }

    /// Reads a record, which must be of this kind.
    pub(super) async fn get(&self, key: &str, kind: RecordKind) -> Result<Option<Record>, Error> {
        let found = self.replay.store.get(&self.name, key).await;
        match found.map_err(Error::store)? {
            Some(record) if record.kind != kind => Err(misfit(format!(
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
            turn::stall(self);
            job.activity.suspend(self.token.cancelled()).await;
        }
        self.suspension()
    }

    /// The error that suspends a job. The effects around the caller give it too, whatever they return.
    fn suspension(&self) -> Error {
        let error = Error::returned(crate::JobError::suspend());
        turn::spoil(self, &error);
        error
    }

    /// Every error passes here on its way out, so that a worker cannot hide one that parks its job,
    /// nor record a result that it made up in its place.
    pub(crate) fn report(&self, error: Error) -> Error {
        if let Some(job) = &self.job
            && error.parks()
        {
            job.stop(&error);
            turn::spoil(self, &error);
        }
        error
    }
}

/// A record that does not fit the code.
pub(super) fn misfit(problem: String) -> Error {
    let remedy = "restore the code that wrote it, and put the change behind a new version";
    Error::new(Error::REPLAY, format!("{problem}; {remedy}")).parking()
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

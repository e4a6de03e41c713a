//! One job's records, as one attempt sees them.
//!
//! They are read once, when first needed. That stays true, since only the current attempt can write.

use std::collections::{HashMap, HashSet};
use std::fmt::Display;
use std::sync::OnceLock;
use std::time::Duration;

use braidway_actors::Cancellation;
use braidway_store::{Access, COMPENSATED, Fence, NewWait, RecordOwner, Session, StepOrder};
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use crate::job::Attempt;
use crate::replay::{Call, Error, Record, RecordKind, StepLimits, Store};
use crate::{BoxError, DatabaseError, Engine, JobError, JobId};

pub(crate) struct JobStore {
    pub(super) engine: Engine,
    pub(crate) job: JobId,
    fence: Fence,
    pub(crate) cancel: Cancellation,
    known: OnceCell<Mutex<Known>>,
    /// The steps that had compensations when one was first replayed.
    pub(super) planned: OnceCell<HashSet<String>>,
    /// Locked around each transaction. They would queue for the job's row anyway, and here they use
    /// no connection meanwhile. On SQLite, a task also never waits for a writer that it has itself.
    pub(crate) writing: tokio::sync::Mutex<()>,
    /// Why no more steps may run in this attempt.
    stopped: OnceLock<Error>,
}

#[derive(Default)]
struct Known {
    /// Each record, after the number of those written before it.
    records: HashMap<String, (usize, Record)>,
    bytes: usize,
    /// How many records there are up to the newest that this attempt has replayed.
    replayed: usize,
}

impl Known {
    fn insert(&mut self, key: String, record: Record) {
        let key_bytes = key.len();
        self.bytes += key_bytes + record.payload.len();
        let earlier = (self.records.get(&key)).map_or(self.records.len(), |(earlier, _)| *earlier);
        if let Some((_, old)) = self.records.insert(key, (earlier, record)) {
            self.bytes -= key_bytes + old.payload.len();
        }
    }
}

impl JobStore {
    pub(super) fn new(attempt: &Attempt) -> Self {
        Self {
            engine: attempt.engine().clone(),
            job: attempt.row().id,
            fence: Fence::of(attempt.row()),
            cancel: attempt.cancellation().clone(),
            known: OnceCell::new(),
            planned: OnceCell::new(),
            writing: tokio::sync::Mutex::default(),
            stopped: OnceLock::new(),
        }
    }

    pub(crate) fn stop(&self, error: &Error) {
        self.stopped.get_or_init(|| error.clone());
    }

    pub(crate) fn stopped(&self) -> Option<Error> {
        self.stopped.get().cloned()
    }

    /// What the attempt should return, if it has been asked to end.
    pub(crate) fn ended(&self) -> Option<JobError> {
        self.cancel.reason().map(JobError::ended)
    }

    /// Refuses an effect whose outcome could not be recorded.
    pub(crate) fn check_may_run(&self) -> Result<(), Error> {
        self.check_room(1, 0)
    }

    /// Whether `key` is known to have a record.
    pub(crate) fn knows(&self, key: &str) -> bool {
        (self.known.get()).is_some_and(|known| known.lock().records.contains_key(key))
    }

    /// The position of a step that begins now.
    pub(crate) fn position_now(&self) -> StepOrder {
        let known = self.known.get();
        StepOrder::Last(known.map_or(0, |known| known.lock().records.len()))
    }

    /// Notes that the recorded step `key` is being replayed, and gives the position at which it began:
    /// after the steps that were replayed before it, unless those ended later than it did.
    pub(crate) fn note_replay(&self, key: &str) -> StepOrder {
        let mut known = self.known.get().expect("its record has been read").lock();
        let earlier = known.records.get(key).map_or(0, |(earlier, _)| *earlier);
        let position = StepOrder::Among(earlier.min(known.replayed));
        known.replayed = known.replayed.max(earlier + 1);
        position
    }

    /// Notes a record that has been committed.
    pub(super) fn remember(&self, key: String, record: Record) {
        if let Some(known) = self.known.get() {
            known.lock().insert(key, record);
        }
    }

    pub(super) fn check_room(&self, records: usize, bytes: usize) -> Result<(), Error> {
        let Some(known) = self.known.get() else {
            return Ok(());
        };
        let (known, limits) = (known.lock(), self.engine.part::<StepLimits>());
        limits.check_history(known.records.len() + records, known.bytes + bytes)
    }

    async fn known(&self) -> Result<&Mutex<Known>, BoxError> {
        let read = async || {
            let mut known = Known::default();
            for (key, record) in self.list("").await? {
                if record.kind == RecordKind::Effect && record.payload.is_empty() {
                    return Err(self
                        .park_damaged(format_args!("the record {key:?} is damaged"))
                        .into());
                }
                known.insert(key, record);
            }
            if known.records.contains_key(COMPENSATED) {
                let problem = "the job's steps have been compensated, so it cannot go on from \
                               them; insert a new job";
                let error = Error::invalid(problem).permanent();
                self.stop(&error);
                return Err(error.into());
            }
            Ok(Mutex::new(known))
        };
        self.known.get_or_try_init(read).await
    }

    fn park_damaged(&self, damage: impl Display) -> Error {
        let problem = format!("{damage}; restore it in `braidway_record`, and retry the job");
        let error = Error::new(Error::REPLAY, problem).parking();
        self.stop(&error);
        error
    }

    /// Locks the job until the transaction ends. Fails if it has passed to another attempt.
    async fn lock_job(&self, session: &mut Session<'_>) -> Result<(), BoxError> {
        if session.attempts().lock_attempt(&self.fence).await? {
            return Ok(());
        }
        let error = Error::store(crate::Error::Superseded(self.job));
        self.stop(&error);
        Err(error.into())
    }

    /// Adds a record in an open transaction, and commits. If the key has one already, it rolls back
    /// and gives `false`. The caller has locked [`Self::writing`].
    pub(crate) async fn commit(
        &self,
        session: Session<'_>,
        key: &str,
        record: &Record,
    ) -> Result<bool, BoxError> {
        self.known().await?;
        self.check_room(1, key.len() + record.payload.len())?;
        self.commit_beyond_limits(session, key, record).await
    }

    async fn commit_beyond_limits(
        &self,
        mut session: Session<'_>,
        key: &str,
        record: &Record,
    ) -> Result<bool, BoxError> {
        let known = self.known().await?;
        self.lock_job(&mut session).await?;
        let added = session
            .workflows()
            .add_record(RecordOwner::Job(self.job), key, record)
            .await?;
        if added {
            session.commit().await?;
            known.lock().insert(key.to_owned(), record.clone());
        } else {
            self.discover(&mut session, key).await?;
        }
        Ok(added)
    }

    /// Adds a record, and begins the sleep `step` in the same transaction.
    pub(crate) async fn record_and_sleep(
        &self,
        key: &str,
        record: &Record,
        step: &str,
        time: Duration,
    ) -> Result<(), BoxError> {
        let _writing = self.writing.lock().await;
        let mut session = self.begin_locked().await?;
        session
            .workflows()
            .reach_wait(self.job, sleep_wait(step, time))
            .await?;
        match self.commit(session, key, record).await? {
            true => Ok(()),
            // The sleep was rolled back, so a suspension would have no end.
            false => Err(format!("`{key}` has a record already").into()),
        }
    }

    /// Looks for a record that an earlier write of this attempt's committed, though its caller never
    /// heard so.
    pub(crate) async fn discover(
        &self,
        session: &mut Session<'_>,
        key: &str,
    ) -> Result<bool, BoxError> {
        let Some(record) = session
            .workflows()
            .find_record(RecordOwner::Job(self.job), key)
            .await?
        else {
            return Ok(false);
        };
        self.known().await?.lock().insert(key.to_owned(), record);
        Ok(true)
    }

    /// Opens a transaction that has [locked](Self::lock_job) the job.
    pub(crate) async fn begin_locked(&self) -> Result<Session<'static>, BoxError> {
        let mut session = self.begin().await?;
        self.lock_job(&mut session).await?;
        Ok(session)
    }

    pub(crate) async fn begin(&self) -> Result<Session<'static>, BoxError> {
        Ok(self.engine.store().atomic(None, Access::Write).await?)
    }
}

impl Store for JobStore {
    fn get<'a>(&'a self, _: &'a str, key: &'a str) -> Call<'a, Option<Record>> {
        Box::pin(async move {
            let known = self.known().await?.lock();
            Ok(known.records.get(key).map(|(_, record)| record.clone()))
        })
    }

    fn set<'a>(&'a self, _: &'a str, _: &'a str, _: &'a Record) -> Call<'a, ()> {
        Box::pin(async { Err("a job's records are never replaced".into()) })
    }

    fn try_add<'a>(&'a self, _: &'a str, key: &'a str, record: &'a Record) -> Call<'a, bool> {
        Box::pin(async move {
            let _writing = self.writing.lock().await;
            // No rollback undoes what it records, so it is kept even if it parks the job.
            let added = self
                .commit_beyond_limits(self.begin().await?, key, record)
                .await?;
            self.check_room(0, 0)?;
            Ok(added)
        })
    }

    fn list<'a>(&'a self, _: &'a str) -> Call<'a, Vec<(String, Record)>> {
        Box::pin(async move {
            let mut session = self.engine.store().session(Access::Read).await?;
            let records = session
                .workflows()
                .records(RecordOwner::Job(self.job))
                .await;
            if let Err(DatabaseError::Database(
                cause @ (sqlx::Error::Decode(_) | sqlx::Error::ColumnDecode { .. }),
            )) = &records
            {
                self.park_damaged(cause);
            }
            Ok(records?)
        })
    }

    fn delete<'a>(&'a self, _: &'a str) -> Call<'a, ()> {
        Box::pin(async move {
            let (known, _writing) = (self.known().await?, self.writing.lock().await);
            let mut session = self.begin_locked().await?;
            session
                .workflows()
                .delete_records(RecordOwner::Job(self.job))
                .await?;
            session.workflows().delete_earlier_waits(self.job).await?;
            session.commit().await?;
            *known.lock() = Known::default();
            Ok(())
        })
    }
}

/// The wait of a sleep.
pub(crate) fn sleep_wait(step: &str, limit: Duration) -> NewWait<'_> {
    NewWait {
        step,
        kind: "sleep",
        signal: None,
        limit,
    }
}

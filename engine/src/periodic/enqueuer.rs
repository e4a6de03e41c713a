//! Inserts the occurrences of periodic jobs, for one term.
//!
//! It calls the application's code inside its transactions, so it runs on the application's runtime,
//! with a connection of its own. What it remembers of a cursor is only a guess at when to wake: the
//! transaction that inserts an occurrence checks it.

use std::collections::{BTreeMap, HashMap};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use braidway_actors::panic_message;
use braidway_store::{Access, Due, NewJob, PeriodicCursor, Store};
use futures_util::FutureExt;
use jiff::Timestamp;
use serde_json::value::{RawValue, to_raw_value};
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

use super::{PeriodicJob, PeriodicJobs};
use crate::extension::contain;
use crate::{Engine, Error};

/// How soon to try again after a failure.
const RETRY: Duration = Duration::from_secs(1);

/// The longest sleep between two looks at the database's clock, which may be set meanwhile.
const NAP: Duration = Duration::from_secs(60);

/// How overdue the cursor of a job that is not defined must be before it is deleted.
const ABANDONED: Duration = Duration::from_hours(30 * 24);

/// How long the end of a term waits for the connection to close.
const GOODBYE: Duration = Duration::from_secs(1);

/// Serves one term, until `ended`.
pub(crate) async fn enqueue(engine: &Engine, jobs: &PeriodicJobs, ended: CancellationToken) {
    let term = Term::begin(jobs);
    let mut enqueuer = Enqueuer {
        engine,
        jobs,
        store: engine.store().dedicated(1),
        known: HashMap::new(),
        pruned: false,
    };
    ended.run_until_cancelled(enqueuer.run()).await;
    drop(term);
    let _ = timeout(GOODBYE, enqueuer.store.close()).await;
}

/// Makes the engine count as the leader, until it is dropped.
struct Term<'a>(&'a PeriodicJobs);

impl<'a> Term<'a> {
    fn begin(jobs: &'a PeriodicJobs) -> Self {
        jobs.0.state.lock().terms += 1;
        Self(jobs)
    }
}

impl Drop for Term<'_> {
    fn drop(&mut self) {
        let mut state = self.0.0.state.lock();
        state.terms -= 1;
        state.removed.clear();
    }
}

struct Enqueuer<'a> {
    engine: &'a Engine,
    jobs: &'a PeriodicJobs,
    store: Store,
    /// The cursors of the jobs that have started in this term.
    known: HashMap<String, PeriodicCursor>,
    pruned: bool,
}

impl Enqueuer<'_> {
    async fn run(&mut self) {
        self.engine.run_periodic_start_hooks().await;
        loop {
            if self.jobs.0.state.lock().is_empty() {
                self.jobs.0.changed.notified().await;
                continue;
            }
            let wake = self.round().await;
            let _ = timeout_at(wake, self.jobs.0.changed.notified()).await;
        }
    }

    /// Takes one step for each job that needs one, so that none can hold up the others for long.
    /// Returns when to come back.
    async fn round(&mut self) -> Instant {
        let prepared = contain("the periodic jobs' round", self.prepare()).await;
        let Some((jobs, now)) = self.report(None, prepared) else {
            return Instant::now() + RETRY;
        };
        let began = Instant::now();
        let mut pause = NAP;
        for job in jobs {
            if self.wait(&job, now).is_zero() {
                let stepped = contain("a periodic job", self.step(&job, now)).await;
                if self.report(Some(&job.id), stepped).is_none() {
                    pause = pause.min(began.elapsed() + RETRY);
                    continue;
                }
            }
            pause = pause.min(self.wait(&job, now));
        }
        began + pause
    }

    /// Deletes the cursors that nobody needs, and returns the jobs and the database's time.
    async fn prepare(&mut self) -> Result<(Vec<Arc<PeriodicJob>>, Timestamp), Error> {
        if !self.pruned {
            let mut session = self.store.session(Access::Read).await?;
            let mut idle = session.idle_cursors(ABANDONED).await?;
            let mut state = self.jobs.0.state.lock();
            idle.retain(|id| !state.jobs.contains_key(id));
            state.removed.append(&mut idle);
            self.pruned = true;
        }
        let jobs = loop {
            let id = {
                let state = self.jobs.0.state.lock();
                match state.removed.last() {
                    Some(id) => id.clone(),
                    None => break Vec::from_iter(state.jobs.values().cloned()),
                }
            };
            let mut session = self.store.session(Access::Write).await?;
            session.forget_cursor(&id).await?;
            self.known.remove(&id);
            let removed = &mut self.jobs.0.state.lock().removed;
            if let Some(place) = removed.iter().rposition(|other| *other == id) {
                removed.remove(place);
            }
        };
        let now = self.store.session(Access::Read).await?.clock().await?;
        Ok((jobs, now))
    }

    /// How long after `now` the job needs its next step.
    fn wait(&self, job: &PeriodicJob, now: Timestamp) -> Duration {
        let until = |next: Timestamp| next.duration_since(now).try_into().unwrap_or_default();
        let known = self.known.get(&job.id);
        known.map_or(Duration::ZERO, |cursor| cursor.next_at.map_or(NAP, until))
    }

    /// Moves the job's cursor, and inserts the occurrence that it passes, if any. If another leader
    /// has moved it first, this does nothing, and the job is still in need of a step.
    async fn step(&mut self, job: &PeriodicJob, now: Timestamp) -> Result<(), Error> {
        let mut session = self.store.session(Access::Read).await?;
        let stored = session.cursor(&job.id).await?;
        drop(session);
        let (due, cursor) = advance(job, stored.as_ref(), now);
        let starts = job.run_on_start && !self.known.contains_key(&job.id);

        let mut session = self.store.session(Access::Write).await?;
        let mut tx = session.begin().await?;
        if !tx.move_cursor(&job.id, stored.as_ref(), &cursor).await? {
            return Ok(());
        }
        let mut queue = None;
        if let Some(time) = due.or(starts.then_some(now)) {
            let insert = async {
                let Some(row) = self.row(job, time)? else {
                    return Ok(None);
                };
                let mut savepoint = tx.begin().await?;
                let mut inserted = self.engine.insert_on(&mut savepoint, vec![row]).await?;
                savepoint.commit().await?;
                Ok(inserted.pop().map(|inserted| inserted.job.queue))
            };
            let skip = |error: &str| {
                tracing::error!(id = job.id, %time, error, "skipped an occurrence of a periodic job");
            };
            match AssertUnwindSafe(insert).catch_unwind().await {
                Ok(Ok(inserted)) => queue = inserted,
                Ok(Err(error @ Error::Database(_))) => return Err(error),
                Ok(Err(error)) if error.is_transient() => return Err(error),
                Ok(Err(error)) => skip(&error.to_string()),
                Err(panic) => skip(panic_message(&*panic)),
            }
        }
        tx.commit().await?;
        self.known.insert(job.id.clone(), cursor);
        queue.inspect(|queue| self.engine.wake(queue));
        Ok(())
    }

    /// The job of the occurrence at `time`, unless it is to be skipped.
    fn row(&self, job: &PeriodicJob, time: Timestamp) -> Result<Option<NewJob>, Error> {
        let Some(built) = (job.build)(time) else {
            return Ok(None);
        };
        let mut row = self.engine.prepare(built)?.at(time)?;
        if row.due == Due::Now {
            row.due = Due::At(time);
        }
        row.metadata = mark(&row.metadata, &job.id).expect("metadata is an object");
        Ok(Some(row))
    }

    /// Logs a failure. After a hang, the connection may never come back, so another takes its place.
    fn report<T>(&mut self, id: Option<&str>, result: Option<Result<T, Error>>) -> Option<T> {
        match &result {
            Some(Ok(_)) => {}
            Some(Err(error)) => tracing::warn!(id, %error, "periodic jobs are held up"),
            None => self.store = self.engine.store().dedicated(1),
        }
        result?.ok()
    }
}

/// The occurrence that is due at `now`, if any, and the cursor after it.
fn advance(
    job: &PeriodicJob,
    stored: Option<&PeriodicCursor>,
    now: Timestamp,
) -> (Option<Timestamp>, PeriodicCursor) {
    let schedule = &job.schedule;
    let next_at = match stored {
        Some(stored) if stored.schedule == schedule.name() => stored.next_at,
        other => {
            let owed =
                other.and_then(|old| old.next_at?.checked_sub(Duration::from_millis(1)).ok());
            schedule.next(owed.map_or(now, |owed| owed.min(now)))
        }
    };
    let due = next_at.filter(|next_at| *next_at <= now);
    let horizon = now.checked_sub(job.catch_up).unwrap_or(Timestamp::MIN);
    let cursor = PeriodicCursor {
        schedule: schedule.name().to_owned(),
        next_at: due.map_or(next_at, |due| schedule.resume(due, horizon)),
    };
    (due, cursor)
}

/// Adds to a job's metadata the keys by which River knows a periodic job.
fn mark(metadata: &str, id: &str) -> serde_json::Result<String> {
    let mut keys: BTreeMap<String, Box<RawValue>> = serde_json::from_str(metadata)?;
    keys.insert("periodic".to_owned(), to_raw_value(&true)?);
    keys.insert("river:periodic_job_id".to_owned(), to_raw_value(id)?);
    serde_json::to_string(&keys)
}

//! Inserts the occurrences of periodic jobs, for one term.
//!
//! It calls the application's code inside its transactions, so it runs on the application's runtime,
//! with a connection of its own. What it remembers of a cursor is only a guess at when to wake: the
//! transaction that inserts an occurrence checks it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use braidway_actors::catch_panic;
use braidway_store::{Access, Due, NewJob, PeriodicCursor, Store, explain};
use jiff::Timestamp;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

use super::{PeriodicJob, PeriodicJobs};
use crate::hook::{Hook, contain};
use crate::job::annotate;
use crate::{BoxError, Engine, Error};

/// How soon to try again after a failure.
const RETRY: Duration = Duration::from_secs(1);

/// The longest sleep between two looks at the database's clock, which may be set meanwhile.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);

/// How overdue the cursor of a job that is not defined must be before it is deleted.
const ABANDONED: Duration = Duration::from_hours(30 * 24);

/// The most missed occurrences that one step passes over.
const PASSED_AT_ONCE: usize = 10_000;

/// How long the end of a term waits for the connection to close.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

/// The hooks that run at the start of each term, in order.
#[derive(Default)]
pub(crate) struct StartHooks(pub(crate) Vec<Hook<Engine, Result<(), BoxError>>>);

impl StartHooks {
    async fn run(&self, engine: &Engine) {
        for hook in &self.0 {
            let run = async { hook(engine.clone()).await };
            if let Some(Err(error)) = contain("a periodic-start hook", run).await {
                tracing::error!(error = explain(&*error), "a periodic-start hook failed");
            }
        }
    }
}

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
    let _ = timeout(CLOSE_TIMEOUT, enqueuer.store.close()).await;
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
    /// The jobs that have taken a step in this term.
    known: HashMap<String, Known>,
    pruned: bool,
}

#[derive(Clone, Copy, Default)]
struct Known {
    /// When it needs its next step, if ever.
    wake: Option<Timestamp>,
    /// Whether `run_on_start` has been served.
    started: bool,
    /// How often in a row its job has been refused.
    refusals: u32,
}

impl Enqueuer<'_> {
    async fn run(&mut self) {
        self.engine.part::<StartHooks>().run(self.engine).await;
        loop {
            if self.jobs.0.state.lock().is_empty() {
                self.jobs.0.changed.notified().await;
                continue;
            }
            let wake = self.round().await;
            let _ = timeout_at(wake, self.jobs.0.changed.notified()).await;
        }
    }

    /// Takes one step for each job that needs one, so that none can delay the others for long.
    /// Returns when to come back.
    async fn round(&mut self) -> Instant {
        let prepared = contain("the periodic jobs' round", self.prepare()).await;
        let Some((jobs, now)) = self.report(None, prepared) else {
            return Instant::now() + RETRY;
        };
        let began = Instant::now();
        let mut pause = LONGEST_SLEEP;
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
            let mut idle = session.maintenance().idle_cursors(ABANDONED).await?;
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
            session.maintenance().forget_cursor(&id).await?;
            self.known.remove(&id);
            let removed = &mut self.jobs.0.state.lock().removed;
            if let Some(index) = removed.iter().rposition(|other| *other == id) {
                removed.remove(index);
            }
        };
        let now = self.store.session(Access::Read).await?.clock().await?;
        Ok((jobs, now))
    }

    /// How long after `now` the job needs its next step.
    fn wait(&self, job: &PeriodicJob, now: Timestamp) -> Duration {
        let until = |next: Timestamp| next.duration_since(now).try_into().unwrap_or_default();
        let known = self.known.get(&job.id);
        known.map_or(Duration::ZERO, |known| {
            known.wake.map_or(LONGEST_SLEEP, until)
        })
    }

    /// Moves the job's cursor, and inserts the occurrence that it passes, if any. If another leader
    /// has moved it first, this does nothing, and the job is still in need of a step. An occurrence
    /// that is refused stays owed, for as long as it is to be tried [`again`].
    async fn step(&mut self, job: &PeriodicJob, now: Timestamp) -> Result<(), Error> {
        let mut session = self.store.session(Access::Read).await?;
        let stored = session.maintenance().cursor(&job.id).await?;
        drop(session);
        let (due, cursor) = advance(job, stored.as_ref(), now);
        let known = self.known.get(&job.id).copied().unwrap_or_default();
        let starts = job.run_on_start && !known.started;

        let mut session = self.store.session(Access::Write).await?;
        let mut tx = session.begin().await?;
        if !tx
            .maintenance()
            .move_cursor(&job.id, stored.as_ref(), &cursor)
            .await?
        {
            return Ok(());
        }
        let mut queue = None;
        let mut next = Known {
            wake: cursor.next_at,
            started: true,
            refusals: 0,
        };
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
            let refusal = match catch_panic(insert).await {
                Ok(Ok(inserted)) => {
                    queue = inserted;
                    None
                }
                Ok(Err(error @ Error::Database(_))) => return Err(error),
                Ok(Err(error)) if error.is_transient() => return Err(error),
                Ok(Err(error)) => Some(error.to_string()),
                Err(panic) => Some(panic.message().to_owned()),
            };
            if let Some(error) = refusal {
                let again = again(job, time, known.refusals, now);
                let message = match again {
                    Some(_) => {
                        "an occurrence of a periodic job was refused, and will be tried again"
                    }
                    None => "gave up an occurrence of a periodic job; the next stands for it",
                };
                tracing::error!(id = job.id, %time, error, "{message}");
                let next_at = match (due, again) {
                    (Some(due), Some(_)) => Some(due),
                    (Some(due), None) => stand_in(job, due, now),
                    (None, _) => cursor.next_at,
                };
                let owed = PeriodicCursor {
                    next_at,
                    ..cursor.clone()
                };
                tx.maintenance()
                    .move_cursor(&job.id, Some(&cursor), &owed)
                    .await?;
                // A refused start must not delay the schedule.
                let scheduled = next_at.filter(|_| due.is_none() || again.is_none());
                next = Known {
                    wake: again.into_iter().chain(scheduled).min(),
                    started: known.started,
                    refusals: known.refusals.saturating_add(1),
                };
            }
        }
        tx.commit().await?;
        self.known.insert(job.id.clone(), next);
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
        // River knows a periodic job by these.
        annotate(&mut row, "periodic", true);
        annotate(&mut row, "river:periodic_job_id", &job.id);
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

/// The time up to which occurrences are past their catch-up window.
fn horizon(job: &PeriodicJob, now: Timestamp) -> Timestamp {
    now.checked_sub(job.catch_up).unwrap_or(Timestamp::MIN)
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
    let cursor = PeriodicCursor {
        schedule: schedule.name().to_owned(),
        next_at: due.map_or(next_at, |due| schedule.resume(due, horizon(job, now))),
    };
    (due, cursor)
}

/// The occurrence that stands for one that is given up: the last that is past its catch-up window, or
/// else the next.
fn stand_in(job: &PeriodicJob, time: Timestamp, now: Timestamp) -> Option<Timestamp> {
    let (next, horizon) = (job.schedule.next(time), horizon(job, now));
    let later = std::iter::successors(next, |&time| job.schedule.next(time));
    let missed = later.take(PASSED_AT_ONCE).take_while(|&it| it <= horizon);
    missed.last().or(next)
}

/// When to try the occurrence at `time` again, which is refused `now` after `earlier` refusals. It is
/// given up once it is past its catch-up window and the next is due, so that it cannot block them all.
fn again(job: &PeriodicJob, time: Timestamp, earlier: u32, now: Timestamp) -> Option<Timestamp> {
    let after =
        |time: Timestamp, delay: Duration| time.checked_add(delay).unwrap_or(Timestamp::MAX);
    let next = job.schedule.next(time).unwrap_or(Timestamp::MAX);
    let lapse = next.max(after(time, job.catch_up));
    let pause = RETRY
        .saturating_mul(2_u32.saturating_pow(earlier))
        .min(LONGEST_SLEEP);
    (now < lapse).then(|| lapse.min(after(now, pause)))
}

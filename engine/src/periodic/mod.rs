//! Jobs that are inserted on a schedule.
//!
//! ```
//! use std::time::Duration;
//!
//! use braidway::periodic::{PeriodicJob, Schedule};
//! use braidway::{Engine, JobArgs};
//! use serde::{Deserialize, Serialize};
//!
//! #[derive(Serialize, Deserialize)]
//! struct Report {
//!     until: String,
//! }
//!
//! impl JobArgs for Report {
//!     const KIND: &'static str = "report";
//! }
//!
//! let mornings = Schedule::cron_in("0 9 * * mon-fri", "Europe/Paris")?;
//! let builder = Engine::builder().periodic(PeriodicJob::new("morning_report", mornings, |time| {
//!     Report { until: time.to_string() }
//! }));
//! # Ok::<(), braidway::Error>(())
//! ```
//!
//! Only the [leader](crate::maintenance) inserts them, from its own definitions. So give the same
//! ones to every engine that may lead.
//!
//! # Once each
//!
//! The database keeps each job's position in its schedule, and that moves in the transaction that
//! inserts an occurrence. So a restart or a new leader neither skips nor repeats one, even if two
//! leaders overlap. The database's clock says when one is due.
//!
//! - **After downtime**, each occurrence that is late by less than [`PeriodicJob::catch_up`] is
//!   inserted. All the older ones count as one, which has the time of the first of them.
//! - **A changed schedule** applies from when a leader first sees it or, if the old schedule had an
//!   occurrence overdue, from the time of that one.
//! - **If the database fails**, the occurrence is tried again every second.
//! - **If its job is invalid**, a hook refuses it or the code that builds it panics, that is logged, and
//!   it is tried again after a pause that doubles from a second to a minute. Later occurrences wait.
//!   Once it is late by [`PeriodicJob::catch_up`] and the next is due, that one stands for it.
//! - **A job that is no longer defined** loses its position when the leader removes it, or else once
//!   it is 30 days overdue and an engine with other periodic jobs becomes the leader.

mod enqueuer;
mod schedule;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::Notify;

pub(crate) use self::enqueuer::{StartHooks, enqueue};
pub use self::schedule::Schedule;
use crate::job::{AnyJob, limits};
use crate::{Builder, Error};

/// A job to insert at each occurrence of a [`Schedule`].
///
/// Each is available at once, has its occurrence's time as `scheduled_at` unless it sets a time of
/// its own, and has the id in its metadata, as `river:periodic_job_id`.
#[derive(Clone)]
#[must_use = "a periodic job does nothing until it is given to an engine"]
pub struct PeriodicJob {
    id: String,
    schedule: Schedule,
    build: Arc<dyn Fn(Timestamp) -> Option<AnyJob> + Send + Sync>,
    run_on_start: bool,
    catch_up: Duration,
}

impl PeriodicJob {
    /// Inserts what `build` makes of each occurrence's time. It must not block, and may be called
    /// more than once for an occurrence.
    ///
    /// The database knows the schedule by `id`, which is spelt like a kind.
    pub fn new<J: Into<AnyJob>>(
        id: impl Into<String>,
        schedule: Schedule,
        build: impl Fn(Timestamp) -> J + Send + Sync + 'static,
    ) -> Self {
        Self::optional(id, schedule, move |time| Some(build(time)))
    }

    /// Like [`Self::new`], but skips the occurrences for which `build` returns `None`.
    pub fn optional<J: Into<AnyJob>>(
        id: impl Into<String>,
        schedule: Schedule,
        build: impl Fn(Timestamp) -> Option<J> + Send + Sync + 'static,
    ) -> Self {
        Self {
            id: id.into(),
            schedule,
            build: Arc::new(move |time| build(time).map(Into::into)),
            run_on_start: false,
            catch_up: Duration::from_mins(5),
        }
    }

    /// Also inserts a job whenever this engine becomes the leader, or is given this one while it
    /// leads. If an occurrence is due just then, that one serves.
    pub fn run_on_start(mut self) -> Self {
        self.run_on_start = true;
        self
    }

    /// Sets how late an occurrence may be and still get a job of its own: 5 minutes by default,
    /// which covers a restart. With zero, any downtime is made up for by one job.
    pub fn catch_up(mut self, window: Duration) -> Self {
        self.catch_up = window;
        self
    }
}

impl fmt::Debug for PeriodicJob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PeriodicJob")
            .field("id", &self.id)
            .field("schedule", &self.schedule)
            .finish_non_exhaustive()
    }
}

/// The periodic jobs of one start of an engine, from [`Running::periodic`](crate::Running::periodic).
///
/// Changes last until it stops, and reach no other engine.
#[derive(Clone, Debug)]
pub struct PeriodicJobs(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    may_lead: bool,
    state: Mutex<State>,
    changed: Notify,
}

#[derive(Debug, Default)]
struct State {
    jobs: BTreeMap<String, Arc<PeriodicJob>>,
    /// The terms that are being served. One may still be winding up when the next begins.
    terms: usize,
    /// The jobs that were removed in this term, and whose position is still stored.
    removed: Vec<String>,
}

impl State {
    /// Whether a leader has nothing to do, and so needs no connection.
    fn is_empty(&self) -> bool {
        self.jobs.is_empty() && self.removed.is_empty()
    }
}

impl PeriodicJobs {
    /// Adds a job, whose id must not be in use.
    pub fn add(&self, job: PeriodicJob) -> Result<(), Error> {
        let what = format!("the periodic job {:?}", job.id);
        if !self.0.may_lead {
            let problem = "would never be inserted, since its engine is set to `never_lead`";
            return Err(Error::invalid(what, problem));
        }
        limits::kind(&job.id).map_err(|error| match error {
            Error::Invalid { problem, .. } => Error::invalid(format!("the id of {what}"), problem),
            other => other,
        })?;
        job.schedule.check()?;
        let jobs = &mut self.0.state.lock().jobs;
        if jobs.contains_key(&job.id) {
            return Err(Error::invalid(what, "exists already; give each its own id"));
        }
        jobs.insert(job.id.clone(), Arc::new(job));
        self.0.changed.notify_one();
        Ok(())
    }

    /// Removes a job, and returns whether there was one. An insert that is under way goes on. If
    /// this engine leads, a job that is added under the same id starts afresh.
    pub fn remove(&self, id: &str) -> bool {
        let mut state = self.0.state.lock();
        let existed = state.jobs.remove(id).is_some();
        if existed && state.terms > 0 {
            state.removed.push(id.to_owned());
            self.0.changed.notify_one();
        }
        existed
    }

    /// Removes every job.
    pub fn clear(&self) {
        for id in self.ids() {
            self.remove(&id);
        }
    }

    /// The ids of the jobs, in alphabetical order.
    pub fn ids(&self) -> Vec<String> {
        self.0.state.lock().jobs.keys().cloned().collect()
    }

    /// Whether a term is being served.
    pub(crate) fn is_leading(&self) -> bool {
        self.0.state.lock().terms > 0
    }
}

/// The periodic jobs with which each start of an engine begins.
#[derive(Default)]
pub(crate) struct InitialJobs(Vec<PeriodicJob>);

impl InitialJobs {
    /// Checks them, and gives a copy for one start.
    pub(crate) fn check(&self, may_lead: bool) -> Result<PeriodicJobs, Error> {
        let all = PeriodicJobs(Arc::new(Shared {
            may_lead,
            state: Mutex::default(),
            changed: Notify::new(),
        }));
        self.0.iter().try_for_each(|job| all.add(job.clone()))?;
        Ok(all)
    }
}

impl Builder {
    /// Adds a periodic job.
    pub fn periodic(mut self, job: PeriodicJob) -> Self {
        self.part::<InitialJobs>().0.push(job);
        self
    }
}

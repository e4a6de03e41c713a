//! The upkeep of the job tables, and the leader that does it.
//!
//! The started engines on a database, and River's clients, elect one leader. It inserts
//! [periodic jobs](crate::periodic), deletes old rows, rebuilds indexes, and rescues the stuck jobs
//! of River's clients. It does so for every queue and kind, with its own settings. A leader that
//! stops hands over at once; one that dies is replaced within about 20 s.
//!
//! Two things need no leader, and every started engine does them: making scheduled jobs available,
//! and recovering the jobs of a Braidway process that died.
//!
//! ```
//! use std::time::Duration;
//!
//! use braidway::Engine;
//! use braidway::maintenance::Maintenance;
//!
//! let maintenance = Maintenance::new()
//!     .keep_completed(Duration::from_secs(3600))
//!     .keep_discarded(None);
//! let builder = Engine::builder().maintenance(maintenance);
//! ```
//!
//! Some upkeep happens even if no engine is ever started. On SQLite, sending notifications deletes those
//! that are over an hour old.

mod duties;

use std::time::Duration;

use braidway_actors::Cleaning;
use braidway_store::{Cleanable, MAX_NOTIFICATION_AGE};

use crate::bounds::{DAY, INTERVALS, within};
use crate::job::{Timeout, Workers};
use crate::periodic::Schedule;
use crate::{Builder, Error, JobState};

const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_hours(1);
const CENTURY: Duration = Duration::from_hours(24 * 36_525);

const INDEXES: [&str; 7] = [
    "river_job_args_index",
    "river_job_kind",
    "river_job_metadata_index",
    "river_job_pkey",
    "river_job_prioritized_fetching_index",
    "river_job_state_and_finalized_at_index",
    "river_job_unique_idx",
];

/// The settings of upkeep, for [`Builder::maintenance`].
///
/// An interval is from 1 ms to a day, and an age at most a century.
#[derive(Clone, Debug)]
#[must_use]
pub struct Maintenance {
    leads: bool,
    elect_interval: Duration,
    pub(crate) schedule_interval: Duration,
    rescue_interval: Duration,
    rescue_after: Option<Duration>,
    keep_cancelled: Option<Duration>,
    keep_completed: Option<Duration>,
    keep_discarded: Option<Duration>,
    keep_queues: Option<Duration>,
    keep_notifications: Duration,
    clean_jobs_interval: Duration,
    clean_queues_interval: Duration,
    clean_notifications_interval: Duration,
    reindex_schedule: Schedule,
    reindex_timeout: Duration,
    indexes: Vec<String>,
}

impl Default for Maintenance {
    fn default() -> Self {
        Self {
            leads: true,
            elect_interval: Duration::from_secs(5),
            schedule_interval: Duration::from_secs(4),
            rescue_interval: MINUTE / 2,
            rescue_after: None,
            keep_cancelled: Some(DAY),
            keep_completed: Some(DAY),
            keep_discarded: Some(7 * DAY),
            keep_queues: Some(DAY),
            keep_notifications: 5 * MINUTE,
            clean_jobs_interval: MINUTE / 2,
            clean_queues_interval: HOUR,
            clean_notifications_interval: MINUTE,
            reindex_schedule: Schedule::cron("@midnight").expect("the expression is valid"),
            reindex_timeout: MINUTE,
            indexes: INDEXES.map(String::from).into(),
        }
    }
}

impl Maintenance {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Keeps this engine out of the election. It can then have no periodic jobs, and the tables
    /// grow unless another client leads.
    pub fn never_lead(mut self) -> Self {
        self.leads = false;
        self
    }

    /// Sets how often a leader renews its term, and the others bid: every 5 s by default. A term
    /// that is not renewed ends 10 s later than that.
    pub fn elect_interval(mut self, interval: Duration) -> Self {
        self.elect_interval = interval;
        self
    }

    /// Sets how often scheduled and retryable jobs are made available: every 4 s by default. Each
    /// round looks ahead past the next, so only a job that is inserted less than this before its
    /// time can be late.
    pub fn schedule_interval(mut self, interval: Duration) -> Self {
        self.schedule_interval = interval;
        self
    }

    /// Sets after how long a job that a River client is running counts as stuck, and is retried.
    /// By default that is an hour, plus the [job timeout](Builder::job_timeout) if one was set. It
    /// cannot be less than the job timeout.
    ///
    /// If this engine has a worker for the job, its timeout must have passed too. The job of a
    /// living Braidway process is never stuck, however long it runs.
    pub fn rescue_after(mut self, age: Duration) -> Self {
        self.rescue_after = Some(age);
        self
    }

    /// Sets how often to look for stuck jobs: every 30 s by default.
    pub fn rescue_interval(mut self, interval: Duration) -> Self {
        self.rescue_interval = interval;
        self
    }

    /// Sets how long cancelled jobs are kept: a day by default, and for ever with `None`.
    pub fn keep_cancelled(mut self, age: impl Into<Option<Duration>>) -> Self {
        self.keep_cancelled = age.into();
        self
    }

    /// Sets how long completed jobs are kept: a day by default, and for ever with `None`. One that is
    /// [unique by period](crate::job::Unique::by_period) is also kept until that period ends.
    pub fn keep_completed(mut self, age: impl Into<Option<Duration>>) -> Self {
        self.keep_completed = age.into();
        self
    }

    /// Sets how long discarded jobs are kept: a week by default, and for ever with `None`.
    pub fn keep_discarded(mut self, age: impl Into<Option<Duration>>) -> Self {
        self.keep_discarded = age.into();
        self
    }

    /// Sets how long a queue that nobody works stays listed: a day by default, at least a minute,
    /// and for ever with `None`. A paused queue is always kept, and no queue's jobs are affected.
    pub fn keep_queues(mut self, age: impl Into<Option<Duration>>) -> Self {
        self.keep_queues = age.into();
        self
    }

    /// Sets how long SQLite keeps notifications: 5 minutes by default, and from 1 s to an hour.
    pub fn keep_notifications(mut self, age: Duration) -> Self {
        self.keep_notifications = age;
        self
    }

    /// Sets how often old jobs are deleted: every 30 s by default, up to 10,000 in a statement.
    pub fn clean_jobs_interval(mut self, interval: Duration) -> Self {
        self.clean_jobs_interval = interval;
        self
    }

    /// Sets how often old queues are deleted: every hour by default.
    pub fn clean_queues_interval(mut self, interval: Duration) -> Self {
        self.clean_queues_interval = interval;
        self
    }

    /// Sets how often old notifications are deleted: every minute by default.
    pub fn clean_notifications_interval(mut self, interval: Duration) -> Self {
        self.clean_notifications_interval = interval;
        self
    }

    /// Sets when PostgreSQL rebuilds indexes, which blocks no writer: at midnight UTC by default.
    /// [`Schedule::never`] turns it off. A time that passes with no leader is not made up for.
    pub fn reindex_schedule(mut self, schedule: Schedule) -> Self {
        self.reindex_schedule = schedule;
        self
    }

    /// Sets how long rebuilding one index may take before it is undone: a minute by default.
    pub fn reindex_timeout(mut self, timeout: Duration) -> Self {
        self.reindex_timeout = timeout;
        self
    }

    /// Sets which indexes of the engine's schema are rebuilt: by default, River's seven on the job
    /// table. One that is missing is skipped.
    pub fn reindex(mut self, indexes: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.indexes = indexes.into_iter().map(Into::into).collect();
        self
    }

    pub(crate) fn check(&self, workers: &Workers) -> Result<(), Error> {
        let job_timeout = workers.job_timeout().unwrap_or_default();
        let rescue_after = self.rescue_age(workers);
        if rescue_after < job_timeout {
            return Err(Error::invalid(
                format!("the rescue age of {rescue_after:?}"),
                format!("is below the job timeout of {job_timeout:?}; raise it, or lower that"),
            ));
        }
        for (setting, interval) in [
            ("elect interval", self.elect_interval),
            ("schedule interval", self.schedule_interval),
            ("rescue interval", self.rescue_interval),
            ("interval for cleaning jobs", self.clean_jobs_interval),
            ("interval for cleaning queues", self.clean_queues_interval),
            (
                "interval for cleaning notifications",
                self.clean_notifications_interval,
            ),
            ("reindex timeout", self.reindex_timeout),
        ] {
            within(setting, interval, INTERVALS)?;
        }
        within(
            "rescue age",
            rescue_after,
            Duration::from_millis(1)..=CENTURY,
        )?;
        for Cleaning {
            litter, retention, ..
        } in self.cleanings()
        {
            let (setting, range) = match litter {
                Cleanable::Jobs { .. } => ("jobs' retention", Duration::ZERO..=CENTURY),
                Cleanable::Queues => ("queues' retention", MINUTE..=CENTURY),
                Cleanable::Notifications => {
                    let range = Duration::from_secs(1)..=MAX_NOTIFICATION_AGE;
                    ("notifications' retention", range)
                }
            };
            within(setting, retention, range)?;
        }
        self.reindex_schedule.check()
    }

    fn rescue_age(&self, workers: &Workers) -> Duration {
        self.rescue_after.unwrap_or(match workers.timeout {
            Timeout::After(limit) => HOUR + limit,
            Timeout::Default | Timeout::Never => HOUR,
        })
    }

    pub(crate) fn leads(&self) -> bool {
        self.leads
    }

    /// What to delete once it is old.
    fn cleanings(&self) -> Vec<Cleaning> {
        let jobs = |state, age| (Cleanable::Jobs { state }, age, self.clean_jobs_interval);
        let (age, interval) = (self.keep_notifications, self.clean_notifications_interval);
        let all = [
            jobs(JobState::Cancelled, self.keep_cancelled),
            jobs(JobState::Completed, self.keep_completed),
            jobs(JobState::Discarded, self.keep_discarded),
            (Cleanable::Notifications, Some(age), interval),
            (
                Cleanable::Queues,
                self.keep_queues,
                self.clean_queues_interval,
            ),
        ];
        let cleaning = |(litter, retention, interval): (_, Option<_>, _)| {
            Some(Cleaning {
                litter,
                retention: retention?,
                interval,
            })
        };
        all.into_iter().filter_map(cleaning).collect()
    }
}

impl Builder {
    /// Sets how the job tables are kept up, and whether this engine may lead.
    pub fn maintenance(mut self, maintenance: Maintenance) -> Self {
        *self.part() = maintenance;
        self
    }
}

//! Unique jobs. A key is the hash of a text that every client of the schema builds byte for byte.

mod args;
#[cfg(test)]
mod vectors;

use std::time::Duration;

use braidway_store::{Due, JobStates, NewJob, UNIQUE_UNTIL};
use jiff::Timestamp;
use sha2::{Digest, Sha256};

pub(super) use self::args::declared_fields;
use super::annotate;
use super::limits::MAX_DURATION;
use crate::bounds::require;
use crate::{Error, JobState};

/// Periods are counted from the year 1, which began this long before 1970.
const YEAR_ONE_NANOS: i128 = 62_135_596_800 * 1_000_000_000;

/// A job passes through these without a check for another holder, so it must hold its key in all.
const REQUIRED_STATES: [JobState; 4] = [
    JobState::Available,
    JobState::Pending,
    JobState::Running,
    JobState::Scheduled,
];

/// What makes a job a duplicate of another: the same kind, and the same of all that is chosen here.
///
/// Inserting a duplicate writes nothing, and returns the other job with
/// [`duplicate`](super::Inserted::duplicate) set. That holds for concurrent inserts too: the later
/// waits for the earlier's transaction. Of jobs in one batch that share a key, all but the first are
/// duplicates.
///
/// ```
/// use std::time::Duration;
/// use braidway::job::Unique;
///
/// // One per account and hour.
/// let hourly = Unique::new().by_field("account.id").by_period(Duration::from_secs(3600));
/// ```
///
/// Arguments are compared as JSON. Maps are sorted, but lists are not: use a `BTreeSet` in place of
/// a `HashSet`, whose order varies.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Unique {
    by_args: bool,
    /// In the order in which they are hashed. None means all the arguments.
    paths: Vec<Vec<String>>,
    period: Option<Duration>,
    by_queue: bool,
    states: Option<JobStates>,
    exclude_kind: bool,
}

impl Unique {
    /// No uniqueness, until something is chosen. On its own it overrides a default.
    pub fn new() -> Self {
        Self::default()
    }

    /// Compares the arguments, which must be a JSON object: all of them, unless fields are chosen.
    pub fn by_args(mut self) -> Self {
        self.by_args = true;
        self
    }

    /// Compares one field of the arguments, by its name in JSON. Dots lead into nested objects, as
    /// in `account.id`. Call it once for each field. A field that a job omits is left out.
    pub fn by_field(self, path: &str) -> Self {
        self.by_path(path.split('.'))
    }

    /// Like [`Self::by_field`], with the names apart, so that they may contain dots.
    pub fn by_path(mut self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        self.paths.push(names.into_iter().map(Into::into).collect());
        self.paths
            .sort_by_cached_key(|path| (path.join("."), path.clone()));
        self.paths.dedup();
        self.by_args()
    }

    /// Compares the period, of at least a second, in which the job is due.
    ///
    /// Periods are fixed in UTC, and do not slide: an hourly one begins on the hour. Without a
    /// scheduled time, the database's clock says which it is. A finished job that holds its key is
    /// not cleaned away before its period ends, which is `braidway:unique_until` in its metadata.
    pub fn by_period(mut self, period: Duration) -> Self {
        self.period = Some(period);
        self
    }

    /// Compares the queue.
    pub fn by_queue(mut self) -> Self {
        self.by_queue = true;
        self
    }

    /// Sets the states in which the job keeps duplicates out. They must include available, pending,
    /// running and scheduled. The default, which an empty list also gives, is all but cancelled and
    /// discarded.
    pub fn by_state(mut self, states: impl IntoIterator<Item = JobState>) -> Self {
        self.states = Some(states.into_iter().collect());
        self
    }

    /// Lets jobs of different kinds be duplicates. It needs the arguments, a period or the queue.
    pub fn exclude_kind(mut self) -> Self {
        self.exclude_kind = true;
        self
    }

    fn states(&self) -> JobStates {
        let chosen = self.states.filter(|states| !states.is_empty());
        let others = [JobState::Completed, JobState::Retryable];
        chosen.unwrap_or_else(|| REQUIRED_STATES.into_iter().chain(others).collect())
    }

    pub(super) fn check(&self) -> Result<(), Error> {
        if let Some(period) = self.period {
            require(
                (Duration::from_secs(1)..=MAX_DURATION).contains(&period),
                || format!("the unique period of {period:?}"),
                "must be from a second to 292 years",
            )?;
        }
        require(
            !self.exclude_kind || self.by_args || self.by_queue || self.period.is_some(),
            || "uniqueness without the kind".to_owned(),
            "must compare the arguments, a period or the queue",
        )?;
        let states = self.states();
        require(
            REQUIRED_STATES.iter().all(|&state| states.contains(state)),
            || format!("the unique states {states:?}"),
            "must include available, pending, running and scheduled",
        )?;
        for path in &self.paths {
            let what = || format!("the unique field {:?}", path.join("."));
            let is_index = |name: &String| name.bytes().all(|byte| byte.is_ascii_digit());
            let named = !path.is_empty() && !path.iter().any(is_index);
            require(named, what, "must not have an empty or numeric name")?;
            let inside = |other: &Vec<_>| other != path && other.starts_with(path);
            let problem = "contains another that is chosen; keep one of them";
            require(!self.paths.iter().any(inside), what, problem)?;
        }
        Ok(())
    }

    /// Refuses a misspelt field, which would make every job a duplicate of the first.
    pub(super) fn check_fields(
        &self,
        job: &NewJob,
        declared: Option<&[&str]>,
    ) -> Result<(), Error> {
        let Some(declared) = declared else {
            return Ok(());
        };
        let mut names = self.paths.iter().map(|path| &*path[0]);
        match names.find(|name| !declared.contains(name) && !args::has_member(&job.args, name)) {
            None => Ok(()),
            Some(name) => Err(Error::invalid(
                format!("the unique field {name:?}"),
                format!("is not one of a `{}` job's: {declared:?}", job.kind),
            )),
        }
    }

    /// Whether the key of a job that is `due` then depends on when it is inserted.
    pub(super) fn needs_clock(&self, due: Due) -> bool {
        self.period.is_some() && !matches!(due, Due::At(_))
    }

    /// Gives `job` its key and states, as of `now`. The options have been checked.
    pub(super) fn apply(&self, job: &mut NewJob, now: Timestamp) -> Result<(), Error> {
        if *self == Self::new() {
            return Ok(());
        }
        let mut hash = Sha256::new();
        let mut add = |label: &str, text: &str| [label, text].map(|piece| hash.update(piece));
        if !self.exclude_kind {
            add("&kind=", &job.kind);
        }
        if self.by_args {
            let args = args::select(&job.args, &self.paths).ok_or_else(|| {
                let what = format!("the arguments of a `{}` job", job.kind);
                Error::invalid(
                    what,
                    "must be a JSON object to be unique; use a struct with braces",
                )
            })?;
            add("&args=", &args);
        }
        if let Some(period) = self.period {
            let start = period_start(job.due, now, period);
            add(
                "&period=",
                &start.strftime("%Y-%m-%dT%H:%M:%SZ").to_string(),
            );
            let end = start.checked_add(period).unwrap_or(Timestamp::MAX);
            let second = end.as_second() + i64::from(end.subsec_nanosecond() > 0);
            annotate(job, UNIQUE_UNTIL, second);
        }
        if self.by_queue {
            add("&queue=", &job.queue);
        }
        job.unique_key = Some(hash.finalize().to_vec());
        job.unique_states = self.states();
        Ok(())
    }
}

fn period_start(due: Due, now: Timestamp, period: Duration) -> Timestamp {
    let time = match due {
        Due::Now => now.as_nanosecond(),
        Due::At(time) => time.as_nanosecond(),
        Due::After(delay) => now.as_nanosecond() + delay.as_nanos() as i128,
    };
    let start = time - (time + YEAR_ONE_NANOS).rem_euclid(period.as_nanos() as i128);
    Timestamp::from_nanosecond(start).unwrap_or(Timestamp::MAX)
}

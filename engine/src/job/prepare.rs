//! From a job and its options to the checked row, before the database is touched.

use braidway_store::{Due, NewJob, SCHEDULE_AHEAD, Session};
use jiff::Timestamp;

use super::{AnyJob, InsertOptions, Unique, Workers, limits};
use crate::bounds::{count_within, require};
use crate::{Builder, DEFAULT_QUEUE, Engine, Error, JobState, json};

const MIB: usize = 1024 * 1024;

/// What a job adds to its statement beside its text, rounded up.
const FIXED_SIZE: usize = 128;

/// An engine's settings for inserts.
pub(crate) struct InsertSettings {
    defaults: InsertOptions,
    unknown_kinds: bool,
    max_job_size: usize,
    max_batch_size: usize,
}

impl Default for InsertSettings {
    fn default() -> Self {
        Self {
            defaults: InsertOptions::new(),
            unknown_kinds: false,
            max_job_size: 16 * MIB,
            max_batch_size: 256 * MIB,
        }
    }
}

impl InsertSettings {
    pub(crate) fn check(&self) -> Result<(), Error> {
        let within = |setting: &str, size, range| {
            count_within(|| format!("the {setting} of {size} bytes"), size, range)
        };
        // PostgreSQL's JSON values end at 256 MiB. SQLite's texts end at 10⁹ bytes, and a batch can
        // double in size on its way there.
        within("`max_job_size`", self.max_job_size, 2..=255 * MIB)?;
        within("`max_batch_size`", self.max_batch_size, 1024..=400 * MIB)?;
        self.defaults.check()
    }
}

impl Builder {
    /// Sets the options of jobs for which neither the insert nor the type sets them.
    pub fn insert_defaults(mut self, options: InsertOptions) -> Self {
        self.part::<InsertSettings>().defaults = options;
        self
    }

    /// Sets whether an engine that has workers may insert kinds that none of them works.
    ///
    /// By default it refuses, since the usual cause is a forgotten worker. Allow it if other
    /// programs work those kinds. An engine without workers inserts any kind.
    pub fn insert_unknown_kinds(mut self, allow: bool) -> Self {
        self.part::<InsertSettings>().unknown_kinds = allow;
        self
    }

    /// Sets the most bytes that a job's arguments, metadata and tags may take together, as JSON:
    /// 16 MiB by default, and at most 255 MiB. An insert with a larger job writes nothing.
    pub fn max_job_size(mut self, bytes: usize) -> Self {
        self.part::<InsertSettings>().max_job_size = bytes;
        self
    }

    /// Sets the most bytes that the jobs of one insert may take: 256 MiB by default, and from 1 KiB
    /// to 400 MiB. Each job counts its size, its kind, its queue and 128 more. A larger insert
    /// writes nothing.
    pub fn max_batch_size(mut self, bytes: usize) -> Self {
        self.part::<InsertSettings>().max_batch_size = bytes;
        self
    }
}

/// A checked job, whose unique key may still depend on the database's clock.
#[derive(Clone)]
pub(crate) struct Prepared {
    row: NewJob,
    /// Its uniqueness, if that has a period and the job has no time of its own.
    undated: Option<Box<Unique>>,
}

impl Prepared {
    /// Its row, if it is inserted at `now`.
    pub(crate) fn at(mut self, now: Timestamp) -> Result<NewJob, Error> {
        if let Some(unique) = self.undated {
            unique.apply(&mut self.row, now)?;
        }
        Ok(self.row)
    }

    /// Their rows, unless one of them needs the clock.
    pub(crate) fn timeless(jobs: Vec<Self>) -> Result<Vec<NewJob>, Vec<Self>> {
        if jobs.iter().any(|job| job.undated.is_some()) {
            return Err(jobs);
        }
        Ok(jobs.into_iter().map(|job| job.row).collect())
    }

    /// Their rows. It reads the database's clock only if one of them needs it.
    pub(crate) async fn date(
        jobs: Vec<Self>,
        session: &mut Session<'_>,
    ) -> Result<Vec<NewJob>, Error> {
        match Self::timeless(jobs) {
            Ok(rows) => Ok(rows),
            Err(jobs) => {
                let now = session.clock().await?;
                jobs.into_iter().map(|job| job.at(now)).collect()
            }
        }
    }
}

impl Engine {
    /// Checks that this engine may insert jobs of a kind.
    pub(crate) fn check_kind(&self, kind: &str) -> Result<(), Error> {
        let workers: &Workers = self.part();
        limits::kind(kind)?;
        require(
            workers.is_empty() || workers.has(kind) || self.part::<InsertSettings>().unknown_kinds,
            || format!("the kind {kind:?}"),
            "has no worker in this engine; add one or, if another program works it, \
             set `insert_unknown_kinds(true)`",
        )
    }

    /// Resolves and checks a job's options.
    pub(crate) fn prepare(&self, job: AnyJob) -> Result<Prepared, Error> {
        let (settings, kind) = (self.part::<InsertSettings>(), &*job.kind);
        self.check_kind(kind)?;
        let options = job.options.or(&job.defaults).or(&settings.defaults);
        options.check()?;
        let what = || format!("the arguments of a `{kind}` job");
        let args = job
            .args
            .map_err(|problem| Error::invalid(what(), problem))?;

        let queue = options.queue.unwrap_or_else(|| DEFAULT_QUEUE.to_owned());
        let mut row = NewJob::new(kind, queue, args);
        row.priority = options.priority.unwrap_or(row.priority);
        row.max_attempts = options.max_attempts.unwrap_or(row.max_attempts);
        row.due = options.due.unwrap_or(row.due);
        row.state = first_state(row.due, options.pending == Some(true));
        row.tags = options.tags.unwrap_or_default();
        if let Some(Ok(metadata)) = options.metadata {
            row.metadata = metadata;
        }
        let limit = settings.max_job_size;
        fits(
            size(&row),
            limit,
            "`max_job_size`, or pass a reference to the data",
            || format!("a `{kind}` job"),
        )?;
        json::check_text(&row.args, what)?;
        let mut undated = None;
        if let Some(unique) = options.unique {
            unique.check_fields(&row, (job.fields)())?;
            // Any time serves to refuse arguments that can have no key.
            unique.apply(&mut row, Timestamp::UNIX_EPOCH)?;
            undated = unique.needs_clock(row.due).then(|| Box::new(unique));
        }
        Ok(Prepared { row, undated })
    }

    /// Prepares the jobs of one insert, whose options are `shared`.
    pub(crate) fn prepare_all(
        &self,
        jobs: Vec<AnyJob>,
        shared: &InsertOptions,
    ) -> Result<Vec<Prepared>, Error> {
        let problem = "is empty; insert at least one job";
        require(!jobs.is_empty(), || "the batch".to_owned(), problem)?;
        let prepare = |mut job: AnyJob| {
            job.options = job.options.or(shared);
            self.prepare(job)
        };
        let rows: Vec<_> = jobs.into_iter().map(prepare).collect::<Result<_, _>>()?;
        let whole = |row: &NewJob| size(row) + row.kind.len() + row.queue.len() + FIXED_SIZE;
        let limit = self.part::<InsertSettings>().max_batch_size;
        fits(
            rows.iter().map(|job| whole(&job.row)).sum(),
            limit,
            "`max_batch_size`, or split it",
            || format!("the batch of {} jobs", rows.len()),
        )?;
        Ok(rows)
    }
}

/// A short delay does not wait for the scheduler, whose next round could come after it.
fn first_state(due: Due, pending: bool) -> JobState {
    match due {
        _ if pending => JobState::Pending,
        Due::Now => JobState::Available,
        Due::After(delay) if delay <= SCHEDULE_AHEAD => JobState::Available,
        Due::After(_) | Due::At(_) => JobState::Scheduled,
    }
}

fn size(job: &NewJob) -> usize {
    let tags: usize = job.tags.iter().map(|tag| tag.len() + r#""","#.len()).sum();
    job.args.len() + job.metadata.len() + tags
}

fn fits(size: usize, limit: usize, remedy: &str, what: impl Fn() -> String) -> Result<(), Error> {
    if size <= limit {
        return Ok(());
    }
    let problem = format!("takes {size} bytes, over the limit of {limit}; raise {remedy}");
    Err(Error::invalid(what(), problem))
}

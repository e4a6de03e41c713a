//! An engine's workers, by the kind of job that each works.

use std::collections::{HashMap, HashSet};
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use braidway_actors::catch_panic_in;

use super::panic::catch;
use super::{Attempt, Timeout, Work, Worker, limits};
use crate::bounds::{DAY, within};
use crate::{Builder, Error, Job, JobArgs, JobError, JobRow};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

/// A [`Worker`] that decodes its own arguments. Its choices are `None` if they do not decode.
pub(crate) trait AnyWorker: Send + Sync {
    /// Decodes the arguments, and gives the worker's call under its timeout. It catches a panic.
    fn prepare<'a>(&'a self, attempt: &'a Attempt) -> Result<Work<'a>, JobError>;
    fn timeout(&self, job: &JobRow) -> Option<Timeout>;
    fn retry_delay(&self, job: &JobRow, error: &JobError) -> Option<Duration>;
}

struct Typed<A, W>(W, PhantomData<fn(A)>);

pub(crate) fn decode<A: JobArgs>(args: &str) -> Result<A, String> {
    serde_json::from_str(args)
        .map_err(|error| format!("the arguments do not fit the worker's type: {error}"))
}

impl<A: JobArgs, W: Worker<A>> AnyWorker for Typed<A, W> {
    fn prepare<'a>(&'a self, attempt: &'a Attempt) -> Result<Work<'a>, JobError> {
        attempt.state().delete_completed = A::DELETE_COMPLETED;
        let args = decode(&attempt.row().args)?;
        // It may have said which steps are done, or that the job is cancelled.
        if !attempt.row().metadata.starts_with('{') {
            return Err(
                "the metadata is not a JSON object; repair it, or empty it with `retry_job`".into(),
            );
        }
        let workers: &Workers = attempt.engine().part();
        let limit = workers.time_limit(self.0.timeout(&args, attempt.row()));
        attempt.state().timeout = limit;
        Ok(Box::pin(async move {
            let work = catch(async move {
                let attempt = attempt.clone();
                self.0.work(Job { args, attempt }).await
            });
            attempt.cancellation().limit(limit, work).await
        }))
    }

    fn timeout(&self, job: &JobRow) -> Option<Timeout> {
        Some(self.0.timeout(&decode(&job.args).ok()?, job))
    }

    fn retry_delay(&self, job: &JobRow, error: &JobError) -> Option<Duration> {
        self.0.retry_delay(&decode(&job.args).ok()?, job, error)
    }
}

/// An engine's workers, and how long their attempts may run.
pub(crate) struct Workers {
    /// Every kind that the engine works, in whichever way.
    kinds: HashSet<&'static str>,
    repeated: Option<&'static str>,
    /// The kinds whose jobs have attempts, which those of a transactional worker do not.
    by_kind: HashMap<&'static str, Arc<dyn AnyWorker>>,
    /// What the builder was told.
    pub(crate) timeout: Timeout,
}

impl Default for Workers {
    fn default() -> Self {
        Self {
            kinds: HashSet::new(),
            repeated: None,
            by_kind: HashMap::new(),
            timeout: Timeout::Default,
        }
    }
}

impl Builder {
    /// Works the jobs of kind `A` with `worker`. The engine claims only kinds that have a worker.
    pub fn worker<A: JobArgs>(mut self, worker: impl Worker<A>) -> Self {
        let worker: Arc<dyn AnyWorker> = Arc::new(Typed(worker, PhantomData));
        let workers: &mut Workers = self.part();
        for kind in workers.add_kinds::<A>() {
            workers.by_kind.insert(kind, worker.clone());
        }
        self
    }

    /// Sets how long an attempt may run before it is
    /// [asked to end](crate::job::Attempt::cancelled): a minute by default, and for ever with `None`.
    pub fn job_timeout(mut self, timeout: impl Into<Option<Duration>>) -> Self {
        self.part::<Workers>().timeout = timeout.into().map_or(Timeout::Never, Timeout::After);
        self
    }
}

impl Workers {
    /// Notes that something works the jobs of type `A`, and gives its kind and then its aliases.
    pub(crate) fn add_kinds<A: JobArgs>(&mut self) -> Vec<&'static str> {
        let kinds = [&[A::KIND], A::ALIASES].concat();
        for &kind in &kinds {
            if !self.kinds.insert(kind) {
                self.repeated = Some(kind);
            }
        }
        kinds
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        if let Some(kind) = self.repeated {
            let what = format!("the kind {kind:?}");
            return Err(Error::invalid(what, "has two workers; keep one"));
        }
        if let Timeout::After(limit) = self.timeout {
            within("job timeout", limit, Duration::from_millis(1)..=365 * DAY)?;
        }
        self.kinds.iter().try_for_each(|kind| limits::kind(kind))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.kinds.is_empty()
    }

    pub(crate) fn has(&self, kind: &str) -> bool {
        self.kinds.contains(kind)
    }

    pub(crate) fn kinds_with_attempts(&self) -> Vec<String> {
        self.by_kind.keys().map(|&kind| kind.to_owned()).collect()
    }

    pub(crate) fn of(&self, job: &JobRow) -> Option<&dyn AnyWorker> {
        self.by_kind.get(&*job.kind).map(|worker| &**worker)
    }

    /// How long an attempt may run if its worker leaves that to the engine.
    pub(crate) fn job_timeout(&self) -> Option<Duration> {
        self.time_limit(Timeout::Default)
    }

    /// How long an attempt at `job` may run. A worker that panics leaves that to the engine.
    pub(crate) fn timeout_of(&self, job: &JobRow) -> Option<Duration> {
        let own = catch_panic_in(|| self.of(job)?.timeout(job));
        self.time_limit(own.ok().flatten().unwrap_or(Timeout::Default))
    }

    fn time_limit(&self, own: Timeout) -> Option<Duration> {
        match (own, self.timeout) {
            (Timeout::After(limit), _) | (Timeout::Default, Timeout::After(limit)) => Some(limit),
            (Timeout::Never, _) | (Timeout::Default, Timeout::Never) => None,
            (Timeout::Default, Timeout::Default) => Some(DEFAULT_TIMEOUT),
        }
    }
}

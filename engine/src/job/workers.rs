//! An engine's workers, by the kind of job that each works.

use std::collections::{HashMap, HashSet};
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use braidway_actors::QueueSettings;

use super::failure::{ErrorHandler, RetryPolicy};
use super::panic::catch;
use super::{Attempt, Timeout, Work, Worker, limits, staged};
use crate::batch::{BatchOptions, Transactional};
use crate::workflow::Limits;
use crate::{Error, Job, JobArgs, JobError, JobRow};

/// A [`Worker`] that decodes its own arguments. Its choices are `None` if they do not decode.
pub(super) trait AnyWorker: Send + Sync {
    /// Decodes the arguments, then runs the worker under its timeout, then the work-end hooks.
    fn work<'a>(&'a self, attempt: &'a Attempt) -> Work<'a>;
    fn timeout(&self, job: &JobRow) -> Option<Timeout>;
    fn retry_delay(&self, job: &JobRow, error: &JobError) -> Option<Duration>;
}

struct Typed<A, W>(W, PhantomData<fn(A)>);

pub(crate) fn decode<A: JobArgs>(args: &str) -> Result<A, String> {
    serde_json::from_str(args)
        .map_err(|error| format!("the arguments do not fit the worker's type: {error}"))
}

impl<A: JobArgs, W: Worker<A>> AnyWorker for Typed<A, W> {
    fn work<'a>(&'a self, attempt: &'a Attempt) -> Work<'a> {
        Box::pin(async move {
            attempt.state().delete_completed = A::DELETE_COMPLETED;
            let args = decode(&attempt.row().args)?;
            // It may have said which steps are done, or that the job is cancelled.
            if !attempt.row().metadata.starts_with('{') {
                return Err(
                    "the metadata is not a JSON object; repair it, or empty it with `retry_job`"
                        .into(),
                );
            }
            let limit = self.0.timeout(&args, attempt.row()).on(attempt.engine());
            attempt.state().timeout = limit;
            let work = catch(async move {
                let attempt = attempt.clone();
                self.0.work(Job { args, attempt }).await
            });
            let result = attempt.cancellation().limit(limit, work).await;
            let result = attempt.check_records(result.and_then(|()| attempt.check_steps()));
            attempt.state().succeeded = result.is_ok();
            attempt.run_work_end_hooks(result).await
        })
    }

    fn timeout(&self, job: &JobRow) -> Option<Timeout> {
        Some(self.0.timeout(&decode(&job.args).ok()?, job))
    }

    fn retry_delay(&self, job: &JobRow, error: &JobError) -> Option<Duration> {
        self.0.retry_delay(&decode(&job.args).ok()?, job, error)
    }
}

/// An engine's workers, and the settings of their attempts.
pub(crate) struct Workers {
    by_kind: HashMap<&'static str, Arc<dyn AnyWorker>>,
    repeated: Option<&'static str>,
    /// Those of the above that are batch workers.
    pub(crate) gathering: Vec<(&'static str, BatchOptions)>,
    pub(crate) transactional: Vec<Arc<Transactional>>,
    pub(super) max_staged: usize,
    pub(crate) steps: Limits,
    pub(super) error_handler: Option<ErrorHandler>,
    pub(super) retry_policy: Option<RetryPolicy>,
}

impl Default for Workers {
    fn default() -> Self {
        Self {
            by_kind: HashMap::new(),
            repeated: None,
            gathering: Vec::new(),
            transactional: Vec::new(),
            max_staged: staged::DEFAULT_LIMIT,
            steps: Limits::default(),
            error_handler: None,
            retry_policy: None,
        }
    }
}

impl Workers {
    pub(crate) fn add<A: JobArgs>(&mut self, worker: impl Worker<A>) {
        let worker: Arc<dyn AnyWorker> = Arc::new(Typed(worker, PhantomData));
        for &kind in [A::KIND].iter().chain(A::ALIASES) {
            if self.by_kind.insert(kind, worker.clone()).is_some() {
                self.repeated = Some(kind);
            }
        }
    }

    pub(crate) fn check(&self, job_timeout: Option<Duration>) -> Result<(), Error> {
        let mut seen: HashSet<&str> = self.by_kind.keys().copied().collect();
        let repeated = self.transactional_kinds().find(|kind| !seen.insert(kind));
        if let Some(kind) = self.repeated.or(repeated) {
            return Err(Error::invalid(
                format!("the kind {kind:?}"),
                "has two workers; keep one",
            ));
        }
        for (kind, options) in &self.gathering {
            options.check(kind, job_timeout)?;
        }
        for worker in &self.transactional {
            worker.check()?;
        }
        self.steps.check()?;
        staged::check_limit(self.max_staged)?;
        self.by_kind.keys().try_for_each(|kind| limits::kind(kind))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.by_kind.is_empty() && self.transactional.is_empty()
    }

    pub(crate) fn has(&self, kind: &str) -> bool {
        self.by_kind.contains_key(kind) || self.is_transactional(kind)
    }

    pub(crate) fn is_transactional(&self, kind: &str) -> bool {
        self.transactional_kinds().any(|own| own == kind)
    }

    fn transactional_kinds(&self) -> impl Iterator<Item = &str> {
        let kinds = self.transactional.iter().flat_map(|worker| worker.kinds());
        kinds.map(String::as_str)
    }

    /// Adds the transactional kinds that are worked in `queue`.
    pub(crate) fn with_batches(&self, mut queue: QueueSettings) -> Result<QueueSettings, Error> {
        for worker in &self.transactional {
            if worker.works_in(&queue.name) {
                if !queue.limits.is_empty() {
                    let problem = format!(
                        "has limits, which the transactional worker of {:?} cannot keep; give that \
                         worker another queue with `TransactionalOptions::queue`",
                        worker.kinds()[0]
                    );
                    return Err(Error::invalid(
                        format!("the queue {:?}", queue.name),
                        problem,
                    ));
                }
                queue.transactional.extend_from_slice(worker.kinds());
            }
        }
        for (kind, options) in &self.gathering {
            let (size, workers) = (options.size(), queue.workers.get());
            if size > workers {
                tracing::warn!(
                    kind,
                    queue = queue.name,
                    size,
                    workers,
                    "batches will be no larger than the queue's workers; give it more"
                );
            }
        }
        Ok(queue)
    }

    pub(crate) fn kinds(&self) -> Vec<String> {
        self.by_kind.keys().map(|&kind| kind.to_owned()).collect()
    }

    pub(super) fn of(&self, job: &JobRow) -> Option<&dyn AnyWorker> {
        self.by_kind.get(&*job.kind).map(|worker| &**worker)
    }
}

impl Attempt {
    /// What the innermost middleware wraps, after the work-begin hooks.
    pub(crate) fn run_worker(&self) -> Work<'_> {
        let worker = self.engine().config().workers.of(self.row());
        worker
            .expect("only kinds with a worker are claimed")
            .work(self)
    }
}

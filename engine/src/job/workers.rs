//! From a claimed row to the typed worker of its kind.

use std::collections::{HashMap, HashSet};
use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use braidway_actors::{BatchHandler, Cancellation, Handler, Intake, QueueSettings, Report};
use futures_util::future::BoxFuture;

use super::failure::{ErrorHandler, RetryPolicy};
use super::panic::catch;
use super::{Attempt, limits, staged};
use crate::batch::{BatchOptions, Room, Transactional};
use crate::extension::NextWork;
use crate::workflow::Limits;
use crate::{Engine, Error, Job, JobArgs, JobError, JobRow};

/// What works the jobs of one kind.
///
/// An async function or closure from [`Job<A>`] to `Result<(), JobError>` is a worker, and so is a
/// `Box` or `Arc` of `dyn Worker<A>`. Implement it to choose timeouts or retry times job by job.
///
/// ```
/// use std::time::Duration;
///
/// use braidway::job::{Timeout, Work};
/// use braidway::{Job, JobRow, Worker};
///
/// struct Transcode {
///     minutes: u64,
/// }
///
/// struct Transcoder;
///
/// impl Worker<Transcode> for Transcoder {
///     fn work(&self, job: Job<Transcode>) -> Work<'_> {
///         Box::pin(async move { Ok(job.set_output("done")?) })
///     }
///
///     fn timeout(&self, args: &Transcode, _: &JobRow) -> Timeout {
///         Timeout::After(Duration::from_secs(120 * args.minutes))
///     }
/// }
/// ```
pub trait Worker<A>: Send + Sync + 'static {
    /// Makes one attempt. A panic fails that attempt alone, and its stack trace is stored.
    fn work(&self, job: Job<A>) -> Work<'_>;

    /// How long an attempt at this job may run before [`Attempt::cancelled`] fires.
    fn timeout(&self, _args: &A, _job: &JobRow) -> Timeout {
        Timeout::Default
    }

    /// How long this job waits after `error`. It is asked only when there will be a retry, and
    /// `None` leaves it to the [retry policy](crate::Builder::retry_policy).
    fn retry_delay(&self, _args: &A, _job: &JobRow, _error: &JobError) -> Option<Duration> {
        None
    }
}

/// An attempt under way. `Box::pin(async move { .. })` makes one.
pub type Work<'a> = BoxFuture<'a, Result<(), JobError>>;

/// How long an attempt may run, counted from the start of its worker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timeout {
    /// The engine's [`job_timeout`](crate::Builder::job_timeout).
    Default,
    /// This long.
    After(Duration),
    /// For ever.
    Never,
}

impl Timeout {
    fn on(self, engine: &Engine) -> Option<Duration> {
        match self {
            Self::Default => engine.config().job_timeout,
            Self::After(limit) => Some(limit),
            Self::Never => None,
        }
    }
}

impl<A, F, Fut> Worker<A> for F
where
    F: Fn(Job<A>) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<(), JobError>> + Send + 'static,
{
    fn work(&self, job: Job<A>) -> Work<'_> {
        Box::pin(self(job))
    }
}

macro_rules! worker_behind {
    ($($pointer:ident),+) => {$(
        impl<A: 'static> Worker<A> for $pointer<dyn Worker<A>> {
            fn work(&self, job: Job<A>) -> Work<'_> {
                (**self).work(job)
            }

            fn timeout(&self, args: &A, job: &JobRow) -> Timeout {
                (**self).timeout(args, job)
            }

            fn retry_delay(&self, args: &A, job: &JobRow, error: &JobError) -> Option<Duration> {
                (**self).retry_delay(args, job, error)
            }
        }
    )+};
}

worker_behind!(Box, Arc);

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

/// An engine's workers, as the actors see them.
pub(crate) struct Dispatch(Engine, Option<Arc<Room>>);

impl Dispatch {
    pub(crate) fn new(engine: &Engine) -> Self {
        let gathers = !engine.config().workers.gathering.is_empty();
        Self(engine.clone(), gathers.then(Arc::default))
    }
}

impl Handler for Dispatch {
    fn work(&self, job: Arc<JobRow>, cancel: Cancellation) -> BoxFuture<'_, Report> {
        let attempt = Attempt::new(self.0.clone(), job, cancel);
        if let Some(room) = &self.1 {
            attempt.state().room = Some(room.clone());
        }
        Box::pin(async move {
            let work = catch(NextWork::new(attempt.clone()).run());
            let ended = attempt.cancellation().enforce(work).await;
            let result = match ended {
                Ok(result) => result,
                Err(_) if attempt.state().succeeded => Ok(()),
                Err(why) => Err(why.into()),
            };
            // Again, since a hook or middleware may have replaced the worker's result.
            let result = attempt.check_records(result);
            attempt.end_workflow(&result);
            attempt.report(result).await
        })
    }

    fn timeout(&self, job: &JobRow) -> Option<Duration> {
        let own = || self.0.config().workers.of(job)?.timeout(job);
        let own = catch_unwind(AssertUnwindSafe(own)).ok().flatten();
        own.unwrap_or(Timeout::Default).on(&self.0)
    }

    fn retry_delay(&self, job: &JobRow, error: &str) -> Option<Duration> {
        self.0.config().workers.retry_delay(job, &error.into())
    }

    fn attach(&self, intake: Intake) {
        if let Some(room) = &self.1 {
            room.intake.get_or_init(|| intake);
        }
    }

    fn batch_handlers(&self) -> Vec<Arc<dyn BatchHandler>> {
        let workers = self.0.config().workers.transactional.iter();
        workers.map(|worker| worker.on(&self.0)).collect()
    }
}

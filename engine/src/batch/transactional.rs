//! A worker whose jobs are taken, worked and completed in one transaction.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use braidway_actors::{BatchError, BatchHandler, BatchSettings, Cancellation, Report};
use braidway_store::{QueueLimits, Taken};
use futures_util::future::BoxFuture;

use super::check_size;
use crate::bounds::{count_within, within};
use crate::job::{Attempt, Work, Workers, catch, decode, limits};
use crate::{Builder, Engine, Error, JobArgs, JobError, JobId, JobRow, Transaction};

const TIMEOUT: Duration = Duration::from_secs(10);

/// Below the 30 s for which others wait for a lock or for SQLite's writer.
const MAX_TIMEOUT: Duration = Duration::from_secs(25);

/// One job of a [transactional worker](Builder::transactional_worker)'s batch.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Item<A> {
    /// The job.
    pub id: JobId,
    /// The number of this attempt, from 1. A try that fails in company does not count.
    pub attempt: u16,
    /// The job's arguments.
    pub args: A,
}

/// How a [transactional worker](Builder::transactional_worker)'s batches are made. A size converts
/// to it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TransactionalOptions {
    size: usize,
    concurrency: usize,
    timeout: Duration,
    queues: Vec<String>,
}

impl TransactionalOptions {
    /// Up to `size` (1 to 10,000) jobs of one queue in a transaction. It takes those that are due,
    /// and waits for no more.
    pub fn new(size: usize) -> Self {
        Self {
            size,
            concurrency: 2,
            timeout: TIMEOUT,
            queues: Vec::new(),
        }
    }

    /// Sets how many batches (1 to 64) this engine has open at once: 2 by default. Each has one of
    /// the application's connections, and none of its queue's workers. On SQLite they take turns.
    #[must_use]
    pub fn concurrency(mut self, batches: usize) -> Self {
        self.concurrency = batches;
        self
    }

    /// Sets how long a batch's work and commit may take before it is rolled back: 10 s by default,
    /// and 25 s at most. It replaces the [job timeout](Builder::job_timeout).
    #[must_use]
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// Works the kind only in this queue, and in others so named. By default it is worked in all
    /// the engine's queues.
    #[must_use]
    pub fn queue(mut self, name: impl Into<String>) -> Self {
        self.queues.push(name.into());
        self
    }
}

impl From<usize> for TransactionalOptions {
    fn from(size: usize) -> Self {
        Self::new(size)
    }
}

/// An async function or closure from a batch and its transaction, whose future is `Send`.
///
/// `AsyncFnOnce` alone cannot say that. There is no need to name or implement this.
pub trait TransactionalFn<'t, A>:
    FnOnce(Vec<Item<A>>, &'t mut Transaction) -> Self::Future
{
    /// What a call returns.
    type Future: Future<Output = Result<(), JobError>> + Send + 't;
}

impl<'t, A, F, Fut> TransactionalFn<'t, A> for F
where
    F: FnOnce(Vec<Item<A>>, &'t mut Transaction) -> Fut,
    Fut: Future<Output = Result<(), JobError>> + Send + 't,
{
    type Future = Fut;
}

impl Builder {
    /// Works the jobs of kind `A` many at a time, in the transaction that completes them, so that
    /// what `work` writes there happens exactly once. Give a size, or [`TransactionalOptions`].
    ///
    /// If `work` fails, panics or hangs, or the commit is refused, the batch is rolled back and its
    /// halves are tried, until the job at fault fails alone. So `work` may see a job many times,
    /// and must have no effect outside the transaction. It is cloned for each call.
    ///
    /// These jobs have no [`Attempt`], so work hooks and middleware do not run for them.
    ///
    /// ```
    /// # use braidway::batch::Item;
    /// # use braidway::{Engine, JobArgs, JobError, Transaction};
    /// # #[derive(serde::Serialize, serde::Deserialize)]
    /// # struct Visit { page: i64 }
    /// # impl JobArgs for Visit { const KIND: &'static str = "visit"; }
    /// async fn count(visits: Vec<Item<Visit>>, tx: &mut Transaction) -> Result<(), JobError> {
    ///     let add = tx.query("UPDATE totals SET visits = visits + $1");
    ///     add.bind(visits.len() as i64).execute().await?;
    ///     Ok(())
    /// }
    ///
    /// let builder = Engine::builder().transactional_worker(1000, count);
    /// ```
    pub fn transactional_worker<A, F>(
        mut self,
        options: impl Into<TransactionalOptions>,
        work: F,
    ) -> Self
    where
        A: JobArgs,
        F: AsyncFnOnce(Vec<Item<A>>, &mut Transaction) -> Result<(), JobError>,
        F: for<'t> TransactionalFn<'t, A> + Clone + Send + Sync + 'static,
    {
        let options = options.into();
        let kinds = self.part::<Workers>().add_kinds::<A>();
        let TransactionalWorkers(workers) = self.part();
        workers.push(Arc::new(Transactional {
            settings: BatchSettings {
                kinds: kinds.into_iter().map(str::to_owned).collect(),
                size: options.size,
                concurrency: options.concurrency,
                timeout: options.timeout,
                delete_completed: A::DELETE_COMPLETED,
            },
            queues: options.queues,
            work: erase(work),
        }));
        self
    }
}

type AnyFn = dyn for<'a> Fn(&'a [Taken], &'a mut Transaction) -> Work<'a> + Send + Sync;

fn erase<A, F>(work: F) -> Box<AnyFn>
where
    A: JobArgs,
    F: for<'t> TransactionalFn<'t, A> + Clone + Send + Sync + 'static,
{
    let item = |job: &Taken| {
        let (id, attempt) = (job.rank.id, job.attempt);
        decode(&job.args).map(|args| Item { id, attempt, args })
    };
    Box::new(move |jobs, tx| match jobs.iter().map(item).collect() {
        Ok(items) => Box::pin(work.clone()(items, tx)),
        Err(error) => Box::pin(std::future::ready(Err(JobError::from(error)))),
    })
}

/// A transactional worker that decodes its own arguments.
struct Transactional {
    settings: BatchSettings,
    queues: Vec<String>,
    work: Box<AnyFn>,
}

impl Transactional {
    fn kind(&self) -> &str {
        &self.settings.kinds[0]
    }

    fn works_in(&self, queue: &str) -> bool {
        self.queues.is_empty() || self.queues.iter().any(|name| name == queue)
    }

    fn check(&self) -> Result<(), Error> {
        let (settings, kind) = (&self.settings, self.kind());
        (self.queues.iter()).try_for_each(|name| limits::queue(name))?;
        check_size(kind, settings.size)?;
        let batches = settings.concurrency;
        let what = || format!("the concurrency of {batches} for the kind {kind:?}");
        count_within(what, batches, 1..=64)?;
        let timeouts = Duration::from_millis(1)..=MAX_TIMEOUT;
        within("batch timeout", settings.timeout, timeouts)
    }
}

/// Those of one engine.
#[derive(Default)]
pub(crate) struct TransactionalWorkers(Vec<Arc<Transactional>>);

impl TransactionalWorkers {
    pub(crate) fn check(&self) -> Result<(), Error> {
        self.0.iter().try_for_each(|worker| worker.check())
    }

    /// The kinds that they work in `queue`, which has these `limits`.
    pub(crate) fn kinds_in(&self, queue: &str, limits: &QueueLimits) -> Result<Vec<String>, Error> {
        let mut kinds = Vec::new();
        for worker in self.0.iter().filter(|worker| worker.works_in(queue)) {
            if !limits.is_empty() {
                let problem = format!(
                    "has limits, which the transactional worker of {:?} cannot keep; give that \
                     worker another queue with `TransactionalOptions::queue`",
                    worker.kind()
                );
                return Err(Error::invalid(format!("the queue {queue:?}"), problem));
            }
            kinds.extend_from_slice(&worker.settings.kinds);
        }
        Ok(kinds)
    }

    pub(crate) fn handlers(&self, engine: &Engine) -> Vec<Arc<dyn BatchHandler>> {
        let start = |worker| Arc::new(Started(worker, engine.clone())) as _;
        self.0.iter().cloned().map(start).collect()
    }
}

struct Started(Arc<Transactional>, Engine);

impl BatchHandler for Started {
    fn settings(&self) -> &BatchSettings {
        &self.0.settings
    }

    fn work<'a>(
        &'a self,
        jobs: &'a [Taken],
        tx: &'a mut Transaction,
    ) -> BoxFuture<'a, Result<(), BatchError>> {
        let work = catch(async move { (self.0.work)(jobs, tx).await });
        Box::pin(async move { work.await.map_err(|error| Carried(error).into()) })
    }

    fn review(&self, job: Arc<JobRow>, error: BatchError) -> BoxFuture<'_, Report> {
        let error = error
            .downcast()
            .map_or_else(JobError::from, |own: Box<Carried>| own.0);
        let attempt = Attempt::new(self.1.clone(), job, Cancellation::default());
        Box::pin(async move { attempt.report(Err(error)).await })
    }
}

/// A [`JobError`] on its way through the actors, which look only at its causes.
#[derive(Debug)]
struct Carried(JobError);

impl fmt::Display for Carried {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the worker failed")
    }
}

impl std::error::Error for Carried {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(self.0.cause())
    }
}

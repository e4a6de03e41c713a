//! A worker whose attempts gather into one call.
//!
//! Each job keeps its own attempt, so fences, middleware, timeouts and limits apply to it as ever.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use braidway_actors::{QueueSettings, batch_span};
use futures_util::future::join_all;
use tokio::sync::oneshot;
use tokio::time::timeout;
use tracing::{Instrument, Span};

use super::open::{Member, OpenBatches, Ticket};
use super::{check_size, unbegun};
use crate::bounds::within;
use crate::job::{Attempt, JobErrorKind, Work, Workers, catch};
use crate::{Builder, Error, Job, JobArgs, JobError, Worker, replay};

const LINGER: Duration = Duration::from_millis(50);
const MAX_LINGER: Duration = Duration::from_secs(60 * 60);

/// How a [batch worker](Builder::batch_worker)'s batches are made. A size converts to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BatchOptions {
    size: usize,
    linger: Duration,
}

impl BatchOptions {
    /// Up to `size` (1 to 10,000) jobs of one queue in a call. Each has one of the queue's workers,
    /// so their number bounds a batch too.
    pub fn new(size: usize) -> Self {
        let linger = LINGER;
        Self { size, linger }
    }

    /// Sets how long a batch's first job waits for others: 50 ms by default. It counts towards the
    /// [job timeout](Builder::job_timeout), and may be half of that, or an hour, at most.
    #[must_use]
    pub fn linger(mut self, linger: Duration) -> Self {
        self.linger = linger;
        self
    }

    fn check(self, kind: &str, job_timeout: Option<Duration>) -> Result<(), Error> {
        check_size(kind, self.size)?;
        within("linger", self.linger, Duration::ZERO..=MAX_LINGER)?;
        match job_timeout {
            Some(limit) if self.linger > limit / 2 => Err(Error::invalid(
                format!("the linger of {:?} for the kind {kind:?}", self.linger),
                format!("is over half the job timeout of {limit:?}; shorten it, or raise that"),
            )),
            _ => Ok(()),
        }
    }
}

impl From<usize> for BatchOptions {
    fn from(size: usize) -> Self {
        Self::new(size)
    }
}

/// How one job of a batch ended, from [`Attempt::outcome`]. It names its job, so order is free.
#[derive(Debug)]
#[must_use = "a job fails unless the batch worker returns its outcome"]
pub struct Outcome {
    attempt: Attempt,
    result: Result<(), JobError>,
}

impl Attempt {
    /// What a [batch worker](Builder::batch_worker) returns for this job, where an ordinary worker
    /// would return `result`.
    pub fn outcome(&self, result: Result<(), JobError>) -> Outcome {
        let attempt = self.clone();
        Outcome { attempt, result }
    }
}

impl Builder {
    /// Works the jobs of kind `A` many at a time. Give a size, or [`BatchOptions`].
    ///
    /// `work` returns an [outcome](Attempt::outcome) for each job. A job that has none fails, and
    /// of several the first error stands. If `work` fails or panics, every job does.
    ///
    /// A batch goes when it is full, when its linger is over, when all the queue's workers are
    /// waiting in batches, and when the engine stops.
    ///
    /// ```
    /// # use braidway::{Engine, Job, JobArgs};
    /// # #[derive(serde::Serialize, serde::Deserialize)]
    /// # struct Index { page: i64 }
    /// # impl JobArgs for Index { const KIND: &'static str = "index"; }
    /// let builder = Engine::builder().batch_worker(50, async |jobs: Vec<Job<Index>>| {
    ///     println!("indexing {} pages", jobs.len());
    ///     Ok(jobs.iter().map(|job| job.outcome(Ok(()))).collect())
    /// });
    /// ```
    pub fn batch_worker<A, F, Fut>(mut self, options: impl Into<BatchOptions>, work: F) -> Self
    where
        A: JobArgs,
        F: Fn(Vec<Job<A>>) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<Vec<Outcome>, JobError>> + Send + 'static,
    {
        let (options, work) = (options.into(), Arc::new(work));
        self.part::<BatchWorkers>().0.push((A::KIND, options));
        self.worker(Gatherer { options, work })
    }
}

/// The kinds that have batch workers, with their options.
#[derive(Default)]
pub(crate) struct BatchWorkers(Vec<(&'static str, BatchOptions)>);

impl BatchWorkers {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn check(&self, workers: &Workers) -> Result<(), Error> {
        (self.0.iter()).try_for_each(|(kind, options)| options.check(kind, workers.job_timeout()))
    }

    /// Warns of the batches that `queue` has too few workers to fill.
    pub(crate) fn warn_if_small(&self, queue: &QueueSettings) {
        for (kind, options) in &self.0 {
            let (size, workers) = (options.size, queue.workers.get());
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
    }
}

struct Gatherer<F> {
    options: BatchOptions,
    work: Arc<F>,
}

impl<A, F, Fut> Worker<A> for Gatherer<F>
where
    A: JobArgs,
    F: Fn(Vec<Job<A>>) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<Vec<Outcome>, JobError>> + Send + 'static,
{
    fn work(&self, job: Job<A>) -> Work<'_> {
        Box::pin(async move {
            let Job { args, attempt } = job;
            let batches = attempt.parts().get::<Arc<OpenBatches>>().cloned();
            let batches = batches.unwrap_or_default();
            let (reply, mut replied) = oneshot::channel();
            let member = Member {
                attempt: attempt.clone(),
                span: Span::current(),
                args: Box::new(args),
                reply,
                marked: false,
            };
            if let Some(ticket) = batches.join(A::KIND, self.options.size, member) {
                // A task of its own, since any of the attempts may end before the others.
                let (batches, queue) = (batches.clone(), attempt.row().queue.clone());
                let (linger, work) = (self.options.linger, self.work.clone());
                tokio::spawn(async move {
                    let members = gather(&batches, &queue, ticket, linger).await;
                    call(unbegun::clear(members).await, &*work).await;
                });
            }
            let replied = tokio::select! {
                biased;
                replied = &mut replied => replied,
                error = attempt.cancelled() => match batches.leave(A::KIND, &attempt) {
                    true => return Err(error),
                    false => replied.await,
                },
            };
            replied.unwrap_or_else(|_| Err("the job's batch was dropped".into()))
        })
    }
}

async fn gather(
    batches: &OpenBatches,
    queue: &str,
    mut ticket: Ticket,
    linger: Duration,
) -> Vec<Member> {
    tokio::select! {
        biased;
        members = &mut ticket.members => return members.unwrap_or_default(),
        _ = timeout(linger, batches.closed(queue)) => batches.flush(queue, ticket.number),
        never = unbegun::mark(batches, queue, ticket.number, &ticket.last_attempt_joined) => match never {},
    }
    ticket.members.await.unwrap_or_default()
}

/// Makes the call and answers each attempt. The call is dropped if all of them are.
async fn call<A: JobArgs, Fut>(mut members: Vec<Member>, work: &impl Fn(Vec<Job<A>>) -> Fut)
where
    Fut: Future<Output = Result<Vec<Outcome>, JobError>>,
{
    members.retain(|member| !member.reply.is_closed());
    if members.is_empty() {
        return;
    }
    members.sort_by_key(|member| {
        let row = member.attempt.row();
        (row.priority, row.scheduled_at, row.id)
    });
    let span = batch_span(&members[0].attempt.row().queue, A::KIND, members.len());
    let (mut jobs, mut replies) = (Vec::new(), Vec::new());
    for member in members {
        span.follows_from(&member.span);
        let args = *member.args.downcast().expect("a kind has one worker");
        let attempt = member.attempt;
        replies.push((attempt.clone(), member.reply));
        jobs.push(Job { args, attempt });
    }
    let called = tokio::select! {
        biased;
        called = catch(async { work(jobs).await }.instrument(span.clone())) => called,
        _ = join_all(replies.iter_mut().map(|(_, reply)| reply.closed())) => return,
    };
    span.record("outcome", called.as_ref().map_or("failed", |_| "returned"));
    let (outcomes, otherwise) = match called {
        Ok(outcomes) => {
            let error = "the batch worker returned no outcome for this job";
            (outcomes, JobError::from(error))
        }
        // Nothing says whose step it was, so it ends no job until that one meets it alone.
        Err(error) if replies.len() > 1 && is_final_step(&error) => {
            (Vec::new(), error.to_string().into())
        }
        Err(error) => (Vec::new(), error),
    };
    let mut results = HashMap::new();
    for Outcome { attempt, result } in outcomes {
        let standing = results.entry(attempt.identity()).or_insert(Ok(()));
        if standing.is_ok() {
            *standing = result;
        }
    }
    for (attempt, reply) in replies {
        let result = results.remove(&attempt.identity());
        let result = result.unwrap_or_else(|| Err(otherwise.clone()));
        let _ = reply.send(result.map_err(|error| unless_anothers(error, &attempt)));
    }
}

fn is_final_step(error: &JobError) -> bool {
    matches!(error.kind(), JobErrorKind::Discard | JobErrorKind::Cancel)
        && replay::Error::find(error.cause()).is_some()
}

/// One job's wait or cancel may end the whole call. The others then run again, at no cost.
fn unless_anothers(error: JobError, attempt: &Attempt) -> JobError {
    if !error.is_personal() {
        return error;
    }
    let own = [attempt.check_cancelled(), attempt.check_records(Ok(()))];
    let mut own = own.into_iter().filter_map(Result::err);
    match own.any(|own| own.kind() == error.kind()) {
        true => error,
        false => JobError::snooze(Duration::ZERO),
    }
}

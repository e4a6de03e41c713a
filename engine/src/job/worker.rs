//! What an application implements to work a kind of job.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;

use crate::{Job, JobError, JobRow};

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
    /// Makes one attempt. A panic fails that attempt alone. Its message is stored, and so is its
    /// [trace](JobError::trace) if it has one.
    fn work(&self, job: Job<A>) -> Work<'_>;

    /// How long an attempt at this job may run before [`cancelled`](super::Attempt::cancelled) fires.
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

//! The call that runs a pipeline.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio_util::sync::CancellationToken;

use super::{Complete, Pipeline};
use crate::job::limits;
use crate::pipeline::plan::Plan;
use crate::pipeline::stop::Stop;
use crate::pipeline::work::{Call, CrashCounter, Options, run};
use crate::pipeline::{Progress, Report};
use crate::{Engine, Error};

impl<T: Send + Sync + 'static> Pipeline<T, Complete> {
    /// Runs the pipeline when awaited: it resumes what an earlier call left, and reads what is new.
    pub fn run(self, engine: &Engine) -> Run<'_> {
        let plan = self.close();
        Run {
            engine,
            workers: None,
            state_cache: 64 << 20,
            plan,
            options: Options {
                on_progress: Box::new(drop),
                reject_limit: 0.95,
                max_rejects: None,
            },
            key: None,
            until_idle: false,
            crash_after: None,
            stop: Stop::never(),
        }
    }
}

/// A run that happens when it is awaited, from [`Pipeline::run`].
///
/// An error stops the run and loses nothing: once its cause is put right, running again resumes.
/// An outage of the database is waited out, for up to 15 minutes at a time. While the run is
/// [paused](Engine::pause_run), the call waits.
///
/// # Cancel safety
///
/// Dropping the future stops the run, as [`Self::abort_on`] does, without waiting for that.
#[must_use = "nothing runs until this is awaited"]
pub struct Run<'a> {
    engine: &'a Engine,
    plan: Plan,
    workers: Option<usize>,
    state_cache: usize,
    options: Options<'a>,
    key: Option<String>,
    until_idle: bool,
    crash_after: Option<u64>,
    stop: Stop<'a>,
}

impl<'a> Run<'a> {
    /// Sets how many chunks this process takes off each durable edge at once: by default 16, or
    /// 4 with an async stage, or one for each copy of a parallel stage if that is more. Where an edge leads
    /// straight to upserts, it is all that the edge holds, up to 128.
    pub fn workers(mut self, workers: usize) -> Self {
        self.workers = Some(workers);
        self
    }

    /// Sets how many bytes of state this process keeps in memory for each keyed stage: 64 MiB by default.
    /// The rest is read from the database when it is needed. A cell takes its key, its value and 128 bytes.
    pub fn state_cache(mut self, bytes: usize) -> Self {
        self.state_cache = bytes;
        self
    }

    /// Calls `on_progress` at the start, and after commits. It must not block.
    pub fn on_progress(mut self, on_progress: impl FnMut(Progress) + Send + 'a) -> Self {
        self.options.on_progress = Box::new(on_progress);
        self
    }

    /// Sets the share of its recent items, from 0 to 1, that a stage or sink may reject: 0.95 by
    /// default.
    ///
    /// When one stage or sink rejects more than this share of what enters it, chunk after chunk, the
    /// commit that would bring those rejects to 1,000 is not made. The run fails with one of the
    /// reasons, and resumes from there. At 1 it never stops for their share, even if that is a whole
    /// file. The limit holds in every
    /// process of the run, and each counts its own commits. Retried rejects do not count.
    pub fn reject_limit(mut self, share: f64) -> Self {
        if !(0.0..=1.0).contains(&share) {
            self.plan
                .refuse("reject_limit", format!("is {share}; use from 0 to 1"));
        }
        self.options.reject_limit = share;
        self
    }

    /// Sets the most rejects that the run may have. A commit that would add more is not made, and the
    /// run fails with one of the reasons, and resumes from there.
    pub fn max_rejects(mut self, rejects: u64) -> Self {
        self.options.max_rejects = Some(rejects);
        self
    }

    /// Names the run, such as by its date, in up to 1,000 bytes. Calls with the same key share one
    /// run, and another key begins another, with an account and rejects of its own.
    ///
    /// A query is then read from its start. A file that the pipeline has loaded is still left out.
    pub fn run_key(mut self, key: impl Into<String>) -> Self {
        let key = key.into();
        if key.is_empty() || key.len() > 1000 || key.contains('\0') {
            self.plan
                .refuse("run_key", "must have from 1 to 1,000 bytes, and no NUL");
        }
        self.key = Some(key);
        self
    }

    /// Stops, with [`Status::Stopped`], once an endless input has nothing more for now, and all that
    /// it gave has met its fate. Windows and timers that the watermark has not reached stay for the next call.
    /// It does not wait for splits that another process has.
    ///
    /// [`Status::Stopped`]: crate::pipeline::Status::Stopped
    pub fn until_idle(mut self) -> Self {
        self.until_idle = true;
        self
    }

    /// For a test: ends the call as a crash would, just after this many of its chunks have committed,
    /// one by one. The last is neither published nor acknowledged. It gives [`Status::Stopped`].
    ///
    /// [`Status::Stopped`]: crate::pipeline::Status::Stopped
    pub fn crash_after_commit(mut self, commits: u64) -> Self {
        self.crash_after = Some(commits);
        self
    }

    /// Stops, with [`Status::Stopped`], once `signal` is ready: `tokio::signal::ctrl_c()`, for one.
    /// It takes up nothing new, and the chunks under way have the [grace](Self::grace) to commit.
    ///
    /// [`Status::Stopped`]: crate::pipeline::Status::Stopped
    pub fn stop_on(mut self, signal: impl Future + Send + 'a) -> Self {
        self.stop.signal = signal.map(drop).boxed();
        self
    }

    /// Sets how long a stop waits for the chunks under way to commit: 25 seconds by default. It
    /// ends as soon as they have. The next call repeats those that have not, with their async calls.
    ///
    /// The call returns at most 3 seconds after that, whatever its stages, its sinks and the
    /// database do. [`Report::cut_off`] says what had not committed.
    pub fn grace(mut self, grace: Duration) -> Self {
        self.stop.grace = grace;
        self
    }

    /// Stops without any grace once `signal` is ready, even if a stop has already begun.
    pub fn abort_on(mut self, signal: impl Future + Send + 'a) -> Self {
        self.stop.abort = signal.map(drop).boxed().fuse();
        self
    }

    pub(super) fn into_call(self) -> Result<(Arc<Call>, Stop<'a>, Options<'a>), Error> {
        self.plan.check()?;
        let workers = self.workers.map(limits::workers).transpose()?;
        let call = Call {
            engine: self.engine.clone(),
            plan: self.plan,
            workers: workers.map(usize::from),
            state_cache: self.state_cache,
            until_idle: self.until_idle,
            crash: CrashCounter::new(self.crash_after),
            in_flight: Default::default(),
            committed: Arc::default(),
            stopping: CancellationToken::new(),
        };
        Ok((Arc::new(call), self.stop, self.options))
    }

    async fn run(mut self) -> Result<Report, Error> {
        let key = self.key.take();
        let (call, stop, options) = self.into_call()?;
        run(call, stop, options, key).await
    }
}

impl<'a> IntoFuture for Run<'a> {
    type Output = Result<Report, Error>;
    type IntoFuture = BoxFuture<'a, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.run())
    }
}

impl fmt::Debug for Run<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut run = f.debug_struct("Run");
        run.field("pipeline", &self.plan.name)
            .finish_non_exhaustive()
    }
}

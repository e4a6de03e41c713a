//! The call that runs a pipeline.

use std::fmt;
use std::future::pending;

use braidway_store::{RunRow, RunState};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::declare::Plan;
use super::opening::open;
use super::shift::Shift;
use super::{Progress, Report, Status};
use crate::job::limits;
use crate::{Engine, Error};

/// A run that happens when it is awaited, from [`Pipeline::run`](super::Pipeline::run).
///
/// An error stops the run and loses nothing: once its cause is put right, running again resumes.
/// That includes repairing the input, beyond the part that has been read.
/// An outage of the database is waited out, for up to 15 minutes at a time.
///
/// # Cancel safety
///
/// Dropping the future stops the run, as [`Self::stop_on`] does, without waiting for that.
#[must_use = "nothing runs until this is awaited"]
pub struct Run<'a> {
    engine: &'a Engine,
    plan: Plan,
    workers: usize,
    on_progress: Box<dyn FnMut(Progress) + Send + 'a>,
    stop: BoxFuture<'a, ()>,
}

impl<'a> Run<'a> {
    pub(super) fn new(engine: &'a Engine, plan: Plan) -> Self {
        Self {
            engine,
            workers: plan.workers(),
            plan,
            on_progress: Box::new(drop),
            stop: pending().boxed(),
        }
    }

    /// Sets how many chunks this process takes off each durable edge at once: by default 4,
    /// or one for each copy of a parallel stage if that is more.
    pub fn workers(mut self, workers: usize) -> Self {
        self.workers = workers;
        self
    }

    /// Calls `on_progress` at the start, and after commits. It must not block.
    pub fn on_progress(mut self, on_progress: impl FnMut(Progress) + Send + 'a) -> Self {
        self.on_progress = Box::new(on_progress);
        self
    }

    /// Stops cleanly, with [`Status::Stopped`], once `signal` is ready: `tokio::signal::ctrl_c()`,
    /// for one. What is not yet committed is left for the next call.
    pub fn stop_on(mut self, signal: impl Future + Send + 'a) -> Self {
        self.stop = signal.map(drop).boxed();
        self
    }

    async fn run(self) -> Result<Report, Error> {
        let Self {
            engine,
            plan,
            workers,
            mut on_progress,
            mut stop,
        } = self;
        plan.check()?;
        let workers = limits::workers(workers)?;
        let report = |run: Option<&RunRow>, status| Report {
            run: run.map(|run| run.id),
            account: run.map(|run| run.account).unwrap_or_default(),
            status,
        };
        let edges = plan.edges.iter().map(|edge| edge.name.clone()).collect();
        let (input, run) = tokio::select! {
            biased;
            () = &mut stop => return Ok(report(None, Status::Stopped)),
            opened = open(engine.store(), &plan.name, &plan.source, edges) => opened?,
        };
        let (size, mut shown) = (input.size, 0.0);
        let mut show = move |run: &RunRow| {
            let mut progress = Progress::of(run, size);
            // It is an estimate, which a burst of reading can lower.
            if let Some(fraction) = &mut progress.fraction {
                shown = fraction.max(shown);
                *fraction = shown;
            }
            on_progress(progress);
        };
        show(&run);
        if run.state == RunState::Finished {
            return Ok(report(Some(&run), Status::AlreadyFinished));
        }

        let mut shift = Shift::start(engine, plan, input, run, workers).await?;
        let watched = tokio::select! {
            biased;
            () = stop => Ok(()),
            watched = shift.watch(show) => watched,
        };
        let run = shift.end(watched).await?;
        let finished = run.state == RunState::Finished;
        Ok(report(
            Some(&run),
            if finished {
                Status::Finished
            } else {
                Status::Stopped
            },
        ))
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

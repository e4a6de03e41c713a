//! The call that runs a pipeline.

use std::fmt;
use std::time::Duration;

use braidway_store::{Access, RunRow, RunState};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::time::sleep;

use super::crew::Crew;
use super::declare::Plan;
use super::opening::{fail, open};
use super::shift::{Shift, WATCH_INTERVAL, superseded};
use super::stop::Stop;
use super::work::{Duty, read_run};
use super::{CutOff, Progress, Report, Skipped, Status};
use crate::job::limits;
use crate::source::Input;
use crate::{Engine, Error};

/// A run that happens when it is awaited, from [`Pipeline::run`](super::Pipeline::run).
///
/// An error stops the run and loses nothing: once its cause is put right, running again resumes.
/// That includes repairing the input, beyond the part that has been read.
/// An outage of the database is waited out, for up to 15 minutes at a time. While the run is
/// [paused](Engine::pause_run), the call waits.
///
/// # Cancel safety
///
/// Dropping the future stops the run, as [`Self::abort_on`] does, without waiting for that.
#[must_use = "nothing runs until this is awaited"]
pub struct Run<'a> {
    pub(super) engine: &'a Engine,
    pub(super) plan: Plan,
    pub(super) workers: usize,
    on_progress: Box<dyn FnMut(Progress) + Send + 'a>,
    reject_limit: f64,
    pub(super) stop: Stop<'a>,
}

impl<'a> Run<'a> {
    pub(super) fn new(engine: &'a Engine, plan: Plan) -> Self {
        Self {
            engine,
            workers: plan.workers(),
            plan,
            on_progress: Box::new(drop),
            reject_limit: 0.95,
            stop: Stop::never(),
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

    /// Sets the share of its recent items, from 0 to 1, that a stage or sink may reject: 0.95 by
    /// default.
    ///
    /// When one stage or sink rejects more than this share of what enters it, chunk after chunk, the
    /// commit that would bring those rejects to 1,000 is not made. The run fails with one of the
    /// reasons, and resumes from there. At 1 it never stops for its rejects. The limit holds in every
    /// process of the run, and each counts its own commits. Retried rejects do not count.
    pub fn reject_limit(mut self, share: f64) -> Self {
        if !(0.0..=1.0).contains(&share) {
            self.plan
                .refuse("reject_limit", format!("is {share}; use from 0 to 1"));
        }
        self.reject_limit = share;
        self
    }

    /// Stops, with [`Status::Stopped`], once `signal` is ready: `tokio::signal::ctrl_c()`, for one.
    /// What is not committed within the [grace](Self::grace) is left for the next call.
    pub fn stop_on(mut self, signal: impl Future + Send + 'a) -> Self {
        self.stop.signal = signal.map(drop).boxed();
        self
    }

    /// Sets how long a stop waits for the chunks under way to commit: by default, not at all.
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

    async fn run(self) -> Result<Report, Error> {
        let Self {
            engine,
            plan,
            workers,
            mut on_progress,
            reject_limit,
            mut stop,
        } = self;
        plan.check()?;
        let (store, workers) = (engine.store(), limits::workers(workers)?);
        let edges = plan.edges.iter().map(|edge| edge.name.clone()).collect();
        let opening = open(
            store,
            &plan.name,
            &plan.source,
            edges,
            &plan.parts,
            reject_limit,
        );
        let (input, opened, skipped) = tokio::select! {
            biased;
            () = stop.requested() => return Ok(report(None, Vec::new(), &[])),
            opened = opening => opened?,
        };
        let (mut seen, mut shown) = (opened.clone(), 0.0);
        let mut show = |run: &RunRow| {
            let mut progress = Progress::of(run);
            // It is an estimate, which a burst of reading can lower.
            if let Some(fraction) = &mut progress.fraction {
                shown = fraction.max(shown);
                *fraction = shown;
            }
            on_progress(progress);
            seen.clone_from(run);
        };
        show(&opened);
        let unworked = report(Some(&opened), Vec::new(), &skipped);
        match unworked.status {
            Status::Stopped => {}
            Status::Cancelled => return Ok(unworked),
            _ => {
                return Ok(Report {
                    status: Status::AlreadyFinished,
                    ..unworked
                });
            }
        }

        let crew = tokio::select! {
            biased;
            () = stop.requested() => return Ok(unworked),
            crew = Crew::start(engine, plan, workers) => crew?,
        };
        let ended = tokio::select! {
            biased;
            () = stop.requested() => Ok(crew.drain(&mut stop).await),
            error = crew.failure() => Err(error),
            worked = work(&crew, &opened, input, show) => worked.map(|()| Vec::new()),
        };
        let record_failure = async {
            if let Err(error) = &ended {
                fail(store, &opened, error).await;
            }
        };
        let last = async {
            store
                .session(Access::Read)
                .await
                .ok()?
                .run(opened.id)
                .await
                .ok()?
        };
        let last = crew.end(record_failure, last).await;
        let last = last.filter(|_| seen.state != RunState::Finished);
        Ok(report(Some(&last.unwrap_or(seen)), ended?, &skipped))
    }
}

/// Works on a run until it is finished or cancelled, and sits out its pauses.
async fn work(
    crew: &Crew,
    opened: &RunRow,
    input: Input,
    mut show: impl FnMut(&RunRow),
) -> Result<(), Error> {
    let mut run = opened.clone();
    loop {
        match run.state {
            RunState::Finished | RunState::Cancelled => return Ok(()),
            _ if run.terms != opened.terms => return Err(superseded(&run)),
            RunState::Paused => {
                sleep(WATCH_INTERVAL).await;
                run = read_run(crew.engine.store(), &run.pipeline, run.id).await?;
                show(&run);
            }
            RunState::Running | RunState::Failed(_) => {
                let duties = [Duty::Read, Duty::Consume(0)];
                let mut shift = Shift::start(crew, &run, input.clone(), &duties).await?;
                run = shift.watch(&mut show).await?;
                if run.state == RunState::Paused {
                    shift.leave().await;
                }
            }
        }
    }
}

fn report(run: Option<&RunRow>, cut_off: Vec<CutOff>, skipped: &[Skipped]) -> Report {
    Report {
        run: run.map(|run| run.id),
        account: run.map(|run| run.account).unwrap_or_default(),
        status: match run.map(|run| &run.state) {
            Some(RunState::Finished) => Status::Finished,
            Some(RunState::Cancelled) => Status::Cancelled,
            _ => Status::Stopped,
        },
        cut_off,
        skipped: skipped.to_vec(),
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

//! Taking part in a run: finding it, working its jobs, and watching it to its end.

use std::fmt;
use std::future::pending;
use std::num::NonZeroUsize;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use braidway_actors::{Execution, QueueSettings};
use braidway_store::{Access, NewRun, RunRow, RunState, Store};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::{mpsc, watch};
use tokio::time::{MissedTickBehavior, interval, timeout};

use super::declare::Plan;
use super::reading::on_thread;
use super::segment::Segment;
use super::work::{Work, through_outage};
use super::{Progress, Report, Status, commit};
use crate::job::limits;
use crate::source::Input;
use crate::{Engine, Error};

/// How often to look at what other processes have done, and for work that has lost its job.
const WATCH_INTERVAL: Duration = Duration::from_millis(500);

/// How long a run that is ending waits for the database to note why.
const LAST_WORDS: Duration = Duration::from_secs(5);

/// A run that happens when it is awaited, from [`Pipeline::run`](super::Pipeline::run).
///
/// An error stops the run and loses nothing: once its cause is put right, running again resumes.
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
            plan,
            workers: 4,
            on_progress: Box::new(drop),
            stop: pending().boxed(),
        }
    }

    /// Sets how many chunks this process takes off each durable edge at once: 4 by default.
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
        let (input, run) = tokio::select! {
            biased;
            () = &mut stop => return Ok(report(None, Status::Stopped)),
            opened = open(engine.store(), &plan) => opened?,
        };
        on_progress(Progress::of(&run, input.size));
        if run.state == RunState::Finished {
            return Ok(report(Some(&run), Status::AlreadyFinished));
        }

        let mut shift = Shift::start(engine, plan, input, &run, workers).await?;
        let watched = tokio::select! {
            biased;
            () = stop => Ok(()),
            watched = shift.watch(&mut on_progress) => watched,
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

/// Finds or creates the run of `plan` over its input, with a job for all its unfinished work.
fn open<'a>(
    store: &'a Store,
    plan: &Plan,
) -> impl Future<Output = Result<(Input, RunRow), Error>> + use<'a> {
    let (pipeline, source) = (plan.name.clone(), plan.source.clone());
    let edges: Vec<_> = plan.edges.iter().map(|edge| edge.name.clone()).collect();
    async move {
        let described = source.clone();
        let input = on_thread(move || described.describe()).await?;
        let known = store
            .session(Access::Read)
            .await?
            .fingerprint(&pipeline, &input.stamp)
            .await?;
        let fingerprint = match known {
            Some(fingerprint) => fingerprint,
            None => on_thread(move || source.fingerprint()).await?,
        };
        let new = NewRun {
            pipeline: &pipeline,
            fingerprint: &fingerprint,
            input_name: &input.name,
            input_stamp: &input.stamp,
            input_size: input.size,
            edges: &edges,
        };
        let run = through_outage(|| async {
            Ok(store.session(Access::Write).await?.open_run(new).await?)
        })
        .await?;
        if run.edges != edges {
            let reason = format!(
                "it holds items on the durable edges {:?}, but now declares {edges:?}; \
                 restore those edges until this input is finished",
                run.edges,
            );
            return Err(Error::Run { pipeline, reason });
        }
        adopt_orphans(store, &run).await?;
        Ok((input, run))
    }
}

async fn adopt_orphans(store: &Store, run: &RunRow) -> Result<(), Error> {
    through_outage(|| async {
        let mut session = store.session(Access::Write).await?;
        Ok(session
            .adopt_orphans(run.id, |segment| commit::job(run.id, segment))
            .await?)
    })
    .await
}

/// This process's part in a run. It has an execution of its own, so it neither needs the engine to
/// be started nor takes workers from its jobs.
struct Shift {
    work: Arc<Work>,
    execution: Execution,
    failures: mpsc::Receiver<Error>,
}

impl Shift {
    async fn start(
        engine: &Engine,
        plan: Plan,
        input: Input,
        run: &RunRow,
        workers: NonZeroUsize,
    ) -> Result<Self, Error> {
        let queue = |segment| QueueSettings {
            name: commit::queue(run.id, segment),
            kinds: vec![commit::KIND.to_owned()],
            workers,
        };
        let queues = (0..plan.segments.len() as u32).map(queue).collect();
        let (report_failure, failures) = mpsc::channel(1);
        let work = Arc::new(Work {
            store: engine.store().clone(),
            pipeline: plan.name,
            run: run.id,
            input,
            source: plan.source,
            segments: plan
                .segments
                .into_iter()
                .map(Segment::start)
                .collect::<Result<_, _>>()?,
            edges: plan.edges,
            wakes: OnceLock::new(),
            commits: watch::Sender::new(()),
            failures: report_failure,
        });
        let settings = engine.settings(crate::builder::new_id(), queues);
        let execution = Execution::start(engine.store(), settings, work.clone()).await?;
        let _ = work.wakes.set(execution.wakes().clone());
        Ok(Self {
            work,
            execution,
            failures,
        })
    }

    /// Returns once the run has finished, or cannot go on.
    async fn watch(
        &mut self,
        on_progress: &mut (impl FnMut(Progress) + Send),
    ) -> Result<(), Error> {
        let work = &self.work;
        let mut commits = work.commits.subscribe();
        let mut timer = interval(WATCH_INTERVAL);
        timer.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let due = tokio::select! {
                biased;
                Some(failure) = self.failures.recv() => return Err(failure),
                ended = self.execution.ended() => return Ok(ended?),
                _ = timer.tick() => true,
                _ = commits.changed() => false,
            };
            let run = work.row().await?;
            on_progress(Progress::of(&run, work.input.size));
            match &run.state {
                RunState::Finished => return Ok(()),
                RunState::Failed(reason) => return Err(work.stopped(reason.clone())),
                RunState::Running if due => repair(work, &run).await?,
                RunState::Running => {}
            }
        }
    }

    /// Gives back the jobs under way, and returns the run as that leaves it.
    async fn end(self, watched: Result<(), Error>) -> Result<RunRow, Error> {
        self.execution.cancel();
        let work = &self.work;
        if let Err(error) = &watched {
            let reason = match error {
                Error::Run { reason, .. } => reason.clone(),
                other => other.to_string(),
            };
            let note = async {
                work.store
                    .session(Access::Write)
                    .await?
                    .fail_run(work.run, &reason)
                    .await
            };
            // The caller gets the error either way.
            let _ = timeout(LAST_WORDS, note).await;
        }
        let ended = self.execution.ended().await;
        watched?;
        ended?;
        work.row().await
    }
}

impl Drop for Shift {
    fn drop(&mut self) {
        self.execution.cancel();
    }
}

/// Gives a new job to work whose own was deleted or discarded by another client of the queue.
async fn repair(work: &Work, run: &RunRow) -> Result<(), Error> {
    let find = || async {
        Ok(work
            .store
            .session(Access::Read)
            .await?
            .orphans(run.id)
            .await?)
    };
    let orphans = through_outage(find).await?;
    if let Some(job) = orphans.iter().find_map(|orphan| orphan.exhausted) {
        return Err(work.stopped(format!(
            "its process died on every attempt at job {job}; find out why, and run again to resume"
        )));
    }
    if !orphans.is_empty() {
        adopt_orphans(&work.store, run).await?;
        orphans
            .iter()
            .for_each(|orphan| work.wake(orphan.task.segment));
    }
    Ok(())
}

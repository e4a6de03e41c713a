//! Working on a run, and watching it until it ends.

use std::num::NonZeroUsize;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use braidway_actors::{Execution, QueueSettings};
use braidway_store::{Access, RunRow, RunState};
use tokio::sync::{mpsc, watch};
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};

use super::commit;
use super::declare::Plan;
use super::opening::adopt_orphans;
use super::segment::{Errand, Segment};
use super::work::{Work, through_outage};
use crate::source::Input;
use crate::{Engine, Error};

/// How often to look at what other processes have done, and for work that has lost its job.
const WATCH_INTERVAL: Duration = Duration::from_millis(500);

/// How long a run that is ending waits for a database that is busy or down.
const LAST_WORDS: Duration = Duration::from_secs(3);

/// This process's part in a run. It has an execution of its own, so it neither needs the engine to
/// be started nor takes workers from its jobs.
pub(super) struct Shift {
    /// The run as it was last seen.
    run: RunRow,
    work: Arc<Work>,
    execution: Execution,
    engine: Engine,
    failures: mpsc::Receiver<Error>,
}

impl Shift {
    pub(super) async fn start(
        engine: &Engine,
        plan: Plan,
        input: Input,
        run: RunRow,
        workers: NonZeroUsize,
    ) -> Result<Self, Error> {
        clean(engine).await;
        let queue = |segment| QueueSettings {
            name: commit::queue(run.id, segment),
            kinds: vec![commit::KIND.to_owned()],
            workers,
            poll_interval: engine.config().poll_interval,
        };
        let queues = (0..plan.segments.len() as u32).map(queue).collect();
        let (report_failure, failures) = mpsc::channel(1);
        let work = Arc::new(Work {
            store: engine.store().clone(),
            errand: Errand {
                engine: engine.clone(),
                run: run.id,
                runtime: tokio::runtime::Handle::current(),
                chunk: plan.chunk(),
            },
            pipeline: plan.name,
            run: run.id,
            terms: run.terms.clone(),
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
            run,
            work,
            execution,
            engine: engine.clone(),
            failures,
        })
    }

    /// Returns once the run has finished, or cannot go on.
    pub(super) async fn watch(&mut self, mut show: impl FnMut(&RunRow)) -> Result<(), Error> {
        let work = &self.work;
        let mut commits = work.commits.subscribe();
        let mut timer = interval(WATCH_INTERVAL);
        timer.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let engine = &self.engine;
        let cleaning = async {
            loop {
                sleep(engine.config().maintenance.clean_jobs_interval).await;
                clean(engine).await;
            }
        };
        let watching = async {
            loop {
                let due = tokio::select! {
                    biased;
                    Some(failure) = self.failures.recv() => return Err(failure),
                    ended = self.execution.ended() => return Ok(ended?),
                    _ = timer.tick() => true,
                    _ = commits.changed() => false,
                };
                self.run = work.row().await?;
                let run = &self.run;
                show(run);
                match &run.state {
                    RunState::Finished => return Ok(()),
                    RunState::Failed(reason) => return Err(work.stopped(reason.clone())),
                    RunState::Running if run.terms != work.terms => {
                        let reason = "another process has opened its run with other edges or another input; run only one version";
                        return Err(work.stopped(reason.to_owned()));
                    }
                    RunState::Running if due => repair(work, run).await?,
                    RunState::Running => {}
                }
            }
        };
        tokio::select! {
            watched = watching => watched,
            never = cleaning => never,
        }
    }

    /// Gives back the jobs under way, and returns the run as that leaves it.
    ///
    /// If the database does not answer, nothing is lost: the jobs are recovered like a dead
    /// process's, and the run is as it was last seen.
    pub(super) async fn end(self, watched: Result<(), Error>) -> Result<RunRow, Error> {
        self.execution.cancel();
        let work = &self.work;
        let reason = watched.as_ref().err().map(|error| match error {
            Error::Run { reason, .. } => reason.clone(),
            other => other.to_string(),
        });
        let last_words = async {
            if let Some(reason) = reason {
                work.store
                    .session(Access::Write)
                    .await?
                    .fail_run(work.run, &reason)
                    .await?;
            }
            self.execution.ended().await?;
            work.row().await
        };
        let last = timeout(LAST_WORDS, last_words)
            .await
            .ok()
            .and_then(Result::ok);
        watched.map(|()| last.unwrap_or_else(|| self.run.clone()))
    }
}

impl Drop for Shift {
    fn drop(&mut self) {
        self.execution.cancel();
    }
}

/// Deletes the old jobs of pipelines, since a program that only runs pipelines has no leader.
async fn clean(engine: &Engine) {
    if let Err(error) = engine.clean_kind(commit::KIND).await {
        tracing::warn!(%error, "the old jobs of pipelines could not be deleted");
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

//! Working on one run, and watching it for as long as it is running.

use std::sync::Arc;
use std::time::Duration;

use braidway_actors::QueueSettings;
use braidway_store::{Access, RunRow, RunState};
use futures_util::future::join_all;
use tokio::sync::{mpsc, watch};
use tokio::time::{MissedTickBehavior, interval};
use tokio_util::sync::CancellationToken;

use super::commit;
use super::crew::Crew;
use super::opening::adopt_orphans;
use super::segment::Errand;
use super::telemetry::Active;
use super::work::{Duty, Work, through_outage};
use crate::Error;
use crate::source::Input;

/// How often to look at what other processes have done, and for work that has lost its job.
pub(super) const WATCH_INTERVAL: Duration = Duration::from_millis(500);

/// A crew's work on one run. Dropping it leaves the jobs under way to the crew.
pub(super) struct Shift<'a> {
    crew: &'a Crew,
    work: Arc<Work>,
    queues: Vec<String>,
    failures: mpsc::Receiver<Error>,
    active: Active,
}

impl<'a> Shift<'a> {
    /// Begins to claim the jobs of the durable edges, and those of `duties`.
    pub(super) async fn start(
        crew: &'a Crew,
        run: &RunRow,
        input: Input,
        duties: &[Duty],
    ) -> Result<Self, Error> {
        let store = crew.engine.store();
        let (report_failure, failures) = mpsc::channel(1);
        let work = Arc::new(Work {
            streaks: Default::default(),
            store: store.clone(),
            errand: Errand {
                engine: crew.engine.clone(),
                process: Arc::new(crew.execution.process().clone()),
                run: run.id,
                created_at: run.created_at,
                runtime: tokio::runtime::Handle::current(),
                chunk: crew.chunk,
                shape: crew.shape.clone(),
                whereabouts: crew.whereabouts.clone(),
            },
            pipeline: crew.pipeline.clone(),
            run: run.id,
            terms: run.terms.clone(),
            input,
            source: crew.source.clone(),
            segments: crew.segments.clone(),
            edges: crew.edges.clone(),
            wakes: crew.execution.wakes().clone(),
            commits: watch::Sender::new(()),
            failures: report_failure,
            stopping: crew.stopping.clone(),
            over: CancellationToken::new(),
        });
        let edges = (1..crew.segments.len() as u32).map(Duty::Consume);
        let mut queues = Vec::new();
        for duty in duties.iter().copied().chain(edges) {
            let name = duty.queue(run.id);
            crew.queues
                .0
                .lock()
                .insert(name.clone(), (work.clone(), duty));
            queues.push(name.clone());
            let queue = QueueSettings {
                name,
                kinds: vec![commit::KIND.to_owned()],
                workers: crew.workers,
                poll_interval: crew.engine.config().poll_interval,
                transactional: Vec::new(),
                claims_ahead: false,
                delete_completed: false,
                limits: Default::default(),
            };
            crew.execution.add_queue(queue).await?;
        }
        Ok(Self {
            crew,
            work,
            queues,
            failures,
            active: Active::new(run),
        })
    }

    /// Shows the run after each commit, and returns it once it is finished, paused or cancelled.
    pub(super) async fn watch(&mut self, mut show: impl FnMut(&RunRow)) -> Result<RunRow, Error> {
        let work = &self.work;
        let mut commits = work.commits.subscribe();
        let mut timer = interval(WATCH_INTERVAL);
        timer.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let due = tokio::select! {
                biased;
                Some(failure) = self.failures.recv() => return Err(failure),
                _ = timer.tick() => true,
                _ = commits.changed() => false,
            };
            let run = work.row().await?;
            self.active.update(&run);
            show(&run);
            match &run.state {
                RunState::Failed(reason) => return Err(work.stopped(reason.clone())),
                RunState::Running if run.terms != work.terms => return Err(superseded(&run)),
                RunState::Running if due => repair(work, &run).await?,
                RunState::Running => {}
                _ => return Ok(run),
            }
        }
    }

    /// Stops claiming the run's jobs, and gives back those under way.
    pub(super) async fn leave(self) {
        let execution = &self.crew.execution;
        let removals = self.queues.iter().map(|name| execution.remove_queue(name));
        // The claims stop first, or a job that is given back would be claimed again.
        tokio::join!(biased; join_all(removals), async { self.work.over.cancel() });
        let mut queues = self.crew.queues.0.lock();
        queues.retain(|name, _| !self.queues.contains(name));
    }
}

pub(super) fn superseded(run: &RunRow) -> Error {
    let reason = "another process has opened its run with other stages, edges or sinks, or another input, and carries it on";
    Error::run(&run.pipeline, reason.to_owned())
}

/// Gives a new job to work whose own was deleted or discarded by another client of the queue.
async fn repair(work: &Work, run: &RunRow) -> Result<(), Error> {
    let find = || async {
        let mut session = work.store.session(Access::Read).await?;
        Ok(session.orphans(run.id).await?)
    };
    let orphans = through_outage(find).await?;
    if let Some(job) = orphans.iter().find_map(|orphan| orphan.exhausted) {
        return Err(work.stopped(format!(
            "its process died on every attempt at job {job}; find out why, and run again to resume"
        )));
    }
    if !orphans.is_empty() {
        adopt_orphans(&work.store, run).await?;
        for orphan in orphans {
            work.wakes.wake(&Duty::of(orphan.task).queue(run.id));
        }
    }
    Ok(())
}

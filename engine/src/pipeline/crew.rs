//! This process's part in a pipeline: its segments, and the execution that feeds them.
//!
//! The execution is the crew's own, so a pipeline neither needs the engine to be started nor takes
//! workers from its jobs. Each run that it works on adds its queues for the length of a shift.

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use braidway_actors::{Cancellation, Execution, Handler, Outcome, Report};
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::declare::{DurableEdge, Plan};
use super::reading::Feed;
use super::segment::Segment;
use super::stop::{CutOff, Stop, Whereabouts};
use super::work::through_outage;
use super::work::{Duty, Work};
use super::{Part, commit};
use crate::source::ChunkLimits;
use crate::telemetry::Watch;
use crate::{Engine, Error, JobRow};

/// How long a call that is ending waits for a database that is busy or down.
const LAST_WORDS: Duration = Duration::from_secs(3);

pub(super) struct Crew {
    pub(super) engine: Engine,
    pub(super) pipeline: String,
    pub(super) shape: Arc<[Part]>,
    pub(super) source: Arc<dyn Feed>,
    pub(super) chunk: ChunkLimits,
    pub(super) edges: Arc<[DurableEdge]>,
    pub(super) segments: Arc<[Segment]>,
    pub(super) workers: NonZeroUsize,
    pub(super) execution: Execution,
    pub(super) queues: Arc<Queues>,
    pub(super) whereabouts: Whereabouts,
    /// Once this is cancelled, no job takes more input.
    pub(super) stopping: CancellationToken,
    _watches: Vec<Watch>,
}

/// What the jobs of each queue are for.
#[derive(Default)]
pub(super) struct Queues(pub(super) Mutex<HashMap<String, (Arc<Work>, Duty)>>);

impl Handler for Queues {
    fn work(&self, job: Arc<JobRow>, cancel: Cancellation) -> BoxFuture<'_, Report> {
        let found = self.0.lock().get(&job.queue).cloned();
        Box::pin(async move {
            let outcome = match found {
                Some((work, duty)) => work.attempt(duty, &job, &cancel).await,
                None => Outcome::Interrupted,
            };
            outcome.into()
        })
    }

    fn timeout(&self, _: &JobRow) -> Option<Duration> {
        None
    }
}

impl Crew {
    pub(super) async fn start(
        engine: &Engine,
        plan: Plan,
        workers: NonZeroUsize,
    ) -> Result<Self, Error> {
        clean(engine).await;
        let (chunk, graphs) = (plan.chunk(), plan.segments.into_iter());
        let segments: Arc<[Segment]> = graphs.map(Segment::start).collect::<Result<_, _>>()?;
        let watch = |segment: &Segment| Watch::graph(&plan.name, &segment.0);
        let _watches = segments.iter().map(watch).collect();
        let queues = Arc::new(Queues::default());
        let start = || async {
            let settings = engine.settings(braidway_store::new_engine_id(), Vec::new());
            Ok(Execution::start(engine.store(), settings, queues.clone()).await?)
        };
        Ok(Self {
            execution: through_outage(start).await?,
            engine: engine.clone(),
            pipeline: plan.name,
            shape: plan.parts.into(),
            source: plan.source,
            chunk,
            edges: plan.edges.into(),
            segments,
            workers,
            queues,
            whereabouts: Whereabouts::default(),
            stopping: CancellationToken::new(),
            _watches,
        })
    }

    /// Does the upkeep, and returns only if the execution fails.
    pub(super) async fn failure(&self) -> Error {
        loop {
            tokio::select! {
                Err(error) = self.execution.ended() => return error.into(),
                () = sleep(self.engine.config().maintenance.clean_jobs_interval) => {}
            }
            clean(&self.engine).await;
        }
    }

    /// Takes no more input, and lets what is under way commit for as long as `stop` allows.
    /// Returns what did not.
    pub(super) async fn drain(&self, stop: &mut Stop<'_>) -> Vec<CutOff> {
        self.execution.stop();
        self.stopping.cancel();
        tokio::select! {
            biased;
            _ = self.execution.ended() => Vec::new(),
            () = stop.deadline() => self.whereabouts.snapshot(),
        }
    }

    /// Gives back the jobs under way, between saying `first` and `last` to the database.
    ///
    /// If it does not answer, nothing is lost: the jobs are recovered like a dead process's.
    pub(super) async fn end<T>(
        &self,
        first: impl Future<Output = ()>,
        last: impl Future<Output = Option<T>>,
    ) -> Option<T> {
        self.execution.cancel();
        let words = async {
            first.await;
            self.execution.ended().await.ok()?;
            last.await
        };
        timeout(LAST_WORDS, words).await.ok().flatten()
    }
}

impl Drop for Crew {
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

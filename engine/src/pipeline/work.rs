//! The jobs of a run: one reads the source, and one consumes each chunk on a durable edge.
//!
//! A job does not fail. It commits, or is interrupted and comes again. When something is wrong it
//! tells the run, which stops them all.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use braidway_actors::{Backoff, Cancellation, Handler, Outcome, Report, Wakes};
use braidway_store::{Access, RunRow, SourceStep, Store, Terms};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, timeout};

use super::RunId;
use super::commit::{self, Commit};
use super::declare::DurableEdge;
use super::reading::Feed;
use super::segment::{Errand, Output, Parcel, Reply, Segment};
use crate::source::Input;
use crate::{Error, JobRow};

/// How often to look for room that another process has made.
const ROOM_POLL: Duration = Duration::from_millis(100);

/// How long one call is tried through an outage, before the run stops.
const OUTAGE_LIMIT: Duration = Duration::from_secs(15 * 60);

pub(super) struct Work {
    pub(super) store: Store,
    pub(super) pipeline: String,
    pub(super) run: RunId,
    pub(super) errand: Errand,
    pub(super) terms: Terms,
    pub(super) input: Input,
    pub(super) source: Arc<dyn Feed>,
    pub(super) segments: Vec<Segment>,
    pub(super) edges: Vec<DurableEdge>,
    pub(super) wakes: OnceLock<Wakes>,
    /// Touched after each commit.
    pub(super) commits: watch::Sender<()>,
    /// Has room for the first failure.
    pub(super) failures: mpsc::Sender<Error>,
}

impl Handler for Work {
    fn work(&self, job: Arc<JobRow>, cancel: Cancellation) -> BoxFuture<'_, Report> {
        Box::pin(async move {
            let serves = |&segment: &u32| commit::queue(self.run, segment) == job.queue;
            let work = match (0..)
                .find(serves)
                .expect("only the run's queues are claimed")
            {
                0 => self.read(&job).boxed(),
                segment => self.consume(segment, &job).boxed(),
            };
            // A transaction that is dropped rolls back, or has committed with its fence.
            match cancel.token().run_until_cancelled(work).await {
                Some(Ok(())) => return Outcome::Success.into(),
                Some(Err(error)) => drop(self.failures.try_send(error)),
                None => {}
            }
            cancel.requested().await;
            Outcome::Interrupted.into()
        })
    }

    fn timeout(&self, _: &JobRow) -> Option<Duration> {
        None
    }
}

impl Work {
    async fn consume(&self, segment: u32, job: &JobRow) -> Result<(), Error> {
        self.room_after(segment).await?;
        let load = || async {
            Ok(self
                .store
                .session(Access::Read)
                .await?
                .payload(job.id)
                .await?)
        };
        let Some(payload) = through_outage(load).await? else {
            return Ok(());
        };
        let (parcel, reply) = Parcel::new(payload, &self.errand);
        // A graph that has failed drops the parcel, and the reply then gives the cause.
        drop(self.edges[segment as usize - 1].payloads.send(parcel).await);
        let output = self.output(segment, reply).await?;
        self.commit(segment, job, &[output], None).await.map(drop)
    }

    pub(super) async fn output(&self, segment: u32, reply: Reply) -> Result<Output, Error> {
        let output = self.segments[segment as usize].output(reply).await;
        output.map_err(|reason| self.stopped(reason))
    }

    pub(super) async fn commit(
        &self,
        segment: u32,
        job: &JobRow,
        outputs: &[Output],
        step: Option<&SourceStep<'_>>,
    ) -> Result<bool, Error> {
        let commit = Commit {
            run: self.run,
            segment,
            job,
            outputs,
            step,
            tries: Default::default(),
        };
        let committed = through_outage(|| commit.try_once(&self.store)).await?;
        self.commits.send_replace(());
        self.wake(segment + 1);
        Ok(committed)
    }

    /// Waits until the durable edge after `segment`, if any, has room, and returns how much.
    pub(super) async fn room_after(&self, segment: u32) -> Result<usize, Error> {
        let Some(edge) = self.edges.get(segment as usize) else {
            return Ok(usize::MAX);
        };
        let mut commits = self.commits.subscribe();
        let count = || async {
            let mut session = self.store.session(Access::Read).await?;
            Ok(session.backlog(self.run, segment + 1).await?)
        };
        loop {
            match edge.capacity.saturating_sub(through_outage(count).await?) {
                0 => drop(timeout(ROOM_POLL, commits.changed()).await),
                room => return Ok(room),
            }
        }
    }

    pub(super) fn wake(&self, segment: u32) {
        if let Some(wakes) = self.wakes.get() {
            wakes.wake(&commit::queue(self.run, segment));
        }
    }

    pub(super) async fn row(&self) -> Result<RunRow, Error> {
        let read = || async {
            Ok(self
                .store
                .session(Access::Read)
                .await?
                .run(self.run)
                .await?)
        };
        let row = through_outage(read).await?;
        row.ok_or_else(|| self.stopped("its run was deleted".to_owned()))
    }

    pub(super) fn stopped(&self, reason: String) -> Error {
        Error::run(&self.pipeline, reason)
    }
}

/// Makes a call again for as long as it fails for a reason that may pass, up to [`OUTAGE_LIMIT`].
pub(super) async fn through_outage<T, F>(call: impl Fn() -> F) -> Result<T, Error>
where
    F: Future<Output = Result<T, Error>>,
{
    let (give_up, mut backoff) = (Instant::now() + OUTAGE_LIMIT, Backoff::default());
    loop {
        match call().await {
            Err(error) if error.is_transient() && Instant::now() < give_up => {
                tracing::warn!(%error, "trying a pipeline's database call again");
            }
            result => return result,
        }
        backoff.pause().await;
    }
}

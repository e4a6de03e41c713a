//! The jobs of a run: one reads the source, and one consumes each chunk on a durable edge.
//!
//! A job does not fail. It commits, or is interrupted and comes again. When something is wrong it
//! tells the run, which stops them all.

use std::sync::Arc;
use std::time::Duration;

use braidway_actors::{Backoff, Cancellation, Outcome, Wakes};
use braidway_store::{Access, NewJob, RunRow, SourceStep, Store, Task, Terms};
use futures_util::FutureExt;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use super::RunId;
use super::commit::{self, Commit};
use super::declare::DurableEdge;
use super::reading::Feed;
use super::reading::on_thread;
use super::reject_limit::Streaks;
use super::seal::unseal;
use super::segment::{Errand, Output, Parcel, Reply, Segment};
use super::telemetry::observe;
use crate::source::Input;
use crate::{Error, JobRow};

/// How often to look for room that another process has made.
const ROOM_POLL: Duration = Duration::from_millis(100);

/// How long one call is tried through an outage, before the run stops.
pub(super) const OUTAGE_LIMIT: Duration = Duration::from_secs(15 * 60);

pub(super) struct Work {
    pub(super) store: Store,
    pub(super) pipeline: String,
    pub(super) run: RunId,
    pub(super) errand: Errand,
    pub(super) terms: Terms,
    pub(super) input: Input,
    pub(super) source: Arc<dyn Feed>,
    pub(super) segments: Arc<[Segment]>,
    pub(super) edges: Arc<[DurableEdge]>,
    pub(super) wakes: Wakes,
    pub(super) streaks: Streaks,
    /// Touched after each commit.
    pub(super) commits: watch::Sender<()>,
    /// Has room for the first failure.
    pub(super) failures: mpsc::Sender<Error>,
    /// Once this is cancelled, no job takes more input.
    pub(super) stopping: CancellationToken,
    /// Once this is cancelled, the jobs under way are given back.
    pub(super) over: CancellationToken,
}

/// What the jobs of one of a run's queues do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Duty {
    Read,
    /// Take a stored chunk through this segment. Those of segment 0 are retried rejects.
    Consume(u32),
}

impl Duty {
    pub(super) fn of(task: Task) -> Self {
        match task.is_source() {
            true => Self::Read,
            false => Self::Consume(task.segment),
        }
    }

    pub(super) fn queue(self, run: RunId) -> String {
        match self {
            Self::Read => run.queue(0),
            Self::Consume(0) => run.queue(0) + "-retries",
            Self::Consume(segment) => run.queue(segment),
        }
    }

    pub(super) fn job(self, run: RunId) -> NewJob {
        let segment = match self {
            Self::Read => 0,
            Self::Consume(segment) => segment,
        };
        let queue = self.queue(run);
        NewJob {
            queue,
            ..commit::job(run, segment)
        }
    }
}

impl Work {
    pub(super) async fn attempt(&self, duty: Duty, job: &JobRow, cancel: &Cancellation) -> Outcome {
        let work = async {
            let worked = match duty {
                Duty::Read => self.read(job).boxed().await,
                Duty::Consume(segment) => self.consume(segment, job).boxed().await,
            };
            let Err(error) = worked else {
                return Outcome::Success;
            };
            drop(self.failures.try_send(error));
            // Given back any sooner, the job would be claimed again.
            self.stopping.cancelled().await;
            Outcome::Interrupted
        };
        // A transaction that is dropped rolls back, or has committed with its fence.
        tokio::select! {
            biased;
            () = cancel.token().cancelled() => Outcome::Interrupted,
            () = self.over.cancelled() => Outcome::Interrupted,
            outcome = work => outcome,
        }
    }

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
        let Some((items, mut payload)) = through_outage(load).await? else {
            return Ok(());
        };
        let intact = unseal(&payload).ok_or_else(|| self.damaged(segment, job))?;
        payload.truncate(intact.len());
        let reply = if let Some(edge) = segment.checked_sub(1) {
            let edge = &self.edges[edge as usize];
            let (parcel, reply) = Parcel::new(payload, &self.errand);
            parcel.ticket.marker.enter(&edge.name, items as usize);
            // A graph that has failed drops the parcel, and the reply then gives the cause.
            drop(edge.payloads.send(parcel).await);
            reply
        } else {
            let (source, errand) = (self.source.clone(), self.errand.clone());
            on_thread(move || source.retry(&errand, &payload)).await?
        };
        let output = self.output(segment, reply).await?;
        self.commit(segment, job, &[output], None).await.map(drop)
    }

    fn damaged(&self, segment: u32, job: &JobRow) -> Error {
        let after = match segment.checked_sub(1) {
            Some(edge) => &self.edges[edge as usize].name,
            None => &self.errand.shape[0].name,
        };
        self.stopped(format!(
            "the chunk of job {}, after `{after}`, is damaged; restore its payload in \
             `braidway_chunk` from a backup and run again, or cancel run {}",
            job.id, self.run
        ))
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
        let marker = self.errand.whereabouts.mark();
        let end = match self.edges.get(segment as usize) {
            Some(edge) => &edge.name,
            None => &self.errand.shape[self.errand.shape.len() - 1].name,
        };
        let items = |output: &Output| (output.account.written + output.account.held) as usize;
        marker.enter(end, outputs.iter().map(items).sum());
        let commit = Commit {
            run: self.run,
            terms: &self.terms,
            marker: &marker,
            segment,
            job,
            outputs,
            step,
            streaks: &self.streaks,
            tries: Default::default(),
        };
        let tries = through_outage(|| commit.try_once(&self.store));
        let committed = observe(&self.pipeline, &commit, tries.boxed()).await?;
        self.commits.send_replace(());
        self.wakes.wake(&self.run.queue(segment + 1));
        Ok(committed)
    }

    /// Waits until the durable edge after `segment`, if any, has room, and returns how much.
    /// All input is taken after this, so it is also where a job learns that the process is stopping.
    pub(super) async fn room_after(&self, segment: u32) -> Result<usize, Error> {
        let room = self.stopping.run_until_cancelled(self.room(segment)).await;
        room.unwrap_or_else(|| Err(self.stopped("it was told to".to_owned())))
    }

    async fn room(&self, segment: u32) -> Result<usize, Error> {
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

    pub(super) async fn row(&self) -> Result<RunRow, Error> {
        read_run(&self.store, &self.pipeline, self.run).await
    }

    pub(super) fn stopped(&self, reason: String) -> Error {
        Error::run(&self.pipeline, reason)
    }
}

pub(super) async fn read_run(store: &Store, pipeline: &str, run: RunId) -> Result<RunRow, Error> {
    let read = || async { Ok(store.session(Access::Read).await?.run(run).await?) };
    let row = through_outage(read).await?;
    row.ok_or_else(|| Error::run(pipeline, "its run was deleted".to_owned()))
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

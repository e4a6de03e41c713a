//! The transactions in which batches are taken, worked and ended, and failures are recorded.

use std::sync::Arc;
use std::time::Duration;

use braidway_store::{
    Access, JobId, JobRow, Pick, Process, Selection, Settlement, Store, Supply, Taken, Taking,
    Transaction, Transition,
};
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use crate::jobs::database::DEADLINE;
use crate::jobs::outcome::parent;
use crate::jobs::queue::{Queue, Queues};
use crate::jobs::telemetry::{BatchMeter, count_attempts};
use crate::{BatchError, BatchHandler, Event, Outcome, Report, Subscribers, Timings};

/// Makes the transactions of one kind in one queue.
pub(super) struct Transactions {
    pub(super) queue: Arc<Queue>,
    pub(super) handler: Arc<dyn BatchHandler>,
    pub(super) store: Store,
    pub(super) process: Arc<Process>,
    pub(super) queues: Queues,
    pub(super) subscribers: Subscribers,
    pub(super) cancel: CancellationToken,
    pub(super) meter: BatchMeter,
}

/// Jobs whose rows an open transaction has ended.
pub(super) struct Batch {
    pub(super) jobs: Vec<Taken>,
    tx: Transaction,
    /// The jobs' rows, if anybody listens.
    rows: Vec<JobRow>,
    parents: Vec<JobId>,
}

pub(super) enum Ending {
    Committed,
    /// The engine would not wait, and the batch was rolled back.
    Interrupted,
    /// It was rolled back, unless the connection was lost during the commit.
    Failed(Failure),
}

pub(super) struct Failure {
    pub(super) error: BatchError,
    /// The job and the number of its attempt, if the batch had no other.
    pub(super) alone: Option<(JobId, u16)>,
    pub(super) ran: Duration,
}

impl Batch {
    pub(super) async fn give_back(self) {
        // If this fails, hanging up has the same effect.
        let _ = timeout(DEADLINE, self.tx.rollback()).await;
    }
}

/// Bounds one of our own exchanges with the database.
async fn bounded<T>(calls: impl Future<Output = Result<T, BatchError>>) -> Result<T, BatchError> {
    let late = |_| format!("the database did not answer within {DEADLINE:?}");
    timeout(DEADLINE, calls).await.map_err(late)?
}

impl Transactions {
    pub(super) fn supply(&self) -> Supply<'_> {
        Supply {
            process: &self.process,
            queue: &self.queue.settings.name,
            kinds: &self.handler.settings().kinds,
        }
    }

    fn deletes(&self) -> bool {
        self.handler.settings().delete_completed || self.queue.settings.delete_completed
    }

    /// Later than our own timeout, so that the error says what happened.
    fn patience(&self) -> Duration {
        self.handler.settings().timeout + Duration::from_millis(250)
    }

    /// Whether an earlier start died in the batch that comes next.
    pub(super) async fn stamp_head(&self) -> Result<bool, BatchError> {
        bounded(async {
            let mut session = self.store.atomic(None, Access::Write).await?;
            let stamped = session.attempts().stamp_head(self.supply()).await?;
            session.commit().await?;
            Ok(stamped)
        })
        .await
    }

    pub(super) async fn take(&self, pick: Pick<'_>) -> Result<Batch, BatchError> {
        let (store, watched) = (&self.store, self.subscribers.any());
        let taking = match self.deletes() && !watched {
            true => Taking::Delete,
            false => Taking::Complete,
        };
        bounded(async {
            let mut tx = store.begin(Access::Write).await?;
            let mut session = store.join(&mut tx)?;
            let jobs = session
                .attempts()
                .take_batch(self.supply(), pick, taking, self.patience());
            let jobs = jobs.await?;
            let awaited = jobs.iter().filter(|job| job.awaited);
            let awaited = Vec::from_iter(awaited.map(|job| job.rank.id));
            let parents = session.workflows().tell_parents(&awaited).await?;
            let mut rows = Vec::new();
            if watched && !jobs.is_empty() {
                let ids = Vec::from_iter(jobs.iter().map(|job| job.rank.id));
                let selection = Selection {
                    ids: Some(ids.clone()),
                    ..Selection::default()
                };
                rows = session.jobs().list(&selection, u32::MAX).await?;
                if self.deletes() {
                    session.attempts().delete_taken(&ids).await?;
                }
            }
            drop(session);
            Ok(Batch {
                jobs,
                tx,
                rows,
                parents,
            })
        })
        .await
    }

    /// Runs the handler, and commits.
    pub(super) async fn work(&self, batch: Batch) -> Ending {
        if batch.jobs.is_empty() {
            batch.give_back().await;
            return Ending::Committed;
        }
        let (jobs, mut tx, began) = (batch.jobs, batch.tx, Instant::now());
        let limit = self.handler.settings().timeout;
        let mut ended = began;
        let open = self.meter.open(&jobs);
        // A failure drops the transaction, since the handler may have left a `COPY` open in it.
        let work = async {
            tokio::select! {
                biased;
                worked = self.handler.work(&jobs, &mut tx) => worked?,
                () = self.cancel.cancelled() => return Ok(false),
            }
            ended = Instant::now();
            tx.commit().await?;
            Ok(true)
        };
        let work = work.instrument(open.span.clone());
        let worked: Result<_, BatchError> = (timeout(limit, work).await)
            .unwrap_or_else(|_| Err(format!("timed out after {limit:?}").into()));
        let ran = began.elapsed();
        open.end(matches!(worked, Ok(true)), ran);
        match worked {
            Ok(true) => {
                self.publish(batch.rows, &Transition::Complete, ended - began, ended);
                self.wake_parents(&batch.parents).await;
                Ending::Committed
            }
            Ok(false) => Ending::Interrupted,
            Err(error) => {
                let alone = (jobs.len() == 1).then(|| (jobs[0].rank.id, jobs[0].attempt));
                Ending::Failed(Failure { error, alone, ran })
            }
        }
    }

    /// Starts an attempt at one job, in a transaction that is still open.
    async fn start(&self, id: JobId) -> Result<Option<(Batch, Arc<JobRow>)>, BatchError> {
        let (store, ids) = (&self.store, [id]);
        let mut tx = store.begin(Access::Write).await?;
        let mut session = store.join(&mut tx)?;
        let jobs =
            session
                .attempts()
                .take_batch(self.supply(), Pick::Only(&ids), Taking::Start, DEADLINE);
        let jobs = jobs.await?;
        let row = session.jobs().job(id).await?.filter(|_| !jobs.is_empty());
        drop(session);
        let batch = Batch {
            jobs,
            tx,
            rows: Vec::new(),
            parents: Vec::new(),
        };
        match row {
            Some(row) => Ok(Some((batch, Arc::new(row)))),
            None => Ok(batch.tx.rollback().await.map(|()| None)?),
        }
    }

    /// Records the failure of a job's `attempt`, unless another task has ended that meanwhile.
    pub(super) async fn blame(
        &self,
        id: JobId,
        attempt: u16,
        Failure { error, ran, .. }: Failure,
    ) -> Result<(), BatchError> {
        let start = || async {
            let started = bounded(self.start(id)).await?;
            Ok::<_, BatchError>(started.filter(|(_, row)| row.attempt == attempt))
        };
        // The error handler may use the database, so it sees the row with no lock taken.
        let Some((batch, row)) = start().await? else {
            return Ok(());
        };
        batch.give_back().await;
        let report = self.handler.review(row, error).await;
        match start().await? {
            Some((batch, row)) => self.record(batch.tx, &row, report, ran).await,
            None => Ok(()),
        }
    }

    /// Works a job that may kill the process. Its attempt is committed first, as a claim's is, so
    /// recovery counts it. If the database then fails, the fetcher's sweep gives the job back.
    pub(super) async fn work_apart(&self, id: JobId) -> Result<(), BatchError> {
        let store = &self.store;
        let begin = async {
            let Some((mut batch, row)) = self.start(id).await? else {
                return Ok(None);
            };
            batch.tx.commit().await?;
            batch.tx = store.begin(Access::Write).await?;
            let mut session = store.join(&mut batch.tx)?;
            session.attempts().limit_statements(self.patience()).await?;
            let completion = [Settlement::new(&row, Transition::Complete)];
            batch.rows = session.attempts().settle_returning(&completion).await?;
            if batch.rows.is_empty() {
                return Ok(None);
            }
            batch.parents = session.workflows().tell_parents(&[id]).await?;
            if self.deletes() {
                session.attempts().delete_taken(&[id]).await?;
            }
            drop(session);
            Ok(Some((batch, row)))
        };
        let Some((batch, row)) = bounded(begin).await? else {
            return Ok(());
        };
        let began = Instant::now();
        let ending = self.work(batch).await;
        let ran = began.elapsed();
        let report = match ending {
            Ending::Committed => return Ok(()),
            Ending::Interrupted => Outcome::Interrupted.into(),
            Ending::Failed(failure) => self.handler.review(row.clone(), failure.error).await,
        };
        self.record(store.begin(Access::Write).await?, &row, report, ran)
            .await
    }

    /// Ends the attempt for which `job` was started.
    async fn record(
        &self,
        mut tx: Transaction,
        job: &JobRow,
        report: Report,
        ran: Duration,
    ) -> Result<(), BatchError> {
        let (settlement, ended) = ([report.settlement(job)], Instant::now());
        let rows = bounded(async {
            let mut session = self.store.join(&mut tx)?;
            let rows = session.attempts().settle_returning(&settlement).await?;
            drop(session);
            tx.commit().await?;
            Ok(rows)
        });
        let rows = rows.await?;
        self.queues.wake(&job.queue);
        let result = &settlement[0].transition;
        count_attempts([(job, result, ran)]);
        self.publish(rows, result, ran, ended);
        self.wake_parents(parent(job).as_slice()).await;
        Ok(())
    }

    fn publish(&self, rows: Vec<JobRow>, result: &Transition, run: Duration, ended: Instant) {
        let completion = ended.elapsed();
        let event = |job: JobRow| {
            let timings = Timings::new(&job, run, completion)?;
            Event::new(job, result, timings)
        };
        let events = Vec::from_iter(rows.into_iter().filter_map(event));
        self.subscribers.jobs.publish(&events);
    }

    /// Wakes the parents whose last children these were. If that fails, the scheduler does it.
    async fn wake_parents(&self, parents: &[JobId]) {
        if parents.is_empty() {
            return;
        }
        let queues = bounded(async {
            let mut session = self.store.session(Access::Write).await?;
            Ok(session.workflows().wake_parents(parents).await?)
        });
        for queue in queues.await.iter().flatten() {
            self.queues.wake(queue);
        }
    }
}

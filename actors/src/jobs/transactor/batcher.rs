//! Which batch comes next, and how a job that spoils its batch is found.
//!
//! A batch that fails is rolled back and its halves are tried, each in a transaction of its own, so
//! a failed commit or a hang is found in the same way as an error. Only a job that fails alone
//! spends an attempt.

use std::sync::Arc;
use std::time::Duration;

use braidway_store::{Error, JobId, Pick, Rank, Taken};
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::transactions::{Ending, Failure, Transactions};
use crate::jobs::threads::contain;
use crate::{Backoff, BatchError};

/// What an error calls these tasks.
pub(super) const PART: &str = "transactor";

/// How long a bookmark may hide a job that committed late or is more urgent.
const BOOKMARK_LIFE: Duration = Duration::from_millis(500);

/// How often the same jobs are tried after a deadlock or a lost connection, while the database
/// otherwise answers, before it is put down to them.
const TRIES: usize = 4;

/// A look that takes longer than this to find nothing has read through other kinds' backlog.
const SLOW_LOOK: Duration = Duration::from_millis(20);

/// Works the batches of one kind in one queue, in as many tasks as may be open at once.
pub(super) struct Batcher {
    batches: Transactions,
    /// A permit for each batch of the kind that may be open, over all queues.
    turns: Arc<Semaphore>,
    stop: CancellationToken,
    /// The last job taken, and when the queue was last read from its head.
    bookmark: Mutex<Option<(Rank, Instant)>>,
}

impl Batcher {
    pub(super) fn new(
        batches: Transactions,
        turns: Arc<Semaphore>,
        stop: CancellationToken,
    ) -> Self {
        Self {
            batches,
            turns,
            stop,
            bookmark: Mutex::default(),
        }
    }

    pub(super) async fn run(self: Arc<Self>) -> Result<(), crate::Error> {
        // The first batch runs alone, so that no other can kill the process before it commits.
        self.turn(true).await;
        self.due().notify_one();
        let mut tasks = JoinSet::new();
        for _ in 0..self.batches.handler.settings().concurrency {
            let this = self.clone();
            tasks.spawn(contain(PART, async move {
                while this.unless_ended(this.due().notified()).await.is_some() {
                    this.turn(false).await;
                }
                Ok(())
            }));
        }
        while let Some(ended) = tasks.join_next().await {
            ended.map_err(std::io::Error::from)??;
        }
        Ok(())
    }

    /// Makes one of the tasks look for jobs.
    fn due(&self) -> &Notify {
        &self.batches.queue.batch_due[&self.batches.handler.settings().kinds[0]]
    }

    fn has_ended(&self) -> bool {
        self.stop.is_cancelled() || self.batches.queue.removed.is_cancelled()
    }

    async fn unless_ended<T>(&self, wait: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            () = self.stop.cancelled() => None,
            () = self.batches.queue.removed.cancelled() => None,
            value = wait => Some(value),
        }
    }

    /// Works one batch, trying until the database answers.
    async fn turn(&self, first: bool) {
        let mut backoff = Backoff::default();
        while let Some(turn) = self.unless_ended(self.turns.acquire()).await {
            let busy = self.batches.queue.slots.begin_batch().await;
            if self.has_ended() {
                return;
            }
            let worked = self.next_batch(first).await;
            drop((busy, turn));
            match worked {
                Ok(Duration::ZERO) => return,
                Ok(rest) => return self.unless_ended(sleep(rest)).await.unwrap_or_default(),
                Err(error) => {
                    let supply = self.batches.supply();
                    let (queue, kind) = (supply.queue, &supply.kinds[0]);
                    tracing::warn!(queue, kind, %error, "a batch could not be taken or recorded");
                    self.bookmark.lock().take();
                    self.unless_ended(backoff.pause()).await;
                }
            }
        }
    }

    /// Returns how long the task should rest.
    async fn next_batch(&self, first: bool) -> Result<Duration, BatchError> {
        let suspected = first && self.batches.stamp_head().await?;
        let (limit, began) = (self.batches.handler.settings().size, Instant::now());
        let after = {
            let mut bookmark = self.bookmark.lock();
            bookmark.take_if(|(_, since)| since.elapsed() > BOOKMARK_LIFE);
            bookmark.map(|(rank, _)| rank)
        };
        let batch = self.batches.take(Pick::Next { limit, after }).await?;
        let full = batch.jobs.len() == limit;
        self.move_bookmark(batch.jobs.last().filter(|_| full), began);
        if full || after.is_some() {
            self.due().notify_one();
        }
        let ids = Vec::from_iter(batch.jobs.iter().map(|job| job.rank.id));
        let dangerous = |job: &&Taken| suspected || job.rescued;
        if batch.jobs.iter().any(|job| dangerous(&job)) {
            let (apart, rest): (Vec<_>, Vec<_>) = batch.jobs.iter().partition(dangerous);
            let [apart, rest] =
                [apart, rest].map(|jobs| Vec::from_iter(jobs.iter().map(|job| job.rank.id)));
            batch.give_back().await;
            for &job in apart.iter().take_while(|_| !self.has_ended()) {
                self.batches.work_apart(job).await?;
            }
            self.bisect(&rest, None).await?;
        } else if let Ending::Failed(failure) = self.batches.work(batch).await {
            self.bisect(&ids, Some(failure)).await?;
        }
        let took = began.elapsed();
        let wasted = ids.is_empty() && after.is_none() && !first && took > SLOW_LOOK;
        Ok(if wasted { took } else { Duration::ZERO })
    }

    /// A batch that is not full has reached the end, so the next look begins at the head.
    fn move_bookmark(&self, last: Option<&Taken>, began: Instant) {
        let mut bookmark = self.bookmark.lock();
        *bookmark = last.map(|job| match *bookmark {
            Some((rank, since)) => (rank.max(job.rank), since),
            None => (job.rank, began),
        });
    }

    /// Commits those of `ids` that can be, given how they failed together if they have been tried.
    async fn bisect(&self, ids: &[JobId], mut known: Option<Failure>) -> Result<(), BatchError> {
        let mut parts = vec![ids];
        'parts: while let Some(part) = parts.pop().filter(|part| !part.is_empty()) {
            let mut backoff = Backoff::default();
            for tries in 1.. {
                let failure = match known.take() {
                    Some(failure) => failure,
                    None if self.has_ended() => return Ok(()),
                    None => {
                        let batch = self.batches.take(Pick::Only(part)).await?;
                        match self.batches.work(batch).await {
                            Ending::Failed(failure) => failure,
                            Ending::Committed | Ending::Interrupted => continue 'parts,
                        }
                    }
                };
                if tries < TRIES && Error::is_transient(&*failure.error) {
                    self.unless_ended(backoff.pause()).await;
                } else if let Some((job, attempt)) = failure.alone {
                    self.batches.blame(job, attempt, failure).await?;
                    break;
                } else {
                    let (first, second) = part.split_at(part.len() / 2);
                    parts.extend([second, first]);
                    break;
                }
            }
        }
        Ok(())
    }
}

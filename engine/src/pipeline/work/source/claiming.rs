//! Claiming splits, and opening a reader for each.

use std::collections::{HashSet, VecDeque};
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use braidway_store::{RunStanding, SplitRow};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::{Held, READ_AHEAD, Reader};
use crate::Error;
use crate::pipeline::outage::ask;
use crate::pipeline::read::{Read, Reading, Step};
use crate::pipeline::work::Ended;
use crate::source::ChunkLimits;

/// One claim of splits in sequence ends at this much input, or this many. That fits in the chunks
/// that are read ahead, so a process can read one while it waits for its turn.
const CLAIM_BYTES: u64 = 3 << 20;
const CLAIM_SPLITS: usize = 256;

/// Each claim is a commit. So once a worker has made a few alone, it takes up to this many times more.
const ALONE: u64 = 8;

/// The splits in sequence that are open at once, unless fewer have [`CLAIM_BYTES`] between them.
const OPEN_IN_SEQUENCE: usize = 3;

/// The other splits that are open at once.
const OPEN_SIDE_BY_SIDE: usize = 1024;

/// How long a split stays free before a worker takes it beyond its share, or makes room for it.
const PATIENCE: Duration = Duration::from_secs(1);

impl Reader {
    /// Reads the splits in sequence one after another, while the next few are opened.
    pub(super) async fn read_in_sequence(
        self: Arc<Self>,
        out: mpsc::Sender<Read>,
    ) -> Result<Ended, Error> {
        let (claimed, mut claims) = mpsc::channel(1);
        let claim = async {
            let mut made_alone = 0_u64;
            for number in 0.. {
                let slot = claimed.reserve().await.expect("both ends are here");
                let is_offered = |now: &Arc<RunStanding>| {
                    now.next_in_sequence.is_some() && (now.sequence_moves || !self.is_ordered)
                };
                let is_alone = self.worker.monitor.until(is_offered).await.readers <= 1;
                made_alone = if is_alone { made_alone + 1 } else { 0 };
                let bytes = CLAIM_BYTES * made_alone.saturating_sub(2).clamp(1, ALONE);
                match self.claim(CLAIM_SPLITS, Some((number, bytes))).await? {
                    Some(splits) => slot.send(splits),
                    None => break,
                }
            }
            Ok(Ended::Superseded)
        };
        let read = async {
            let (mut waiting, mut open) = (VecDeque::new(), VecDeque::new());
            loop {
                if waiting.is_empty() && open.is_empty() {
                    waiting = VecDeque::from(claims.recv().await.unwrap_or_default());
                }
                while open.len() < OPEN_IN_SEQUENCE
                    && open.iter().map(|(_, _, size)| size).sum::<u64>() < CLAIM_BYTES
                    && let Some(row) = waiting.pop_front()
                {
                    let ((read, reads), size) = (mpsc::channel(1), row.remaining.unwrap_or(0));
                    let task = self.open(
                        row,
                        self.worker.plan().chunk(),
                        read,
                        CancellationToken::new(),
                    );
                    open.push_back((reads, AbortOnDropHandle::new(tokio::spawn(task)), size));
                }
                let Some((mut reads, task, _)) = open.pop_front() else {
                    continue;
                };
                while let Some(read) = reads.recv().await {
                    // Nothing after a split that is left may commit before it.
                    let is_last = self.is_ordered && !matches!(read.step, Step::Move { .. });
                    if out.send(read).await.is_err() || is_last {
                        return pending().await;
                    }
                }
                task.await.map_err(|error| self.worker.lost(error))?;
            }
        };
        self.until_stopping(async {
            tokio::select! {
                ended = claim => ended,
                failed = read => failed,
            }
        })
        .await
    }

    /// Keeps this worker's share of the other splits open.
    pub(super) async fn read_side_by_side(
        self: Arc<Self>,
        out: mpsc::Sender<Read>,
    ) -> Result<Ended, Error> {
        let (monitor, mut tasks) = (&self.worker.monitor, JoinSet::new());
        let mut open = VecDeque::<(i64, CancellationToken)>::new();
        let (mut readers, mut free_since) = (0, None);
        self.until_stopping(async {
            loop {
                let now = monitor.until(|_| true).await;
                let share = (now.side_splits.div_ceil(now.readers.max(1)) as usize).min(OPEN_SIDE_BY_SIDE);
                free_since = (now.side_free > 0).then(|| free_since.unwrap_or_else(Instant::now));
                let is_overdue = free_since.take_if(|since| since.elapsed() >= PATIENCE).is_some();
                // Splits are given up for a worker that has joined, or to let others have a turn.
                let has_joined = now.readers > std::mem::replace(&mut readers, now.readers);
                let (keep, most) = match (has_joined, is_overdue) {
                    (true, _) => (share, share),
                    (_, true) if open.len() > OPEN_SIDE_BY_SIDE * 7 / 8 => (OPEN_SIDE_BY_SIDE * 7 / 8, OPEN_SIDE_BY_SIDE),
                    (_, true) => (OPEN_SIDE_BY_SIDE, OPEN_SIDE_BY_SIDE),
                    _ => (OPEN_SIDE_BY_SIDE, share),
                };
                let excess = open.len().saturating_sub(keep);
                open.drain(..excess).for_each(|(_, give_up)| give_up.cancel());
                // While many are free, they are claimed many at once.
                let room = most.saturating_sub(open.len());
                if now.side_free > 0 && room >= (now.side_free as usize).min(most.div_ceil(8)).max(1) {
                    let Some(splits) = self.claim(room, None).await? else {
                        return Ok(Ended::Superseded);
                    };
                    let limits = divide(self.worker.plan().chunk(), open.len() + splits.len());
                    for row in splits {
                        let (id, give_up) = (row.id, CancellationToken::new());
                        let task = self.open(row, limits, out.clone(), give_up.clone());
                        tasks.spawn(async move { (task.await, id).1 });
                        open.push_back((id, give_up));
                    }
                    continue;
                }
                tokio::select! {
                    Some(ended) = tasks.join_next() => {
                        let ended = std::iter::successors(Some(ended), |_| tasks.try_join_next());
                        let ended: Result<HashSet<_>, _> = ended.collect();
                        let ended = ended.map_err(|error| self.worker.lost(error))?;
                        open.retain(|(id, _)| !ended.contains(id));
                    }
                    _ = monitor.after(&now) => {}
                    () = sleep_until(free_since.unwrap_or_else(Instant::now) + PATIENCE), if now.side_free > 0 => {}
                }
            }
        })
        .await
    }

    /// A stop drops `work`, and with it the readers. The commits then end the task.
    pub(super) async fn until_stopping(
        &self,
        work: impl Future<Output = Result<Ended, Error>>,
    ) -> Result<Ended, Error> {
        match self.worker.call.stopping.run_until_cancelled(work).await {
            Some(ended) => ended,
            None => pending().await,
        }
    }

    /// `sequence` is the number and the bytes of a claim of splits in sequence.
    ///
    /// Returns `None` if one of them was held already, and so has been listed anew or was taken for a
    /// dead process's, or if it has to go before those held.
    async fn claim(
        &self,
        limit: usize,
        sequence: Option<(u64, u64)>,
    ) -> Result<Option<Vec<SplitRow>>, Error> {
        let (worker, context) = (&self.worker, &self.worker.context);
        let (number, bytes) = sequence.unzip();
        let before = Vec::from_iter(self.held.lock().keys().copied());
        let claim = worker.claims(&before, limit);
        let splits = ask!(context, Write, claim_splits(claim(), bytes))?;
        worker.monitor.touch();
        let mut held = self.held.lock();
        let last = held.values().filter_map(|held| held.place).max();
        for split in &splits {
            let place = number.map(|number| (split.rank, number));
            if held.contains_key(&split.id) || (self.is_ordered && place.is_some() && place < last)
            {
                return Ok(None);
            }
            let (version, remaining) = (split.version, split.remaining);
            held.insert(
                split.id,
                Held {
                    version,
                    remaining,
                    place,
                },
            );
        }
        Ok(Some(splits))
    }

    fn open(
        &self,
        row: SplitRow,
        limits: ChunkLimits,
        reads: mpsc::Sender<Read>,
        give_up: CancellationToken,
    ) -> impl Future<Output = ()> + use<> {
        self.worker.plan().source.clone().read(Reading {
            row,
            limits,
            until_idle: self.worker.call.until_idle,
            give_up,
            reads,
        })
    }
}

/// Each open split may have a batch waiting, so those of many together take no more than those of few.
fn divide(limits: ChunkLimits, open: usize) -> ChunkLimits {
    let parts = open.div_ceil(READ_AHEAD).max(1);
    ChunkLimits {
        records: limits.records.div_ceil(parts),
        bytes: limits.bytes.div_ceil(parts),
    }
}

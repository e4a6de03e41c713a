//! Sharing out the splits that are read side by side, such as the partitions of a log.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::reader::Reader;
use crate::Error;
use crate::pipeline::read::Read;
use crate::pipeline::work::worker::Ended;
use crate::source::ChunkLimits;

/// The most of these splits that a worker has open for a source. One that it has given up counts until it is closed.
const MOST_OPEN: usize = 1024;

/// How many of those stay open when others are waiting for a turn.
const KEPT_IN_TURN: usize = MOST_OPEN * 7 / 8;

/// Up to this many open splits each read whole chunks.
const WHOLE_BATCHES: usize = 32;

/// How long a split stays free before a worker takes it beyond its share, or makes room for it.
const OVERDUE: Duration = Duration::from_secs(1);

/// How many splits a worker is to have open.
struct Quota {
    /// It gives up the oldest beyond this many.
    keep: usize,
    /// It claims more up to this many.
    fill: usize,
}

impl Quota {
    /// Splits are given up for a worker that has joined, or so that overdue ones have a turn.
    fn new(splits: u64, readers: u64, has_joined: bool, is_overdue: bool) -> Self {
        let share = splits.div_ceil(readers.max(1));
        let share = (share as usize).min(MOST_OPEN);
        let (keep, fill) = match (has_joined, is_overdue) {
            (true, _) => (share, share),
            (false, true) => (KEPT_IN_TURN, MOST_OPEN),
            (false, false) => (MOST_OPEN, share),
        };
        Self { keep, fill }
    }

    /// How many to claim now. While many are `free`, that is many or none.
    fn claim(&self, open: usize, free: usize) -> usize {
        let room = self.fill.saturating_sub(open);
        match free > 0 && room >= free.min(self.fill.div_ceil(8)) {
            true => room,
            false => 0,
        }
    }
}

impl Reader {
    /// Keeps this worker's share of the splits open.
    pub(super) async fn read_side_by_side(
        self: Arc<Self>,
        out: mpsc::Sender<Read>,
    ) -> Result<Ended, Error> {
        self.until_stopping(self.keep_share(out)).await
    }

    async fn keep_share(&self, out: mpsc::Sender<Read>) -> Result<Ended, Error> {
        let (monitor, mut tasks) = (&self.worker.monitor, JoinSet::new());
        let mut kept = VecDeque::<(i64, CancellationToken)>::new();
        let (mut readers, mut due) = (0, None);
        loop {
            let now = monitor.current().await;
            let splits = now.sources[self.number as usize];
            due = (splits.side_free > 0).then(|| due.unwrap_or_else(|| Instant::now() + OVERDUE));
            let has_joined = now.readers > std::mem::replace(&mut readers, now.readers);
            let is_overdue = !has_joined && due.is_some_and(|due| due <= Instant::now());
            let quota = Quota::new(splits.side_splits, now.readers, has_joined, is_overdue);
            let excess = kept.len().saturating_sub(quota.keep);
            for (_, give_up) in kept.drain(..excess) {
                give_up.cancel();
            }

            let wanted = quota.claim(tasks.len(), splits.side_free as usize);
            if wanted > 0 {
                let Some(splits) = self.claim(wanted, None).await? else {
                    return Ok(Ended::Superseded);
                };
                let limits = divide(self.worker.plan().chunk(), kept.len() + splits.len());
                for row in splits {
                    let (id, give_up) = (row.id, CancellationToken::new());
                    let read = self.open(row, limits, out.clone(), give_up.clone());
                    tasks.spawn(async move { (read.await, id).1 });
                    kept.push_back((id, give_up));
                }
                due = due.filter(|_| !is_overdue);
                continue;
            }
            // If one is overdue, those that were given up for it have yet to close.
            let wake = due.filter(|_| !is_overdue);
            tokio::select! {
                Some(ended) = tasks.join_next() => {
                    let ended = std::iter::successors(Some(ended), |_| tasks.try_join_next());
                    let ended: Result<HashSet<_>, _> = ended.collect();
                    let ended = ended.map_err(|error| self.worker.lost(error))?;
                    kept.retain(|(id, _)| !ended.contains(id));
                }
                _ = monitor.after(&now) => {}
                () = sleep_until(wake.unwrap_or_else(Instant::now)), if wake.is_some() => {}
            }
        }
    }
}

/// Each open split may have a batch waiting, so those of many together take no more than those of few.
fn divide(limits: ChunkLimits, open: usize) -> ChunkLimits {
    let parts = open.div_ceil(WHOLE_BATCHES).max(1);
    ChunkLimits {
        records: limits.records.div_ceil(parts),
        bytes: limits.bytes.div_ceil(parts),
    }
}

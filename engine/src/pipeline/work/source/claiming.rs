//! Claiming splits, and opening a reader for each.

use std::collections::VecDeque;
use std::future::pending;
use std::sync::Arc;

use braidway_store::{RunStatus, SplitRow};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::reader::{ClaimedSplit, Reader, SplitOrder};
use crate::Error;
use crate::pipeline::outage::ask;
use crate::pipeline::read::{Clock, Read, Reading, SplitUpdate};
use crate::pipeline::work::worker::Ended;
use crate::source::ChunkLimits;

/// One claim of splits in sequence ends at this much input, or this many. That fits in the chunks
/// that are read ahead, so a process can read one while it waits for its turn.
const CLAIM_BYTES: u64 = 3 << 20;
const CLAIM_SPLITS: usize = 256;

/// Each claim is a commit. So once a worker has made a few alone, it takes up to this many times more.
const ALONE: u64 = 8;

/// The splits in sequence that are open at once, unless fewer have [`CLAIM_BYTES`] between them.
const OPEN_IN_SEQUENCE: usize = 3;

impl Reader {
    /// Reads the splits in sequence one after another, while the next few are opened.
    pub(super) async fn read_in_sequence(
        self: Arc<Self>,
        out: mpsc::Sender<Read>,
    ) -> Result<Ended, Error> {
        let (sender, mut claims) = mpsc::channel(1);
        let claim = async {
            let mut made_alone = 0_u64;
            for number in 0.. {
                let slot = sender.reserve().await.expect("both ends are here");
                let is_free = |now: &Arc<RunStatus>| {
                    let now = &now.sources[self.number as usize];
                    now.next_in_sequence.is_some() && (now.sequence_moves || !self.is_ordered)
                };
                let is_alone = self.worker.monitor.until(is_free).await.readers <= 1;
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
                    let is_last =
                        self.is_ordered && !matches!(read.update, SplitUpdate::Move { .. });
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

    /// A claim of splits in sequence has a number, and the bytes at which it ends.
    ///
    /// Returns `None` if one of them was claimed already, and so has been listed anew or was taken for a
    /// dead process's, or if it has to go before those claimed.
    pub(super) async fn claim(
        &self,
        limit: usize,
        in_sequence: Option<(u64, u64)>,
    ) -> Result<Option<Vec<SplitRow>>, Error> {
        let (worker, context) = (&self.worker, &self.worker.context);
        let (number, bytes) = in_sequence.unzip();
        let before = Vec::from_iter(self.claimed.lock().keys().copied());
        let claim = worker.claims(&before, limit);
        let splits = ask!(
            context,
            Write,
            splits().claim_splits(claim(), self.number, bytes)
        )?;
        worker.monitor.touch();
        let mut claimed = self.claimed.lock();
        let last = claimed.values().filter_map(|split| split.order).max();
        for split in &splits {
            let order = number.map(|claim| SplitOrder {
                rank: split.rank,
                claim,
            });
            if claimed.contains_key(&split.id)
                || (self.is_ordered && order.is_some() && order < last)
            {
                return Ok(None);
            }
            let (version, remaining) = (split.version, split.remaining);
            claimed.insert(
                split.id,
                ClaimedSplit {
                    version,
                    remaining,
                    order,
                },
            );
        }
        Ok(Some(splits))
    }

    pub(super) fn open(
        &self,
        row: SplitRow,
        limits: ChunkLimits,
        reads: mpsc::Sender<Read>,
        give_up: CancellationToken,
    ) -> impl Future<Output = ()> + use<> {
        let monitor = self.worker.monitor.clone();
        let clock: Clock = Box::new(move || monitor.now() / 1_000_000);
        let has_event_time =
            (self.worker.plan().keyed()).any(|(_, stage)| stage.timing().is_some());
        self.source.clone().read(Reading {
            clock: has_event_time.then_some(clock),
            store: self.worker.context.store().clone(),
            row,
            limits,
            until_idle: self.worker.call.until_idle,
            has_idled: self.has_idled.clone(),
            ahead: self.worker.ahead.subscribe(),
            give_up,
            reads,
        })
    }
}

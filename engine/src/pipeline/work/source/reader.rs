//! What the tasks that read one worker's splits of one source share.

use std::collections::BTreeMap;
use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use parking_lot::Mutex;

use crate::Error;
use crate::pipeline::read::AnySource;
use crate::pipeline::work::worker::{Ended, Worker};

/// The chunks that are read ahead of the commits, and the most that one commit takes.
pub(super) const READ_AHEAD: usize = 64;

pub(super) struct Reader {
    pub(super) worker: Arc<Worker>,
    /// The segment that its source begins.
    pub(super) segment: u32,
    pub(super) source: Arc<dyn AnySource>,
    /// The place of that among the pipeline's sources.
    pub(super) number: u32,
    /// Whether its commits wait for other workers' earlier splits.
    pub(super) is_ordered: bool,
    /// The splits that it has claimed, by their rows, until it has committed their end or release.
    pub(super) claimed: Mutex<BTreeMap<i64, ClaimedSplit>>,
    /// Whether one of them has begun to wait for more records.
    pub(super) has_idled: Arc<AtomicBool>,
}

#[derive(Clone, Copy)]
pub(super) struct ClaimedSplit {
    pub(super) version: i64,
    pub(super) remaining: Option<u64>,
    /// `None` unless it is in sequence.
    pub(super) order: Option<SplitOrder>,
}

/// When a split in sequence commits.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct SplitOrder {
    pub(super) rank: i64,
    /// The number of the claim that took it.
    pub(super) claim: u64,
}

impl Reader {
    pub(super) fn new(worker: Arc<Worker>, segment: u32, source: Arc<dyn AnySource>) -> Arc<Self> {
        let earlier = worker.plan().sources().filter(|it| it.0 < segment).count();
        Arc::new(Self {
            number: earlier as u32,
            is_ordered: worker.plan().is_ordered(segment),
            segment,
            source,
            worker,
            claimed: Mutex::default(),
            has_idled: Arc::default(),
        })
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
}

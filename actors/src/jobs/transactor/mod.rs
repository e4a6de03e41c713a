//! Works the kinds whose jobs are taken, worked and completed in one transaction.
//!
//! Such jobs pass through neither the fetcher nor the completer. For each queue and kind there are a
//! few lanes, which are tasks on the application's runtime. Their transactions hold the store's
//! guards, as the application's own do.

mod batch;
mod lane;

use std::collections::HashMap;
use std::error::Error as StdError;
use std::sync::Arc;
use std::time::Duration;

use braidway_store::{JobRow, Process, Store, Taken, Transaction};
use futures_util::future::BoxFuture;
use tokio::runtime::Handle;
use tokio::sync::{Notify, RwLock, Semaphore};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use self::lane::Lanes;
use super::error::contain;
use super::queues::Queue;
use crate::{Error, Report, Subscribers, Wakes};

/// What an error calls these tasks.
const PART: &str = "transactor";

/// Why a batch did not commit.
pub type BatchError = Box<dyn StdError + Send + Sync>;

/// The work of one transactional kind.
pub trait BatchHandler: Send + Sync + 'static {
    /// How its batches are made.
    fn settings(&self) -> &BatchSettings;

    /// Does the jobs' writes. It must not panic. It may be called again with any part of them.
    fn work<'a>(
        &'a self,
        jobs: &'a [Taken],
        tx: &'a mut Transaction,
    ) -> BoxFuture<'a, Result<(), BatchError>>;

    /// What it means for `job` that it has failed by itself. No transaction is open.
    fn review(&self, job: Arc<JobRow>, error: BatchError) -> BoxFuture<'_, Report>;
}

/// How the batches of one transactional kind are made.
#[derive(Clone, Debug)]
pub struct BatchSettings {
    /// The kind, and then its aliases.
    pub kinds: Vec<String>,
    /// The most jobs in one.
    pub size: usize,
    /// How many may be open at once, over all queues.
    pub concurrency: usize,
    /// How long the work and the commit of one may take.
    pub timeout: Duration,
    /// Whether completed jobs are deleted, whatever their queue does.
    pub delete_completed: bool,
}

/// What a queue shares with its lanes.
pub(crate) struct Bells {
    by_kind: HashMap<String, Notify>,
    /// Read-locked by each batch.
    busy: RwLock<()>,
}

impl Bells {
    pub(crate) fn new(kinds: &[String]) -> Self {
        let bell = |kind: &String| (kind.clone(), Notify::new());
        Self {
            by_kind: kinds.iter().map(bell).collect(),
            busy: RwLock::new(()),
        }
    }

    /// Makes one lane of each kind look for jobs.
    pub(crate) fn ring(&self) {
        self.by_kind.values().for_each(Notify::notify_one);
    }

    /// Waits for the batches under way.
    pub(crate) async fn drained(&self) {
        drop(self.busy.write().await);
    }
}

pub(crate) struct Transactor {
    pub(crate) handlers: Vec<Arc<dyn BatchHandler>>,
    pub(crate) store: Store,
    pub(crate) process: Arc<Process>,
    pub(crate) wakes: Wakes,
    pub(crate) subscribers: Subscribers,
    pub(crate) stop: CancellationToken,
    pub(crate) cancel: CancellationToken,
}

impl Transactor {
    pub(crate) async fn run_on(self, runtime: Handle) -> Result<(), Error> {
        if self.handlers.is_empty() {
            return Ok(());
        }
        let ran = runtime.spawn(contain(PART, self.run())).await;
        ran.map_err(std::io::Error::from)?
    }

    /// Runs lanes for the queues as they come and go, until the stop and the last batch's end.
    async fn run(self) -> Result<(), Error> {
        let this = Arc::new(self);
        let turns = |handler: &Arc<dyn BatchHandler>| {
            Arc::new(Semaphore::new(handler.settings().concurrency))
        };
        let turns = Vec::from_iter(this.handlers.iter().map(turns));
        let (mut tables, mut served) = (this.wakes.follow(), Vec::<Arc<Queue>>::new());
        let mut tasks = JoinSet::new();
        loop {
            let table = tables.borrow_and_update().clone();
            let is_new = |queue: &&Arc<Queue>| !served.iter().any(|old| Arc::ptr_eq(old, queue));
            for queue in table.values().filter(is_new) {
                for (handler, turns) in this.handlers.iter().zip(&turns) {
                    let settings = handler.settings();
                    if queue.bells.by_kind.contains_key(&settings.kinds[0]) {
                        let lanes = Lanes::new(&this, queue, handler, turns);
                        tasks.spawn(contain(PART, lanes.run()));
                    }
                }
            }
            served = table.values().cloned().collect();
            tokio::select! {
                () = this.stop.cancelled() => break,
                _ = tables.changed() => {}
                Some(ended) = tasks.join_next() => ended.map_err(std::io::Error::from)??,
            }
        }
        while let Some(ended) = tasks.join_next().await {
            ended.map_err(std::io::Error::from)??;
        }
        Ok(())
    }
}

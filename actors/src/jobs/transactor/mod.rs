//! Works the kinds whose jobs are taken, worked and completed in one transaction.
//!
//! Such jobs pass through neither the fetcher nor the completer. Each queue and kind has a
//! [`Batcher`], whose tasks run on the application's runtime. Their transactions hold the store's
//! guards, as the application's own do.

mod batcher;
mod transactions;

use std::sync::Arc;

use braidway_store::{Process, Store};
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use self::batcher::{Batcher, PART};
use self::transactions::Transactions;
use super::queue::{Queue, Queues};
use super::telemetry::BatchMeter;
use super::threads::contain;
use crate::{BatchHandler, Error, Subscribers};

pub(super) struct Transactor {
    pub(super) handlers: Vec<Arc<dyn BatchHandler>>,
    pub(super) store: Store,
    pub(super) process: Arc<Process>,
    pub(super) queues: Queues,
    pub(super) subscribers: Subscribers,
    pub(super) stop: CancellationToken,
    pub(super) cancel: CancellationToken,
}

impl Transactor {
    pub(super) async fn run_on(self, runtime: Handle) -> Result<(), Error> {
        if self.handlers.is_empty() {
            return Ok(());
        }
        let ran = runtime.spawn(contain(PART, self.run())).await;
        ran.map_err(std::io::Error::from)?
    }

    /// Runs batchers for the queues as they come and go, until the stop and the last batch's end.
    async fn run(self) -> Result<(), Error> {
        let turns = |handler: &Arc<dyn BatchHandler>| {
            Arc::new(Semaphore::new(handler.settings().concurrency))
        };
        let turns = Vec::from_iter(self.handlers.iter().map(turns));
        let (mut tables, mut served) = (self.queues.follow(), Vec::<Arc<Queue>>::new());
        let mut tasks = JoinSet::new();
        loop {
            let table = tables.borrow_and_update().clone();
            let is_new = |queue: &&Arc<Queue>| !served.iter().any(|old| Arc::ptr_eq(old, queue));
            for queue in table.values().filter(is_new) {
                for (handler, turns) in self.handlers.iter().zip(&turns) {
                    if queue.batch_due.contains_key(&handler.settings().kinds[0]) {
                        let transactions = self.transactions(queue, handler);
                        let batcher = Batcher::new(transactions, turns.clone(), self.stop.clone());
                        tasks.spawn(contain(PART, Arc::new(batcher).run()));
                    }
                }
            }
            served = table.values().cloned().collect();
            tokio::select! {
                () = self.stop.cancelled() => break,
                _ = tables.changed() => {}
                Some(ended) = tasks.join_next() => ended.map_err(std::io::Error::from)??,
            }
        }
        while let Some(ended) = tasks.join_next().await {
            ended.map_err(std::io::Error::from)??;
        }
        Ok(())
    }

    fn transactions(&self, queue: &Arc<Queue>, handler: &Arc<dyn BatchHandler>) -> Transactions {
        Transactions {
            queue: queue.clone(),
            handler: handler.clone(),
            store: self.store.clone(),
            process: self.process.clone(),
            queues: self.queues.clone(),
            subscribers: self.subscribers.clone(),
            cancel: self.cancel.clone(),
            meter: BatchMeter::new(&queue.settings.name, &handler.settings().kinds[0]),
        }
    }
}

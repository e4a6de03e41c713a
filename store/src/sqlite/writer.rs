//! The one connection that writes.

use std::pin::pin;
use std::sync::Arc;
use std::thread::{self, ThreadId};
use std::time::Duration;

use parking_lot::Mutex;
use sqlx::pool::PoolConnection;
use sqlx::{Sqlite, SqlitePool, Transaction};
use tokio::task;

use super::BEGIN;
use crate::Error;

/// How long a task may wait behind one transaction of its own. That is a deadlock, unless the task
/// drives several futures at once, and then the transaction soon ends.
const OWN_WAIT: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(super) struct Writer {
    /// A pool of one, which serves its waiters in order and gives up after 30 s.
    pool: SqlitePool,
    latest: Arc<Mutex<Turn>>,
}

/// The latest transaction: its number, and who has it while it is open.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Turn {
    number: u64,
    owner: Option<Owner>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Owner {
    Task(task::Id),
    /// The future that a runtime blocks on, such as `main`, is no task.
    Thread(ThreadId),
}

impl Owner {
    fn current() -> Self {
        task::try_id().map_or_else(|| Self::Thread(thread::current().id()), Self::Task)
    }
}

/// Marks a transaction as open, until it is dropped.
pub(super) struct Holder {
    number: u64,
    latest: Arc<Mutex<Turn>>,
}

impl Writer {
    pub(super) fn new(pool: SqlitePool) -> Self {
        let latest = Arc::default();
        Self { pool, latest }
    }

    pub(super) async fn acquire(&self) -> Result<PoolConnection<Sqlite>, Error> {
        self.wait(self.pool.acquire()).await
    }

    pub(super) async fn begin(&self) -> Result<(Transaction<'static, Sqlite>, Holder), Error> {
        let transaction = self.wait(self.pool.begin_with(BEGIN)).await?;
        let mut turn = self.latest.lock();
        let (number, owner) = (turn.number + 1, Some(Owner::current()));
        *turn = Turn { number, owner };
        let latest = self.latest.clone();
        Ok((transaction, Holder { number, latest }))
    }

    pub(super) async fn close(&self) {
        self.pool.close().await;
    }

    async fn wait<T>(&self, granted: impl Future<Output = sqlx::Result<T>>) -> Result<T, Error> {
        let mut granted = pin!(granted);
        let before = *self.latest.lock();
        if before.owner == Some(Owner::current()) {
            match tokio::time::timeout(OWN_WAIT, &mut granted).await {
                Ok(granted) => return Ok(granted?),
                Err(_) if *self.latest.lock() == before => return Err(Error::OwnTransaction),
                Err(_) => {}
            }
        }
        Ok(granted.await?)
    }
}

impl Drop for Holder {
    fn drop(&mut self) {
        let mut turn = self.latest.lock();
        if turn.number == self.number {
            turn.owner = None;
        }
    }
}

//! The one connection that writes.

use std::sync::Arc;

use parking_lot::Mutex;
use sqlx::pool::PoolConnection;
use sqlx::{Sqlite, SqlitePool, Transaction};
use tokio::task;

use super::BEGIN;
use crate::Error;

#[derive(Clone)]
pub(super) struct Writer {
    /// A pool of one, which serves its waiters in order and gives up after 30 s.
    pool: SqlitePool,
    /// The tasks whose transactions have not yet been dropped. A commit frees the connection a
    /// moment before that, so there can be more than one.
    holders: Arc<Mutex<Vec<task::Id>>>,
}

/// Marks the task that opened a transaction, until it is dropped.
pub(super) struct Holder {
    task: Option<task::Id>,
    holders: Arc<Mutex<Vec<task::Id>>>,
}

impl Writer {
    pub(super) fn new(pool: SqlitePool) -> Self {
        let holders = Arc::default();
        Self { pool, holders }
    }

    pub(super) async fn acquire(&self) -> Result<PoolConnection<Sqlite>, Error> {
        self.refuse_holder()?;
        Ok(self.pool.acquire().await?)
    }

    pub(super) async fn begin(&self) -> Result<(Transaction<'static, Sqlite>, Holder), Error> {
        self.refuse_holder()?;
        let transaction = self.pool.begin_with(BEGIN).await?;
        let task = task::try_id();
        self.holders.lock().extend(task);
        let holders = self.holders.clone();
        Ok((transaction, Holder { task, holders }))
    }

    pub(super) async fn close(&self) {
        self.pool.close().await;
    }

    fn refuse_holder(&self) -> Result<(), Error> {
        match task::try_id() {
            Some(task) if self.holders.lock().contains(&task) => Err(Error::OwnTransaction),
            _ => Ok(()),
        }
    }
}

impl Drop for Holder {
    fn drop(&mut self) {
        self.holders.lock().retain(|&task| Some(task) != self.task);
    }
}

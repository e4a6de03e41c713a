//! The one connection that writes.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use parking_lot::Mutex;
use sqlx::pool::PoolConnection;
use sqlx::sqlite::{SqliteConnectOptions, SqlitePoolOptions};
use sqlx::{Sqlite, SqlitePool, Transaction};
use tokio::time::{Instant, sleep};

use crate::Error;
use crate::connection::guards::Caller;

/// A deferred transaction that goes on to write can fail at once, without waiting its turn.
pub(super) const BEGIN: &str = "BEGIN IMMEDIATE";

/// How long a task may wait behind one transaction of its own. That is a deadlock, unless the task
/// drives several futures at once, and then the transaction soon ends.
const OWN_WAIT: Duration = Duration::from_secs(1);

/// How long a transaction goes on asking for a write lock that another connection has, whatever
/// the busy timeout is.
const BUSY_WAIT: Duration = Duration::from_secs(30);

/// The pauses between those tries begin at the first and double up to the second.
const PAUSES: (Duration, Duration) = (Duration::from_millis(2), Duration::from_millis(100));

#[derive(Clone)]
pub(super) struct Writer {
    /// A pool of one, which serves its waiters in order and gives up after 30 s.
    pool: SqlitePool,
    latest: Arc<Mutex<Turn>>,
    /// Whether the connection was opened with options that have since been replaced.
    outdated: Arc<AtomicBool>,
}

/// The latest transaction: its number, and who has it while it is open.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Turn {
    number: u64,
    caller: Option<Caller>,
}

/// Marks a transaction as open, until it is dropped.
pub(crate) struct OpenTurn {
    number: u64,
    latest: Arc<Mutex<Turn>>,
}

impl Writer {
    pub(super) fn new(options: SqliteConnectOptions) -> Self {
        let outdated = Arc::<AtomicBool>::default();
        let flag = outdated.clone();
        let pool = pool_options(1).before_acquire(move |_, _| {
            Box::pin(std::future::ready(Ok(!flag.swap(false, SeqCst))))
        });
        Self {
            pool: pool.connect_lazy_with(roomy(options)),
            latest: Arc::default(),
            outdated,
        }
    }

    /// Makes the next turn begin by reconnecting.
    pub(super) fn reopen(&self, options: SqliteConnectOptions) {
        self.pool.set_connect_options(roomy(options));
        self.outdated.store(true, SeqCst);
    }

    pub(super) async fn acquire(&self) -> Result<PoolConnection<Sqlite>, Error> {
        self.wait(self.pool.acquire()).await
    }

    pub(super) async fn begin(&self) -> Result<(Transaction<'static, Sqlite>, OpenTurn), Error> {
        let (give_up, mut pause) = (Instant::now() + BUSY_WAIT, PAUSES.0);
        let transaction = loop {
            match self.wait(self.pool.begin_with(BEGIN)).await {
                Err(error) if error.is_busy() && Instant::now() < give_up => sleep(pause).await,
                begun => break begun?,
            }
            pause = PAUSES.1.min(2 * pause);
        };
        let mut turn = self.latest.lock();
        let (number, caller) = (turn.number + 1, Some(Caller::current()));
        *turn = Turn { number, caller };
        let latest = self.latest.clone();
        Ok((transaction, OpenTurn { number, latest }))
    }

    pub(super) async fn close(&self) {
        self.pool.close().await;
    }

    async fn wait<T>(&self, granted: impl Future<Output = sqlx::Result<T>>) -> Result<T, Error> {
        let mut granted = pin!(granted);
        let before = *self.latest.lock();
        if before.caller == Some(Caller::current()) {
            match tokio::time::timeout(OWN_WAIT, &mut granted).await {
                Ok(granted) => return Ok(granted?),
                Err(_) if *self.latest.lock() == before => return Err(Error::OwnTransaction),
                Err(_) => {}
            }
        }
        Ok(granted.await?)
    }
}

/// A batch of jobs changes more pages than the default cache of 2 MB holds, and returns more rows than
/// pass between two threads at once.
fn roomy(options: SqliteConnectOptions) -> SqliteConnectOptions {
    options.pragma("cache_size", "-16384").row_buffer_size(4096)
}

impl Drop for OpenTurn {
    fn drop(&mut self) {
        let mut turn = self.latest.lock();
        if turn.number == self.number {
            turn.caller = None;
        }
    }
}

/// A file does not hang up, so its connections need no ping and no retirement.
pub(super) fn pool_options(connections: u32) -> SqlitePoolOptions {
    SqlitePoolOptions::new()
        .max_connections(connections)
        .test_before_acquire(false)
        .idle_timeout(None)
        .max_lifetime(None)
}

//! Telling a call that is slow from one whose connection has died in silence.
//!
//! A client cannot tell by itself, so it asks the server over another connection. The transactions of
//! a [watched](crate::Store::watched) call hold an advisory lock, by which their server processes are
//! found, also behind a pooler.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::Duration;

use parking_lot::Mutex;
use sqlx::{Connection, PgConnection};
use tokio::sync::{Notify, Semaphore};
use tokio::time::{sleep, timeout};

use super::Pools;
use crate::Error;

/// How often the server is asked about a call, and how long it has to answer.
const LOOK: Duration = Duration::from_secs(5);

/// The looks in a row that may find no progress.
const SILENT_LOOKS: u32 = 6;

/// The first key of the advisory locks.
const LOCKS: i32 = 0x6272_6169;

/// Whether a process that holds the lock `$2` is at work, or waits for its client in mid-statement;
/// and a text that changes with each statement of theirs.
const ACTIVITY: &str = "
    SELECT coalesce(bool_or(state = 'active' AND wait_event_type IS DISTINCT FROM 'Client'), false),
           coalesce(bool_or(state = 'active'), false),
           coalesce(string_agg(state_change::text, ' ' ORDER BY pid), ''), array_agg(pid)
    FROM pg_stat_activity WHERE pid IN (
        SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND classid = $1 AND objid = $2 AND objsubid = 2)";

const COPIED: &str = "SELECT coalesce(sum(bytes_processed), 0)::bigint FROM pg_stat_progress_copy WHERE pid = ANY ($1)";

const TERMINATE: &str = "
    SELECT pg_terminate_backend(pid) FROM pg_locks
    WHERE locktype = 'advisory' AND classid = $1 AND objid = ANY ($2::int[]::oid[]) AND objsubid = 2";

tokio::task_local! {
    static CALL: Arc<Call>;
}

/// One watched call. Its atomics order nothing.
pub(crate) struct Call {
    lock: i32,
    /// The connections that it has or waits for, and how many it has asked for in all.
    open: AtomicUsize,
    asked: AtomicU64,
    opened: Notify,
    /// Whether the last look found no progress. A connection that is dropped then is not used again.
    is_silent: AtomicBool,
}

/// Counts one connection as open.
pub(crate) struct Open(Arc<Call>);

/// What the watched calls of a store share.
pub(crate) struct Watchdog {
    /// The locks of calls that were given up, whose server processes may still hold other locks too.
    abandoned: Mutex<Vec<i32>>,
    /// Each look takes a connection of its own.
    looks: Semaphore,
}

/// What the server says of a call.
#[derive(Default)]
struct Sight {
    is_working: bool,
    is_in_statement: bool,
    mark: (String, i64),
}

impl Call {
    pub(super) fn current() -> Option<Arc<Self>> {
        CALL.try_get().ok()
    }

    /// The statements that mark a transaction as this call's, and let the server notice a client that
    /// has vanished.
    pub(super) fn mark(&self) -> String {
        format!(
            "SET LOCAL tcp_keepalives_idle = 15; SET LOCAL tcp_keepalives_interval = 5; \
             SELECT pg_advisory_xact_lock_shared({LOCKS}, {})",
            self.lock
        )
    }

    pub(crate) fn is_silent(&self) -> bool {
        self.is_silent.load(Relaxed)
    }
}

impl Open {
    /// There is none outside a watched call.
    pub(crate) fn new() -> Option<Self> {
        let call = Call::current()?;
        call.asked.fetch_add(1, Relaxed);
        call.open.fetch_add(1, Relaxed);
        call.opened.notify_one();
        Some(Self(call))
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        self.0.open.fetch_sub(1, Relaxed);
    }
}

impl Watchdog {
    pub(crate) fn new() -> Self {
        Self {
            abandoned: Mutex::default(),
            looks: Semaphore::new(4),
        }
    }

    /// `pools` gives those that are current.
    pub(crate) async fn watch<T>(
        &self,
        work: impl Future<Output = T>,
        pools: impl Fn() -> Option<Pools>,
    ) -> Result<T, Error> {
        let call = Arc::new(Call {
            lock: fastrand::i32(0..),
            open: AtomicUsize::new(0),
            asked: AtomicU64::new(0),
            opened: Notify::new(),
            is_silent: AtomicBool::new(false),
        });
        let was_idle = tokio::select! {
            biased;
            done = CALL.scope(call.clone(), work) => return Ok(done),
            was_idle = self.stall(&call, &pools) => was_idle,
        };
        self.abandoned.lock().push(call.lock);
        self.look(&call, pools()).await;
        Err(Error::Stalled { was_idle })
    }

    /// Returns once the call has made no progress for too long, with whether the server had waited
    /// for its next statement.
    async fn stall(&self, call: &Call, pools: &impl Fn() -> Option<Pools>) -> bool {
        loop {
            call.is_silent.store(false, Relaxed);
            while call.open.load(Relaxed) == 0 {
                call.opened.notified().await;
            }
            let (asked, mut last, mut silent) = (call.asked.load(Relaxed), Sight::default(), 0);
            sleep(LOOK).await;
            while call.open.load(Relaxed) > 0 && call.asked.load(Relaxed) == asked {
                let (sight, ()) = tokio::join!(self.look(call, pools()), sleep(LOOK));
                let was_idle = sight.as_ref().is_some_and(|it| !it.is_in_statement);
                silent = match sight.filter(|it| !it.mark.0.is_empty() || it.is_working) {
                    Some(sight) if sight.is_working || sight.mark != last.mark => {
                        last = sight;
                        0
                    }
                    _ => silent + 1,
                };
                call.is_silent.store(silent > 0, Relaxed);
                if silent == SILENT_LOOKS {
                    return was_idle;
                }
            }
        }
    }

    /// Also ends the server processes of calls that were given up.
    async fn look(&self, call: &Call, pools: Option<Pools>) -> Option<Sight> {
        let options = pools?.pool.connect_options();
        let look = async {
            let _turn = self.looks.acquire().await;
            let mut connection = PgConnection::connect_with(&options).await?;
            let abandoned = self.abandoned.lock().clone();
            if !abandoned.is_empty() {
                let terminate = sqlx::query(TERMINATE).bind(LOCKS).bind(&abandoned);
                terminate.execute(&mut connection).await?;
                self.abandoned.lock().retain(|it| !abandoned.contains(it));
            }
            let activity = sqlx::query_as(ACTIVITY).bind(LOCKS).bind(call.lock);
            let (is_working, is_in_statement, changed, pids): (_, _, _, Option<Vec<i32>>) =
                activity.fetch_one(&mut connection).await?;
            // Servers before version 14 do not count them.
            let copied = sqlx::query_scalar(COPIED).bind(pids);
            let copied = copied.fetch_one(&mut connection).await.unwrap_or(0);
            connection.close().await?;
            Ok::<_, sqlx::Error>(Sight {
                is_working,
                is_in_statement,
                mark: (changed, copied),
            })
        };
        match timeout(LOOK, Box::pin(look)).await.ok()? {
            // A server that has no connection to spare is there, and may well be at work.
            Err(sqlx::Error::Database(full)) if full.code().as_deref() == Some("53300") => {
                let is_working = true;
                Some(Sight {
                    is_working,
                    ..Sight::default()
                })
            }
            sight => sight.ok(),
        }
    }
}

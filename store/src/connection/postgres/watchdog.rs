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
use sqlx::postgres::PgConnectOptions;
use sqlx::{Connection, PgConnection};
use tokio::sync::{Notify, Semaphore};
use tokio::time::{sleep, timeout};

use crate::Error;

/// How often the server is asked about a call, and how long it has to answer.
const LOOK: Duration = Duration::from_secs(5);

/// The looks in a row that may find no progress.
const SILENT_LOOKS: u32 = 6;

/// The looks in a row, 15 minutes of them, in which the server may be there and yet not say.
const BLIND_LOOKS: u32 = 180;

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
pub(super) struct Call {
    lock: i32,
    /// The connections that it has or waits for, and how many it has asked for in all.
    open: AtomicUsize,
    asked: AtomicU64,
    opened: Notify,
    /// Whether the last look found no progress. A connection that is dropped then is not used again.
    is_silent: AtomicBool,
}

/// Counts one connection as open.
pub(super) struct Open(Arc<Call>);

/// What the watched calls of a store share.
pub(crate) struct Watchdog {
    /// The locks of calls that were given up, whose server processes may still hold other locks too.
    abandoned: Mutex<Vec<i32>>,
    /// Each look takes a connection of its own.
    looks: Semaphore,
}

enum Look {
    Seen(Sight),
    /// The server or its pooler is there, but has refused the look or has no connection to spare.
    Blind,
    Unreachable,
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
}

impl Open {
    /// There is none outside a watched call.
    pub(super) fn new() -> Option<Self> {
        let call = Call::current()?;
        call.asked.fetch_add(1, Relaxed);
        call.open.fetch_add(1, Relaxed);
        call.opened.notify_one();
        Some(Self(call))
    }

    /// Whether the last look found that the call made no progress.
    pub(super) fn is_silent(&self) -> bool {
        self.0.is_silent.load(Relaxed)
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

    /// `options` says how to connect at the moment.
    pub(crate) async fn watch<T>(
        &self,
        work: impl Future<Output = T>,
        options: impl Fn() -> Option<Arc<PgConnectOptions>>,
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
            was_idle = self.stall(&call, &options) => was_idle,
        };
        self.abandoned.lock().push(call.lock);
        self.look(&call, options()).await;
        Err(Error::Stalled { was_idle })
    }

    /// Returns once the call has made no progress for too long, with whether the server had waited
    /// for its next statement.
    async fn stall(
        &self,
        call: &Call,
        options: &impl Fn() -> Option<Arc<PgConnectOptions>>,
    ) -> bool {
        loop {
            call.is_silent.store(false, Relaxed);
            while call.open.load(Relaxed) == 0 {
                call.opened.notified().await;
            }
            let (asked, mut last) = (call.asked.load(Relaxed), Sight::default());
            let (mut silent, mut blind) = (0, 0);
            sleep(LOOK).await;
            while call.open.load(Relaxed) > 0 && call.asked.load(Relaxed) == asked {
                let (look, ()) = tokio::join!(self.look(call, options()), sleep(LOOK));
                let was_idle = matches!(&look, Look::Seen(sight) if !sight.is_in_statement);
                match look {
                    Look::Seen(sight) if sight.shows_progress_since(&last) => {
                        (last, silent, blind) = (sight, 0, 0);
                    }
                    Look::Blind => blind += 1,
                    _ => silent += 1,
                }
                call.is_silent.store(silent + blind > 0, Relaxed);
                if silent == SILENT_LOOKS || blind == BLIND_LOOKS {
                    return was_idle;
                }
            }
        }
    }

    async fn look(&self, call: &Call, options: Option<Arc<PgConnectOptions>>) -> Look {
        let mut failed = Look::Unreachable;
        let look = async {
            let (options, _turn) = (options?, self.looks.acquire().await);
            let connected = PgConnection::connect_with(&options).await;
            if matches!(connected, Ok(_) | Err(sqlx::Error::Database(_))) {
                failed = Look::Blind;
            }
            self.ask(call, connected.ok()?).await.ok()
        };
        let sight = timeout(LOOK, Box::pin(look)).await;
        sight.ok().flatten().map_or(failed, Look::Seen)
    }

    /// Also ends the server processes of calls that were given up.
    async fn ask(&self, call: &Call, mut connection: PgConnection) -> sqlx::Result<Sight> {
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
        Ok(Sight {
            is_working,
            is_in_statement,
            mark: (changed, copied),
        })
    }
}

impl Sight {
    fn shows_progress_since(&self, earlier: &Self) -> bool {
        self.is_working || (!self.mark.0.is_empty() && self.mark != earlier.mark)
    }
}

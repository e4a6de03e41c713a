//! PostgreSQL: connections here, statements in the modules below.

mod batch;
mod bounds;
mod claim;
mod codes;
mod identity;
mod insert;
mod jobs;
mod limit;
mod load;
mod manage;
mod notifications;
mod pooler;
mod processes;
mod progress;
mod rehearsal;
mod scratch;
pub(crate) mod sealed;
mod settle;
mod staging;
mod time;
pub(crate) mod url;
mod watch;

use std::io;
use std::time::Duration;

use braidway_migrations::{Migrator, Schema};
use sqlx::postgres::{PgConnectOptions, PgPoolOptions, PgSslMode};
use sqlx::{AssertSqlSafe, Connection, PgConnection, PgPool, Postgres, SqlStr};

pub(crate) use self::codes::class;
use self::identity::Identity;
pub(crate) use self::load::Cells;
pub(crate) use self::notifications::Feed;
use self::pooler::Route;
use self::progress::Call;
pub(crate) use self::progress::{Open, Watchdog};
pub(crate) use self::scratch::Room;
use self::sealed::{Sealed, Watched};
pub(crate) use self::time::Time;
use crate::lock_file::Locks;
use crate::session::Handle;
use crate::{Access, Error, LockState, Transaction};

const OPEN_TIMEOUT: Duration = Duration::from_secs(10);

/// How long a pooled connection has to show that it still works.
const PING_TIMEOUT: Duration = Duration::from_secs(2);

/// Our writes rely on read-committed, whatever the database's default is, and a reader gets one
/// snapshot, as on SQLite. The timeout frees the locks of a process that froze in a transaction.
fn begin(access: Access) -> AssertSqlSafe<String> {
    let mode = match access {
        Access::Read => "REPEATABLE READ READ ONLY",
        Access::Write => "READ COMMITTED",
    };
    let millis = Transaction::IDLE_LIMIT.as_millis();
    let mark = Call::current().map_or_else(String::new, |call| format!("; {}", call.mark()));
    AssertSqlSafe(format!(
        "BEGIN ISOLATION LEVEL {mode}; SET LOCAL idle_in_transaction_session_timeout = {millis}{mark}"
    ))
}

/// sqlx's own ping would let each connection that has died in silence take a caller's whole wait.
fn pool_options() -> PgPoolOptions {
    let options = PgPoolOptions::new().test_before_acquire(false);
    options.before_acquire(|connection, _| {
        Box::pin(async {
            let pinged = tokio::time::timeout(PING_TIMEOUT, connection.ping()).await;
            pinged.map_err(io::Error::from)?.map(|()| true)
        })
    })
}

/// Makes the server end a statement whose caller has given up. It would otherwise run on beside the
/// next try, and slow statements would pile up.
async fn watch_for_hang_up(connection: &mut PgConnection) -> sqlx::Result<()> {
    let set = sqlx::Executor::execute(connection, "SET client_connection_check_interval = 1000");
    match set.await {
        // Servers before version 14, and those on Windows, cannot.
        Ok(_) | Err(sqlx::Error::Database(_)) => Ok(()),
        Err(error) => Err(error),
    }
}

#[derive(Clone)]
pub(crate) struct Pools {
    pool: PgPool,
    /// Whether the pool is ours to close, and not the application's.
    owned: bool,
    schema: Schema,
    /// Whether the schema was named, and not found on the search path.
    named: bool,
    identity: Identity,
    route: Route,
}

impl Pools {
    pub(crate) async fn open(
        options: PgConnectOptions,
        schema: Option<String>,
    ) -> Result<Self, Error> {
        let open = |options| Self::adopt(pool_options().connect_lazy_with(options), schema.clone());
        let open = async |options: PgConnectOptions| match open(options.clone()).await {
            Err(error) if pooler::refused_float_digits(&error) => {
                open(options.extra_float_digits(None)).await
            }
            pools => pools,
        };
        let pools = match open(options.clone()).await {
            Err(error) if url::may_go_plain(&options, &error) => {
                let plain = options.ssl_mode(PgSslMode::Disable);
                open(plain).await.map_err(|_| error)?
            }
            pools => pools?,
        };
        Ok(Self {
            owned: true,
            ..pools
        })
    }

    pub(crate) async fn adopt(pool: PgPool, schema: Option<String>) -> Result<Self, Error> {
        let (options, named) = (pool.connect_options(), schema.is_some());
        let first_contact = async {
            let route = Route::of(&pool).await?;
            if route == Route::Unprepared {
                return Ok(None);
            }
            let current = sqlx::query_scalar("SELECT current_schema()::text");
            let schema: Option<String> = schema.or(current.fetch_one(&pool).await?);
            let unset = "no schema on its search path exists";
            let schema = schema.ok_or_else(|| io::Error::other(unset))?;
            let identity = Identity::of(&pool, &schema).await?;
            Ok(Some((schema, identity, route)))
        };
        let no_answer = || io::Error::new(io::ErrorKind::TimedOut, "no answer within 10 s").into();
        let schema = tokio::time::timeout(OPEN_TIMEOUT, first_contact).await;
        let schema = schema.unwrap_or_else(|_| Err(no_answer()));
        let found = schema.map_err(|cause| Error::Open {
            database: format!(
                "PostgreSQL at {}:{}",
                options.get_host(),
                options.get_port()
            ),
            cause,
        })?;
        let (schema, identity, route) = found.ok_or(Error::PoolerCannotPrepare)?;
        let schema = Schema::new(&schema)?;
        Ok(Self {
            pool,
            owned: false,
            schema,
            named,
            identity,
            route,
        })
    }

    pub(crate) fn is_behind_pooler(&self) -> bool {
        self.route != Route::Direct
    }

    pub(crate) fn named_schema(&self) -> Option<String> {
        self.named.then(|| self.schema.name().to_owned())
    }

    /// Nothing passes from one pool to the next.
    pub(crate) fn take_over(&self) {}

    pub(crate) fn dedicated(&self, connections: u32) -> Self {
        // Its users try again after a failure, so a ping before each call would buy nothing.
        let mut pool = PgPoolOptions::new()
            .max_connections(connections)
            .test_before_acquire(false);
        if !self.is_behind_pooler() {
            pool = pool.after_connect(|connection, _| Box::pin(watch_for_hang_up(connection)));
        }
        let pool = pool.connect_lazy_with((*self.pool.connect_options()).clone());
        Self {
            pool,
            owned: true,
            ..self.clone()
        }
    }

    pub(crate) async fn close(&self) {
        if self.owned {
            self.pool.close().await;
        }
    }

    pub(crate) async fn retire(&self) {
        self.close().await;
    }

    pub(crate) async fn acquire(&self, _: Access) -> Result<Link<'static>, Error> {
        let connection = self.pool.acquire().await?;
        Ok(self.link(match Call::current() {
            Some(call) => Handle::Watched(Watched(Some(connection), call)),
            None => Handle::Pooled(connection),
        }))
    }

    pub(crate) async fn begin(&self, access: Access) -> Result<Link<'static>, Error> {
        let statement = sqlx::SqlSafeStr::into_sql_str(begin(access));
        Ok(self.link(match access {
            Access::Read if Call::current().is_none() => {
                Handle::Transaction(self.pool.begin_with(statement).await?)
            }
            _ => Handle::Sealed(Sealed::begin(&self.pool, statement).await?),
        }))
    }

    pub(crate) fn join<'a>(&self, connection: &'a mut PgConnection) -> Link<'a> {
        self.link(Handle::Borrowed(connection))
    }

    fn link<'a>(&self, handle: Handle<'a, Postgres>) -> Link<'a> {
        let schema = self.schema.clone();
        Link {
            handle,
            schema,
            route: self.route,
        }
    }

    pub(crate) fn locks(&self) -> Locks {
        Locks {
            prefix: std::env::temp_dir().join(""),
            when_absent: LockState::Unknown,
        }
    }
}

pub(crate) struct Link<'a> {
    pub(crate) handle: Handle<'a, Postgres>,
    schema: Schema,
    route: Route,
}

impl Link<'_> {
    pub(crate) async fn begin(&mut self) -> sqlx::Result<Link<'_>> {
        let transaction = if self.handle.is_in_transaction() {
            self.handle.begin().await?
        } else {
            self.handle.begin_with(begin(Access::Write)).await?
        };
        Ok(Link {
            handle: Handle::Transaction(transaction),
            schema: self.schema.clone(),
            route: self.route,
        })
    }

    pub(crate) fn migrator(&mut self) -> Migrator<'_> {
        Migrator::postgres(&mut self.handle, &self.schema)
    }

    pub(crate) async fn begin_impatiently(&mut self) -> sqlx::Result<Link<'_>> {
        // The plans of these writes are cached, perhaps while the table is empty.
        let sql = format!(
            "{}; SET LOCAL lock_timeout = 200; SET LOCAL enable_seqscan = off; \
             SET LOCAL enable_hashjoin = off; SET LOCAL enable_mergejoin = off; SET LOCAL jit = off",
            begin(Access::Write).0
        );
        Ok(Link {
            handle: Handle::Transaction(self.handle.begin_with(AssertSqlSafe(sql)).await?),
            schema: self.schema.clone(),
            route: self.route,
        })
    }

    /// Waits until no other transaction in this schema has the turn at `task`, and keeps it until
    /// this one ends.
    pub(crate) async fn take_turn(&mut self, task: &str) -> sqlx::Result<()> {
        let sql = "SELECT pg_advisory_xact_lock(hashtext('braidway.' || $1), hashtext($2))";
        let turn = sqlx::query(sql).bind(task).bind(self.schema.name());
        turn.execute(&mut *self.handle).await.map(drop)
    }

    /// Even with `IF NOT EXISTS`, two transactions that create one table collide.
    pub(crate) async fn define(&mut self, sql: SqlStr) -> sqlx::Result<()> {
        self.take_turn("define").await?;
        sqlx::raw_sql(sql)
            .execute(&mut *self.handle)
            .await
            .map(drop)
    }

    pub(crate) fn fill(&self, template: &str) -> String {
        let sql = template.replace("{now}", "statement_timestamp()");
        sql.replace("{schema}", self.schema.quoted())
    }

    fn sql(&self, template: &str) -> AssertSqlSafe<String> {
        AssertSqlSafe(self.fill(template))
    }
}

//! PostgreSQL: connections here, statements in the modules below.

mod batch;
mod bounds;
mod claim;
mod copy;
mod insert;
mod jobs;
mod limit;
mod load;
mod manage;
mod notifications;
mod pooler;
mod processes;
mod rehearsal;
mod scratch;
pub(crate) mod sealed;
mod settle;
mod time;
mod watch;

use std::io;
use std::time::Duration;

use braidway_migrations::{Migrator, Schema};
use sqlx::error::DatabaseError;
use sqlx::postgres::{PgConnectOptions, PgDatabaseError, PgPoolOptions};
use sqlx::{AssertSqlSafe, Connection, PgConnection, PgPool, Postgres, SqlStr};

pub(crate) use self::load::Cells;
pub(crate) use self::notifications::Feed;
use self::pooler::Route;
pub(crate) use self::scratch::Room;
use crate::lock_file::Locks;
use crate::session::Handle;
use crate::{Access, Error, LockState, Transaction};

const OPEN_TIMEOUT: Duration = Duration::from_secs(10);

/// Our writes rely on read-committed, whatever the database's default is, and a reader gets one
/// snapshot, as on SQLite. The timeout frees the locks of a process that froze in a transaction.
fn begin(access: Access) -> AssertSqlSafe<String> {
    let mode = match access {
        Access::Read => "REPEATABLE READ READ ONLY",
        Access::Write => "READ COMMITTED",
    };
    let millis = Transaction::IDLE_LIMIT.as_millis();
    AssertSqlSafe(format!(
        "BEGIN ISOLATION LEVEL {mode}; SET LOCAL idle_in_transaction_session_timeout = {millis}"
    ))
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

/// What tells a database from others, under any address and role, and what may be done there.
#[derive(Clone, PartialEq, Eq)]
struct Identity {
    database: String,
    /// Shared by a server's standbys. `None` if the role may not read it.
    cluster: Option<i64>,
    /// False on a standby, and for a role that may not update jobs.
    writable: bool,
}

const WRITABLE: &str = "
    SELECT current_setting('transaction_read_only') = 'off' AND NOT EXISTS (
        SELECT FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
        WHERE nspname = $1 AND relname = 'river_job'
          AND NOT has_table_privilege(pg_class.oid, 'UPDATE'))";

impl Identity {
    async fn of(pool: &PgPool, schema: &str) -> sqlx::Result<Self> {
        let name = sqlx::query_scalar("SELECT current_database()::text");
        let database = name.fetch_one(pool).await?;
        let cluster = sqlx::query_scalar("SELECT system_identifier FROM pg_control_system()");
        let cluster = match cluster.fetch_one(pool).await {
            Err(sqlx::Error::Database(_)) => None,
            cluster => Some(cluster?),
        };
        let writable = sqlx::query_scalar(WRITABLE).bind(schema);
        let writable = writable.fetch_one(pool).await?;
        Ok(Self {
            database,
            cluster,
            writable,
        })
    }
}

impl Pools {
    pub(crate) async fn open(
        options: PgConnectOptions,
        schema: Option<String>,
    ) -> Result<Self, Error> {
        let open = |options| {
            Self::adopt(
                PgPoolOptions::new().connect_lazy_with(options),
                schema.clone(),
            )
        };
        let pools = match open(options.clone()).await {
            Err(error) if pooler::refused_float_digits(&error) => {
                open(options.extra_float_digits(None)).await?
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

    /// Fails with how these differ from `open`, if they lead elsewhere.
    pub(crate) fn in_place_of(self, open: &Self) -> Result<Self, String> {
        let (new, old) = (&self.identity, &open.identity);
        let (schema, expected) = (self.schema.name(), open.schema.name());
        if new
            .cluster
            .zip(old.cluster)
            .is_some_and(|(new, old)| new != old)
        {
            Err("on another PostgreSQL cluster".to_owned())
        } else if new.database != old.database {
            Err(format!(
                "the database `{}`, not `{}`",
                new.database, old.database
            ))
        } else if schema != expected {
            Err(format!("in the schema `{schema}`, not `{expected}`"))
        } else if old.writable && !new.writable {
            Err("read-only: a standby, or a role that may not update jobs".to_owned())
        } else {
            Ok(self)
        }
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
        Ok(self.link(Handle::Pooled(self.pool.acquire().await?)))
    }

    pub(crate) async fn begin(&self, access: Access) -> Result<Link<'static>, Error> {
        let statement = sqlx::SqlSafeStr::into_sql_str(begin(access));
        Ok(self.link(match access {
            Access::Read => Handle::Transaction(self.pool.begin_with(statement).await?),
            Access::Write => Handle::Sealed(sealed::Sealed::begin(&self.pool, statement).await?),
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

pub(crate) fn is_transient(error: &(dyn DatabaseError + 'static)) -> bool {
    let Some(error) = error.try_downcast_ref::<PgDatabaseError>() else {
        return false;
    };
    match error.code() {
        // Serialisation failure, deadlock, lock timeout, too many connections, idle timeout.
        "40001" | "40P01" | "55P03" | "53300" | "25P03" => true,
        // The disk is full, until a checkpoint, a cleaner or an operator makes room.
        "53100" => true,
        // The login was refused, as it is between a password's change and the pool's replacement.
        "28000" | "28P01" => true,
        // The connection broke, or the server is stopping or starting.
        code => code.starts_with("08") || code.starts_with("57P0"),
    }
}

pub(crate) fn is_refusal(error: &(dyn DatabaseError + 'static)) -> bool {
    let Some(error) = error.try_downcast_ref::<PgDatabaseError>() else {
        return false;
    };
    match error.code() {
        // Two rows for one key, a view's check, a value too large to index, a trigger's `RAISE`.
        "21000" | "44000" | "54000" | "P0001" => true,
        // Data exceptions and broken constraints.
        code => code.starts_with("22") || code.starts_with("23"),
    }
}

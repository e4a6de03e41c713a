//! PostgreSQL: connections here, statements in the modules below.

mod copy;
mod insert;
mod jobs;
mod load;
mod manage;
mod notifications;
mod processes;
mod rehearsal;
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
use crate::lock_file::LockPlace;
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

#[derive(Clone)]
pub(crate) struct Pools {
    pool: PgPool,
    /// Whether the pool is ours to close, and not the application's.
    owned: bool,
    schema: Schema,
}

impl Pools {
    pub(crate) async fn open(
        options: PgConnectOptions,
        schema: Option<String>,
    ) -> Result<Self, Error> {
        let pools = Self::adopt(PgPoolOptions::new().connect_lazy_with(options), schema).await?;
        Ok(Self {
            owned: true,
            ..pools
        })
    }

    pub(crate) async fn adopt(pool: PgPool, schema: Option<String>) -> Result<Self, Error> {
        let options = pool.connect_options();
        let first_contact = async {
            // A pool hides a refused connection behind retries and a timeout, so go around it.
            if pool.size() == 0 {
                PgConnection::connect_with(&options).await?.close().await?;
            }
            let current = sqlx::query_scalar("SELECT current_schema()::text");
            let schema: Option<String> = schema.or(current.fetch_one(&pool).await?);
            let unset = "no schema on its search path exists";
            schema.ok_or_else(|| io::Error::other(unset).into())
        };
        let no_answer = || io::Error::new(io::ErrorKind::TimedOut, "no answer within 10 s").into();
        let schema = tokio::time::timeout(OPEN_TIMEOUT, first_contact).await;
        let schema = schema.unwrap_or_else(|_| Err(no_answer()));
        let schema = schema.map_err(|cause| Error::Open {
            database: format!(
                "PostgreSQL at {}:{}",
                options.get_host(),
                options.get_port()
            ),
            cause,
        })?;
        let schema = Schema::new(&schema)?;
        Ok(Self {
            pool,
            owned: false,
            schema,
        })
    }

    pub(crate) fn dedicated(&self, connections: u32) -> Self {
        // Its users try again after a failure, so a ping before each call would buy nothing.
        let pool = PgPoolOptions::new()
            .max_connections(connections)
            .test_before_acquire(false)
            .connect_lazy_with((*self.pool.connect_options()).clone());
        let schema = self.schema.clone();
        Self {
            pool,
            owned: true,
            schema,
        }
    }

    pub(crate) async fn close(&self) {
        if self.owned {
            self.pool.close().await;
        }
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
        Link { handle, schema }
    }

    pub(crate) fn cells(&self) -> Cells {
        Cells
    }

    pub(crate) fn lock_place(&self) -> LockPlace {
        LockPlace {
            prefix: std::env::temp_dir().join(""),
            when_absent: LockState::Unknown,
        }
    }
}

pub(crate) struct Link<'a> {
    pub(crate) handle: Handle<'a, Postgres>,
    schema: Schema,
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
        })
    }

    pub(crate) fn migrator(&mut self) -> Migrator<'_> {
        Migrator::postgres(&mut self.handle, &self.schema)
    }

    pub(crate) async fn begin_impatiently(&mut self) -> sqlx::Result<Link<'_>> {
        let sql = format!("{}; SET LOCAL lock_timeout = 200", begin(Access::Write).0);
        Ok(Link {
            handle: Handle::Transaction(self.handle.begin_with(AssertSqlSafe(sql)).await?),
            schema: self.schema.clone(),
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

    pub(crate) fn cells(&self) -> Cells {
        Cells
    }
}

pub(crate) fn is_transient(error: &(dyn DatabaseError + 'static)) -> bool {
    let Some(error) = error.try_downcast_ref::<PgDatabaseError>() else {
        return false;
    };
    match error.code() {
        // Serialisation failure, deadlock, lock timeout, too many connections, idle timeout.
        "40001" | "40P01" | "55P03" | "53300" | "25P03" => true,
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

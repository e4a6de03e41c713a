//! One connection, which returns to its pool only if it is known to be sound.

use std::sync::Arc;

use braidway_migrations::{Migrator, Schema};
use sqlx::pool::PoolConnection;
use sqlx::postgres::PgTransactionManager;
use sqlx::{AssertSqlSafe, Connection, PgConnection, PgPool, Postgres, SqlSafeStr, Transaction};
use sqlx_core::transaction::TransactionManager;

use super::pooler::Route;
use super::watchdog::{Call, Open};
use crate::Error;
use crate::connection::{Access, IDLE_LIMIT};
use crate::dialect::{Dialect, Vendor};

pub(crate) struct Conn<'a> {
    /// It is taken only as the connection is given up.
    source: Option<Source<'a>>,
    pub(crate) schema: Arc<Schema>,
    pub(crate) route: Route,
    /// The watched call that took it from the pool, if one did.
    call: Option<Open>,
}

enum Source<'a> {
    Pooled(PoolConnection<Postgres>),
    /// In a transaction that was begun for it. If that is dropped, it may be in the middle of a
    /// `COPY`. sqlx then loses count of the server's replies, and the connection's next user would
    /// read those of another's statements.
    Begun(PoolConnection<Postgres>),
    Borrowed(&'a mut PgConnection),
    /// In a transaction or a savepoint that sqlx rolls back if it is dropped.
    Transaction(Transaction<'a, Postgres>),
}

impl Conn<'static> {
    pub(super) async fn acquire(
        pool: &PgPool,
        schema: &Arc<Schema>,
        route: Route,
    ) -> sqlx::Result<Self> {
        let call = Open::new();
        let source = Source::Pooled(pool.acquire().await?);
        Ok(Self::new(source, schema, route, call))
    }

    pub(super) async fn begin_on(
        pool: &PgPool,
        schema: &Arc<Schema>,
        route: Route,
        access: Access,
    ) -> sqlx::Result<Self> {
        let (call, statement) = (Open::new(), begin_statement(access).into_sql_str());
        if access == Access::Read && call.is_none() {
            let source = Source::Transaction(pool.begin_with(statement).await?);
            return Ok(Self::new(source, schema, route, None));
        }
        let mut conn = Self::new(Source::Begun(pool.acquire().await?), schema, route, call);
        PgTransactionManager::begin(conn.raw(), Some(statement)).await?;
        Ok(conn)
    }
}

impl<'a> Conn<'a> {
    fn new(source: Source<'a>, schema: &Arc<Schema>, route: Route, call: Option<Open>) -> Self {
        Self {
            source: Some(source),
            schema: schema.clone(),
            route,
            call,
        }
    }

    pub(super) fn borrowed(raw: &'a mut PgConnection, schema: &Arc<Schema>, route: Route) -> Self {
        Self::new(Source::Borrowed(raw), schema, route, None)
    }

    pub(crate) fn raw(&mut self) -> &mut PgConnection {
        match self.source.as_mut().expect("it has not been given up") {
            Source::Pooled(connection) | Source::Begun(connection) => connection,
            Source::Borrowed(connection) => connection,
            Source::Transaction(transaction) => transaction,
        }
    }

    pub(crate) fn vendor(&self) -> Vendor {
        Vendor::Postgres
    }

    pub(crate) fn dialect(&self) -> Dialect {
        Dialect::new(self.vendor(), self.schema.quoted())
    }

    pub(crate) fn migrator(&mut self) -> Migrator<'_> {
        let schema = self.schema.clone();
        Migrator::postgres(self.raw(), &schema)
    }

    /// Opens a transaction, or a savepoint if one is open.
    pub(crate) async fn begin(&mut self) -> sqlx::Result<Conn<'_>> {
        let is_open = self.raw().is_in_transaction();
        self.nest((!is_open).then(|| begin_statement(Access::Write)))
            .await
    }

    pub(crate) async fn begin_impatiently(&mut self) -> sqlx::Result<Conn<'_>> {
        // The plans of these writes are cached, perhaps while the table is empty.
        let sql = format!(
            "{}; SET LOCAL lock_timeout = 200; SET LOCAL enable_seqscan = off; \
             SET LOCAL enable_hashjoin = off; SET LOCAL enable_mergejoin = off; SET LOCAL jit = off",
            begin_statement(Access::Write).0
        );
        self.nest(Some(AssertSqlSafe(sql))).await
    }

    async fn nest(&mut self, statement: Option<AssertSqlSafe<String>>) -> sqlx::Result<Conn<'_>> {
        let (schema, route) = (self.schema.clone(), self.route);
        let transaction = match statement {
            Some(statement) => self.raw().begin_with(statement).await?,
            None => self.raw().begin().await?,
        };
        Ok(Conn::new(
            Source::Transaction(transaction),
            &schema,
            route,
            None,
        ))
    }

    /// A savepoint on a borrowed connection. sqlx knows only of the transactions that it began.
    /// Inside any other, its `begin` and `commit` would commit the caller's work too.
    pub(crate) async fn into_savepoint(mut self) -> Result<Self, Error> {
        self.source = match self.source.take() {
            Some(Source::Borrowed(raw)) if raw.is_in_transaction() => {
                Some(Source::Transaction(raw.begin().await?))
            }
            _ => return Err(Error::NoTransaction),
        };
        Ok(self)
    }

    /// Nobody waits for a transaction as SQLite's writers do.
    pub(crate) fn self_ending(self) -> Self {
        self
    }

    pub(crate) async fn commit(mut self) -> sqlx::Result<()> {
        if let Some(Source::Begun(connection)) = &mut self.source {
            PgTransactionManager::commit(connection).await?;
        }
        match self
            .source
            .take_if(|source| !matches!(source, Source::Pooled(_)))
        {
            Some(Source::Transaction(transaction)) => transaction.commit().await,
            _ => Ok(()),
        }
    }

    pub(crate) async fn take_turn(&mut self, task: &str) -> sqlx::Result<()> {
        let sql = "SELECT pg_advisory_xact_lock(hashtext('braidway.' || $1), hashtext($2))";
        let turn = sqlx::query(sql).bind(task).bind(self.schema.name());
        turn.execute(self.raw()).await.map(drop)
    }

    /// Keeps a pooled connection that is in no transaction from going back to its pool.
    pub(crate) fn close_on_drop(&mut self) {
        if let Some(Source::Pooled(connection)) = &mut self.source {
            connection.close_on_drop();
        }
    }

    pub(crate) fn abandon(mut self) {
        self.hang_up();
    }

    /// That also rolls back what is open.
    fn hang_up(&mut self) {
        if let Some(Source::Pooled(connection) | Source::Begun(connection)) = self.source.take() {
            drop(connection.detach());
        }
    }
}

impl Drop for Conn<'_> {
    fn drop(&mut self) {
        // The pool would wait without limit for a connection that has fallen silent.
        let is_silent = self.call.as_ref().is_some_and(Open::is_silent);
        if is_silent || matches!(self.source, Some(Source::Begun(_))) {
            self.hang_up();
        }
    }
}

/// Our writes rely on read-committed, whatever the database's default is, and a reader gets one
/// snapshot, as on SQLite. The timeout frees the locks of a process that froze in a transaction.
fn begin_statement(access: Access) -> AssertSqlSafe<String> {
    let mode = match access {
        Access::Read => "REPEATABLE READ READ ONLY",
        Access::Write => "READ COMMITTED",
    };
    let millis = IDLE_LIMIT.as_millis();
    let mark = Call::current().map_or_else(String::new, |call| format!("; {}", call.mark()));
    AssertSqlSafe(format!(
        "BEGIN ISOLATION LEVEL {mode}; SET LOCAL idle_in_transaction_session_timeout = {millis}{mark}"
    ))
}

/// One value of each row, to bind as an array.
pub(crate) fn column<'a, R, T>(rows: &'a [R], value: impl Fn(&'a R) -> T) -> Vec<T> {
    rows.iter().map(value).collect()
}

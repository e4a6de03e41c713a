//! Migrating on PostgreSQL. Every lock and setting ends with its transaction, so that a pooler
//! may hand the session to someone else.

use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection, PgTransaction};

use crate::history::History;
use crate::transaction::finish;
use crate::{Dialect, Direction, MigrateError, Migration, Plan, Schema};

/// Whatever the session's default, reads that follow the lock must see what its last holder
/// committed.
const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED";

/// The idle limit is the shorter, so that a frozen migrator loses the lock before others give up.
const LIMITS: &str = "
    SET LOCAL lock_timeout = '60s';
    SET LOCAL idle_in_transaction_session_timeout = '30s';
    SET LOCAL statement_timeout = 0";

/// The keys are "brdw" in ASCII and the schema. Schemas whose hashes collide merely take turns.
const LOCK: &str = "SELECT pg_advisory_xact_lock(x'62726477'::integer, hashtext($1))";

const HISTORY_COLUMNS: &str = "
    SELECT relname::text, attname::text
    FROM pg_catalog.pg_namespace
    JOIN pg_catalog.pg_class ON relnamespace = pg_namespace.oid
    JOIN pg_catalog.pg_attribute ON attrelid = pg_class.oid
    WHERE nspname = $1 AND relname IN ('river_migration', 'braidway_migration')";

const SCHEMA_EXISTS: &str =
    "SELECT EXISTS (SELECT FROM pg_catalog.pg_namespace WHERE nspname = $1)";

pub(crate) async fn history(
    connection: &mut PgConnection,
    schema: &Schema,
) -> sqlx::Result<History> {
    let columns = sqlx::query_as(HISTORY_COLUMNS).bind(schema.name());
    let columns = columns.fetch_all(&mut *connection).await?;
    let mut history = History::default();
    for (line, sql) in History::queries(&columns, &format!("{}.", schema.quoted())) {
        let versions = sqlx::query_scalar(AssertSqlSafe(sql));
        history.add(line, versions.fetch_all(&mut *connection).await?);
    }
    Ok(history)
}

/// How many rows one of our tables has, if it exists.
pub(crate) async fn rows(
    connection: &mut PgConnection,
    schema: &Schema,
    table: &'static str,
) -> sqlx::Result<Option<u64>> {
    let table = format!("{}.{table}", schema.quoted());
    let exists = sqlx::query_scalar::<_, bool>("SELECT to_regclass($1) IS NOT NULL").bind(&table);
    if !exists.fetch_one(&mut *connection).await? {
        return Ok(None);
    }
    let count = AssertSqlSafe(format!("SELECT count(*) FROM {table}"));
    let count: i64 = sqlx::query_scalar(count).fetch_one(connection).await?;
    Ok(Some(count as u64))
}

pub(crate) async fn step(
    connection: &mut PgConnection,
    schema: &Schema,
    plan: Plan,
) -> Result<Option<Migration>, MigrateError> {
    let mut transaction = connection
        .begin_with(BEGIN)
        .await
        .map_err(MigrateError::Lock)?;
    let outcome = lock_and_apply(&mut transaction, schema, plan).await;
    finish(transaction, plan, outcome).await
}

async fn lock_and_apply(
    transaction: &mut PgTransaction<'_>,
    schema: &Schema,
    plan: Plan,
) -> Result<Option<Migration>, MigrateError> {
    lock(transaction, schema)
        .await
        .map_err(MigrateError::Lock)?;
    let history = history(transaction, schema).await;
    let steps = plan.steps_from(&history.map_err(MigrateError::History)?)?;
    let Some(&migration) = steps.first() else {
        return Ok(None);
    };
    let applied = apply(transaction, schema, migration, plan.direction()).await;
    applied.map_err(plan.failed_at(migration))?;
    Ok(Some(migration))
}

async fn lock(connection: &mut PgConnection, schema: &Schema) -> sqlx::Result<()> {
    connection.execute(LIMITS).await?;
    connection
        .execute(sqlx::query(LOCK).bind(schema.name()))
        .await?;
    Ok(())
}

async fn apply(
    connection: &mut PgConnection,
    schema: &Schema,
    migration: Migration,
    direction: Direction,
) -> sqlx::Result<()> {
    // `IF NOT EXISTS` would demand the right to create schemas even when this one exists.
    let exists = sqlx::query_scalar::<_, bool>(SCHEMA_EXISTS).bind(schema.name());
    if !exists.fetch_one(&mut *connection).await? {
        let create = format!("CREATE SCHEMA {}", schema.quoted());
        connection.execute(AssertSqlSafe(create)).await?;
    }
    let sql = migration.sql(direction, &Dialect::Postgres(schema.clone()));
    connection.execute(AssertSqlSafe(sql)).await?;
    Ok(())
}

//! Migrating on SQLite, where the lock is the database's one write lock.

use sqlx::{AssertSqlSafe, Connection, Executor, SqliteConnection};

use crate::history::History;
use crate::transaction::finish;
use crate::{Dialect, MigrateError, Migration, Plan};

const HISTORY_COLUMNS: &str = "
    SELECT history.name, field.name
    FROM sqlite_schema AS history, pragma_table_info(history.name) AS field
    WHERE history.name IN ('river_migration', 'braidway_migration')";

pub(crate) async fn history(connection: &mut SqliteConnection) -> sqlx::Result<History> {
    let columns = sqlx::query_as(HISTORY_COLUMNS)
        .fetch_all(&mut *connection)
        .await?;
    let mut history = History::default();
    for (line, sql) in History::queries(&columns, "") {
        let versions = sqlx::query_scalar(AssertSqlSafe(sql));
        history.add(line, versions.fetch_all(&mut *connection).await?);
    }
    Ok(history)
}

/// How many rows one of our tables has, if it exists.
pub(crate) async fn rows(
    connection: &mut SqliteConnection,
    table: &'static str,
) -> sqlx::Result<Option<u64>> {
    let exists = "SELECT EXISTS (SELECT 1 FROM sqlite_schema WHERE name = $1)";
    let exists = sqlx::query_scalar::<_, bool>(exists).bind(table);
    if !exists.fetch_one(&mut *connection).await? {
        return Ok(None);
    }
    let count = sqlx::query_scalar(AssertSqlSafe(format!("SELECT count(*) FROM {table}")));
    count.fetch_one(connection).await.map(Some)
}

pub(crate) async fn step(
    connection: &mut SqliteConnection,
    plan: Plan,
) -> Result<Option<Migration>, MigrateError> {
    let transaction = connection.begin_with("BEGIN IMMEDIATE").await;
    let mut transaction = transaction.map_err(MigrateError::Lock)?;
    let outcome = apply(&mut transaction, plan).await;
    finish(transaction, plan, outcome).await
}

async fn apply(
    connection: &mut SqliteConnection,
    plan: Plan,
) -> Result<Option<Migration>, MigrateError> {
    let history = history(connection).await.map_err(MigrateError::History)?;
    let Some(&migration) = plan.steps_from(&history)?.first() else {
        return Ok(None);
    };
    let sql = migration.sql(plan.direction(), &Dialect::Sqlite);
    let applied = connection.execute(AssertSqlSafe(sql)).await;
    applied.map_err(plan.failed_at(migration))?;
    Ok(Some(migration))
}

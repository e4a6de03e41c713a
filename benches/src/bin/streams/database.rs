//! The SQLite file of one run, which holds our state and a table of results.

use std::path::Path;
use std::time::Instant;

use anyhow::Result;
use braidway::pipeline::Report;
use braidway::{Engine, Error};
use braidway_benches::folder;
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{AssertSqlSafe, Connection, Executor, SqliteConnection};

use crate::digest::Digest;
use crate::input::Input;

pub(crate) const RESULTS: &str = "results";

pub(crate) async fn connect(database: &Path) -> Result<SqliteConnection> {
    let options = SqliteConnectOptions::new().filename(database);
    Ok(SqliteConnection::connect_with(&options).await?)
}

/// Gives `work` a new database whose results have these columns, and adds them up afterwards.
///
/// No connection is open meanwhile, which would spare a new process the recovery of SQLite's log.
pub(crate) fn in_new_file<T>(
    columns: &[&str],
    work: impl AsyncFnOnce(&Path) -> Result<T>,
) -> Result<(T, Digest)> {
    let place = tempfile::tempdir_in(folder()?)?;
    let database = place.path().join("streams.db");
    let table = format!(
        "CREATE TABLE {RESULTS} ({} bigint)",
        columns.join(" bigint, ")
    );
    tokio::runtime::Runtime::new()?.block_on(async {
        Engine::open(&*database).await?.close().await;
        let mut connection = connect(&database).await?;
        connection.execute(AssertSqlSafe(table)).await?;
        connection.close().await?;

        let figure = work(&database).await?;

        let mut connection = connect(&database).await?;
        let query = sqlx::query_as(AssertSqlSafe(Digest::query(RESULTS, columns)));
        let (rows, sum) = query.fetch_one(&mut connection).await?;
        connection.close().await?;
        Ok((figure, Digest { rows, sum }))
    })
}

/// Thousands of events a second, for a run that takes `input` to the results.
pub(crate) fn rate(
    input: &Input,
    columns: &[&str],
    run: impl AsyncFnOnce(&Engine) -> Result<Report, Error>,
) -> Result<f64> {
    let (elapsed, result) = in_new_file(columns, async |database| {
        let engine = Engine::open(database).await?;
        let start = Instant::now();
        run(&engine).await?;
        let elapsed = start.elapsed();
        engine.close().await;
        Ok(elapsed)
    })?;
    input.rate(elapsed.as_secs_f64(), result)
}

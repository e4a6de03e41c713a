//! Loads of the flights by a program: the `braidway` command, or a peer.

use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::Result;
use braidway::Engine;
use braidway_benches::postgres::Postgres;
use braidway_benches::program::{output, program};
use sqlx::Executor;

use crate::flights::{Input, MISSING, TABLE};

/// Makes the table of flights, and Braidway's own tables.
pub(crate) async fn prepare(database: &mut Postgres) -> Result<()> {
    Engine::open(&database.url).await?.close().await;
    database.connection.execute(TABLE).await?;
    database.settle().await
}

/// `braidway load` of a file of flights, as CSV or as Parquet.
pub(crate) fn braidway(file: &Path, url: &str) -> Result<Command> {
    let mut command = program("BRAIDWAY_BENCH_COMMAND")?;
    command.args(["--database-url", url, "load"]);
    command.arg(file).args(["--into", "flights"]);
    if file.extension().is_some_and(|it| it == "csv") {
        command.args(["--null", MISSING]);
    }
    Ok(command)
}

/// The seconds that the command takes, with its start-up.
pub(crate) fn ours(file: &Path, url: &str) -> Result<f64> {
    let start = Instant::now();
    output(&mut braidway(file, url)?)?;
    Ok(start.elapsed().as_secs_f64())
}

/// Thousands of rows a second. `load` puts a file with the rows of `input` into the database of a URL,
/// and gives the seconds that it took.
pub(crate) fn rate(input: &Input, file: &Path, load: Load) -> Result<f64> {
    Postgres::run(async |database| {
        prepare(database).await?;
        let seconds = load(file, &database.url)?;
        input.check(&mut database.connection).await?;
        Ok(input.rows as f64 / seconds / 1e3)
    })
}

pub(crate) type Load = fn(&Path, &str) -> Result<f64>;

//! The peak memory of `braidway load` over a file of 10 GB, and the time to its first commit.

use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use braidway_benches::postgres::Postgres;
use braidway_benches::program::Running;
use braidway_benches::usage::peak_bytes_of;
use braidway_benches::{Row, Unit};
use tempfile::TempPath;

use crate::command;
use crate::flights::Input;

/// The flights take 31 MB.
const COPIES: usize = 323;
const POLL: Duration = Duration::from_millis(10);

pub(crate) fn row() -> Row {
    Row::new("large_file", Unit::Cost("MB"), || Postgres::run(peak))
        .once()
        .only_when_named()
        .needs_postgres()
        .needs("command")
}

async fn peak(database: &mut Postgres) -> Result<f64> {
    let input = Input::new(COPIES)?;
    let file = TempPath::try_from_path(&input.path)?;
    command::prepare(database).await?;

    let mut load = command::braidway(&file, &database.url)?;
    let start = Instant::now();
    let mut load = Running(load.stdout(Stdio::null()).spawn()?);
    let (mut peak, mut first_commit) = (0, None);
    let status = loop {
        // It has no figure once it has ended.
        peak = peak_bytes_of(load.0.id()).unwrap_or(peak);
        if let Some(status) = load.0.try_wait()? {
            break status;
        }
        let has_rows = sqlx::query_scalar("SELECT EXISTS (SELECT FROM flights)");
        if first_commit.is_none() && has_rows.fetch_one(&mut database.connection).await? {
            first_commit = Some(start.elapsed());
        }
        tokio::time::sleep(POLL).await;
    };
    let elapsed = start.elapsed();

    ensure!(status.success(), "the command gave {status}");
    input.check(&mut database.connection).await?;
    let first_commit = first_commit.context("no commit was seen")?;
    let gigabytes = file.metadata()?.len() as f64 / 1e9;
    println!(
        "large_file: {gigabytes:.1} GB in {elapsed:.0?}, first commit after {first_commit:.2?}"
    );
    Ok(peak as f64 / 1e6)
}

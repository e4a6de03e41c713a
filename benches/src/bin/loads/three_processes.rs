//! A slow async stage after a durable edge: three processes on one PostgreSQL, against one.
//!
//! The time includes starting the processes, and ends when the last has gone.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use braidway::{Csv, Engine, Pipeline, Table};
use braidway_benches::postgres::Postgres;
use braidway_benches::{Row, Unit};
use sqlx::Executor;

use crate::child::{self, Role};
use crate::items::{self, Item};

/// One process needs nine seconds for them.
const ITEMS: u64 = 18_000;
const CALL: Duration = Duration::from_millis(25);
const CONCURRENCY: usize = 50;

pub(crate) fn row() -> Row {
    let with = |processes| move || Postgres::run(async |database| rate(database, processes).await);
    Row::new("three_processes", Unit::Rate("k items/s"), with(3))
        .peer("one process", with(1))
        .needs_postgres()
        .target(2.7)
}

async fn rate(database: &mut Postgres, processes: usize) -> Result<f64> {
    let file = items::file(ITEMS)?;
    Engine::open(&database.url).await?.close().await;
    let table = "CREATE TABLE items (id bigint PRIMARY KEY, text text)";
    database.connection.execute(table).await?;
    database.settle().await?;

    let start = Instant::now();
    let written = child::run(Role::ThreeProcesses, processes, &database.url, &file)?;
    let elapsed = start.elapsed();

    let count = sqlx::query_scalar("SELECT count(*) FROM items");
    let stored: i64 = count.fetch_one(&mut database.connection).await?;
    ensure!(
        stored as u64 == ITEMS && written.iter().all(|&count| count as u64 == ITEMS),
        "of {ITEMS} items, {stored} are stored, and the processes report {written:?}"
    );
    Ok(ITEMS as f64 / elapsed.as_secs_f64() / 1e3)
}

/// Gives the number of items that the run has written.
pub(crate) async fn work(file: &Path, engine: &Engine) -> Result<f64> {
    let report = Pipeline::read("items", Csv::<Item>::open(file))
        .chunk_size(CONCURRENCY)
        .durable("to call")
        .map_async("call", CONCURRENCY, async |item| {
            tokio::time::sleep(CALL).await;
            item
        })
        .write("store", Table::named("items"))
        .run(engine)
        .await?;
    Ok(report.account.written as f64)
}

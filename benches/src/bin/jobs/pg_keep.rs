//! Working off a backlog on PostgreSQL, keeping the completed rows.

use std::future::ready;
use std::time::Duration;

use anyhow::Result;
use braidway::{DEFAULT_QUEUE, Engine};
use braidway_benches::Row;
use braidway_benches::postgres::Postgres;
use riverqueue::migrate::PostgresMigrator;
use riverqueue::{BoxError, Client, QueueConfig, WorkContext, WorkOutcome, Workers};
use sqlx::postgres::PgPoolOptions;

use crate::backlog::{Backlog, NoOp, UNIT};

const JOBS: u64 = 100_000;
const WORKERS: usize = 2000;

pub(crate) fn row() -> Row {
    Row::new("pg_keep", UNIT, || Postgres::run(ours))
        .peer("riverqueue", || Postgres::run(river))
        .needs_postgres()
        .target(1.6)
}

async fn ours(database: &mut Postgres) -> Result<f64> {
    let backlog = Backlog::new(JOBS);
    let tally = backlog.clone();
    let engine = Engine::builder()
        .queue(DEFAULT_QUEUE, WORKERS)
        .worker(move |job: braidway::Job<NoOp>| {
            tally.work(&job.args);
            ready(Ok(()))
        })
        .open(&database.url)
        .await?;

    let start = async || Ok(engine.start().await?);
    let (rate, running) = backlog.time(database, start).await?;
    running.stop().await?;
    engine.close().await;
    Ok(rate)
}

async fn river(database: &mut Postgres) -> Result<f64> {
    let pool = PgPoolOptions::new()
        .max_connections(20)
        .test_before_acquire(false);
    let pool = pool.connect(&database.url).await?;
    PostgresMigrator::new(pool.clone()).migrate_up().await?;

    let backlog = Backlog::new(JOBS);
    let tally = backlog.clone();
    let mut workers = Workers::new();
    workers.add_fn(move |_: WorkContext, job: riverqueue::Job<NoOp>| {
        tally.work(&job.args);
        ready(Ok::<_, BoxError>(WorkOutcome::Complete))
    })?;
    // Nothing announces a backlog, so a short poll keeps it from ever waiting for one.
    let queue = QueueConfig::new(WORKERS).with_fetch_poll_interval(Duration::from_millis(20));
    let client = Client::builder(pool.clone())
        .workers(workers)
        .fetch_cooldown(Duration::from_millis(1))
        .queue(DEFAULT_QUEUE, queue)
        .build()?;

    let (rate, mut running) = backlog.time(database, async || Ok(client.start()?)).await?;
    running.stop().await?;
    pool.close().await;
    Ok(rate)
}

//! Inserting jobs into an empty table, from one task.
//!
//! riverqueue gets fewer jobs. They still last it seconds, and a smaller table is no slower.

use std::time::Instant;

use anyhow::{Result, ensure};
use braidway_benches::Row;
use braidway_benches::postgres::Postgres;

use crate::backlog::{Backlog, UNIT, rate};
use crate::by_hand::Ending;
use crate::database::{Database, Sqlite};
use crate::queue::Setup::{self, ByHand, Ours, River};

const BATCH: u64 = 5000;

pub(crate) fn rows() -> Vec<Row> {
    let (postgres, sqlite) = (insert::<Postgres>, insert::<Sqlite>);
    vec![
        Row::new("pg_insert", UNIT, postgres(Ours(100), 50_000))
            .peer("riverqueue", postgres(River(100), 10_000))
            .limit(postgres(ByHand(Ending::Keep), 50_000))
            .needs_postgres()
            .target(10.0),
        Row::new("sqlite_insert", UNIT, sqlite(Ours(100), 150_000))
            .peer("riverqueue", sqlite(River(100), 15_000))
            .limit(sqlite(ByHand(Ending::Keep), 150_000))
            .target(15.0),
        Row::new("insert_and_work", UNIT, insert_and_work(Ours(2000), 50_000))
            .peer("riverqueue", insert_and_work(River(2000), 5000))
            .needs_postgres(),
    ]
}

fn insert<D: Database>(setup: Setup, jobs: u64) -> impl Fn() -> Result<f64> {
    move || {
        D::run(async |database| {
            let queue = Backlog::new(setup, jobs).open(database.url()).await?;
            database.settle().await?;
            let began = Instant::now();
            queue.insert_many(jobs, BATCH).await?;
            let elapsed = began.elapsed();
            queue.close().await;

            let rows = "FROM river_job WHERE state = 'available' AND kind = 'no_op'";
            let count = database.number(&format!("SELECT count(*) {rows}")).await?;
            let sum = format!("SELECT sum(CAST(args ->> 'number' AS integer)) {rows}");
            ensure!(
                count == jobs && database.number(&sum).await? == jobs * (jobs + 1) / 2,
                "{count} rows do not hold each of {jobs} jobs once"
            );
            Ok(rate(jobs, elapsed))
        })
    }
}

/// Batches of 500 arrive while the queue is worked. The statistics are those of the empty table, as
/// are any plans made early on.
fn insert_and_work(setup: Setup, jobs: u64) -> impl Fn() -> Result<f64> {
    move || {
        Postgres::run(async |database| {
            let backlog = Backlog::new(setup, jobs);
            let queue = backlog.open(&database.url).await?;
            database.settle().await?;
            let elapsed = queue.work_during(async {
                let began = Instant::now();
                queue.insert_many(jobs, 500).await?;
                Ok(backlog.finished(database).await? - began)
            });
            let elapsed = elapsed.await?;
            queue.close().await;
            backlog.check(database).await?;
            Ok(rate(jobs, elapsed))
        })
    }
}

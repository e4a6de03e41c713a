//! Items through a durable edge on PostgreSQL, against graphile_worker working a job for each.
//!
//! Our time includes reading the items and storing them on the edge. The peer's jobs are inserted
//! before its clock starts.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use braidway::{Csv, Engine, Pipeline};
use braidway_benches::postgres::Postgres;
use braidway_benches::{Row, Unit};
use graphile_worker::{
    IntoTaskHandlerResult, JobSpec, LocalQueueConfig, TaskHandler, WorkerContext, WorkerOptions,
};
use sqlx::postgres::PgPoolOptions;

use crate::items::{self, Item};

const ITEMS: u64 = 1_000_000;
const JOBS: u64 = 100_000;
const POLL: Duration = Duration::from_millis(5);

pub(crate) fn row() -> Row {
    Row::new("durable_edge", Unit::Rate("k items/s"), || {
        Postgres::run(ours)
    })
    .peer("graphile_worker", || Postgres::run(graphile))
    .needs_postgres()
    .target(8.0)
}

#[derive(Debug, Default)]
struct Tally {
    count: AtomicU64,
    checksum: AtomicU64,
}

impl Tally {
    fn add(&self, items: &[Item]) {
        let checksum = items.iter().map(Item::checksum).sum();
        self.checksum.fetch_add(checksum, Relaxed);
        self.count.fetch_add(items.len() as u64, Relaxed);
    }

    /// Checks that the first `count` items have each been seen once.
    fn rate(&self, count: u64, elapsed: Duration) -> Result<f64> {
        let expected = (count, (0..count).map(|id| Item::new(id).checksum()).sum());
        let seen = (self.count.load(Relaxed), self.checksum.load(Relaxed));
        ensure!(seen == expected, "saw {seen:?}, and not {expected:?}");
        Ok(count as f64 / elapsed.as_secs_f64() / 1e3)
    }
}

async fn ours(database: &mut Postgres) -> Result<f64> {
    let file = items::file(ITEMS)?;
    let engine = Engine::open(&database.url).await?;
    let tally = Arc::new(Tally::default());
    let sink = tally.clone();
    database.settle().await?;

    let start = Instant::now();
    Pipeline::read("items", Csv::<Item>::open(file))
        .durable("edge")
        .write_with("tally", async move |_, items| {
            sink.add(items);
            Ok(())
        })
        .run(&engine)
        .await?;
    let elapsed = start.elapsed();
    engine.close().await;
    tally.rate(ITEMS, elapsed)
}

impl TaskHandler for Item {
    const IDENTIFIER: &'static str = "item";

    async fn run(self, context: WorkerContext) -> impl IntoTaskHandlerResult {
        let tally = context.get_ext::<Arc<Tally>>();
        tally.map(|tally| tally.add(&[self])).ok_or("no tally")
    }
}

async fn graphile(database: &mut Postgres) -> Result<f64> {
    let pool = PgPoolOptions::new()
        .max_connections(20)
        .test_before_acquire(false);
    let pool = pool.connect(&database.url).await?;
    let tally = Arc::new(Tally::default());
    let queues = LocalQueueConfig::default()
        .with_size(2000)
        .with_queue_count(2);
    let worker = WorkerOptions::default()
        .pg_pool(pool.clone())
        .concurrency(200)
        .local_queue(queues)
        .complete_job_batch_delay(Duration::from_millis(5))
        .listen_os_shutdown_signals(false)
        .add_extension(tally.clone())
        .define_job::<Item>()
        .init()
        .await?;
    let spec = JobSpec::default();
    let jobs = Vec::from_iter((0..JOBS).map(|id| (Item::new(id), &spec)));
    for batch in jobs.chunks(5000) {
        worker.create_utils().add_jobs(batch).await?;
    }
    database.settle().await?;

    let start = Instant::now();
    let drained = async {
        while tally.count.load(Relaxed) < JOBS {
            tokio::time::sleep(POLL).await;
        }
        let left = || sqlx::query_scalar("SELECT EXISTS (SELECT FROM graphile_worker.jobs)");
        while left().fetch_one(&mut database.connection).await? {
            tokio::time::sleep(POLL).await;
        }
        let elapsed = start.elapsed();
        worker.request_shutdown();
        anyhow::Ok(elapsed)
    };
    let (elapsed, ()) = tokio::try_join!(drained, async { Ok(worker.run().await?) })?;
    drop(worker);
    tally.rate(JOBS, elapsed)
}

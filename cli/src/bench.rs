//! `braidway bench`: how fast this database takes and gives jobs, measured in scratch tables.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use braidway::job::Filter;
use braidway::maintenance::Maintenance;
use braidway::testing::Scratch;
use braidway::{DEFAULT_QUEUE, Engine, Error, Job, JobArgs, JobError, JobState};
use clap::value_parser;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::connect::Connect;
use crate::failure::Failure;
use crate::output::{self, Output, Table};
use crate::{human, signal};

/// The jobs in one batch.
const BATCH: u64 = 1000;

/// The most jobs that are inserted one by one.
const SINGLES: u64 = 1000;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The most jobs to insert in batches
    #[arg(long, value_name = "N", default_value_t = 50_000)]
    #[arg(value_parser = value_parser!(u64).range(1..=100_000_000))]
    jobs: u64,
    /// The jobs to work at once
    #[arg(long, value_name = "N", default_value_t = 1000)]
    #[arg(value_parser = value_parser!(u16).range(1..=10_000))]
    workers: u16,
    /// The most seconds that each of the three measurements may take
    #[arg(long, value_name = "N", default_value_t = 3)]
    #[arg(value_parser = value_parser!(u64).range(1..=3600))]
    seconds: u64,
}

#[derive(Serialize, Deserialize)]
struct Nothing {
    number: u64,
}

impl JobArgs for Nothing {
    const KIND: &'static str = "bench";
}

#[derive(Serialize)]
struct Measurement {
    name: &'static str,
    jobs: u64,
    seconds: f64,
    jobs_per_second: f64,
}

impl Measurement {
    fn new(name: &'static str, jobs: u64, time: Duration) -> Self {
        Self {
            name,
            jobs,
            seconds: time.as_secs_f64(),
            jobs_per_second: jobs as f64 / time.as_secs_f64(),
        }
    }
}

/// The jobs that have yet to be started.
#[derive(Default)]
struct Countdown {
    left: AtomicU64,
    done: Notify,
}

pub(crate) async fn run(
    options: Options,
    connect: &Connect,
    output: Output,
) -> Result<(), Failure> {
    let stop = CancellationToken::new();
    let interrupted = signal::stop()
        .map_err(|cause| Failure::new(format!("cannot listen for Ctrl-C: {cause}")))?;
    let on_signal = stop.clone().drop_guard();
    tokio::spawn(async move {
        interrupted.await;
        output::note("Removing the scratch tables.");
        drop(on_signal);
    });

    let scratch = Scratch::beside(connect.existing()?).await?;
    let measured = measure(&options, &scratch, &stop).await;
    scratch.remove().await.map_err(|cause| {
        Failure::new(format!(
            "the scratch tables remain, until the next `braidway bench` removes them: {cause}"
        ))
    })?;
    if stop.is_cancelled() {
        return Err(Failure::new("interrupted; the scratch tables are removed"));
    }
    let measurements = measured?;
    let json = serde_json::json!({ "measurements": measurements });
    output.show(&json, || table(&measurements))
}

/// Nothing is dropped half done, so no connection still uses the tables when they are removed.
async fn measure(
    options: &Options,
    scratch: &Scratch,
    stop: &CancellationToken,
) -> Result<[Measurement; 3], Error> {
    let countdown = Arc::new(Countdown::default());
    let counted = countdown.clone();
    let worker = move |_: Job<Nothing>| {
        if counted.left.fetch_sub(1, Relaxed) == 1 {
            counted.done.notify_one();
        }
        std::future::ready(Ok::<(), JobError>(()))
    };
    // A backlog needs no notifications, and without them this works behind a pooler too.
    let builder = Engine::builder().worker(worker).poll_only();
    let builder = builder.queue(DEFAULT_QUEUE, usize::from(options.workers));
    let builder = builder.maintenance(Maintenance::new().never_lead());
    let bench = Bench {
        engine: builder.open(scratch.database()).await?,
        limit: Duration::from_secs(options.seconds),
        stop,
    };
    let measured = async {
        let singles = options.jobs.min(SINGLES);
        let singly = bench.insert("insert one by one", singles, 1).await?;
        let batches = bench.insert("insert in batches", options.jobs, BATCH);
        let batches = batches.await?;
        countdown.left.store(singly.jobs + batches.jobs, Relaxed);
        Ok([singly, batches, bench.work(&countdown.done).await?])
    };
    let measured = measured.await;
    bench.engine.close().await;
    measured
}

struct Bench<'a> {
    engine: Engine,
    limit: Duration,
    stop: &'a CancellationToken,
}

impl Bench<'_> {
    async fn insert(
        &self,
        name: &'static str,
        most: u64,
        batch: u64,
    ) -> Result<Measurement, Error> {
        let (start, mut jobs) = (Instant::now(), 0);
        while jobs < most && start.elapsed() < self.limit && !self.stop.is_cancelled() {
            let end = most.min(jobs + batch);
            let batch = (jobs..end).map(|number| Nothing { number });
            self.engine.insert_many(batch).await?;
            jobs = end;
        }
        Ok(Measurement::new(name, jobs, start.elapsed()))
    }

    /// The time runs from the engine's start until it has stopped, with every result stored.
    async fn work(&self, done: &Notify) -> Result<Measurement, Error> {
        let start = Instant::now();
        let running = self.engine.start().await?;
        tokio::select! {
            () = done.notified() => {}
            () = tokio::time::sleep(self.limit) => {}
            () = self.stop.cancelled() => {}
            failed = running.stopped() => failed?,
        }
        running.stop().await?;
        let time = start.elapsed();
        let completed = Filter::new().states([JobState::Completed]);
        let counts = self.engine.count_jobs(completed).await?;
        let jobs = counts.iter().map(|count| count.jobs).sum();
        Ok(Measurement::new("work", jobs, time))
    }
}

fn table(measurements: &[Measurement]) -> Table {
    let mut table = Table::new(["MEASUREMENT", ">JOBS", ">SECONDS", ">RATE"]);
    for measurement in measurements {
        table.row([
            measurement.name.to_owned(),
            human::count(measurement.jobs),
            format!("{:.2}", measurement.seconds),
            human::rate(measurement.jobs_per_second),
        ]);
    }
    table
}

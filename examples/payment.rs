//! A payment flow that is killed between two steps and again while it is being undone, and is
//! upgraded while its jobs are in flight. Each order is charged once, and is shipped or refunded.
//!
//! Run it with `cargo run -p braidway-examples --example payment`, and a database's URL if you want
//! to keep the tables. It starts itself as a worker three times. Release 2 adds a step behind a
//! version gate, and releases 1 and 2 are killed with SIGKILL.

use std::process::Stdio;
use std::time::Duration;

use braidway::job::{Filter, Unique};
use braidway::replay::{Retry, Step};
use braidway::{BoxError, Engine, InsertOptions, Job, JobArgs, JobError, JobId, JobState};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

const WEEK: Duration = Duration::from_secs(7 * 24 * 60 * 60);
const MOMENT: Duration = Duration::from_millis(10);

#[derive(Serialize, Deserialize)]
struct Pay {
    order: i64,
}

impl JobArgs for Pay {
    const KIND: &'static str = "pay";

    /// One for each order, so a signal can find it by the order's number.
    fn insert_options(&self) -> InsertOptions {
        InsertOptions::new().unique(Unique::new().by_field("order"))
    }
}

/// A call that undoes a step of [`Pay`].
#[derive(Serialize, Deserialize)]
struct Undo {
    order: i64,
    what: String,
}

impl JobArgs for Undo {
    const KIND: &'static str = "undo";
}

/// `release` stands for the build: the first knows only version 1 of the flow.
async fn pay(job: Job<Pay>, release: i32) -> Result<(), JobError> {
    let (engine, order) = (job.engine(), job.args.order);
    // A job keeps the version that it began with, so none is screened after it has been charged.
    if job
        .gate("screening", 1, release.min(2))
        .require()
        .await?
        .version
        >= 2
    {
        job.step("screen", || call(engine, order, "screen")).await?;
    }
    // If the job is cancelled or given up from here on, these are undone, the later one first.
    for (step, undo) in [("charge", "refund"), ("reserve", "release")] {
        let undone = Step::new(step).compensate(Undo {
            order,
            what: undo.to_owned(),
        });
        job.step(undone, || call(engine, order, step)).await?;
        if (release, order) == (1, 2) {
            hang("order 2 is charged").await;
        }
    }
    let review = job.race("review").signal("approval", |()| true);
    let review = review.signal("withdrawal", |()| false);
    if review.timeout(WEEK).await? != Some(true) {
        return Err(JobError::cancel("not approved"));
    }
    let ship = Step::new("ship").retry(Retry::times(2).backoff(MOMENT, WEEK));
    job.step(ship, async || {
        if order == 4 {
            call(engine, order, "no carrier").await?;
            return Err(JobError::from("no carrier came"));
        }
        Ok(call(engine, order, "ship").await?)
    })
    .await
}

async fn undo(job: Job<Undo>, release: i32) -> Result<(), JobError> {
    let Undo { order, what } = &job.args;
    job.step("call", || call(job.engine(), *order, what))
        .await?;
    if release == 2 {
        hang(&format!("order {order} is half undone")).await;
    }
    Ok(())
}

async fn hang(when: &str) {
    println!("{when}, and its worker hangs");
    std::future::pending().await
}

/// Stands for an outside service, which notes every call and would not notice a repeat. Give a real
/// one the idempotency key of `step_with`, for a crash that falls inside the step.
async fn call(engine: &Engine, order: i64, what: &str) -> Result<(), braidway::Error> {
    let mut tx = engine.begin().await?;
    let note = tx.query("INSERT INTO calls SELECT $1, count(*), $2 FROM calls WHERE purchase = $1");
    note.bind(order).bind(what).execute().await?;
    Ok(tx.commit().await?)
}

/// Works until every job has ended.
async fn work(url: &str, release: i32) -> Result<(), BoxError> {
    let engine = Engine::builder().worker(move |job| pay(job, release));
    let engine = engine
        .worker(move |job| undo(job, release))
        .open(url)
        .await?;
    let running = engine.start().await?;
    // Four payments, and two calls to undo each of two.
    let ended = || Filter::new().states(JobState::ALL.into_iter().filter(|state| state.is_final()));
    while engine.jobs(ended()).await?.jobs.len() < 8 {
        tokio::time::sleep(MOMENT).await;
    }
    Ok(running.stop().await?)
}

fn start(url: &str, release: &str) -> std::io::Result<Child> {
    let mut worker = Command::new(std::env::current_exe()?);
    let worker = worker.args([url, release]).stdout(Stdio::piped());
    worker.kill_on_drop(true).spawn()
}

/// Runs a release until it hangs and `idle` is suspended, and kills it.
async fn kill(url: &str, release: &str, engine: &Engine, idle: JobId) -> Result<(), BoxError> {
    let mut worker = start(url, release)?;
    let mut said = BufReader::new(worker.stdout.take().ok_or("no output")?).lines();
    println!("{}", said.next_line().await?.ok_or("the worker failed")?);
    while engine.job(idle).await?.ok_or("the job is gone")?.state != JobState::Scheduled {
        tokio::time::sleep(MOMENT).await;
    }
    worker.kill().await?;
    println!("release {release} ended with {}", worker.wait().await?);
    Ok(())
}

async fn tell_the_story(url: &str) -> Result<(), BoxError> {
    let engine = Engine::open(url).await?;
    let calls = "CREATE TABLE calls (purchase bigint, place bigint, what text)";
    engine.define(calls).await?;
    let first = engine.insert(Pay { order: 1 }).await?.id;
    engine.insert(Pay { order: 2 }).await?;
    kill(url, "1", &engine, first).await?;
    println!("order 1 waits for {}", engine.waits(first).await?[0].step);

    // No worker is running. Both signals are kept, and the first wins.
    for signal in ["withdrawal", "approval"] {
        engine.signal_unique(Pay { order: 2 }, signal, &()).await?;
    }
    kill(url, "2", &engine, first).await?;

    engine
        .insert_many([Pay { order: 3 }, Pay { order: 4 }])
        .await?;
    for order in [1, 3, 4] {
        engine.signal_unique(Pay { order }, "approval", &()).await?;
    }
    println!("release 3 ended with {}", start(url, "3")?.wait().await?);

    let mut snapshot = engine.snapshot().await?;
    for order in 1..=4_i64 {
        let calls = snapshot.query("SELECT what FROM calls WHERE purchase = $1 ORDER BY place");
        let calls = calls.bind(order).fetch::<(String,)>().await?;
        let calls = Vec::from_iter(calls.into_iter().map(|(what,)| what));
        println!("order {order}: {}", calls.join(", "));
    }
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    match &Vec::from_iter(std::env::args().skip(1))[..] {
        [url, release] => work(url, release.parse()?).await,
        [url] => tell_the_story(url).await,
        [] => {
            let folder = tempfile::tempdir()?;
            let file = folder.path().join("shop.db");
            tell_the_story(&format!("sqlite://{}", file.display())).await
        }
        _ => Err("give at most the URL of an empty database".into()),
    }
}

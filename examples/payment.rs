//! A payment flow that is killed between two steps, is upgraded while its jobs are in flight, and
//! charges each order once.
//!
//! Run it with `cargo run -p braidway-examples --example payment`, and a database's URL if you want
//! to keep the tables. It starts itself twice as a worker: release 1, which it kills with SIGKILL,
//! and then release 2, which adds a step behind a version gate.

use std::process::Stdio;
use std::time::Duration;

use braidway::{BoxError, Engine, EventKind, Job, JobArgs, JobError, JobId, JobState};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

const WEEK: Duration = Duration::from_secs(7 * 24 * 60 * 60);

#[derive(Serialize, Deserialize)]
struct Pay {
    order: i64,
}

impl JobArgs for Pay {
    const KIND: &'static str = "pay";
}

/// `release` stands for the build: the first knows only version 1 of the flow.
async fn pay(job: Job<Pay>, release: i32) -> Result<(), JobError> {
    // A job keeps the version that it began with, so none is screened after it has been charged.
    if job.gate("screening", 1, release).require().await?.version >= 2 {
        job.step("screen", || call(&job, "screen")).await?;
    }
    job.step("charge", || call(&job, "charge")).await?;
    if release == 1 && job.args.order == 2 {
        println!("order 2 is charged, and its worker hangs");
        std::future::pending::<()>().await;
    }
    match job.wait_for_signal("approval", WEEK).await? {
        Some(true) => job.step("ship", || call(&job, "ship")).await,
        Some(false) | None => job.step("refund", || call(&job, "refund")).await,
    }
}

/// Stands for an outside service, which notes every call and would not notice a repeat. Give a real
/// one the idempotency key of `step_with`, for a crash that falls inside the step.
async fn call(job: &Job<Pay>, what: &str) -> Result<(), braidway::Error> {
    let mut tx = job.engine().begin().await?;
    let note = tx.query("INSERT INTO calls SELECT $1, count(*), $2 FROM calls WHERE purchase = $1");
    note.bind(job.args.order).bind(what).execute().await?;
    Ok(tx.commit().await?)
}

/// Works until `orders` have completed.
async fn work(url: &str, release: i32, mut orders: usize) -> Result<(), BoxError> {
    let engine = Engine::builder().worker(move |job| pay(job, release));
    let engine = engine.open(url).await?;
    let mut events = engine.subscribe();
    let running = engine.start().await?;
    while orders > 0 {
        let event = events.recv().await.ok_or("the engine is gone")?;
        orders -= usize::from(event.kind == EventKind::Completed);
    }
    Ok(running.stop().await?)
}

fn start(url: &str, release: &str) -> std::io::Result<Child> {
    let mut worker = Command::new(std::env::current_exe()?);
    let worker = worker.args([url, release]).stdout(Stdio::piped());
    worker.kill_on_drop(true).spawn()
}

async fn until_suspended(engine: &Engine, id: JobId) -> Result<(), BoxError> {
    while engine.job(id).await?.ok_or("the job is gone")?.state != JobState::Scheduled {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    Ok(())
}

async fn tell_the_story(url: &str) -> Result<(), BoxError> {
    let engine = Engine::open(url).await?;
    let calls = "CREATE TABLE calls (purchase bigint, place bigint, what text)";
    engine.define(calls).await?;
    let first = engine.insert(Pay { order: 1 }).await?.id;
    let second = engine.insert(Pay { order: 2 }).await?.id;

    let mut old = start(url, "1")?;
    let mut said = BufReader::new(old.stdout.take().ok_or("no output")?).lines();
    println!("{}", said.next_line().await?.ok_or("release 1 failed")?);
    until_suspended(&engine, first).await?;
    println!("order 1 waits for {}", engine.waits(first).await?[0].step);
    old.kill().await?;
    println!("release 1 ended with {}", old.wait().await?);

    // No worker is running, and order 3 has not begun. The signals are kept.
    let third = engine.insert(Pay { order: 3 }).await?.id;
    for (job, approved) in [(first, true), (second, false), (third, true)] {
        engine.signal(job, "approval", &approved).await?;
    }
    println!("release 2 ended with {}", start(url, "2")?.wait().await?);

    let mut snapshot = engine.snapshot().await?;
    for order in 1..=3_i64 {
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
        [url, release] => work(url, release.parse()?, 3).await,
        [url] => tell_the_story(url).await,
        [] => {
            let folder = tempfile::tempdir()?;
            let file = folder.path().join("shop.db");
            tell_the_story(&format!("sqlite://{}", file.display())).await
        }
        _ => Err("give at most the URL of an empty database".into()),
    }
}

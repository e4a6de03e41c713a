//! Batch workers, whose jobs each keep an attempt of their own.

use std::time::Duration;

use braidway::batch::{BatchOptions, Outcome};
use braidway::queue::QueueOptions;
use braidway::{Builder, Engine, InsertOptions, Job, JobArgs, JobError, Limit};
use braidway_testbed::{TestDatabase, on_both_databases};
use serde::{Deserialize, Serialize};
use tokio::process::Child;
use tokio::sync::mpsc;

use crate::peer;

on_both_databases!(
    each_job_gets_its_own_outcome_and_none_is_no_success,
    a_failed_or_panicking_call_fails_every_job,
    a_batch_goes_once_every_worker_is_waiting,
    a_short_batch_goes_when_its_linger_is_over,
    a_cancelled_job_leaves_its_batch_and_a_stop_flushes_the_rest,
    a_batch_goes_once_it_has_all_that_a_limit_allows,
    what_ends_one_job_of_a_call_ends_no_other,
    a_crash_spends_a_last_attempt_only_once_its_call_has_begun,
);

on_sqlite!(bad_options_are_refused);

#[derive(Serialize, Deserialize)]
struct Page(i64);

impl JobArgs for Page {
    const KIND: &'static str = "page";

    fn insert_options(&self) -> InsertOptions {
        InsertOptions::new().max_attempts(1)
    }
}

#[derive(Serialize, Deserialize)]
struct Other(i64);

impl JobArgs for Other {
    const KIND: &'static str = "other";
}

const STATES: &str = "SELECT state FROM river_job ORDER BY id";

fn builder() -> Builder {
    Engine::builder().job_timeout(None)
}

/// Waiting this linger out would be a hang.
fn patient(size: usize) -> BatchOptions {
    BatchOptions::new(size).linger(Duration::from_secs(3600))
}

async fn succeed<A>(jobs: Vec<Job<A>>) -> Result<Vec<Outcome>, JobError> {
    Ok(jobs.iter().map(|job| job.outcome(Ok(()))).collect())
}

async fn each_job_gets_its_own_outcome_and_none_is_no_success(database: &TestDatabase) {
    let work = async |jobs: Vec<Job<Page>>| {
        assert_eq!(
            Vec::from_iter(jobs.iter().map(|job| job.args.0)),
            [0, 1, 2, 3]
        );
        Ok(vec![
            jobs[3].outcome(Err(JobError::cancel("off"))),
            jobs[3].outcome(Ok(())),
            jobs[1].outcome(Err("bad".into())),
            jobs[0].outcome(Ok(())),
        ])
    };
    let engine = builder().batch_worker(patient(4), work);
    let engine = engine.open(database.url()).await.unwrap();
    let running = engine.start().await.unwrap();
    let jobs = engine.insert_many((0..4).map(Page)).await.unwrap();
    let states = ["completed", "discarded", "discarded", "cancelled"];
    database.until(STATES, &states).await;
    running.stop().await.unwrap();
    for (place, error) in [(1, "bad"), (2, "no outcome")] {
        let row = engine.job(jobs[place].id).await.unwrap().unwrap();
        assert!(row.errors[0].error.contains(error), "{row:?}");
    }
}

async fn a_failed_or_panicking_call_fails_every_job(database: &TestDatabase) {
    let work = async |jobs: Vec<Job<Page>>| match jobs[0].args.0 {
        0 => Err("down".into()),
        _ => panic!("broken"),
    };
    let engine = builder().batch_worker(patient(2), work);
    let engine = engine.open(database.url()).await.unwrap();
    let mut events = engine.subscribe();
    let running = engine.start().await.unwrap();
    for (n, error) in [(0, "down"), (1, "panicked: broken")] {
        engine.insert_many([Page(n), Page(n)]).await.unwrap();
        for _ in 0..2 {
            assert_eq!(events.recv().await.unwrap().job.errors[0].error, error);
        }
    }
    running.stop().await.unwrap();
}

async fn a_batch_goes_once_every_worker_is_waiting(database: &TestDatabase) {
    let engine = builder()
        .queue("default", 5)
        .batch_worker(patient(500), succeed::<Page>)
        .batch_worker(patient(4), succeed::<Other>);
    let engine = engine.open(database.url()).await.unwrap();
    let running = engine.start().await.unwrap();
    engine.insert_many((0..2).map(Other)).await.unwrap();
    engine.insert_many((0..8).map(Page)).await.unwrap();
    database.until(STATES, &["completed"; 10]).await;
    running.stop().await.unwrap();
}

async fn a_short_batch_goes_when_its_linger_is_over(database: &TestDatabase) {
    let engine = Engine::builder().batch_worker(50, succeed::<Page>);
    let engine = engine.open(database.url()).await.unwrap();
    let running = engine.start().await.unwrap();
    engine.insert(Page(1)).await.unwrap();
    database.until(STATES, &["completed"]).await;
    running.stop().await.unwrap();
}

async fn a_cancelled_job_leaves_its_batch_and_a_stop_flushes_the_rest(database: &TestDatabase) {
    let (called, mut calls) = mpsc::unbounded_channel();
    let work = move |jobs: Vec<Job<Page>>| {
        let pages = Vec::from_iter(jobs.iter().map(|job| job.args.0));
        called.send(pages).unwrap();
        succeed(jobs)
    };
    let engine = builder().batch_worker(patient(10), work);
    let engine = engine.open(database.url()).await.unwrap();
    let running = engine.start().await.unwrap();
    let jobs = engine.insert_many((0..3).map(Page)).await.unwrap();
    database.until(STATES, &["running"; 3]).await;
    engine.cancel_job(jobs[2].id).await.unwrap();
    let states = ["running", "running", "cancelled"];
    database.until(STATES, &states).await;
    running.stop().await.unwrap();
    assert_eq!(calls.recv().await.unwrap(), [0, 1]);
    let states = ["completed", "completed", "cancelled"];
    assert_eq!(database.sql(STATES).await, states);
}

async fn a_batch_goes_once_it_has_all_that_a_limit_allows(database: &TestDatabase) {
    let options = QueueOptions::new(100).limit(Limit::new().concurrency(3));
    let engine = builder().queue("default", options);
    let engine = engine.batch_worker(patient(50), succeed::<Page>);
    let engine = engine.open(database.url()).await.unwrap();
    let running = engine.start().await.unwrap();
    engine.insert_many((0..9).map(Page)).await.unwrap();
    database.until(STATES, &["completed"; 9]).await;
    running.stop().await.unwrap();
}

async fn what_ends_one_job_of_a_call_ends_no_other(database: &TestDatabase) {
    let work = async |jobs: Vec<Job<Other>>| {
        for job in &jobs {
            match job.args.0 {
                1 => job.sleep("rest", Duration::from_secs(3600)).await?,
                2 => {
                    job.engine().cancel_job(job.row().id).await?;
                    return Err(job.cancelled().await);
                }
                3 => {
                    let refuse = || async { Err::<(), _>(JobError::discard("never")) };
                    job.step("refuse", refuse).await?;
                }
                _ => {}
            }
        }
        succeed(jobs).await
    };
    let engine = builder().retry_policy(|_, _| Some(Duration::from_secs(3600)));
    let engine = engine.batch_worker(patient(2), work);
    let engine = engine.open(database.url()).await.unwrap();
    let running = engine.start().await.unwrap();
    let ended = "SELECT state, attempt FROM river_job ORDER BY id";
    // The third job makes a batch with the second, when that runs again.
    for (first, state) in [(1, "scheduled|0"), (2, "cancelled|1")] {
        engine.insert_many([Other(first), Other(0)]).await.unwrap();
        database.until(ended, &[state, "running|1"]).await;
        engine.insert(Other(0)).await.unwrap();
        let states = [state, "completed|1", "completed|1"];
        database.until(ended, &states).await;
        database.sql("DELETE FROM river_job").await;
    }
    engine.insert_many([Other(3), Other(0)]).await.unwrap();
    database.until(STATES, &["retryable"; 2]).await;
    running.stop().await.unwrap();
}

/// The `main` of a process that dies in its first call. By itself it does nothing.
#[test]
#[ignore = "another test runs it as a process"]
fn child_process() {
    let Some(url) = peer::settings::<String>() else {
        return;
    };
    braidway_testbed::run(async {
        let work = async |_: Vec<Job<Page>>| std::process::exit(9);
        let engine = builder().batch_worker(patient(2), work);
        let engine = engine.open(url).await.unwrap();
        engine.start().await.unwrap().stopped().await.unwrap();
    });
}

/// Starts that process, and waits until it has a job on its last attempt in an open batch.
async fn gathering(database: &TestDatabase, engine: &Engine) -> Child {
    engine.insert(Page(0)).await.unwrap();
    let child = peer::command("batches::child_process", database.url()).spawn();
    let waiting = "SELECT state FROM river_job WHERE metadata ->> 'braidway:unbegun' IS NOT NULL";
    database.until(waiting, &["running"]).await;
    child.unwrap()
}

async fn a_crash_spends_a_last_attempt_only_once_its_call_has_begun(database: &TestDatabase) {
    let engine = builder().batch_worker(1, succeed::<Page>);
    let engine = engine.open(database.url()).await.unwrap();
    let recover = async |expected: &[&str]| {
        let running = engine.start().await.unwrap();
        database
            .until("SELECT state, attempt FROM river_job", expected)
            .await;
        running.stop().await.unwrap();
        database.sql("DELETE FROM river_job").await;
    };
    gathering(database, &engine).await.kill().await.unwrap();
    recover(&["completed|1"]).await;

    let mut child = gathering(database, &engine).await;
    engine.insert(Page(1)).await.unwrap();
    assert_eq!(child.wait().await.unwrap().code(), Some(9));
    recover(&["discarded|1"; 2]).await;
}

async fn bad_options_are_refused(database: &TestDatabase) {
    for (options, problem) in [(0.into(), "from 1 to 10000"), (patient(5), "job timeout")] {
        let engine = Engine::builder().batch_worker(options, succeed::<Page>);
        let error = engine.open(database.url()).await.unwrap_err().to_string();
        assert!(error.contains(problem), "{error}");
    }
}

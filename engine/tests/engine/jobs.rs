use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use braidway::event::Subscription;
use braidway::{
    Builder, Engine, EventKind, InsertOptions, Job, JobArgs, JobError, JobState, Migrations,
};
use braidway_testbed::{TestDatabase, on_both_databases};
use serde::{Deserialize, Serialize};
use tokio::sync::{Semaphore, mpsc};

use crate::script::{errors, metadata};

on_both_databases!(
    every_job_runs_once_within_the_worker_limit,
    a_failed_job_is_retried_until_its_attempts_run_out,
    each_way_to_fail_is_recorded_and_costs_no_worker,
    a_job_exists_only_if_its_transaction_commits,
    a_scheduled_job_runs_when_it_is_due,
    a_full_queue_does_not_hold_up_another,
    a_graceful_stop_waits_for_attempts,
    a_cancelling_stop_gives_the_attempt_back,
    an_engine_starts_again_after_a_stop,
    checking_a_missing_schema_says_so,
);

#[derive(Serialize, Deserialize)]
struct Task {
    name: String,
}

impl JobArgs for Task {
    const KIND: &'static str = "task";
}

fn task(name: impl ToString) -> Task {
    Task {
        name: name.to_string(),
    }
}

/// An engine that does not poll, so that a lost wake is a hang.
fn builder() -> Builder {
    Engine::builder().poll_interval(Duration::from_secs(3600))
}

async fn succeed(_: Job<Task>) -> Result<(), JobError> {
    Ok(())
}

/// A worker that reports each start, and ends when it is given a permit or is cancelled.
fn gated(builder: Builder) -> (Builder, mpsc::Receiver<String>, Arc<Semaphore>) {
    let (started, starts) = mpsc::channel(16);
    let gate = Arc::new(Semaphore::new(0));
    let permits = gate.clone();
    let builder = builder.worker(move |job: Job<Task>| {
        let (started, permits) = (started.clone(), permits.clone());
        async move {
            started.send(job.args.name.clone()).await?;
            tokio::select! {
                permit = permits.acquire() => permit?.forget(),
                cancelled = job.cancelled() => return Err(cancelled),
            }
            Ok(())
        }
    });
    (builder, starts, gate)
}

async fn next(events: &mut Subscription) -> (EventKind, JobState, u16) {
    let event = events.recv().await.unwrap();
    (event.kind, event.job.state, event.job.attempt)
}

async fn every_job_runs_once_within_the_worker_limit(database: &TestDatabase) {
    let counts = Arc::new([const { AtomicUsize::new(0) }; 3]);
    let shared = counts.clone();
    let work = move |_: Job<Task>| {
        let counts = shared.clone();
        async move {
            let [running, most, runs] = &*counts;
            most.fetch_max(running.fetch_add(1, SeqCst) + 1, SeqCst);
            tokio::task::yield_now().await;
            running.fetch_sub(1, SeqCst);
            runs.fetch_add(1, SeqCst);
            Ok(())
        }
    };
    let engine = builder()
        .queue("default", 30)
        .worker(work)
        .open(database.url())
        .await
        .unwrap();
    let unread = engine.subscribe();
    let running = engine.start().await.unwrap();

    engine.insert_many((0..1500).map(task)).await.unwrap();

    let states = "SELECT state, attempt, count(*) FROM river_job GROUP BY 1, 2";
    database.until(states, &["completed|1|1500"]).await;
    running.stop().await.unwrap();
    assert_eq!(counts[2].load(SeqCst), 1500);
    assert!(counts[1].load(SeqCst) <= 30);
    assert_eq!(unread.missed(), 500);
}

async fn a_failed_job_is_retried_until_its_attempts_run_out(database: &TestDatabase) {
    let work = async |job: Job<Task>| match (&*job.args.name, job.row().attempt) {
        ("recovers", 3) => Ok(()),
        (_, attempt) => Err(JobError::retry_after(
            Duration::ZERO,
            format!("try {attempt}"),
        )),
    };
    let engine = builder().worker(work).open(database.url()).await.unwrap();
    let mut events = engine.subscribe();
    let running = engine.start().await.unwrap();

    for (name, last) in [
        ("recovers", (EventKind::Completed, JobState::Completed, 3)),
        ("hopeless", (EventKind::Failed, JobState::Discarded, 3)),
    ] {
        let insert = engine
            .insert(task(name))
            .options(InsertOptions::new().max_attempts(3));
        let id = insert.await.unwrap().id;
        let failed = |attempt| (EventKind::Failed, JobState::Available, attempt);
        // Results are written side by side, so their events may overtake each other.
        let mut seen = [
            next(&mut events).await,
            next(&mut events).await,
            next(&mut events).await,
        ];
        seen.sort_by_key(|event| event.2);
        assert_eq!(seen, [failed(1), failed(2), last]);
        let job = engine.job(id).await.unwrap().unwrap();
        assert_eq!((job.errors[1].attempt, &*job.errors[1].error), (2, "try 2"));
        assert_eq!(job.attempted_by, [engine.id(); 3]);
    }
    running.stop().await.unwrap();
}

async fn each_way_to_fail_is_recorded_and_costs_no_worker(database: &TestDatabase) {
    let work = async |job: Job<Task>| match &*job.args.name {
        "error" => Err(std::io::Error::other("disk full").into()),
        "panic" => panic!("a bug"),
        "discard" => Err(JobError::discard("no such order")),
        _ => Err(job.cancelled().await),
    };
    let builder = builder()
        .queue("default", 1)
        .job_timeout(Duration::from_millis(50));
    let engine = builder.worker(work).open(database.url()).await.unwrap();
    let mut events = engine.subscribe();
    engine
        .insert_many(["error", "panic", "discard", "slow"].map(task))
        .await
        .unwrap();
    database
        .sql("INSERT INTO river_job (kind, args) VALUES ('task', '[]'), ('unknown', '{}')")
        .await;
    let running = engine.start().await.unwrap();

    let mut jobs = std::collections::BTreeMap::new();
    while jobs.len() < 5 {
        let job = events.recv().await.unwrap().job;
        jobs.entry(job.id).or_insert(job);
    }
    running.stop().await.unwrap();

    let expected = [
        (JobState::Available, "disk full"),
        (JobState::Available, "panicked: a bug"),
        (JobState::Discarded, "no such order"),
        (JobState::Available, "timed out after 50ms"),
        (JobState::Available, "the arguments do not fit"),
    ];
    for (job, (state, error)) in jobs.values().zip(expected) {
        assert!(
            job.state == state && job.errors[0].error.starts_with(error),
            "{job:?}"
        );
    }
    let unknown = database
        .sql("SELECT state, attempt FROM river_job WHERE kind = 'unknown'")
        .await;
    assert_eq!(unknown, ["available|0"]);
}

async fn a_job_exists_only_if_its_transaction_commits(database: &TestDatabase) {
    let engine = Engine::open(database.url()).await.unwrap();
    let mut tx = engine.begin().await.unwrap();
    engine
        .insert(task("rolled back"))
        .tx(&mut tx)
        .await
        .unwrap();
    drop(tx);
    let mut tx = engine.begin().await.unwrap();
    engine.insert(task("ours")).tx(&mut tx).await.unwrap();
    tx.commit().await.unwrap();

    macro_rules! in_sqlx_transaction {
        ($pool:ty) => {{
            let pool = <$pool>::connect(database.url()).await.unwrap();
            let engine = Engine::open(pool.clone()).await.unwrap();
            let mut tx = pool.begin().await.unwrap();
            engine.insert(task("sqlx")).tx(&mut tx).await.unwrap();
            tx.commit().await.unwrap();
        }};
    }
    if database.is_postgres() {
        in_sqlx_transaction!(sqlx::PgPool)
    } else {
        in_sqlx_transaction!(sqlx::SqlitePool)
    }

    let names = database
        .sql("SELECT args ->> 'name' FROM river_job ORDER BY id")
        .await;
    assert_eq!(names, ["ours", "sqlx"]);
}

async fn a_scheduled_job_runs_when_it_is_due(database: &TestDatabase) {
    let builder = builder().poll_interval(Duration::from_millis(20));
    let engine = builder.worker(succeed).open(database.url()).await.unwrap();
    let due = jiff::Timestamp::now() + Duration::from_millis(300);
    let job = engine
        .insert(task("later"))
        .options(InsertOptions::new().scheduled_at(due));
    assert_eq!(job.await.unwrap().state, JobState::Scheduled);
    let mut events = engine.subscribe();
    let running = engine.start().await.unwrap();

    let job = events.recv().await.unwrap().job;

    assert!(job.attempted_at.unwrap() >= job.scheduled_at);
    running.stop().await.unwrap();
}

async fn a_full_queue_does_not_hold_up_another(database: &TestDatabase) {
    let (builder, mut starts, gate) = gated(builder().queue("slow", 1).queue("fast", 1));
    let engine = builder.open(database.url()).await.unwrap();
    let running = engine.start().await.unwrap();
    let queue = |name| InsertOptions::new().queue(name);

    engine
        .insert_many(["slow 1", "slow 2"].map(task))
        .options(queue("slow"))
        .await
        .unwrap();
    assert_eq!(starts.recv().await.unwrap(), "slow 1");
    engine
        .insert(task("fast"))
        .options(queue("fast"))
        .await
        .unwrap();
    assert_eq!(starts.recv().await.unwrap(), "fast");

    gate.add_permits(3);
    assert_eq!(starts.recv().await.unwrap(), "slow 2");
    running.stop().await.unwrap();
}

async fn a_graceful_stop_waits_for_attempts(database: &TestDatabase) {
    let (builder, mut starts, gate) = gated(builder());
    let engine = builder.open(database.url()).await.unwrap();
    let running = engine.start().await.unwrap();
    engine.insert(task("long")).await.unwrap();
    starts.recv().await;

    let impatient = tokio::time::timeout(Duration::from_millis(50), running.stop()).await;
    assert!(impatient.is_err());
    gate.add_permits(1);
    running.stop().await.unwrap();

    assert_eq!(
        database.sql("SELECT state FROM river_job").await,
        ["completed"]
    );
}

async fn a_cancelling_stop_gives_the_attempt_back(database: &TestDatabase) {
    let (builder, mut starts, _gate) = gated(builder());
    let engine = builder.open(database.url()).await.unwrap();
    let mut events = engine.subscribe();
    let running = engine.start().await.unwrap();
    engine.insert(task("long")).await.unwrap();
    starts.recv().await;

    running.stop_and_cancel().await.unwrap();

    assert_eq!(
        next(&mut events).await,
        (EventKind::Interrupted, JobState::Available, 0)
    );
}

async fn an_engine_starts_again_after_a_stop(database: &TestDatabase) {
    let engine = builder()
        .id("steady")
        .worker(succeed)
        .open(database.url())
        .await
        .unwrap();
    let mut events = engine.subscribe();
    for _ in 0..2 {
        let running = engine.start().await.unwrap();
        assert!(
            engine
                .start()
                .await
                .unwrap_err()
                .to_string()
                .contains("already running")
        );
        engine.insert(task("any")).await.unwrap();
        assert_eq!(events.recv().await.unwrap().job.attempted_by, ["steady"]);
        running.stop().await.unwrap();
    }
}

async fn checking_a_missing_schema_says_so(database: &TestDatabase) {
    let check = || builder().migrations(Migrations::Check).open(database.url());
    let message = check().await.unwrap_err().to_string();
    assert!(message.contains("migrate"), "{message}");
    Engine::open(database.url()).await.unwrap();
    check().await.unwrap();
}

#[tokio::test]
async fn bad_settings_fail_before_the_database_is_touched() {
    for (builder, cause) in [
        (builder().worker(succeed).worker(succeed), "two workers"),
        (builder().queue("default", 0), "number of workers"),
        (builder().lease(Duration::ZERO), "lease"),
        (builder().id(""), "engine id"),
    ] {
        let message = builder.open("nonsense").await.unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
}

#[tokio::test(flavor = "current_thread")]
async fn a_worker_that_ignores_its_timeout_is_dropped() {
    let database = TestDatabase::sqlite().await;
    let (started, mut starts) = mpsc::channel(1);
    let work = move |job: Job<Task>| {
        job.set_output("so far").unwrap();
        let _ = started.try_send(());
        pending()
    };
    let engine = builder().worker(work).open(database.url()).await.unwrap();
    let mut events = engine.subscribe();
    engine
        .insert(task("deaf"))
        .options(InsertOptions::new().max_attempts(1))
        .await
        .unwrap();
    let running = engine.start().await.unwrap();
    starts.recv().await;

    // Handlers are timed by this runtime's clock, which now jumps to each deadline.
    tokio::time::pause();
    let job = events.recv().await.unwrap().job;

    assert_eq!(
        errors(&job),
        ["timed out after 60s, and was dropped 10s later"]
    );
    assert_eq!(metadata(&job), serde_json::json!({"output": "so far"}));
    running.stop().await.unwrap();
}

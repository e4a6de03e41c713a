//! Whose jobs run again, and when: a dead process's at once, a living one's never, and those of
//! River's clients by age.

use std::future::pending;
use std::time::Duration;

use braidway::{Builder, Engine, Job, JobArgs, JobId};
use braidway_testbed::{TestDatabase, on_both_databases, on_postgres};
use serde::{Deserialize, Serialize};
use tokio::process::{Child, Command};

use crate::leading::{OFTEN, Tick, ago, candidate, eager, start};
use crate::peer;
use crate::script::HOUR;

on_both_databases!(
    a_killed_process_loses_its_job_and_a_living_one_keeps_it,
    a_dead_process_whose_row_is_gone_loses_its_job_and_a_river_client_keeps_its_own,
    a_named_engine_recovers_what_it_left_without_a_row,
    a_job_that_ends_every_process_uses_up_its_attempts,
    jobs_of_river_clients_are_rescued_by_age,
    a_job_timeout_adds_to_the_rescue_age,
    a_job_whose_worker_has_no_timeout_is_left_alone,
);

on_postgres!(a_process_killed_on_another_machine_loses_its_job_when_its_lease_ends);

const JOBS: &str = "SELECT state, attempt FROM river_job ORDER BY id";

#[derive(Serialize, Deserialize)]
struct Endless {
    crashes: bool,
}

impl JobArgs for Endless {
    const KIND: &'static str = "endless";
}

/// The `main` of the processes that the tests below start. By itself it does nothing.
#[test]
#[ignore = "other tests run it as a process"]
fn child_process() {
    let Some((url, lease)) = peer::settings::<(String, Option<Duration>)>() else {
        return;
    };
    braidway_testbed::run(async {
        let work = |job: Job<Endless>| async move {
            if job.args.crashes {
                std::process::exit(9);
            }
            pending().await
        };
        let mut builder = Engine::builder().maintenance(eager().never_lead());
        if let Some(lease) = lease {
            builder = builder.lease(lease);
        }
        let builder = builder.queue("default", 1).job_timeout(None).worker(work);
        let engine = builder.open(url).await.unwrap();
        engine.start().await.unwrap().stopped().await.unwrap();
    });
}

fn child(database: &TestDatabase, lease: Option<Duration>) -> Command {
    peer::command("rescuing::child_process", (database.url(), lease))
}

fn spawn(database: &TestDatabase) -> Child {
    child(database, None).spawn().unwrap()
}

/// Makes a job look as if a River client had claimed it some minutes ago.
async fn claim(database: &TestDatabase, kind: &str, minutes: i64, attempt: u16, metadata: &str) {
    let owner = if database.is_postgres() {
        "'{river}'"
    } else {
        r#"jsonb('["river"]')"#
    };
    let time = ago(database, minutes);
    database.sql(&format!(
        r#"INSERT INTO river_job (kind, queue, args, state, attempt, attempted_at, attempted_by, metadata)
           VALUES ('{kind}', 'theirs', '{{"second": 0}}', 'running', {attempt}, {time}, {owner}, '{metadata}')"#
    )).await;
}

fn rescuer() -> Builder {
    candidate(
        "rescuer",
        eager().rescue_interval(OFTEN).schedule_interval(OFTEN),
    )
}

async fn a_killed_process_loses_its_job_and_a_living_one_keeps_it(database: &TestDatabase) {
    let engine = Engine::open(database.url()).await.unwrap();
    engine.insert(Endless { crashes: false }).await.unwrap();
    let mut doomed = spawn(database);
    database.until(JOBS, &["running|1"]).await;
    engine.insert(Endless { crashes: false }).await.unwrap();
    let mut living = spawn(database);
    database.until(JOBS, &["running|1", "running|1"]).await;
    let days = ago(database, 3 * 24 * 60);
    database
        .sql(&format!(
            "UPDATE river_job SET attempted_at = {days} WHERE id = 2"
        ))
        .await;
    // Its rescue shows that the rescuer has been past the other two.
    claim(database, "unknown", 61, 25, "{}").await;
    let builder = rescuer().worker(|_: Job<Endless>| async { Ok(()) });
    let running = start(database, builder).await;
    database
        .until(JOBS, &["running|1", "running|1", "discarded|25"])
        .await;

    doomed.kill().await.unwrap();
    database
        .until(JOBS, &["completed|2", "running|1", "discarded|25"])
        .await;

    living.kill().await.unwrap();
    database
        .until(JOBS, &["completed|2", "completed|2", "discarded|25"])
        .await;
    running.stop().await.unwrap();
}

async fn a_dead_process_whose_row_is_gone_loses_its_job_and_a_river_client_keeps_its_own(
    database: &TestDatabase,
) {
    let engine = Engine::open(database.url()).await.unwrap();
    engine.insert(Endless { crashes: false }).await.unwrap();
    claim(database, "unknown", 1, 1, "{}").await;
    let mut doomed = spawn(database);
    database.until(JOBS, &["running|1"; 2]).await;
    doomed.kill().await.unwrap();
    database.sql("DELETE FROM braidway_process").await;

    let builder = rescuer().worker(|_: Job<Endless>| async { Ok(()) });
    let running = start(database, builder.lease(Duration::from_secs(3))).await;

    database.until(JOBS, &["completed|2", "running|1"]).await;
    running.stop().await.unwrap();
    let rows = "SELECT count(*) FROM braidway_process";
    assert_eq!(database.sql(rows).await, ["0"]);
}

async fn a_named_engine_recovers_what_it_left_without_a_row(database: &TestDatabase) {
    let builder = candidate("river", eager());
    let engine = builder.open(database.url()).await.unwrap();
    claim(database, "unknown", 1, 1, "{}").await;

    let running = engine.start().await.unwrap();

    assert_eq!(database.sql(JOBS).await, ["available|1"]);
    running.stop().await.unwrap();
}

/// With another temporary folder, a process's lock file is as good as on another machine.
async fn a_process_killed_on_another_machine_loses_its_job_when_its_lease_ends(
    database: &TestDatabase,
) {
    let lease = Duration::from_secs(5);
    let elsewhere = |machine| {
        let folder = database.folder().join(machine);
        std::fs::create_dir(&folder).unwrap();
        let mut child = child(database, Some(lease));
        child.env("TMPDIR", folder).spawn().unwrap()
    };
    let engine = Engine::open(database.url()).await.unwrap();
    engine.insert(Endless { crashes: false }).await.unwrap();
    let _living = elsewhere("one");
    database.until(JOBS, &["running|1"]).await;
    engine.insert(Endless { crashes: false }).await.unwrap();
    let mut doomed = elsewhere("two");
    database.until(JOBS, &["running|1", "running|1"]).await;
    let builder = rescuer().worker(|_: Job<Endless>| async { Ok(()) });
    let running = start(database, builder.lease(lease)).await;

    doomed.kill().await.unwrap();

    database.until(JOBS, &["running|1", "completed|2"]).await;
    running.stop().await.unwrap();
}

async fn a_job_that_ends_every_process_uses_up_its_attempts(database: &TestDatabase) {
    let engine = Engine::open(database.url()).await.unwrap();
    engine
        .insert(Endless { crashes: true })
        .max_attempts(2)
        .await
        .unwrap();
    for _ in 0..2 {
        assert_eq!(spawn(database).wait().await.unwrap().code(), Some(9));
    }

    let running = start(database, rescuer()).await;

    database.until(JOBS, &["discarded|2"]).await;
    running.stop().await.unwrap();
}

async fn jobs_of_river_clients_are_rescued_by_age(database: &TestDatabase) {
    let maintenance = eager().schedule_interval(HOUR).rescue_interval(OFTEN);
    let engine = candidate("rescuer", maintenance)
        .open(database.url())
        .await
        .unwrap();
    let marked = |time| format!(r#"{{"cancel_attempted_at": "{time}"}}"#);
    claim(database, "unknown", 50, 1, "{}").await;
    claim(database, "unknown", 61, 1, r#"{"river:rescue_count": 2}"#).await;
    claim(database, Tick::KIND, 61, 1, "{}").await;
    claim(
        database,
        Tick::KIND,
        61,
        25,
        &marked("0001-01-01T00:00:00Z"),
    )
    .await;
    claim(
        database,
        Tick::KIND,
        61,
        25,
        &marked("2026-01-01T00:00:00Z"),
    )
    .await;

    let _running = engine.start().await.unwrap();

    // The scheduler's first round may come before or after the rescue.
    let jobs = "SELECT replace(CAST(state AS text), 'available', 'retryable'), attempt,
                       metadata ->> 'river:rescue_count' FROM river_job ORDER BY id";
    let expected = [
        "running|1|NULL",
        "retryable|1|3",
        "retryable|1|1",
        "discarded|25|1",
        "cancelled|25|1",
    ];
    database.until(jobs, &expected).await;
    let job = engine.job(JobId(2)).await.unwrap().unwrap();
    let [error] = &*job.errors else {
        panic!("{job:?}");
    };
    assert_eq!(
        (&*error.error, error.attempt),
        ("Stuck job rescued by JobRescuer", 1)
    );
    assert!(job.attempted_at.unwrap() + HOUR < error.at && error.at < job.scheduled_at);
}

async fn a_job_timeout_adds_to_the_rescue_age(database: &TestDatabase) {
    let _running = start(database, rescuer().job_timeout(2 * HOUR)).await;
    claim(database, "unknown", 170, 25, "{}").await;
    claim(database, "unknown", 181, 25, "{}").await;

    database.until(JOBS, &["running|25", "discarded|25"]).await;
}

async fn a_job_whose_worker_has_no_timeout_is_left_alone(database: &TestDatabase) {
    let _running = start(database, rescuer().job_timeout(None)).await;
    claim(database, Tick::KIND, 1000, 25, "{}").await;
    claim(database, "unknown", 61, 25, "{}").await;

    database.until(JOBS, &["running|25", "discarded|25"]).await;
}

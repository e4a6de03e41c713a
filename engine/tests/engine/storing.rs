//! Results are stored, and jobs claimed, whatever gets in the way of one of them.

use std::time::Duration;

use braidway::extension::work_end;
use braidway::{Engine, EventKind, Job, JobArgs, JobError};
use braidway_testbed::{TestDatabase, on_both_databases};
use serde::{Deserialize, Serialize};
use tokio::sync::{Semaphore, mpsc};

on_both_databases!(
    a_result_that_the_database_refuses_fails_only_its_own_job,
    an_engine_that_was_taken_for_dead_claims_again,
);

#[derive(Serialize, Deserialize)]
struct Number {
    n: u32,
}

impl JobArgs for Number {
    const KIND: &'static str = "number";
}

fn numbers(count: u32) -> impl Iterator<Item = Number> {
    (1..=count).map(|n| Number { n })
}

async fn succeed(_: Job<Number>) -> Result<(), JobError> {
    Ok(())
}

const COMPLETED: &str = "SELECT count(*) FROM river_job WHERE state = 'completed' AND attempt = 1";

async fn a_result_that_the_database_refuses_fails_only_its_own_job(database: &TestDatabase) {
    let engine = Engine::builder()
        .worker(succeed)
        .open(database.url())
        .await
        .unwrap();
    database.sql(if database.is_postgres() {
        "ALTER TABLE river_job ADD CHECK (id <> 40 OR state <> 'completed')"
    } else {
        "CREATE TRIGGER refuse BEFORE UPDATE ON river_job WHEN new.id = 40 AND new.state = 'completed'
         BEGIN SELECT raise(ABORT, 'refused'); END"
    }).await;
    engine.insert_many(numbers(100)).await.unwrap();
    let running = engine.start().await.unwrap();

    database.until(COMPLETED, &["99"]).await;
    running.stop().await.unwrap();

    let refused = engine.job(braidway::JobId(40)).await.unwrap().unwrap();
    assert!(
        refused.errors[0]
            .error
            .starts_with("the result cannot be stored")
    );
}

#[test]
#[ignore = "needs PostgreSQL; run scripts/test"]
fn locked_rows_hold_up_no_other_result() {
    static GATE: Semaphore = Semaphore::const_new(0);
    braidway_testbed::run(async {
        let database = TestDatabase::postgres().await;
        let work = async |_: Job<Number>| {
            GATE.acquire().await?.forget();
            Ok(())
        };
        let engine = Engine::builder()
            .worker(work)
            .open(database.url())
            .await
            .unwrap();
        engine.insert_many(numbers(20)).await.unwrap();
        let running = engine.start().await.unwrap();
        database
            .until(
                "SELECT count(*) FROM river_job WHERE state = 'running'",
                &["20"],
            )
            .await;
        let mut tx = engine.begin().await.unwrap();
        tx.query("SELECT FROM river_job WHERE id % 5 = 0 FOR UPDATE")
            .execute()
            .await
            .unwrap();

        GATE.add_permits(20);

        database.until(COMPLETED, &["16"]).await;
        tx.commit().await.unwrap();
        running.stop().await.unwrap();
        assert_eq!(database.sql(COMPLETED).await, ["20"]);
    });
}

async fn an_engine_that_was_taken_for_dead_claims_again(database: &TestDatabase) {
    let engine = Engine::builder()
        .worker(succeed)
        .open(database.url())
        .await
        .unwrap();
    let running = engine.start().await.unwrap();
    let locks = || {
        let files = std::fs::read_dir(database.folder())
            .unwrap()
            .map(|file| file.unwrap().path());
        Vec::from_iter(files.filter(|file| file.extension() == Some("lock".as_ref())))
    };
    let before = locks();
    before
        .iter()
        .for_each(|lock| std::fs::remove_file(lock).unwrap());
    database.sql("DELETE FROM braidway_process").await;

    engine.insert_many(numbers(1)).await.unwrap();

    database.until(COMPLETED, &["1"]).await;
    assert_eq!(locks(), before);
    running.stop().await.unwrap();
}

#[tokio::test]
async fn a_success_stands_when_a_slow_hook_is_cut_off() {
    let database = TestDatabase::sqlite().await;
    let (reached, mut hook_reached) = mpsc::channel(1);
    let slow = work_end(move |_, result| {
        let _ = reached.try_send(());
        async move {
            tokio::time::sleep(Duration::from_secs(20)).await;
            result
        }
    });
    let builder = Engine::builder().worker(succeed).extension(slow);
    let engine = builder.open(database.url()).await.unwrap();
    let mut events = engine.subscribe();
    engine.insert_many(numbers(1)).await.unwrap();
    let running = engine.start().await.unwrap();
    hook_reached.recv().await;

    tokio::time::pause();
    running.stop_and_cancel().await.unwrap();

    assert_eq!(events.recv().await.unwrap().kind, EventKind::Completed);
}

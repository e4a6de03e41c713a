//! One side inserts, and the other works.

use std::time::Duration;

use braidway::migrate::{Migrator, Plan};
use braidway::{Database, Engine};
use braidway_testbed::{TestDatabase, run};
use riverqueue::database::{PostgresDatabase, SchemaName};
use riverqueue::{Client, QueueConfig, Workers};
use serde_json::json;

use crate::side::{NEVER, OFTEN, Side, agreed, until_state};
use crate::task::{AWKWARD, Action, Task, our_worker, rivers_worker};

in_both_directions!(
    one_inserts_and_the_other_is_told_and_works,
    one_resumes_what_the_other_failed,
    snoozes_add_up,
);

async fn one_inserts_and_the_other_is_told_and_works(
    database: &TestDatabase,
    first: Side,
    second: Side,
) {
    let running = second.start(OFTEN).await;
    // The first job might be found by the claim that follows a start, but not the others.
    for _ in 0..3 {
        let id = first.insert(Action::Succeed, "other").await;
        until_state(database, id, "completed").await;

        let job = agreed(&first, &second, id).await;
        assert_eq!(job["metadata"]["output"], AWKWARD);
        assert_eq!(job["metadata"]["from"], first.id());
        assert_eq!(job["metadata"].get("n"), Some(&json!(null)));
        assert_eq!(job["attempted_by"], json!([second.id()]));
        assert_eq!(job["attempts"], json!([1, 7]));
        assert_eq!(job["tags"], json!(["red", "round"]));
        assert_eq!(job["priority"], 3);
    }
    running.stop().await;
}

async fn one_resumes_what_the_other_failed(database: &TestDatabase, first: Side, second: Side) {
    let id = second.insert(Action::FailOnce, "default").await;
    let running = first.start(OFTEN).await;
    until_state(database, id, "retryable").await;
    running.stop().await;

    let job = agreed(&first, &second, id).await;
    assert_eq!(job["metadata"]["river:resumable_step"], "one");
    assert!(
        job["errors"][0][2].as_str().unwrap().contains(AWKWARD),
        "{job}"
    );

    second.retry(id).await;
    let running = second.start(OFTEN).await;
    until_state(database, id, "completed").await;
    running.stop().await;

    let job = agreed(&first, &second, id).await;
    assert_eq!(job["attempted_by"], json!([first.id(), second.id()]));
    assert_eq!(job["errors"].as_array().unwrap().len(), 1);
}

async fn snoozes_add_up(database: &TestDatabase, first: Side, second: Side) {
    let id = first.insert(Action::Snooze, "default").await;
    for side in [&first, &second] {
        side.retry(id).await;
        let running = side.start(OFTEN).await;
        until_state(database, id, "scheduled").await;
        running.stop().await;
    }
    let job = agreed(&first, &second, id).await;
    assert_eq!(job["metadata"]["snoozes"], 2);
    assert_eq!(job["attempts"], json!([0, 7]));
}

/// Each side works a queue of its own, and is told of the other's inserts on the schema's channel.
#[test]
#[ignore = "needs PostgreSQL; run scripts/test"]
fn a_custom_schema_is_shared() {
    run(async {
        let database = TestDatabase::postgres().await;
        let schema = format!("{}_Jobs", database.sql("SELECT current_schema()").await[0]);
        let pool = sqlx::PgPool::connect(database.url()).await.unwrap();
        let shared = Database::from(pool.clone()).schema(&schema);
        let migrator = Migrator::open(shared.clone()).await.unwrap();
        migrator.run(Plan::up()).await.unwrap();

        let engine = Engine::builder().worker(our_worker).queue("ours", 1);
        let engine = engine.poll_interval(NEVER).open(shared).await.unwrap();
        let mut workers = Workers::new();
        workers.add_fn(rivers_worker).unwrap();
        let shared = PostgresDatabase::new(pool).with_schema(SchemaName::new(&schema).unwrap());
        let client = Client::builder(shared)
            .workers(workers)
            .fetch_cooldown(Duration::from_millis(1))
            .queue(
                "theirs",
                QueueConfig::new(1).with_fetch_poll_interval(NEVER),
            )
            .build()
            .unwrap();
        let (ours, mut theirs) = (engine.start().await.unwrap(), client.start().unwrap());
        theirs.wait_ready().await.unwrap();

        let (action, text) = (Action::Succeed, String::new());
        let task = Task { action, text };
        let completed =
            format!("SELECT count(*) FROM \"{schema}\".river_job WHERE state = 'completed'");
        for total in ["2", "4"] {
            engine.insert(task.clone()).queue("theirs").await.unwrap();
            let options = riverqueue::InsertOpts::default().with_queue("ours");
            client.insert(task.clone()).opts(options).await.unwrap();
            database.until(&completed, &[total]).await;
        }
        ours.stop().await.unwrap();
        theirs.stop().await.unwrap();
    });
}

//! Pausing queues, and how changes from outside reach the engines.

use std::time::Duration;

use braidway::job::AnyJob;
use braidway::maintenance::Maintenance;
use braidway::{Engine, Error, Job, JobError, queue, sqlx};
use braidway_testbed::{TestDatabase, on_both_databases};
use serde_json::json;
use tokio::sync::mpsc;

use crate::managing::{LONG_AGO, Task, open, parsed, task_in};

on_both_databases!(
    queues_are_paused_resumed_and_described,
    a_queue_is_paused_before_any_engine_has_worked_it,
    changes_are_announced_only_when_they_commit,
    our_own_changes_need_no_poll,
    a_running_engine_keeps_the_pause_of_a_queue_that_nobody_works,
    jobs_that_no_living_engine_serves_are_reported,
);

async fn record_queues(database: &TestDatabase) {
    let sql = format!(
        "INSERT INTO river_queue (name, updated_at) VALUES ('b', {LONG_AGO}), ('a', {LONG_AGO})"
    );
    database.sql(&sql).await;
}

async fn queues_are_paused_resumed_and_described(database: &TestDatabase) {
    let engine = open(database).await;
    engine.pause_queue(queue::ALL).await.unwrap();
    assert!(matches!(
        engine.pause_queue("No such name").await,
        Err(Error::QueueNotFound(_))
    ));
    assert!(matches!(
        engine.resume_queue("a").await,
        Err(Error::QueueNotFound(_))
    ));
    assert!(matches!(
        engine.update_queue("a", json!({})).await,
        Err(Error::QueueNotFound(_))
    ));
    assert_eq!(engine.queue("a").await.unwrap(), None);

    record_queues(database).await;
    let a = async || engine.queue("a").await.unwrap().unwrap();
    let paused = async || {
        let queues = engine.queues(100).await.unwrap();
        Vec::from_iter(queues.iter().map(|queue| queue.paused_at.is_some()))
    };
    let fresh = a().await;
    engine.resume_queue("a").await.unwrap();
    assert_eq!(
        engine.queues(1).await.unwrap(),
        std::slice::from_ref(&fresh)
    );

    engine.pause_queue("a").await.unwrap();
    assert_eq!(paused().await, [true, false]);
    assert!(a().await.updated_at > fresh.updated_at);
    database
        .sql(&format!(
            "UPDATE river_queue SET paused_at = {LONG_AGO} WHERE name = 'a'"
        ))
        .await;
    let first_pause = a().await;
    engine.pause_queue(queue::ALL).await.unwrap();
    assert_eq!((paused().await, a().await), (vec![true, true], first_pause));
    engine.resume_queue(queue::ALL).await.unwrap();
    assert_eq!(paused().await, [false, false]);

    engine.update_queue("a", json!({ "old": 1 })).await.unwrap();
    let updated = engine
        .update_queue("a", json!({ "new": null }))
        .await
        .unwrap();
    assert_eq!(parsed(&updated.metadata), json!({ "new": null }));
    let error = engine
        .update_queue("a", json!({ "x": "x".repeat(8000) }))
        .await
        .unwrap_err();
    assert!(
        error.to_string().contains("over the limit of 7999"),
        "{error}"
    );
    assert_eq!(a().await, updated);
}

async fn a_queue_is_paused_before_any_engine_has_worked_it(database: &TestDatabase) {
    let builder = Engine::builder().worker(succeed);
    let builder = builder
        .queue("named", 1)
        .queue("in_use", 1)
        .queue("open", 1);
    let engine = builder.open(database.url()).await.unwrap();
    let task = || AnyJob::raw("task", json!({ "n": 1 }));
    let insert = async |queue: &str| engine.insert(task()).queue(queue).await.unwrap();
    insert("in_use").await;

    engine.pause_queue(queue::ALL).await.unwrap();
    engine.pause_queue("named").await.unwrap();

    insert("named").await;
    insert("open").await;
    let running = engine.start().await.unwrap();
    let states = "SELECT state FROM river_job ORDER BY id";
    let held = ["available", "available", "completed"];
    database.until(states, &held).await;
    let paused = "SELECT name FROM river_queue WHERE paused_at IS NOT NULL ORDER BY name";
    assert_eq!(database.sql(paused).await, ["in_use", "named"]);
    engine.resume_queue(queue::ALL).await.unwrap();
    database.until(states, &["completed"; 3]).await;
    running.stop().await.unwrap();
}

async fn changes_are_announced_only_when_they_commit(database: &TestDatabase) {
    let engine = open(database).await;
    record_queues(database).await;
    let id = task_in("running", &engine, database).await.id;
    let finished = task_in("completed", &engine, database).await.id;
    let mut listener = None;
    if database.is_postgres() {
        let schema = &database.sql("SELECT current_schema()").await[0];
        let connected = sqlx::postgres::PgListener::connect(database.url()).await;
        let listener = listener.insert(connected.unwrap());
        listener
            .listen(&format!("{schema}.river_control"))
            .await
            .unwrap();
    }

    let mut undone = engine.begin().await.unwrap();
    engine.pause_queue("b").tx(&mut undone).await.unwrap();
    drop(undone);
    engine.cancel_job(finished).await.unwrap();
    engine.cancel_job(id).await.unwrap();
    engine.pause_queue("a").await.unwrap();
    engine.resume_queue(queue::ALL).await.unwrap();
    engine.update_queue("a", json!({ "k": 1 })).await.unwrap();

    let expected = [
        json!({ "action": "cancel", "job_id": id.0, "queue": "default" }),
        json!({ "action": "pause", "queue": "a" }),
        json!({ "action": "resume", "queue": "*" }),
        json!({ "action": "metadata_changed", "queue": "a", "metadata": { "k": 1 } }),
    ];
    let sql = "SELECT payload FROM river_notification WHERE topic = 'river_control' ORDER BY id";
    let mut sent = database.sql(sql).await;
    while let Some(listener) = listener.as_mut().filter(|_| sent.len() < expected.len()) {
        sent.push(listener.recv().await.unwrap().payload().to_owned());
    }
    assert_eq!(
        Vec::from_iter(sent.iter().map(|text| parsed(text))),
        expected
    );
}

async fn our_own_changes_need_no_poll(database: &TestDatabase) {
    let (started, mut starts) = mpsc::unbounded_channel();
    let work = move |job: Job<Task>| {
        started.send(job.row().attempt).unwrap();
        async move { Err::<(), JobError>(job.cancelled().await) }
    };
    // A leader would delete the job, which was discarded long ago.
    let builder = Engine::builder()
        .maintenance(Maintenance::new().never_lead())
        .poll_interval(Duration::from_secs(3600))
        .poll_only()
        .worker(work);
    let engine = builder.open(database.url()).await.unwrap();
    let running = engine.start().await.unwrap();
    let id = task_in("discarded", &engine, database).await.id;
    let cancelled = async || {
        database
            .until("SELECT state FROM river_job", &["cancelled"])
            .await
    };

    engine.retry_job(id).await.unwrap();
    assert_eq!(starts.recv().await, Some(2));
    engine.cancel_job(id).await.unwrap();
    cancelled().await;

    engine.pause_queue(queue::ALL).await.unwrap();
    engine.retry_job(id).await.unwrap();
    engine.resume_queue(queue::ALL).await.unwrap();
    assert_eq!(starts.recv().await, Some(3));
    running.stop_and_cancel().await.unwrap();
}

async fn succeed(_: Job<Task>) -> Result<(), JobError> {
    Ok(())
}

async fn a_running_engine_keeps_the_pause_of_a_queue_that_nobody_works(database: &TestDatabase) {
    let engine = Engine::builder()
        .worker(succeed)
        .open(database.url())
        .await
        .unwrap();
    record_queues(database).await;
    database
        .sql(&format!(
            "UPDATE river_queue SET paused_at = {LONG_AGO} WHERE name = 'a'"
        ))
        .await;
    let before = engine.queue("a").await.unwrap().unwrap();

    engine.start().await.unwrap().stop().await.unwrap();

    let after = engine.queue("a").await.unwrap().unwrap();
    assert_eq!(after.paused_at, before.paused_at);
    assert!(after.updated_at > before.updated_at);
}

async fn jobs_that_no_living_engine_serves_are_reported(database: &TestDatabase) {
    let engine = Engine::builder()
        .worker(succeed)
        .open(database.url())
        .await
        .unwrap();
    let sql = "INSERT INTO river_job (args, scheduled_at, kind, queue, state) VALUES
                   ('{}', @, 'task', 'default', 'scheduled'), ('{}', @, 'task', 'far', 'available'),
                   ('{}', @, 'other', 'default', 'scheduled'), ('{}', @, 'held', 'far', 'pending'),
                   ('{}', @, 'other', 'default', 'retryable')";
    database
        .sql(&sql.replace('@', "'2999-01-01 00:00:00.000'"))
        .await;
    let unserved = async || {
        let found = engine.unserved_jobs().await.unwrap();
        Vec::from_iter(
            found
                .iter()
                .map(|u| format!("{} {} {}", u.queue, u.kind, u.jobs)),
        )
    };

    let running = engine.start().await.unwrap();
    assert_eq!(unserved().await, ["default other 2", "far task 1"]);
    running.stop().await.unwrap();
    let all = ["default other 2", "default task 1", "far task 1"];
    assert_eq!(unserved().await, all);

    // A process that died, and that nobody has recovered yet.
    let dead = match database.is_postgres() {
        true => format!(", expires_at) VALUES ('dead', 1, '{{far}}', '{{task}}', {LONG_AGO})"),
        false => r#") VALUES ('dead', 1, '["far"]', '["task"]')"#.to_owned(),
    };
    database
        .sql(&format!(
            "INSERT INTO braidway_process (engine_id, token, queues, kinds{dead}"
        ))
        .await;
    assert_eq!(unserved().await, all);
}

//! Changing jobs and queues from outside, alone and in the caller's transaction.

use std::time::Duration;

use braidway::job::{Filter, Update};
use braidway::sqlx::{self, Connection as _};
use braidway::{Connection, Engine, Error, Job, JobArgs, JobError, JobId, JobRow, JobState, queue};
use braidway_testbed::{TestDatabase, on_both_databases};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::mpsc;

on_both_databases!(
    a_typed_read_refuses_another_kind,
    cancelling_depends_on_the_state,
    retrying_depends_on_the_state,
    only_a_running_job_can_be_completed_and_only_it_cannot_be_deleted,
    an_update_replaces_members_whole,
    concurrent_updates_lose_nothing,
    a_failure_leaves_the_callers_transaction_usable,
    a_closure_takes_effect_whole_or_not_at_all,
    queues_are_paused_resumed_and_described,
    changes_are_announced_only_when_they_commit,
    our_own_changes_need_no_poll,
    a_running_engine_keeps_the_pause_of_a_queue_that_nobody_works,
    jobs_that_no_living_engine_serves_are_reported,
);

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Task {
    n: u8,
}

impl JobArgs for Task {
    const KIND: &'static str = "task";
}

#[derive(Debug, Serialize, Deserialize)]
struct Other {}

impl JobArgs for Other {
    const KIND: &'static str = "other";
}

const LONG_AGO: &str = "'2020-01-01 00:00:00.000'";
const MISSING: JobId = JobId(999);

async fn open(database: &TestDatabase) -> Engine {
    Engine::open(database.url()).await.unwrap()
}

/// A task in `state` that was due long ago, and has had its one attempt.
async fn task_in(state: &str, engine: &Engine, database: &TestDatabase) -> JobRow {
    let is_final = ["cancelled", "completed", "discarded"].contains(&state);
    let finalized_at = if is_final { LONG_AGO } else { "NULL" };
    let sql = format!(
        "INSERT INTO river_job (kind, args, state, attempt, max_attempts, scheduled_at, finalized_at)
         VALUES ('task', '{{\"n\": 7}}', '{state}', 1, 1, {LONG_AGO}, {finalized_at}) RETURNING id"
    );
    let id = JobId(database.sql(&sql).await[0].parse().unwrap());
    engine.job(id).await.unwrap().unwrap()
}

async fn record_queues(database: &TestDatabase) {
    let sql = format!(
        "INSERT INTO river_queue (name, updated_at) VALUES ('b', {LONG_AGO}), ('a', {LONG_AGO})"
    );
    database.sql(&sql).await;
}

fn parsed(json: &str) -> Value {
    serde_json::from_str(json).unwrap()
}

async fn a_typed_read_refuses_another_kind(database: &TestDatabase) {
    let engine = open(database).await;
    let job = task_in("available", &engine, database).await;

    let typed = engine.job_as::<Task>(job.id).await.unwrap().unwrap();
    assert_eq!((typed.args, &typed.row), (Task { n: 7 }, &job));
    let error = engine.job_as::<Other>(job.id).await.unwrap_err();
    assert_eq!(error.to_string(), r#"job 1 is of kind "task", not "other""#);
    assert!(engine.job_as::<Task>(MISSING).await.unwrap().is_none());

    database
        .sql(r#"UPDATE river_job SET args = '{"n": "x"}'"#)
        .await;
    let error = engine.job_as::<Task>(job.id).await.unwrap_err();
    assert!(
        error.to_string().contains("arguments of job 1 do not fit"),
        "{error}"
    );
}

async fn cancelling_depends_on_the_state(database: &TestDatabase) {
    let engine = open(database).await;
    for state in ["available", "pending", "retryable", "scheduled", "running"] {
        let before = task_in(state, &engine, database).await;
        let after = engine.cancel_job(before.id).await.unwrap();

        let ends = state != "running";
        assert_eq!(after.state.as_str(), if ends { "cancelled" } else { state });
        assert_eq!(
            (after.finalized_at.is_some(), after.errors.len()),
            (ends, 0)
        );
        let mark = parsed(&after.metadata)["cancel_attempted_at"].clone();
        serde_json::from_value::<jiff::Timestamp>(mark).unwrap();
    }
    for state in ["cancelled", "completed", "discarded"] {
        let before = task_in(state, &engine, database).await;
        assert_eq!(engine.cancel_job(before.id).await.unwrap(), before);
    }
    assert!(matches!(
        engine.cancel_job(MISSING).await,
        Err(Error::JobNotFound(MISSING))
    ));
}

async fn retrying_depends_on_the_state(database: &TestDatabase) {
    let engine = open(database).await;
    for state in [
        "cancelled",
        "completed",
        "discarded",
        "pending",
        "retryable",
        "scheduled",
    ] {
        let before = task_in(state, &engine, database).await;
        let after = engine.retry_job(before.id).await.unwrap();

        assert_eq!(
            (after.state, after.finalized_at),
            (JobState::Available, None)
        );
        assert_eq!((after.attempt, after.max_attempts), (1, 2));
        assert!(after.scheduled_at > before.scheduled_at);
    }
    for state in ["available", "running"] {
        let before = task_in(state, &engine, database).await;
        assert_eq!(engine.retry_job(before.id).await.unwrap(), before);
    }

    let id = task_in("available", &engine, database).await.id;
    let later = "scheduled_at = '2999-01-01 00:00:00.000', max_attempts = 5";
    database
        .sql(&format!("UPDATE river_job SET {later} WHERE id = {id}"))
        .await;
    let early = engine.retry_job(id).await.unwrap();
    assert!(early.scheduled_at < "2998-01-01T00:00Z".parse().unwrap());
    assert_eq!(early.max_attempts, 5);

    engine.cancel_job(id).await.unwrap();
    assert_eq!(engine.retry_job(id).await.unwrap().metadata, "{}");
    assert!(matches!(
        engine.retry_job(MISSING).await,
        Err(Error::JobNotFound(MISSING))
    ));
}

async fn only_a_running_job_can_be_completed_and_only_it_cannot_be_deleted(
    database: &TestDatabase,
) {
    let engine = open(database).await;
    let id = task_in("running", &engine, database).await.id;
    assert!(matches!(
        engine.delete_job(id).await,
        Err(Error::JobRunning(_))
    ));
    assert!(matches!(
        engine.complete_job::<Other>(id).await,
        Err(Error::WrongKind { .. })
    ));

    let done = engine.complete_job::<Task>(id).await.unwrap();
    assert_eq!((done.args.n, done.row.state), (7, JobState::Completed));
    let again = engine.complete_job::<Task>(id).await.unwrap_err();
    assert!(matches!(
        again,
        Error::JobNotRunning {
            state: JobState::Completed,
            ..
        }
    ));

    assert_eq!(engine.delete_job(id).await.unwrap(), done.row);
    assert!(matches!(
        engine.delete_job(id).await,
        Err(Error::JobNotFound(_))
    ));
    assert!(matches!(
        engine.complete_job::<Task>(id).await,
        Err(Error::JobNotFound(_))
    ));
}

async fn an_update_replaces_members_whole(database: &TestDatabase) {
    let engine = open(database).await;
    let id = task_in("completed", &engine, database).await.id;
    let digits = "123456789012345678901234567890.5";
    let stored = format!(r#"{{"kept": {digits}, "nested": {{"a": 1}}, "cleared": 1}}"#);
    database
        .sql(&format!("UPDATE river_job SET metadata = '{stored}'"))
        .await;

    let members = json!({ "nested": { "b": null }, "cleared": null, "a.\"b": 2 });
    let update = Update::new().metadata(members.clone()).output([1, 2]);
    let job = engine.update_job(id, update).await.unwrap();
    let mut expected = members;
    (expected["kept"], expected["output"]) = (parsed(digits), json!([1, 2]));
    assert_eq!(parsed(&job.metadata), expected);
    assert!(job.metadata.contains(digits));

    for (update, problem) in [
        (Update::new().metadata(3), "JSON object"),
        (Update::new().output("a\0b"), "NUL"),
        (
            Update::new().output("x".repeat(32 << 20)),
            "over the limit of 33554432",
        ),
    ] {
        let error = engine.update_job(id, update).await.unwrap_err();
        assert!(error.to_string().contains(problem), "{error}");
    }
    assert_eq!(engine.job(id).await.unwrap(), Some(job));
    assert!(matches!(
        engine.update_job(MISSING, Update::new()).await,
        Err(Error::JobNotFound(_))
    ));
}

async fn concurrent_updates_lose_nothing(database: &TestDatabase) {
    let engine = open(database).await;
    let id = task_in("running", &engine, database).await.id;
    let update = |n: u8| engine.update_job(id, Update::new().metadata(json!({ n.to_string(): n })));
    let updates = (0..20).map(|n| update(n).into_future());
    futures_util::future::try_join_all(updates).await.unwrap();

    let job = engine.job(id).await.unwrap().unwrap();
    assert_eq!(parsed(&job.metadata).as_object().unwrap().len(), 20);
}

async fn a_failure_leaves_the_callers_transaction_usable(database: &TestDatabase) {
    let engine = open(database).await;
    let loser = task_in("discarded", &engine, database).await.id;
    let holder = task_in("available", &engine, database).await.id;
    let unique = match database.is_postgres() {
        true => "UPDATE river_job SET unique_key = 'k', unique_states = B'11110101'",
        false => "UPDATE river_job SET unique_key = x'6b', unique_states = 245",
    };
    database.sql(unique).await;

    let work = async |mut tx: Connection<'_>| {
        engine
            .update_job(holder, Update::new().output(1))
            .tx(&mut tx)
            .await
            .unwrap();
        let error = engine.retry_job(loser).tx(&mut tx).await.unwrap_err();
        assert!(error.is_unique_violation(), "{error}");
        assert!(
            error
                .database_cause()
                .unwrap()
                .as_database_error()
                .is_some()
        );

        let deleted = engine.delete_job(holder).tx(&mut tx).await.unwrap();
        assert_eq!(parsed(&deleted.metadata), json!({ "output": 1 }));
        engine.retry_job(loser).tx(&mut tx).await.unwrap();
        let seen = engine.jobs(Filter::new()).tx(&mut tx).await.unwrap().jobs;
        assert_eq!(Vec::from_iter(seen.iter().map(|job| job.id)), [loser]);
    };
    let states = async || {
        database
            .sql("SELECT state FROM river_job ORDER BY id")
            .await
    };
    macro_rules! in_sqlx_transactions {
        ($connection:ty) => {{
            let mut connection = <$connection>::connect(database.url()).await.unwrap();
            let error = engine
                .cancel_job(holder)
                .tx(&mut connection)
                .await
                .unwrap_err();
            assert!(
                error.to_string().contains("no transaction to join"),
                "{error}"
            );

            let mut tx = connection.begin().await.unwrap();
            work((&mut tx).into()).await;
            tx.rollback().await.unwrap();
            assert_eq!(states().await, ["discarded", "available"]);

            let mut tx = connection.begin().await.unwrap();
            work((&mut tx).into()).await;
            tx.commit().await.unwrap();
        }};
    }
    match database.is_postgres() {
        true => in_sqlx_transactions!(sqlx::PgConnection),
        false => in_sqlx_transactions!(sqlx::SqliteConnection),
    }
    assert_eq!(states().await, ["available"]);
}

async fn a_closure_takes_effect_whole_or_not_at_all(database: &TestDatabase) {
    let engine = open(database).await;
    let first = task_in("available", &engine, database).await.id;
    let second = task_in("available", &engine, database).await.id;

    // In a task of its own, as in a worker or a web handler, the futures must be `Send`.
    let task = tokio::spawn(async move {
        let failed = engine.transaction(async |mut tx| {
            engine.delete_job(first).tx(&mut tx).await?;
            engine.delete_job(MISSING).tx(&mut tx).await
        });
        assert!(matches!(failed.await, Err(Error::JobNotFound(MISSING))));

        let partly = engine.transaction(async |mut tx| {
            let undone = engine.savepoint(&mut tx, async |mut tx| {
                engine.delete_job(second).tx(&mut tx).await?;
                Ok::<_, Error>(tx.query("SELECT * FROM no_such_table").execute().await?)
            });
            assert!(undone.await.unwrap_err().database_cause().is_some());
            engine
                .savepoint(&mut tx, async |tx| engine.cancel_job(first).tx(tx).await)
                .await
        });
        partly.await.unwrap();
    });
    task.await.unwrap();
    let states = database
        .sql("SELECT state FROM river_job ORDER BY id")
        .await;
    assert_eq!(states, ["cancelled", "available"]);
}

async fn queues_are_paused_resumed_and_described(database: &TestDatabase) {
    let engine = open(database).await;
    engine.pause_queue(queue::ALL).await.unwrap();
    assert!(matches!(
        engine.pause_queue("a").await,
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
    let builder = Engine::builder()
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

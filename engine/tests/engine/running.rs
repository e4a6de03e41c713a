//! A running engine: its queues, what it hears from others, and what it reports.

use std::time::Duration;

use braidway::event::{QueueEvent, QueueEventKind, Subscription};
use braidway::queue::{self, QueueOptions};
use braidway::{
    Builder, Engine, EventKind, InsertOptions, Job, JobArgs, JobError, JobId, JobState, Running,
};
use braidway_testbed::{TestDatabase, on_both_databases};
use futures_util::StreamExt;
use serde::{Deserialize, Serialize};
use serde_json::json;

on_both_databases!(
    another_engines_insert_is_heard,
    a_cancel_is_heard_even_during_a_graceful_stop,
    a_poll_only_engine_finds_jobs_cancels_and_pauses,
    a_cancel_that_races_the_claim_is_not_lost,
    a_late_cancel_notification_spares_a_job_that_is_not_marked,
    pausing_resuming_and_new_metadata_are_reported,
    queues_are_added_and_removed_while_running,
    retries_snoozes_and_scheduled_jobs_need_no_poll,
    a_subscriber_gets_what_it_asked_for_and_holds_up_nobody,
    starting_on_a_schema_that_is_not_ours_says_what_to_do,
);

#[derive(Serialize, Deserialize)]
#[serde(tag = "do")]
pub(crate) enum Task {
    Succeed,
    AwaitCancel,
    FailThenSnooze,
}

impl JobArgs for Task {
    const KIND: &'static str = "task";
}

const MOMENT: Duration = Duration::from_millis(200);

async fn work(job: Job<Task>) -> Result<(), JobError> {
    match job.args {
        Task::AwaitCancel => Err(job.cancelled().await),
        Task::FailThenSnooze if job.row().attempt == 1 => Err(JobError::retry_after(MOMENT, "no")),
        Task::FailThenSnooze if !job.row().metadata.contains("snoozes") => {
            Err(JobError::snooze(MOMENT))
        }
        _ => Ok(()),
    }
}

/// An engine that does not poll its queues, so that a lost wake is a hang.
pub(crate) fn builder() -> Builder {
    let builder = Engine::builder().worker(work).job_timeout(None);
    builder.poll_interval(Duration::from_secs(3600))
}

pub(crate) async fn until(condition: impl Fn() -> bool) {
    while !condition() {
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

/// A started engine, its events, and another engine on the same database.
async fn pair(
    database: &TestDatabase,
    builder: Builder,
) -> (Engine, Running, Subscription, Engine) {
    let engine = builder.open(database.url()).await.unwrap();
    let other = Engine::open(database.url()).await.unwrap();
    let events = engine.subscribe();
    let running = engine.start().await.unwrap();
    (engine, running, events, other)
}

pub(crate) async fn insert(engine: &Engine, task: Task) -> JobId {
    engine.insert(task).await.unwrap().job.id
}

async fn insert_into(engine: &Engine, queue: &str, task: Task) -> JobId {
    let options = InsertOptions::new().queue(queue);
    engine.insert(task).options(options).await.unwrap().job.id
}

pub(crate) async fn until_running(database: &TestDatabase, job: JobId) {
    let state = format!("SELECT state FROM river_job WHERE id = {job}");
    database.until(&state, &["running"]).await;
}

pub(crate) async fn next(events: &mut Subscription) -> (JobId, EventKind) {
    let event = events.recv().await.unwrap();
    (event.job.id, event.kind)
}

async fn next_change(changes: &mut Subscription<QueueEvent>) -> (QueueEventKind, bool) {
    let change = changes.recv().await.unwrap();
    assert_eq!(change.queue.name, "default");
    (change.kind, change.queue.paused_at.is_some())
}

async fn another_engines_insert_is_heard(database: &TestDatabase) {
    let (_engine, running, mut events, other) = pair(database, builder()).await;
    for _ in 0..5 {
        let job = insert(&other, Task::Succeed).await;
        assert_eq!(next(&mut events).await, (job, EventKind::Completed));
    }
    assert!(running.health().is_listening());
    running.stop().await.unwrap();
    assert!(!running.health().is_listening());
}

async fn a_cancel_is_heard_even_during_a_graceful_stop(database: &TestDatabase) {
    let (_engine, running, mut events, other) = pair(database, builder()).await;
    let job = insert(&other, Task::AwaitCancel).await;
    until_running(database, job).await;

    let gave_up = tokio::time::timeout(MOMENT, running.stop()).await;
    assert!(gave_up.is_err(), "the attempt is left running");
    other.cancel_job(job).await.unwrap();
    running.stop().await.unwrap();
    assert_eq!(next(&mut events).await, (job, EventKind::Cancelled));
}

async fn a_poll_only_engine_finds_jobs_cancels_and_pauses(database: &TestDatabase) {
    let often = QueueOptions::new(1).poll_interval(Duration::from_millis(20));
    let builder = builder().poll_only().queue("default", often);
    let (engine, running, mut events, other) = pair(database, builder).await;
    let mut changes = engine.subscribe_queues();
    let job = insert(&other, Task::AwaitCancel).await;
    until_running(database, job).await;

    other.cancel_job(job).await.unwrap();
    other.pause_queue("default").await.unwrap();
    assert_eq!(next(&mut events).await, (job, EventKind::Cancelled));
    assert_eq!(next_change(&mut changes).await.0, QueueEventKind::Paused);
    assert!(!running.health().is_listening());
    running.stop().await.unwrap();
}

async fn a_cancel_that_races_the_claim_is_not_lost(database: &TestDatabase) {
    let (engine, running, _, other) = pair(database, builder()).await;
    for _ in 0..30 {
        let job = insert(&engine, Task::AwaitCancel).await;
        other.cancel_job(job).await.unwrap();
    }
    let states = "SELECT DISTINCT state FROM river_job";
    database.until(states, &["cancelled"]).await;
    running.stop().await.unwrap();
}

async fn a_late_cancel_notification_spares_a_job_that_is_not_marked(database: &TestDatabase) {
    let (engine, running, mut events, other) = pair(database, builder()).await;
    let spared = insert(&engine, Task::AwaitCancel).await;
    let marked = insert(&engine, Task::AwaitCancel).await;
    until_running(database, spared).await;
    until_running(database, marked).await;

    let late = json!({ "action": "cancel", "job_id": spared.0, "queue": "default" });
    let send = if database.is_postgres() {
        format!("SELECT pg_notify(current_schema() || '.river_control', '{late}')")
    } else {
        format!(
            "INSERT INTO river_notification (topic, payload) VALUES ('river_control', '{late}')"
        )
    };
    database.sql(&send).await;
    other.cancel_job(marked).await.unwrap();
    assert_eq!(next(&mut events).await, (marked, EventKind::Cancelled));
    running.stop_and_cancel().await.unwrap();
    assert_eq!(next(&mut events).await, (spared, EventKind::Interrupted));
}

async fn pausing_resuming_and_new_metadata_are_reported(database: &TestDatabase) {
    use QueueEventKind::{MetadataChanged, Paused, Resumed};
    let (engine, running, mut events, other) = pair(database, builder()).await;
    let mut changes = engine.subscribe_queues();
    let mut updates = engine.subscribe_queues().only([MetadataChanged]);

    other.pause_queue(queue::ALL).await.unwrap();
    assert_eq!(next_change(&mut changes).await, (Paused, true));
    let job = insert(&engine, Task::Succeed).await;
    other.pause_queue("default").await.unwrap();
    let update = other.update_queue("default", json!({ "team": "post" }));
    update.await.unwrap();
    assert_eq!(next_change(&mut changes).await, (MetadataChanged, true));
    assert!(
        updates
            .recv()
            .await
            .unwrap()
            .queue
            .metadata
            .contains("post")
    );
    let waiting = engine.job(job).await.unwrap().unwrap();
    assert_eq!(waiting.state, JobState::Available);

    other.resume_queue("default").await.unwrap();
    assert_eq!(next_change(&mut changes).await, (Resumed, false));
    assert_eq!(next(&mut events).await, (job, EventKind::Completed));
    running.stop().await.unwrap();
}

async fn queues_are_added_and_removed_while_running(database: &TestDatabase) {
    let (engine, running, mut events, other) = pair(database, builder()).await;
    let served = async || {
        let sql = "SELECT queues, kinds FROM braidway_process";
        let row = database.sql(sql).await.concat();
        row.replace(['"', '[', ']', '{', '}'], "")
    };
    assert_eq!(served().await, "default|task");

    let job = insert_into(&other, "mail", Task::AwaitCancel).await;
    let unserved = async || {
        let counts = other.unserved_jobs().await.unwrap().into_iter();
        Vec::from_iter(counts.map(|count| format!("{} {} {}", count.queue, count.kind, count.jobs)))
    };
    assert_eq!(unserved().await, ["mail task 1"]);
    let later = InsertOptions::new().scheduled_at(jiff::Timestamp::now() + 3600 * MOMENT);
    other.insert(Task::Succeed).options(later).await.unwrap();
    assert_eq!(unserved().await, ["mail task 1"]);
    running.add_queue("mail", 2).await.unwrap();
    assert!(engine.queue("mail").await.unwrap().is_some());
    assert_eq!(served().await, "default,mail|task");
    until_running(database, job).await;
    let twice = running.add_queue("mail", 2).await.unwrap_err();
    assert!(twice.to_string().contains("worked already"), "{twice}");
    assert!(running.add_queue("none", 0).await.is_err());

    let mut removal = Box::pin(running.remove_queue("mail"));
    let waits = tokio::time::timeout(MOMENT, &mut removal).await;
    assert!(waits.is_err(), "an attempt is under way");
    let left = insert_into(&engine, "mail", Task::Succeed).await;
    other.cancel_job(job).await.unwrap();
    removal.await.unwrap();
    assert_eq!(next(&mut events).await, (job, EventKind::Cancelled));
    assert_eq!(served().await, "default|task");
    assert_eq!(engine.job(left).await.unwrap().unwrap().attempt, 0);
    assert!(running.remove_queue("mail").await.is_err());

    running.add_queue("mail", 1).await.unwrap();
    assert_eq!(next(&mut events).await, (left, EventKind::Completed));
    running.stop().await.unwrap();
    assert!(running.add_queue("late", 1).await.is_err());
}

async fn retries_snoozes_and_scheduled_jobs_need_no_poll(database: &TestDatabase) {
    let (engine, running, mut events, _) = pair(database, builder()).await;
    let soon = InsertOptions::new().scheduled_at(jiff::Timestamp::now() + MOMENT);
    let inserted = engine.insert(Task::FailThenSnooze).options(soon).await;
    let mut due = inserted.unwrap().job.scheduled_at;

    for kind in [EventKind::Failed, EventKind::Snoozed, EventKind::Completed] {
        let event = events.recv().await.unwrap();
        assert_eq!(event.kind, kind);
        let waited = event.job.attempted_at.unwrap().duration_since(due);
        assert_eq!(Some(event.timings.queue_wait), waited.try_into().ok());
        assert!(event.timings.completion > Duration::ZERO);
        due = event.job.scheduled_at;
    }
    running.stop().await.unwrap();
}

async fn a_subscriber_gets_what_it_asked_for_and_holds_up_nobody(database: &TestDatabase) {
    let (engine, running, mut events, _) = pair(database, builder()).await;
    let slow = engine.subscribe().buffer(2);
    let failures = engine.subscribe().only([EventKind::Failed]).buffer(1);
    let mut doomed = engine.subscribe();
    let doomed = tokio::spawn(async move { assert!(doomed.recv().await.is_none(), "on purpose") });

    for _ in 0..5 {
        let job = insert(&engine, Task::Succeed).await;
        assert_eq!(next(&mut events).await, (job, EventKind::Completed));
    }
    assert!(doomed.await.unwrap_err().is_panic());
    running.stop().await.unwrap();
    drop((running, engine));

    assert_eq!((slow.missed(), failures.missed()), (3, 0));
    assert_eq!((slow.count().await, failures.count().await), (2, 0));
}

async fn starting_on_a_schema_that_is_not_ours_says_what_to_do(database: &TestDatabase) {
    let engine = builder().open(database.url()).await.unwrap();
    let newer = "UPDATE braidway_migration SET version = version + 100 WHERE version = 1";
    database.sql(newer).await;
    let error = engine.start().await.unwrap_err().to_string();
    assert!(error.contains("upgrade it"), "{error}");

    database.sql("DROP TABLE braidway_migration").await;
    let error = engine.start().await.unwrap_err().to_string();
    assert!(error.contains("migrate it with"), "{error}");
}

//! What applications test their own jobs with.

use braidway::{Engine, EventKind, Job, JobError, JobState, testing};
use braidway_testbed::{TestDatabase, on_both_databases};
use futures_util::FutureExt;
use serde_json::Value;

use crate::script::*;

on_both_databases!(
    the_kit_asserts_inserts,
    the_kit_makes_jobs_due_for_a_started_engine,
);

async fn the_kit_asserts_inserts(database: &TestDatabase) {
    async fn panics<T>(operation: braidway::Operation<'_, T>) -> String {
        let ended = std::panic::AssertUnwindSafe(operation.into_future())
            .catch_unwind()
            .await;
        *ended.err().unwrap().downcast().unwrap()
    }
    let engine = Engine::open(database.url()).await.unwrap();
    let mut tx = engine.begin().await.unwrap();
    let id = engine.insert(script("a")).tx(&mut tx).await.unwrap().id;
    engine.insert(script("b")).tx(&mut tx).await.unwrap();

    testing::assert_not_inserted::<Script>(&engine)
        .await
        .unwrap();
    let found = testing::assert_inserted(&engine, &script("a")).tx(&mut tx);
    assert_eq!(found.await.unwrap().id, id);
    tx.commit().await.unwrap();

    let missing = panics(testing::assert_inserted(&engine, &script("c"))).await;
    assert!(
        missing.starts_with(file!()) && missing.contains("found 2"),
        "{missing}"
    );
    assert!(
        panics(testing::assert_not_inserted::<Script>(&engine))
            .await
            .contains("found 2")
    );
    let unserved = testing::work(&engine, id).await.unwrap_err();
    assert!(unserved.to_string().contains("has no worker"));
}

async fn the_kit_makes_jobs_due_for_a_started_engine(database: &TestDatabase) {
    let work = async |job: Job<Script>| match (&metadata(job.row())["snoozes"], job.row().attempt) {
        (Value::Null, _) => Err(JobError::snooze(HOUR)),
        (_, 1) => Err(JobError::retry_after(HOUR, "again")),
        _ => Ok(()),
    };
    let engine = open(database, Engine::builder().poll_interval(HOUR), work).await;
    let later = braidway::InsertOptions::new().scheduled_at(jiff::Timestamp::now() + HOUR);
    let id = engine.insert(script("")).options(later).await.unwrap().id;
    let mut events = engine.subscribe();
    let running = engine.start().await.unwrap();

    testing::advance(&engine, HOUR / 2).await.unwrap();
    assert_eq!(
        engine.job(id).await.unwrap().unwrap().state,
        JobState::Scheduled
    );
    for kind in [EventKind::Snoozed, EventKind::Failed, EventKind::Completed] {
        testing::advance(&engine, HOUR).await.unwrap();
        assert_eq!(events.recv().await.unwrap().kind, kind);
    }
    running.stop().await.unwrap();
}

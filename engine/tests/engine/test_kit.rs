//! What applications test their own jobs and pipelines with.

use braidway::pipeline::Status;
use braidway::testing::Collector;
use braidway::{Engine, EventKind, Job, JobError, JobState, Pipeline, testing};
use braidway_testbed::{TestDatabase, on_both_databases, run};
use futures_util::FutureExt;
use serde_json::Value;

use crate::script::*;

on_both_databases!(
    the_kit_asserts_inserts,
    the_kit_makes_jobs_due_for_a_started_engine,
    a_collector_has_each_item_once_whichever_commit_crashes,
    a_bounded_source_is_known_by_its_items_and_may_grow,
    a_push_wakes_an_endless_source,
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

async fn a_collector_has_each_item_once_whichever_commit_crashes(database: &TestDatabase) {
    let engine = Engine::open(database.url()).await.unwrap();
    for commit in 1..=6 {
        let (input, output) = (testing::source((0..9).collect()), Collector::<u8>::new());
        let run = || {
            let numbers = Pipeline::read(&format!("crash {commit}"), input.clone().endless());
            let edge = numbers.chunk_size(3).durable("edge");
            edge.write("collect", output.clone()).run(&engine)
        };
        let crashed = run().crash_after_commit(commit).await.unwrap();
        assert!(output.items().len() < 9);
        let idle = run().until_idle().await.unwrap();

        assert_eq!([crashed.status, idle.status], [Status::Stopped; 2]);
        assert_eq!(output.items(), Vec::from_iter(0..9));
    }
}

async fn a_bounded_source_is_known_by_its_items_and_may_grow(database: &TestDatabase) {
    let engine = Engine::open(database.url()).await.unwrap();
    let output = Collector::new();
    let load = async |input: testing::TestSource<u8>| {
        let pipeline = Pipeline::read("bytes", input).write("collect", output.clone());
        pipeline.run(&engine).await.unwrap().status
    };
    let input = testing::source(vec![1, 2]);

    assert_eq!(load(input.clone()).await, Status::Finished);
    let equal = testing::source(vec![1, 2]);
    assert_eq!(load(equal).await, Status::AlreadyFinished);
    input.push(3);
    for input in [input, testing::source(vec![]), testing::source(vec![4])] {
        assert_eq!(load(input).await, Status::Finished);
    }
    assert_eq!(output.items(), [1, 2, 3, 4]);
}

async fn a_push_wakes_an_endless_source(database: &TestDatabase) {
    let engine = Engine::open(database.url()).await.unwrap();
    let (input, output) = (testing::source(vec![]).endless(), Collector::new());
    let (tell, mut written) = tokio::sync::watch::channel(0);
    let pushes = async {
        for n in 1..=3 {
            input.push(n);
            written.wait_for(|written| *written == n).await.unwrap();
        }
    };
    let pipeline = Pipeline::read("pushed", input.clone()).write("collect", output.clone());
    let run = pipeline.run(&engine).stop_on(pushes).grace(HOUR);
    let run = run.on_progress(|progress| _ = tell.send_replace(progress.account.written));
    run.await.unwrap();
    assert_eq!(output.items(), [1, 2, 3]);
}

#[test]
fn a_throwaway_engine_is_its_own_and_removes_its_files() {
    run(async {
        let (one, other) = tokio::try_join!(testing::engine(), testing::engine()).unwrap();
        one.insert(script("")).await.unwrap();
        let absent = testing::assert_not_inserted::<Script>(&other);
        absent.await.unwrap();

        let mut tx = one.snapshot().await.unwrap();
        let files = tx.query("SELECT file FROM pragma_database_list");
        let files: Vec<(String,)> = files.fetch().await.unwrap();
        let folder = std::path::Path::new(&files[0].0).parent().unwrap();
        drop(tx);
        assert!(folder.exists());
        drop(one);
        assert!(!folder.exists() && !folder.with_extension("removed").exists());
    });
}

//! Fan-out and fan-in.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use braidway::job::{AnyJob, Unique};
use braidway::maintenance::Maintenance;
use braidway::testing::work;
use braidway::workflow::Awaited;
use braidway::{Engine, Job, JobError, JobId, JobState};
use braidway_testbed::{TestDatabase, on_both_databases};

use crate::waiting::{Flow, deaf, flow, insert, open, output, until_all_complete, worked};

on_both_databases!(
    the_last_of_many_children_wakes_its_parent_once,
    children_start_once_and_their_outcomes_outlive_their_rows,
    a_child_that_another_client_ends_wakes_its_parent,
    a_unique_duplicate_is_awaited_by_each_parent,
    a_child_that_is_retried_is_awaited_again,
    no_children_need_no_wait,
    children_do_not_start_again_after_a_commit_whose_answer_was_lost,
);

/// The parent of `children`, or a child: 0 is given up, and any other gives its square.
async fn family(job: Job<Flow>, children: impl Iterator<Item = AnyJob>) -> Result<(), JobError> {
    match job.args.n {
        Some(0) => Err(JobError::discard("nothing to square")),
        Some(n) => {
            job.set_output(&(n * n))?;
            if n % 100 == 2 {
                job.complete().await?;
            }
            Ok(())
        }
        None => {
            let outcomes = job.children::<u32>("squares", children).await?.into_iter();
            let told = outcomes.map(|outcome| match outcome {
                Ok(square) => square.to_string(),
                Err(error) => error.to_string(),
            });
            Ok(job.set_output(&Vec::from_iter(told).join("; "))?)
        }
    }
}

fn child(n: u32) -> AnyJob {
    flow(n).into()
}

async fn the_last_of_many_children_wakes_its_parent_once(database: &TestDatabase) {
    const CHILDREN: u32 = 10_000;
    let runs = Arc::new(AtomicUsize::new(0));
    let counted = runs.clone();
    let handler = move |job: Job<Flow>| {
        counted.fetch_add(job.args.n.is_none().into(), SeqCst);
        family(job, (1..=CHILDREN).map(child))
    };
    let engine = deaf().queue("default", 200).worker(handler);
    let engine = engine.open(database.url()).await.unwrap();
    let id = insert(&engine).await;
    let running = engine.start().await.unwrap();
    let state = format!("SELECT state FROM river_job WHERE id = {id}");
    database.until(&state, &["completed"]).await;
    running.stop().await.unwrap();
    assert_eq!(runs.load(SeqCst), 2);
    let squares = Vec::from_iter((1..=CHILDREN).map(|n| (n * n).to_string())).join("; ");
    assert!(
        engine
            .job(id)
            .await
            .unwrap()
            .unwrap()
            .metadata
            .contains(&squares)
    );
    assert_eq!(
        database.sql("SELECT count(*) FROM braidway_child").await,
        ["0"]
    );
}

async fn children_start_once_and_their_outcomes_outlive_their_rows(database: &TestDatabase) {
    let engine = open(database, |job| family(job, (0..5).map(child))).await;
    let id = insert(&engine).await;
    assert_eq!(worked(&engine, id).await, JobState::Scheduled);
    engine.retry_job(id).await.unwrap();
    assert_eq!(worked(&engine, id).await, JobState::Scheduled);
    assert_eq!(database.sql("SELECT count(*) FROM river_job").await, ["6"]);

    worked(&engine, JobId(2)).await;
    worked(&engine, JobId(4)).await;
    engine.cancel_job(JobId(3)).await.unwrap();
    database
        .sql("DELETE FROM river_job WHERE id IN (2, 3, 4, 5)")
        .await;
    let (started, unfinished) = (5, 1);
    let awaited = &engine.waits(id).await.unwrap()[0].awaited;
    assert_eq!(
        *awaited,
        Awaited::Children {
            started,
            unfinished
        }
    );
    work(&engine, id).await.unwrap_err();

    worked(&engine, JobId(6)).await;
    assert_eq!(
        output(&engine, id).await,
        "\"child job 2 was discarded: nothing to square; child job 3 was cancelled; 4; \
         child job 5 was deleted before it finished; 16\""
    );
}

async fn a_child_that_another_client_ends_wakes_its_parent(database: &TestDatabase) {
    let elsewhere = |job| family(job, (1..3).map(|n| child(n).queue("elsewhere")));
    let often = Maintenance::new().schedule_interval(Duration::from_millis(100));
    let engine = Engine::builder().maintenance(often).worker(elsewhere);
    let engine = engine.open(database.url()).await.unwrap();
    let id = insert(&engine).await;
    assert_eq!(worked(&engine, id).await, JobState::Scheduled);
    let running = engine.start().await.unwrap();
    let complete = "UPDATE river_job SET state = 'completed', finalized_at = CURRENT_TIMESTAMP,
                                         metadata = '{\"output\": 7}' WHERE id = 2";
    database.sql(complete).await;
    database.sql("DELETE FROM river_job WHERE id = 3").await;
    until_all_complete(database).await;
    running.stop().await.unwrap();
    let metadata = engine.job(id).await.unwrap().unwrap().metadata;
    assert!(
        metadata.contains("7; child job 3 was deleted"),
        "{metadata}"
    );
}

async fn a_unique_duplicate_is_awaited_by_each_parent(database: &TestDatabase) {
    let unique = |n| child(n).unique(Unique::new().by_args());
    let handler = move |job| family(job, (3..4).map(unique));
    let engine = deaf().worker(handler).open(database.url()).await.unwrap();
    let holder = engine.insert(unique(3)).await.unwrap().id;
    let parents = [
        insert(&engine).await,
        insert(&engine).await,
        insert(&engine).await,
    ];
    for parent in parents {
        assert_eq!(worked(&engine, parent).await, JobState::Scheduled);
    }
    engine.cancel_job(parents[0]).await.unwrap();
    assert_eq!(worked(&engine, holder).await, JobState::Completed);
    engine.delete_job(holder).await.unwrap();
    assert_eq!(output(&engine, parents[1]).await, "\"9\"");
    assert_eq!(output(&engine, parents[2]).await, "\"9\"");
}

async fn a_child_that_is_retried_is_awaited_again(database: &TestDatabase) {
    let engine = open(database, |job| family(job, (3..5).map(child))).await;
    let id = insert(&engine).await;
    worked(&engine, id).await;
    engine.cancel_job(JobId(2)).await.unwrap();
    worked(&engine, JobId(3)).await;
    engine.retry_job(JobId(2)).await.unwrap();
    assert_eq!(worked(&engine, id).await, JobState::Scheduled);
    worked(&engine, JobId(2)).await;
    assert_eq!(output(&engine, id).await, "\"9; 16\"");
}

async fn no_children_need_no_wait(database: &TestDatabase) {
    let engine = open(database, |job| family(job, std::iter::empty())).await;
    assert_eq!(output(&engine, insert(&engine).await).await, "\"\"");
}

async fn children_do_not_start_again_after_a_commit_whose_answer_was_lost(database: &TestDatabase) {
    let handler = async |job: Job<Flow>| {
        if job.args.n.is_none() {
            return family(job, std::iter::empty()).await;
        }
        // This reads the history. Another job's record then stands for one that it did not hear of.
        job.step("first", || async { Ok::<_, JobError>(()) })
            .await?;
        let mut tx = job.engine().begin().await?;
        let adopt = tx.query("UPDATE braidway_record SET job_id = $1");
        adopt.bind(job.row().id.0).execute().await?;
        tx.commit().await?;
        assert!(job.children::<u32>("squares", [child(3)]).await.is_err());
        assert!(job.children::<u32>("squares", [child(3)]).await?.is_empty());
        Ok(())
    };
    let engine = deaf().worker(handler).open(database.url()).await.unwrap();
    work(&engine, insert(&engine).await).await.unwrap();

    let id = engine.insert(flow(1)).await.unwrap().id;

    assert_eq!(work(&engine, id).await.unwrap().state, JobState::Completed);
    assert_eq!(database.sql("SELECT count(*) FROM river_job").await, ["2"]);
}

//! When an attempt is asked to end, and when it is dropped.

use std::sync::Arc;
use std::time::Duration;

use braidway::job::{Timeout, Work};
use braidway::{Engine, Job, JobError, JobRow, JobState, Worker};
use braidway_testbed::{TestDatabase, on_both_databases};
use futures_util::FutureExt;
use tokio::sync::{Semaphore, mpsc};

use crate::script::*;

on_both_databases!(
    a_trait_object_chooses_its_timeout_and_retry_time,
    a_timeout_fires_during_a_graceful_stop,
    a_finished_worker_is_not_cancelled_while_its_result_waits,
);

async fn a_trait_object_chooses_its_timeout_and_retry_time(database: &TestDatabase) {
    struct Choosy;
    impl Worker<Script> for Choosy {
        fn work(&self, job: Job<Script>) -> Work<'_> {
            Box::pin(async move {
                tokio::select! {
                    biased;
                    error = job.cancelled() => Err(error),
                    () = tokio::time::sleep(Duration::from_millis(50)), if job.args.part == "never" => Ok(()),
                }
            })
        }

        fn timeout(&self, args: &Script, _: &JobRow) -> Timeout {
            match &*args.part {
                "never" => Timeout::Never,
                "own" => Timeout::After(Duration::from_millis(2)),
                _ => Timeout::Default,
            }
        }

        fn retry_delay(&self, args: &Script, _: &JobRow, _: &JobError) -> Option<Duration> {
            (args.part == "own").then_some(2 * HOUR)
        }
    }
    let builder = Engine::builder()
        .job_timeout(Duration::from_millis(1))
        .retry_policy(|_, _| Some(HOUR));
    let engine = open(
        database,
        builder,
        Box::new(Choosy) as Box<dyn Worker<Script>>,
    )
    .await;

    assert_eq!(play(&engine, "never").await.state, JobState::Completed);
    for (part, error, hours) in [
        ("own", "timed out after 2ms", 2),
        ("", "timed out after 1ms", 1),
    ] {
        let job = play(&engine, part).await;
        assert_eq!(
            (errors(&job), wait(&job).as_secs() / 3600),
            (vec![error], hours)
        );
    }
}

async fn a_timeout_fires_during_a_graceful_stop(database: &TestDatabase) {
    // Middleware holds the worker back, and with it the timeout, until the stop has begun.
    let (started, mut starts) = mpsc::channel(1);
    let gate = Arc::new(Semaphore::new(0));
    let permits = gate.clone();
    let hold_back = braidway::extension::work_middleware(move |_, next| {
        let (started, permits) = (started.clone(), permits.clone());
        async move {
            started.send(()).await?;
            permits.acquire().await?.forget();
            next.run().await
        }
    });
    let builder = Engine::builder()
        .job_timeout(Duration::from_millis(20))
        .extension(hold_back);
    let engine = open(database, builder, async |job: Job<Script>| {
        Err(job.cancelled().await)
    })
    .await;
    let id = insert(&engine, "").await;
    let running = engine.start().await.unwrap();
    starts.recv().await;

    assert!(running.stop().now_or_never().is_none());
    gate.add_permits(1);
    running.stop().await.unwrap();

    let job = engine.job(id).await.unwrap().unwrap();
    assert_eq!(errors(&job), ["timed out after 20ms"]);
}

async fn a_finished_worker_is_not_cancelled_while_its_result_waits(database: &TestDatabase) {
    let (finished, mut attempts) = mpsc::channel(1);
    let work = move |job: Job<Script>| {
        let finished = finished.clone();
        async move {
            let mut lock = job.engine().begin().await?;
            lock.query("UPDATE river_job SET priority = 2")
                .execute()
                .await?;
            assert!(finished.try_send((job, lock)).is_ok());
            Ok(())
        }
    };
    let engine = open(database, Engine::builder(), work).await;
    let id = insert(&engine, "").await;
    // One thread runs the worker to its end before it runs this again.
    let test = async {
        let running = engine.start().await.unwrap();
        let (job, lock) = attempts.recv().await.unwrap();
        assert!(running.stop_and_cancel().now_or_never().is_none());
        lock.commit().await.unwrap();
        running.stop().await.unwrap();
        assert!(job.check_cancelled().is_ok());
    };
    tokio::task::block_in_place(|| {
        let mut one_thread = tokio::runtime::Builder::new_current_thread();
        one_thread.enable_all().build().unwrap().block_on(test);
    });
    assert_eq!(
        database
            .sql(&format!("SELECT state FROM river_job WHERE id = {id}"))
            .await,
        ["completed"]
    );
}

//! Failures that stand, and a step's own retries.

use braidway::replay::{Failures, MemoryStore, Replay, Retry, Step};
use braidway::sqlx::AssertSqlSafe;
use braidway::testing::{advance, work};
use braidway::{Engine, Job, JobError, JobState};
use braidway_testbed::{TestDatabase, on_both_databases};

use super::flaky;
use crate::effects::gives;
use crate::job_steps::history;
use crate::script::*;

on_both_databases!(
    a_failure_that_the_worker_has_acted_on_stands,
    a_failure_that_is_only_passed_on_or_tried_again_does_not_stand,
    nothing_is_done_about_a_failure_that_cannot_be_recorded,
    a_step_is_retried_by_its_own_policy_and_its_last_failure_stands,
);

async fn a_failure_that_the_worker_has_acted_on_stands(database: &TestDatabase) {
    let order = async |job: Job<Script>| {
        if flaky(&job, "ship", 1).await.is_err() {
            job.step("refund", gives(())).await?;
            flaky(&job, "release", 1).await?;
        }
        Ok(())
    };
    let engine = open(database, Engine::builder(), order).await;
    let id = play(&engine, "").await.id;
    assert_eq!(replay(&engine, id).await.state, JobState::Completed);
    assert_eq!(
        history(&engine, id).await,
        ["ship!busy", "refund=null", "release=null"]
    );
}

async fn a_failure_that_is_only_passed_on_or_tried_again_does_not_stand(database: &TestDatabase) {
    let order = async |job: Job<Script>| {
        let others = async || {
            for step in ["b", "c", "d"] {
                job.step(step, gives(())).await?;
            }
            Ok::<_, JobError>(())
        };
        match &*job.args.part {
            "joined" => {
                let (first, second) = tokio::join!(flaky(&job, "a", 1), others());
                first.and(second)
            }
            "beside a sleep" => {
                tokio::try_join!(job.sleep("nap", HOUR), flaky(&job, "a", 1)).map(drop)
            }
            "shared" => {
                let shared = || job.step("shared", || flaky(&job, "a", 1));
                tokio::try_join!(shared(), shared()).map(drop)
            }
            "again" => {
                let outer = |failures| {
                    job.step("outer", {
                        let job = &job;
                        move || flaky(job, "a", failures)
                    })
                };
                assert_eq!(outer(9).await.is_err(), job.row().attempt == 1);
                outer(0).await?;
                flaky(&job, "last", 1).await
            }
            _ => {
                let first = flaky(&job, Step::new("a").failures(Failures::None), 1).await;
                others().await.and(first)
            }
        }
    };
    let engine = open(database, Engine::builder(), order).await;
    for part in ["joined", "beside a sleep", "shared", "again", "opted out"] {
        let failed = play(&engine, part).await;
        assert_eq!(
            (failed.state, failed.errors.len()),
            (JobState::Available, 1),
            "{part}"
        );
        assert_eq!(
            replay(&engine, failed.id).await.state,
            JobState::Completed,
            "{part}"
        );
        assert!(
            history(&engine, failed.id)
                .await
                .contains(&"a=null".to_owned()),
            "{part}"
        );
    }
}

async fn nothing_is_done_about_a_failure_that_cannot_be_recorded(database: &TestDatabase) {
    let order = async |job: Job<Script>| {
        let first = job.row().attempt == 1;
        let rename = async |from: &'static str, to: &'static str| {
            let rename = format!("ALTER TABLE {from} RENAME TO {to}");
            if first {
                job.engine().define(AssertSqlSafe(rename)).await?;
            }
            Ok::<_, JobError>(())
        };
        // It ships, and then the store fails.
        let shipped = job.step("ship", || rename("braidway_record", "away")).await;
        rename("away", "braidway_record").await?;
        if shipped.is_err() {
            let _ = job.step("refund", gives(())).await;
        }
        Ok(())
    };
    let engine = open(database, Engine::builder(), order).await;
    let failed = play(&engine, "").await;
    assert!(
        errors(&failed)[0].contains("the store failed"),
        "{failed:?}"
    );
    assert_eq!(replay(&engine, failed.id).await.state, JobState::Completed);
    assert_eq!(history(&engine, failed.id).await, ["ship=null"]);
}

async fn a_step_is_retried_by_its_own_policy_and_its_last_failure_stands(database: &TestDatabase) {
    let diary = Diary::default();
    let notes = diary.clone();
    let order = move |job: Job<Script>| {
        let diary = notes.clone();
        async move {
            let ship = Step::new("ship").retry(Retry::times(2).backoff(HOUR, 24 * HOUR));
            let shipped = job.step(ship, async || {
                diary.note("ship");
                Err::<(), _>("busy")
            });
            match shipped.await {
                Ok(()) => Ok(()),
                Err(_) => job.step("refund", gives(())).await,
            }
        }
    };
    let engine = open(database, Engine::builder(), order).await;
    let id = engine.insert(script("")).max_attempts(1).await.unwrap().id;
    for hours in [1, 2] {
        let row = work(&engine, id).await.unwrap();
        assert_eq!(row.state, JobState::Scheduled);
        assert!((hours * HOUR..(hours + 1) * HOUR).contains(&wait(&row)));
        // An early wake does not cut the pause short.
        engine.retry_job(id).await.unwrap();
        assert_eq!(
            work(&engine, id).await.unwrap().scheduled_at,
            row.scheduled_at
        );
        assert_eq!(diary.take(), ["ship"]);
        advance(&engine, hours * HOUR).await.unwrap();
    }
    assert_eq!(work(&engine, id).await.unwrap().state, JobState::Completed);
    assert_eq!(
        history(&engine, id).await.join(", "),
        "ship::failure 1!busy, ship::retry 1=null, ship::failure 2!busy, ship::retry 2=null, \
         ship!busy, refund=null"
    );

    let free = Replay::new(MemoryStore::new()).scope("free").unwrap();
    let refused = free.step(Step::new("a").retry(Retry::times(1)), gives(()));
    assert!(
        refused
            .await
            .unwrap_err()
            .message()
            .contains("only a job's step")
    );
}

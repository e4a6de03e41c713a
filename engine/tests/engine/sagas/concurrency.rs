//! Failures beside other steps, and steps that are dropped.

use std::future::pending;
use std::time::Duration;

use braidway::testing::{advance, work};
use braidway::{Engine, Job, JobError, JobState};
use braidway_testbed::{TestDatabase, on_both_databases};
use futures_util::{FutureExt, StreamExt, stream};
use tokio::sync::Notify;
use tokio::task::{coop, yield_now};

use super::flaky;
use crate::effects::{fails, gives};
use crate::job_steps::history;
use crate::script::*;

on_both_databases!(
    a_branch_begins_no_step_after_the_failure_that_drops_it,
    a_failure_that_a_joined_branch_outlives_is_tried_again_before_it_stands,
    a_failure_that_waits_in_vain_is_delivered_before_the_timeout,
    a_dropped_step_that_the_worker_went_on_from_never_runs_again,
    a_step_that_is_dropped_while_its_record_is_read_is_not_taken_for_failed,
    a_final_failure_lets_the_steps_beside_it_finish,
);

async fn a_branch_begins_no_step_after_the_failure_that_drops_it(database: &TestDatabase) {
    async fn order(job: &Job<Script>) -> Result<(), JobError> {
        let (packing, failed) = (Notify::new(), Notify::new());
        let verify = job.step("verify", || async {
            packing.notified().await;
            failed.notify_one();
            Err::<(), _>("fraud")
        });
        let deliver = async {
            let pack = job.step("pack", || async {
                packing.notify_one();
                failed.notified().await;
                Ok::<_, JobError>(())
            });
            pack.await?;
            job.step("ship", gives(())).await
        };
        if tokio::try_join!(deliver, verify).is_err() {
            job.step("refund", gives(())).await?;
            flaky(job, "release", 1).await?;
        }
        Ok(())
    }
    let worker = async |job: Job<Script>| match &*job.args.part {
        "nested" => job.step("order", || order(&job)).await,
        _ => order(&job).await,
    };
    let engine = open(database, Engine::builder(), worker).await;
    for part in ["outermost", "nested"] {
        let id = play(&engine, part).await.id;
        assert_eq!(replay(&engine, id).await.state, JobState::Completed);
        assert_eq!(
            history(&engine, id).await[..5].join(", "),
            "pack=null, verify!fraud, ship!dropped before it ended, refund=null, release=null",
            "{part}"
        );
    }
}

async fn a_failure_that_a_joined_branch_outlives_is_tried_again_before_it_stands(
    database: &TestDatabase,
) {
    let order = async |job: Job<Script>| {
        let others = async {
            for step in 0..8 {
                job.step(format!("other {step}"), gives(())).await?;
            }
            Ok::<_, JobError>(())
        };
        let (shipped, others) = tokio::join!(flaky(&job, "ship", 3), others);
        if shipped.is_err() && job.args.part == "handled" {
            return job.step("refund", gives(())).await;
        }
        shipped.and(others)
    };
    let engine = open(database, Engine::builder(), order).await;
    for (part, allowed, attempts, last) in [
        ("passed on", 9, 4, "ship=null"),
        ("handled", 9, 2, "refund=null"),
        ("handled", 1, 1, "refund=null"),
    ] {
        let inserted = engine.insert(script(part)).max_attempts(allowed).await;
        let mut row = work(&engine, inserted.unwrap().id).await.unwrap();
        while row.finalized_at.is_none() {
            row = replay(&engine, row.id).await;
        }
        assert_eq!((row.state, row.attempt), (JobState::Completed, attempts));
        assert!(
            errors(&row)
                .iter()
                .all(|error| *error == "step `ship`: busy"),
            "{row:?}"
        );
        assert_eq!(history(&engine, row.id).await.pop().unwrap(), last);
    }
}

/// Fails beside a step that never ends.
async fn fail_beside_an_endless_step(job: &Job<Script>) -> Result<(), JobError> {
    let fetch = |page: u32| {
        job.step(format!("fetch {page}"), move || async move {
            yield_now().await;
            if page > 0 {
                pending::<()>().await;
            }
            Ok::<_, JobError>(())
        })
    };
    let mut pages = stream::iter([fetch(0), fetch(1)]).buffered(2);
    while let Some(page) = pages.next().await {
        page?;
        job.step("save", fails("disk full")).await?;
    }
    Ok(())
}

/// Drops a step once it runs. A replay does not run it, so nothing drops it again.
async fn abandon_a_step(job: &Job<Script>) -> Result<(), JobError> {
    let stuck = Notify::new();
    let ship = job.step("ship", || {
        stuck.notify_one();
        pending::<Result<(), JobError>>()
    });
    tokio::select! {
        shipped = ship => return shipped,
        () = stuck.notified() => {}
    }
    job.step("refund", fails("busy")).await.map(drop)
}

async fn a_failure_that_waits_in_vain_is_delivered_before_the_timeout(database: &TestDatabase) {
    let order = async |job: Job<Script>| match &*job.args.part {
        "abandons" => abandon_a_step(&job).await,
        _ => fail_beside_an_endless_step(&job).await,
    };
    let builder = Engine::builder().job_timeout(Some(Duration::from_secs(8)));
    let engine = open(database, builder, order).await;
    let id = play(&engine, "abandons").await.id;
    advance(&engine, 24 * HOUR).await.unwrap();

    // Each waits for half the timeout.
    let (beside, abandoned) = tokio::join!(play(&engine, "beside"), work(&engine, id));

    assert_eq!(errors(&beside), ["step `save`: disk full"]);
    let abandoned = abandoned.unwrap();
    assert_eq!(abandoned.state, JobState::Discarded);
    assert_eq!(
        errors(&abandoned)[1],
        "step `ship`: dropped before it ended"
    );
}

async fn a_dropped_step_that_the_worker_went_on_from_never_runs_again(database: &TestDatabase) {
    let order = async |job: Job<Script>| {
        let (first, stuck) = (job.row().attempt == 1, Notify::new());
        job.step("charge", gives(())).await?;
        let ship = job.step("ship", || async {
            if first {
                stuck.notify_one();
                pending::<()>().await;
            }
            Ok::<_, JobError>(())
        });
        let patience = async {
            match (first, &*job.args.part) {
                (true, _) => stuck.notified().await,
                (false, "handled") => yield_now().await,
                (false, _) => pending().await,
            }
        };
        tokio::select! {
            biased;
            shipped = ship => return shipped,
            () = patience => {}
        }
        if job.args.part != "handled" {
            return Err("too slow".into());
        }
        job.step("refund", gives(())).await?;
        flaky(&job, "release", 1).await
    };
    let engine = open(database, Engine::builder(), order).await;
    for (part, steps) in [
        (
            "handled",
            "ship!dropped before it ended, refund=null, release=null",
        ),
        ("passed on", "ship=null"),
    ] {
        let id = play(&engine, part).await.id;
        assert_eq!(replay(&engine, id).await.state, JobState::Completed);
        assert_eq!(history(&engine, id).await[1..].join(", "), steps);
    }
}

async fn a_step_that_is_dropped_while_its_record_is_read_is_not_taken_for_failed(
    database: &TestDatabase,
) {
    let order = async |job: Job<Script>| {
        let ship = job.step("ship", gives(()));
        let shipped = match job.row().attempt {
            2 => {
                // So the reading of the history cannot end in its first poll.
                while coop::has_budget_remaining() {
                    coop::consume_budget().await;
                }
                ship.now_or_never()
            }
            _ => Some(ship.await),
        };
        if shipped.is_none() {
            job.step("refund", gives(())).await?;
        }
        flaky(&job, "thank", 1).await
    };
    let engine = open(database, Engine::builder(), order).await;
    let id = play(&engine, "").await.id;
    let row = replay(&engine, id).await;
    assert_eq!(history(&engine, id).await, ["ship=null"], "{row:?}");
    let error = errors(&row).pop().unwrap();
    assert!(error.contains("`ship` was dropped"), "{row:?}");
    assert_eq!(replay(&engine, id).await.state, JobState::Completed);
    assert_eq!(history(&engine, id).await, ["ship=null", "thank=null"]);
}

async fn a_final_failure_lets_the_steps_beside_it_finish(database: &TestDatabase) {
    let order = async |job: Job<Script>| {
        let charging = Notify::new();
        let charge = job.step("charge", || async {
            charging.notify_one();
            while job.engine().steps(job.row().id).await?.is_empty() {}
            job.engine().steps(job.row().id).await?;
            Ok::<_, JobError>(())
        });
        let verify = job.step("verify", || async {
            charging.notified().await;
            Err::<(), _>(JobError::discard("fraud"))
        });
        tokio::try_join!(charge, verify).map(drop)
    };
    let engine = open(database, Engine::builder(), order).await;
    let row = play(&engine, "").await;
    assert_eq!(row.state, JobState::Discarded);
    assert_eq!(
        history(&engine, row.id).await,
        ["verify!fraud", "charge=null"]
    );
}

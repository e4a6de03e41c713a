//! The jobs that undo a workflow's steps.

use std::time::Duration;

use braidway::replay::Step;
use braidway::testing::{advance, work};
use braidway::{Engine, Job, JobError, JobId, JobState};
use braidway_store::{Access, Store};
use braidway_testbed::{TestDatabase, on_both_databases};

use super::{UNFINISHED, newest, undone, unfinished};
use crate::effects::{fails, gives};
use crate::job_steps::history;
use crate::script::*;
use crate::waiting::deaf;

on_both_databases!(
    compensations_run_in_reverse_however_the_job_is_ended,
    a_completed_job_and_a_rolled_back_step_are_not_compensated,
    a_compensated_job_cannot_go_on,
    a_job_that_is_deleted_as_soon_as_it_has_failed_is_compensated,
    a_job_is_not_cleaned_away_before_its_compensations_have_run,
    a_compensation_that_is_added_to_a_recorded_step_is_planned_on_replay,
    a_compensation_that_is_added_later_takes_the_place_of_its_step,
    a_look_sweeps_one_batch_of_workflows_and_the_next_goes_on_from_there,
);

/// Takes three steps and ends as its part says, or else is a compensation.
async fn saga(job: Job<Script>, diary: Diary) -> Result<(), JobError> {
    let part = &*job.args.part;
    if let Some(step) = part.strip_prefix("undo ") {
        diary.note(step);
        return match step {
            "reserve" => Err(JobError::discard("the others still run")),
            _ => Ok(()),
        };
    }
    job.step(undone("charge"), gives(())).await?;
    let reserved = (part != "rolled back")
        .then_some(())
        .ok_or("sold out".into());
    job.transactional_step(undone("reserve"), async move |_| reserved)
        .await?;
    match part {
        "exhausted" => job.step(undone("ship"), fails("busy")).await.map(drop),
        "completed" => job.step(undone("ship"), gives(())).await,
        _ => {
            job.step(undone("ship"), gives(())).await?;
            job.sleep("returns", 1000 * HOUR).await
        }
    }
}

async fn sagas(database: &TestDatabase) -> (Engine, Diary) {
    let diary = Diary::default();
    let notes = diary.clone();
    let engine = open(database, deaf(), move |job| saga(job, notes.clone())).await;
    (engine, diary)
}

async fn compensations_run_in_reverse_however_the_job_is_ended(database: &TestDatabase) {
    let (engine, diary) = sagas(database).await;
    let running = engine.start().await.unwrap();
    for part in ["exhausted", "cancelled", "deleted", "by another client"] {
        let id = engine
            .insert(script(part))
            .max_attempts(1)
            .await
            .unwrap()
            .id;
        let state = format!("SELECT state FROM river_job WHERE id = {id}");
        let reached = if part == "exhausted" {
            "discarded"
        } else {
            "scheduled"
        };
        database.until(&state, &[reached]).await;
        match part {
            "exhausted" => {}
            "cancelled" => drop(engine.cancel_job(id).await.unwrap()),
            "deleted" => {
                let mut tx = engine.begin().await.unwrap();
                engine.cancel_job(id).tx(&mut tx).await.unwrap();
                engine.delete_job(id).tx(&mut tx).await.unwrap();
                tx.commit().await.unwrap();
            }
            _ => {
                let cancel = format!(
                    "UPDATE river_job SET state = 'cancelled', finalized_at = CURRENT_TIMESTAMP
                     WHERE id = {id}"
                );
                database.sql(&cancel).await;
                // This is the look that a scheduler takes.
                advance(&engine, Duration::ZERO).await.unwrap();
            }
        }
        database
            .until("SELECT count(*) FROM braidway_compensation", &["0"])
            .await;
        assert_eq!(diary.take(), ["ship", "reserve", "charge"], "{part}");
    }
    running.stop().await.unwrap();
}

async fn a_completed_job_and_a_rolled_back_step_are_not_compensated(database: &TestDatabase) {
    let (engine, _) = sagas(database).await;
    let planned = "SELECT step FROM braidway_compensation";
    assert_eq!(play(&engine, "completed").await.state, JobState::Completed);
    assert_eq!(database.sql(planned).await, [""; 0]);
    assert_eq!(database.sql("SELECT count(*) FROM river_job").await, ["1"]);

    let id = play(&engine, "rolled back").await.id;
    assert_eq!(database.sql(planned).await, ["charge"]);
    engine.delete_job(id).await.unwrap();
    advance(&engine, Duration::ZERO).await.unwrap();
    assert_eq!(database.sql(planned).await, [""; 0]);
    assert_eq!(database.sql(UNFINISHED).await, [""; 0]);
}

async fn a_compensated_job_cannot_go_on(database: &TestDatabase) {
    let (engine, _) = sagas(database).await;
    let id = play(&engine, "cancelled").await.id;
    engine.cancel_job(id).await.unwrap();
    assert_eq!(database.sql(UNFINISHED).await.len(), 1);
    assert_eq!(
        history(&engine, id).await.pop().unwrap(),
        r#"braidway:compensated=["ship","reserve","charge"]"#
    );
    engine.retry_job(id).await.unwrap();
    let row = work(&engine, id).await.unwrap();
    assert_eq!(row.state, JobState::Discarded);
    assert!(errors(&row)[0].contains("have been compensated"), "{row:?}");
    assert_eq!(database.sql(UNFINISHED).await.len(), 1);
}

async fn a_job_that_is_deleted_as_soon_as_it_has_failed_is_compensated(database: &TestDatabase) {
    let (engine, diary) = sagas(database).await;
    for state in ["cancelled", "discarded"] {
        let id = play(&engine, "waiting").await.id;
        let end = format!(
            "UPDATE river_job SET state = '{state}', finalized_at = CURRENT_TIMESTAMP WHERE id = {id}"
        );
        database.sql(&end).await;
        engine.delete_job(id).await.unwrap();
        advance(&engine, Duration::ZERO).await.unwrap();
        for _ in 0..3 {
            work(&engine, newest(database).await).await.unwrap();
        }
        assert_eq!(diary.take(), ["ship", "reserve", "charge"]);
    }
}

async fn a_job_is_not_cleaned_away_before_its_compensations_have_run(database: &TestDatabase) {
    let order = async |job: Job<Script>| {
        match &*job.args.part {
            "charged" => job.step(undone("charge"), gives(())).await?,
            "undo charge" => return job.sleep("bank", HOUR).await,
            _ => {}
        }
        Err(JobError::discard("no"))
    };
    let engine = open(database, Engine::builder(), order).await;
    let charged = play(&engine, "charged").await.id;
    play(&engine, "plain").await;
    let age = "UPDATE river_job SET finalized_at = '2001-01-01 00:00:00' WHERE state = 'discarded'";
    database.sql(age).await;
    let running = engine.start().await.unwrap();
    let left = "SELECT id FROM river_job WHERE state = 'discarded'";
    database.until(left, &[&charged.to_string()]).await;
    running.stop().await.unwrap();
}

async fn a_compensation_that_is_added_to_a_recorded_step_is_planned_on_replay(
    database: &TestDatabase,
) {
    let order = async |job: Job<Script>| {
        let step = |id| match job.row().attempt {
            1 => Step::new(id),
            _ => undone(id),
        };
        job.step(step("charge"), gives(())).await?;
        let sold_out =
            async |_: braidway::Connection<'_>| Err::<(), _>(JobError::discard("sold out"));
        let _ = job.transactional_step(step("reserve"), sold_out).await;
        Err("busy".into())
    };
    let engine = open(database, Engine::builder(), order).await;
    let id = play(&engine, "").await.id;
    replay(&engine, id).await;
    engine.cancel_job(id).await.unwrap();
    assert_eq!(unfinished(database).await, ["undo charge"]);
}

async fn a_compensation_that_is_added_later_takes_the_place_of_its_step(database: &TestDatabase) {
    let order = async |job: Job<Script>| {
        if !job.args.part.is_empty() {
            return Ok(());
        }
        let added = |id| match job.row().attempt {
            1 => Step::new(id),
            _ => undone(id),
        };
        job.step(added("a"), gives(())).await?;
        job.step(undone("b"), gives(())).await?;
        job.step(added("c"), || job.step(undone("d"), gives(())))
            .await?;
        job.step(added("e"), gives(())).await?;
        job.transactional_step(undone("f"), async |_| Ok(()))
            .await?;
        job.step(undone("g"), fails("busy")).await.map(drop)
    };
    let engine = open(database, Engine::builder(), order).await;
    let id = play(&engine, "").await.id;
    replay(&engine, id).await;
    engine.cancel_job(id).await.unwrap();
    assert_eq!(
        history(&engine, id).await.pop().unwrap(),
        r#"braidway:compensated=["g","f","e","d","c","b","a"]"#
    );
    for step in "gfedcba".chars() {
        assert_eq!(unfinished(database).await, [format!("undo {step}")]);
        work(&engine, newest(database).await).await.unwrap();
    }
}

async fn a_look_sweeps_one_batch_of_workflows_and_the_next_goes_on_from_there(
    database: &TestDatabase,
) {
    let (engine, _) = sagas(database).await;
    let jobs = "WITH RECURSIVE count (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM count WHERE n < 10000)
                INSERT INTO river_job (kind, args, max_attempts) SELECT 'other', '{}', 1 FROM count";
    database.sql(jobs).await;
    let plans = "INSERT INTO braidway_compensation (job_id, step, plan)
                 SELECT id, 'charge', '' FROM river_job";
    database.sql(plans).await;
    let id = play(&engine, "waiting").await.id;
    let cancel = format!(
        "UPDATE river_job SET state = 'cancelled', finalized_at = CURRENT_TIMESTAMP WHERE id = {id}"
    );
    database.sql(&cancel).await;

    let store = Store::open(database.url()).await.unwrap();
    let mut session = store.session(Access::Write).await.unwrap();
    let (queues, after) = session.workflows().wake_ready_parents(None).await.unwrap();
    assert_eq!((queues.len(), after), (0, Some(JobId(id.0 - 1))));
    let (queues, after) = session.workflows().wake_ready_parents(after).await.unwrap();
    assert_eq!((queues.len(), after), (1, None));
}

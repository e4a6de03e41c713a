//! Failures that stand, a step's own retries, compensations, and cancels that reach children.

use std::future::pending;
use std::time::Duration;

use braidway::job::{AnyJob, Filter, Unique};
use braidway::replay::{Failures, MemoryStore, Replay, Retry, Step};
use braidway::sqlx::AssertSqlSafe;
use braidway::testing::{advance, work};
use braidway::{Engine, Job, JobError, JobId, JobState};
use braidway_store::{Access, Store};
use braidway_testbed::{TestDatabase, on_both_databases};
use futures_util::{StreamExt, stream};
use serde::{Deserialize, Deserializer, Serialize};
use tokio::sync::Notify;
use tokio::task::yield_now;

use crate::effects::{fails, gives};
use crate::job_steps::history;
use crate::script::*;
use crate::waiting::deaf;

on_both_databases!(
    a_failure_that_the_worker_has_acted_on_stands,
    a_failure_that_is_only_passed_on_or_tried_again_does_not_stand,
    nothing_is_done_about_a_failure_that_cannot_be_recorded,
    a_step_is_retried_by_its_own_policy_and_its_last_failure_stands,
    compensations_run_in_reverse_however_the_job_is_ended,
    a_completed_job_and_a_rolled_back_step_are_not_compensated,
    a_compensated_job_cannot_go_on,
    a_cancel_reaches_descendants_but_no_job_that_another_awaits,
    a_discarded_parent_takes_its_children_with_it_only_if_it_is_compensated,
    a_running_child_is_cancelled_before_its_parent_is_compensated,
    a_branch_begins_no_step_after_the_failure_that_drops_it,
    a_failure_that_a_joined_branch_outlives_is_tried_again_before_it_stands,
    a_failure_is_delivered_though_the_steps_beside_it_never_end,
    a_dropped_step_that_the_worker_went_on_from_never_runs_again,
    descendants_end_and_are_compensated_before_their_ancestor,
    a_job_that_is_deleted_as_soon_as_it_has_failed_is_compensated,
    a_job_is_not_cleaned_away_before_its_compensations_have_run,
    a_compensation_that_is_added_to_a_recorded_step_is_planned_on_replay,
    a_cancel_spares_the_compensation_of_another_workflow,
    a_value_that_changes_as_it_is_read_back_parks_the_job,
    an_abandoned_step_that_nothing_drops_again_gives_its_error,
    a_look_sweeps_one_batch_of_workflows_and_the_next_goes_on_from_there,
);

const UNFINISHED: &str = "SELECT id FROM river_job WHERE finalized_at IS NULL ORDER BY id";

async fn state(engine: &Engine, id: JobId) -> JobState {
    engine.job(id).await.unwrap().unwrap().state
}

/// A step that fails in the first `failures` attempts.
async fn flaky(job: &Job<Script>, step: impl Into<Step>, failures: u16) -> Result<(), JobError> {
    let works = job.row().attempt > failures;
    job.step(step, async || works.then_some(()).ok_or("busy"))
        .await
}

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

fn undone(step: &str) -> Step {
    Step::new(step).compensate(script(&format!("undo {step}")))
}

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

async fn a_cancel_reaches_descendants_but_no_job_that_another_awaits(database: &TestDatabase) {
    fn unique(part: &str) -> AnyJob {
        AnyJob::new(script(part)).unique(Unique::new().by_args())
    }
    let family = async |job: Job<Script>| {
        let children = match &*job.args.part {
            "first" => vec![unique("middle"), unique("shared"), unique("stranger")],
            "second" => vec![unique("shared")],
            _ => vec![AnyJob::new(script("leaf")); 20],
        };
        job.children::<()>("all", children).await.map(drop)
    };
    let engine = open(database, Engine::builder(), family).await;
    let stranger = engine.insert(unique("stranger")).await.unwrap().id;
    let (first, second) = (
        play(&engine, "first").await.id,
        play(&engine, "second").await.id,
    );
    let (middle, shared) = (JobId(first.0 + 1), JobId(first.0 + 2));
    work(&engine, middle).await.unwrap();
    assert_eq!(database.sql(UNFINISHED).await.len(), 25);

    engine.cancel_job(first).await.unwrap();
    let left = [stranger, shared, second].map(|id| id.to_string());
    assert_eq!(database.sql(UNFINISHED).await, left);
    assert_eq!(state(&engine, middle).await, JobState::Cancelled);

    engine.cancel_job(second).await.unwrap();
    assert_eq!(database.sql(UNFINISHED).await, [stranger.to_string()]);
}

async fn a_discarded_parent_takes_its_children_with_it_only_if_it_is_compensated(
    database: &TestDatabase,
) {
    let family = async |job: Job<Script>| {
        if job.args.part == "charged" {
            job.step(undone("charge"), gives(())).await?;
        }
        let _ = job.children::<()>("all", [script("child")]).await;
        Err(JobError::discard("no"))
    };
    let engine = open(database, Engine::builder(), family).await;
    for (part, child) in [
        ("plain", JobState::Available),
        ("charged", JobState::Cancelled),
    ] {
        assert_eq!(play(&engine, part).await.state, JobState::Discarded);
        let newest = "SELECT max(child_id) FROM braidway_child";
        let newest = JobId(database.sql(newest).await[0].parse().unwrap());
        assert_eq!(state(&engine, newest).await, child);
    }
}

async fn a_running_child_is_cancelled_before_its_parent_is_compensated(database: &TestDatabase) {
    let family = async |job: Job<Script>| match &*job.args.part {
        "parent" => {
            job.step(undone("charge"), gives(())).await?;
            job.children::<()>("all", [script("child")]).await.map(drop)
        }
        "child" => {
            let cancelled = job.cancelled().await;
            job.set_output(&job.engine().jobs(Filter::new()).await?.jobs.len())?;
            Err(cancelled)
        }
        _ => Ok(()),
    };
    let engine = open(database, deaf(), family).await;
    let parent = play(&engine, "parent").await.id;
    let running = engine.start().await.unwrap();
    let states = "SELECT state FROM river_job ORDER BY id";
    database.until(states, &["scheduled", "running"]).await;
    engine.cancel_job(parent).await.unwrap();
    database
        .until(states, &["cancelled", "cancelled", "completed"])
        .await;
    running.stop().await.unwrap();
    let child =
        format!("SELECT metadata ->> 'output' FROM river_job WHERE id > {parent} ORDER BY id");
    assert_eq!(database.sql(&child).await[0], "2");
}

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

async fn a_failure_is_delivered_though_the_steps_beside_it_never_end(database: &TestDatabase) {
    let order = async |job: Job<Script>| {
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
    };
    let builder = Engine::builder().job_timeout(Some(Duration::from_secs(8)));
    let engine = open(database, builder, order).await;
    assert_eq!(errors(&play(&engine, "").await), ["step `save`: disk full"]);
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

/// The parts of the unfinished jobs.
async fn unfinished(database: &TestDatabase) -> Vec<String> {
    let parts = "SELECT args ->> 'part' FROM river_job WHERE finalized_at IS NULL ORDER BY id";
    database.sql(parts).await
}

async fn newest(database: &TestDatabase) -> JobId {
    let newest = database.sql("SELECT max(id) FROM river_job").await;
    JobId(newest[0].parse().unwrap())
}

async fn descendants_end_and_are_compensated_before_their_ancestor(database: &TestDatabase) {
    let family = async |job: Job<Script>| {
        let child = match &*job.args.part {
            "parent" => "child",
            "child" => "grandchild",
            "grandchild" => {
                let family = job.engine().jobs(Filter::new()).await?.jobs;
                let root = family.iter().map(|row| row.id).min().unwrap();
                job.engine().cancel_job(root).await?;
                let jobs = job.engine().jobs(Filter::new()).await?.jobs.len();
                assert_eq!(jobs, 3, "a compensation has started");
                return Ok(());
            }
            _ => return Ok(()),
        };
        job.step(undone(&job.args.part), gives(())).await?;
        job.children::<()>("all", [script(child)]).await.map(drop)
    };
    let engine = open(database, Engine::builder(), family).await;
    play(&engine, "parent").await;
    work(&engine, newest(database).await).await.unwrap();
    for next in ["undo child", "undo parent"] {
        let row = work(&engine, newest(database).await).await.unwrap();
        assert_eq!(errors(&row), [""; 0]);
        assert_eq!(unfinished(database).await, [next]);
    }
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

async fn a_cancel_spares_the_compensation_of_another_workflow(database: &TestDatabase) {
    let order = async |job: Job<Script>| {
        let refund = AnyJob::new(script("refund")).unique(Unique::new().by_args());
        if job.args.part == "watcher" {
            return job.children::<()>("all", [refund]).await.map(drop);
        }
        job.step(Step::new("charge").compensate(refund), gives(()))
            .await?;
        Err(JobError::discard("no"))
    };
    let engine = open(database, Engine::builder(), order).await;
    play(&engine, "order").await;
    let watcher = play(&engine, "watcher").await.id;
    engine.cancel_job(watcher).await.unwrap();
    assert_eq!(unfinished(database).await, ["refund"]);
}

async fn a_value_that_changes_as_it_is_read_back_parks_the_job(database: &TestDatabase) {
    fn cents<'de, D: Deserializer<'de>>(dollars: D) -> Result<i64, D::Error> {
        i64::deserialize(dollars).map(|dollars| dollars * 100)
    }
    #[derive(Serialize, Deserialize)]
    struct Price(#[serde(deserialize_with = "cents")] i64);
    let order = async |job: Job<Script>| job.step("price", gives(Price(500))).await.map(drop);
    let engine = open(database, Engine::builder(), order).await;
    let row = play(&engine, "").await;
    assert_eq!(row.state, JobState::Pending);
    assert!(
        errors(&row)[0].contains("reads back another value"),
        "{row:?}"
    );
    assert_eq!(history(&engine, row.id).await, [""; 0]);
}

async fn an_abandoned_step_that_nothing_drops_again_gives_its_error(database: &TestDatabase) {
    let order = async |job: Job<Script>| {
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
    };
    let builder = Engine::builder().job_timeout(Some(Duration::from_secs(8)));
    let engine = open(database, builder, order).await;
    let row = replay(&engine, play(&engine, "").await.id).await;
    assert_eq!(row.state, JobState::Discarded);
    assert_eq!(errors(&row)[1], "step `ship`: dropped before it ended");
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
    let (queues, after) = session.rouse_stirred(None).await.unwrap();
    assert_eq!((queues.len(), after), (0, Some(JobId(id.0 - 1))));
    let (queues, after) = session.rouse_stirred(after).await.unwrap();
    assert_eq!((queues.len(), after), (1, None));
}

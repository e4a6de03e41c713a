//! Sleeps and signals.

use std::sync::Arc;
use std::time::Duration;

use braidway::testing::{advance, work};
use braidway::workflow::Awaited;
use braidway::{Builder, Engine, Error, Job, JobArgs, JobError, JobId, JobState};
use braidway_testbed::{TestDatabase, on_both_databases};
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

on_both_databases!(
    a_sleep_costs_no_attempt_and_a_retry_does_not_cut_it_short,
    a_sleep_holds_no_worker_and_ends_by_itself,
    signals_are_kept_and_received_in_order_until_a_timeout,
    a_signal_exists_only_if_its_transaction_commits,
    no_signal_is_lost_to_the_suspension_that_it_races,
    a_signal_that_cannot_be_kept_is_refused,
    joined_waits_begin_together_and_cut_no_step_short,
    a_swallowed_suspension_neither_goes_on_nor_completes,
    failures_are_forgiven_at_each_suspension,
    a_waiting_job_is_cancelled_and_deleted_without_a_trace,
    deleting_a_scope_ends_its_open_waits,
    deleting_a_scope_leaves_the_wait_that_is_to_wake_its_job,
    a_payload_of_the_wrong_type_parks_the_job_until_it_is_withdrawn,
    a_rebuild_with_the_same_steps_goes_on_without_charging_again,
    a_build_whose_steps_have_changed_parks_the_job_until_it_is_put_right,
);

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Serialize, Deserialize)]
pub(crate) struct Flow {
    pub(crate) n: Option<u32>,
}

pub(crate) fn flow(n: impl Into<Option<u32>>) -> Flow {
    Flow { n: n.into() }
}

impl JobArgs for Flow {
    const KIND: &'static str = "flow";
}

/// An engine that neither polls nor schedules, so that a lost wake is a hang.
pub(crate) fn deaf() -> Builder {
    let hour = Duration::from_secs(3600);
    let maintenance = braidway::maintenance::Maintenance::new().schedule_interval(hour);
    Engine::builder()
        .poll_interval(hour)
        .maintenance(maintenance)
}

pub(crate) async fn open<F>(database: &TestDatabase, handler: fn(Job<Flow>) -> F) -> Engine
where
    F: Future<Output = Result<(), JobError>> + Send + 'static,
{
    deaf().worker(handler).open(database.url()).await.unwrap()
}

pub(crate) async fn insert(engine: &Engine) -> JobId {
    engine.insert(flow(None)).await.unwrap().id
}

pub(crate) async fn worked(engine: &Engine, id: JobId) -> JobState {
    work(engine, id).await.unwrap().state
}

/// Works a job to its end, and gives its output.
pub(crate) async fn output(engine: &Engine, id: JobId) -> String {
    let row = work(engine, id).await.unwrap();
    assert_eq!(row.state, JobState::Completed, "{row:?}");
    serde_json::from_str::<serde_json::Value>(&row.metadata).unwrap()["output"].to_string()
}

pub(crate) async fn until_all_complete(database: &TestDatabase) {
    let open = "SELECT count(*) FROM river_job WHERE state <> 'completed'";
    database.until(open, &["0"]).await;
}

async fn approve(job: Job<Flow>) -> Result<(), JobError> {
    let approval: Option<u32> = job.wait_for_signal("approval", DAY).await?;
    Ok(job.set_output(&approval)?)
}

async fn a_sleep_costs_no_attempt_and_a_retry_does_not_cut_it_short(database: &TestDatabase) {
    let engine = open(
        database,
        |job| async move { job.sleep("rest", 2 * DAY).await },
    )
    .await;
    let id = engine.insert(flow(None)).max_attempts(1).await.unwrap().id;
    let row = work(&engine, id).await.unwrap();
    assert_eq!(
        (row.state, row.attempt, row.errors.len()),
        (JobState::Scheduled, 0, 0)
    );
    let waits = engine.waits(id).await.unwrap();
    assert_eq!(
        (&*waits[0].step, &waits[0].awaited),
        ("rest", &Awaited::Time(row.scheduled_at))
    );

    engine.retry_job(id).await.unwrap();
    assert_eq!(
        work(&engine, id).await.unwrap().scheduled_at,
        row.scheduled_at
    );
    advance(&engine, DAY).await.unwrap();
    work(&engine, id).await.unwrap_err();
    advance(&engine, DAY).await.unwrap();
    assert_eq!(worked(&engine, id).await, JobState::Completed);
    assert_eq!(engine.steps(id).await.unwrap().len(), 1);
}

async fn a_sleep_holds_no_worker_and_ends_by_itself(database: &TestDatabase) {
    let sleep = async |job: Job<Flow>| match job.args.n {
        Some(millis) => job.sleep("nap", Duration::from_millis(millis.into())).await,
        None => job.sleep("rest", DAY).await,
    };
    let engine = deaf().queue("default", 1).worker(sleep);
    let engine = engine.open(database.url()).await.unwrap();
    engine.insert_many([flow(None), flow(200)]).await.unwrap();
    let running = engine.start().await.unwrap();
    let states = "SELECT state FROM river_job ORDER BY id";
    database.until(states, &["scheduled", "completed"]).await;
    advance(&engine, DAY).await.unwrap();
    until_all_complete(database).await;
    running.stop().await.unwrap();
}

async fn signals_are_kept_and_received_in_order_until_a_timeout(database: &TestDatabase) {
    let engine = open(database, |job| async move {
        let mut bids: Vec<Option<u32>> = Vec::new();
        while let Some(bid) = job
            .wait_for_signal_as(&format!("bid {}", bids.len()), "bid", DAY)
            .await?
        {
            bids.push(bid);
        }
        Ok(job.set_output(&bids)?)
    });
    let engine = engine.await;
    let id = insert(&engine).await;
    engine.signal(id, "bid", &1).await.unwrap();
    engine.signal(id, "bid", &()).await.unwrap();
    let deadline = work(&engine, id).await.unwrap().scheduled_at;
    let name = "bid".to_owned();
    assert_eq!(
        engine.waits(id).await.unwrap()[0].awaited,
        Awaited::Signal { name, deadline }
    );

    engine.signal(id, "other", &9).await.unwrap();
    work(&engine, id).await.unwrap_err();
    engine.signal(id, "bid", &3).await.unwrap();
    assert_eq!(worked(&engine, id).await, JobState::Scheduled);
    advance(&engine, DAY).await.unwrap();
    assert_eq!(output(&engine, id).await, "[1,null,3]");
}

async fn a_signal_exists_only_if_its_transaction_commits(database: &TestDatabase) {
    let engine = open(database, approve).await;
    let id = insert(&engine).await;
    assert_eq!(worked(&engine, id).await, JobState::Scheduled);
    for (payload, commits) in [(1, false), (2, true)] {
        let mut tx = engine.begin().await.unwrap();
        engine
            .signal(id, "approval", &payload)
            .tx(&mut tx)
            .await
            .unwrap();
        if commits {
            tx.commit().await.unwrap();
        }
    }
    assert_eq!(output(&engine, id).await, "2");
}

async fn no_signal_is_lost_to_the_suspension_that_it_races(database: &TestDatabase) {
    const JOBS: u32 = 70;
    // The handler has found no signal, and its suspension is about to be stored.
    let handler = async |job: Job<Flow>| {
        let received = job.wait_for_signal::<()>("go", DAY).await;
        if received.is_err() {
            let (engine, id, turn) = (job.engine().clone(), job.row().id, job.args.n.unwrap());
            let (locked, has_locked) = tokio::sync::oneshot::channel();
            tokio::spawn(async move {
                tokio::time::sleep(Duration::from_millis((turn % 7).into())).await;
                let mut tx = engine.begin().await.unwrap();
                engine.signal(id, "go", &()).tx(&mut tx).await.unwrap();
                let _ = locked.send(());
                tokio::time::sleep(Duration::from_millis((turn % 5).into())).await;
                tx.commit().await.unwrap();
            });
            // For half of the jobs the signal has the lock first, and commits while the suspension
            // waits for it.
            if turn % 2 == 0 {
                has_locked.await?;
            }
        }
        received.map(drop)
    };
    let engine = deaf().queue("default", 2).worker(handler);
    let engine = engine.open(database.url()).await.unwrap();
    engine.insert_many((0..JOBS).map(flow)).await.unwrap();
    let running = engine.start().await.unwrap();
    until_all_complete(database).await;
    running.stop().await.unwrap();
    let failed = engine
        .jobs(braidway::job::Filter::new().limit(JOBS))
        .await
        .unwrap()
        .jobs;
    assert!(failed.iter().all(|job| job.errors.is_empty()), "{failed:?}");
}

async fn a_signal_that_cannot_be_kept_is_refused(database: &TestDatabase) {
    let engine = open(database, approve).await;
    let id = insert(&engine).await;
    let refusal = async |name: &str, payload: &str| {
        engine
            .signal(id, name, payload)
            .await
            .unwrap_err()
            .to_string()
    };
    assert!(refusal("", "").await.contains("from 1 to 255 bytes"));
    assert!(
        refusal("a", &"x".repeat(1 << 20))
            .await
            .contains("over the limit of 1048576")
    );
    let fill = format!(
        "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 999)
         INSERT INTO braidway_signal (job_id, name, payload) SELECT {id}, 'a', '0' FROM n"
    );
    database.sql(&fill).await;
    engine.signal(id, "a", "").await.unwrap();
    assert!(refusal("a", "").await.contains("has 1000 signals"));
    engine.cancel_job(id).await.unwrap();
    assert!(refusal("a", "").await.contains("is cancelled"));
    let missing = engine.signal(JobId(999), "a", "").await;
    assert!(matches!(missing, Err(Error::JobNotFound(_))));
}

async fn joined_waits_begin_together_and_cut_no_step_short(database: &TestDatabase) {
    let release = Arc::new(Notify::new());
    let released = release.clone();
    let handler = move |job: Job<Flow>| {
        let released = released.clone();
        async move {
            let slow = job.step("slow", || async {
                released.notified().await;
                Ok::<_, JobError>(1)
            });
            let approval = job.wait_for_signal::<u32>("approval", 3 * DAY);
            let all = tokio::try_join!(job.sleep("a", DAY), job.sleep("b", DAY), approval, slow)?;
            Ok(job.set_output(&(all.2, all.3))?)
        }
    };
    let engine = deaf().worker(handler).open(database.url()).await.unwrap();
    let id = insert(&engine).await;
    let (state, ()) = tokio::join!(worked(&engine, id), async {
        database
            .until("SELECT count(*) FROM braidway_wait", &["3"])
            .await;
        release.notify_one();
    });
    assert_eq!(state, JobState::Scheduled);
    assert_eq!(engine.steps(id).await.unwrap().len(), 1);
    advance(&engine, DAY).await.unwrap();
    assert_eq!(worked(&engine, id).await, JobState::Scheduled);
    engine.signal(id, "approval", &7).await.unwrap();
    assert_eq!(output(&engine, id).await, "[7,1]");
}

async fn a_swallowed_suspension_neither_goes_on_nor_completes(database: &TestDatabase) {
    let engine = open(database, |job| async move {
        let swallow = async {
            let _ = tokio::join!(job.sleep("a", DAY), job.sleep("a", DAY));
            Ok::<_, JobError>(())
        };
        let _ = job.step("outer", || swallow).await;
        let _ = job.step("ship", || async { Ok::<_, JobError>(()) }).await;
        let _ = job.complete().await;
        Ok(())
    });
    let engine = engine.await;
    let id = insert(&engine).await;
    assert_eq!(worked(&engine, id).await, JobState::Scheduled);
    assert!(engine.steps(id).await.unwrap().is_empty());
    advance(&engine, DAY).await.unwrap();
    assert_eq!(worked(&engine, id).await, JobState::Completed);
    assert_eq!(engine.steps(id).await.unwrap().len(), 3);
}

async fn failures_are_forgiven_at_each_suspension(database: &TestDatabase) {
    let engine = open(database, |job| async move {
        for day in 0..4 {
            if job.row().errors.len() == day {
                return Err("a bad day".into());
            }
            job.sleep(&format!("day {day}"), DAY).await?;
        }
        Ok(())
    });
    let engine = engine.await;
    let id = engine.insert(flow(None)).max_attempts(2).await.unwrap().id;
    for _ in 0..4 {
        // Only the delay of a first failure is short enough to leave the job available.
        assert_eq!(worked(&engine, id).await, JobState::Available);
        advance(&engine, Duration::from_secs(2)).await.unwrap();
        assert_eq!(worked(&engine, id).await, JobState::Scheduled);
        advance(&engine, DAY).await.unwrap();
    }
    assert_eq!(worked(&engine, id).await, JobState::Completed);
}

async fn a_waiting_job_is_cancelled_and_deleted_without_a_trace(database: &TestDatabase) {
    let engine = open(database, approve).await;
    let id = insert(&engine).await;
    worked(&engine, id).await;
    engine.signal(id, "other", &()).await.unwrap();
    assert_eq!(
        engine.cancel_job(id).await.unwrap().state,
        JobState::Cancelled
    );
    assert_eq!(engine.waits(id).await.unwrap(), []);
    let left = "SELECT job_id FROM braidway_wait UNION ALL SELECT job_id FROM braidway_signal";
    assert_eq!(database.sql(left).await.len(), 2);
    database.sql("DELETE FROM river_job").await;
    assert_eq!(database.sql(left).await.len(), 0);
}

async fn deleting_a_scope_ends_its_open_waits(database: &TestDatabase) {
    let engine = open(database, |job| async move {
        if job.args.n.is_some() {
            return Ok(());
        }
        if job.engine().job(JobId(job.row().id.0 + 1)).await?.is_some() {
            return Ok(job.scope().delete().await?);
        }
        let children = job.children::<()>("fan out", [flow(1)]);
        tokio::try_join!(job.sleep("nap", DAY), children).map(drop)
    });
    let engine = engine.await;
    let id = insert(&engine).await;
    let left = "SELECT job_id FROM braidway_wait UNION ALL SELECT job_id FROM braidway_child";
    assert_eq!(worked(&engine, id).await, JobState::Scheduled);
    assert_eq!(database.sql(left).await.len(), 3);

    advance(&engine, DAY).await.unwrap();

    assert_eq!(worked(&engine, id).await, JobState::Completed);
    assert_eq!(database.sql(left).await.len(), 0);
}

async fn deleting_a_scope_leaves_the_wait_that_is_to_wake_its_job(database: &TestDatabase) {
    let engine = open(database, |job| async move {
        let slept = job.sleep("nap", DAY).await;
        job.scope().delete().await?;
        slept
    });
    let engine = engine.await;
    let id = insert(&engine).await;
    assert_eq!(worked(&engine, id).await, JobState::Scheduled);
    advance(&engine, DAY).await.unwrap();
    assert_eq!(worked(&engine, id).await, JobState::Completed);
}

async fn a_payload_of_the_wrong_type_parks_the_job_until_it_is_withdrawn(database: &TestDatabase) {
    let engine = open(database, approve).await;
    let id = insert(&engine).await;
    engine.signal(id, "approval", "yes").await.unwrap();
    let row = work(&engine, id).await.unwrap();
    assert_eq!(row.state, JobState::Pending);
    assert!(row.errors[0].error.contains("step `approval`"), "{row:?}");
    engine.signal(id, "approval", &5).await.unwrap();
    let withdrawn = engine.withdraw_signal(id, "approval").await.unwrap();
    assert_eq!(withdrawn.as_deref(), Some("\"yes\""));
    engine.retry_job(id).await.unwrap();
    assert_eq!(output(&engine, id).await, "5");
}

/// A payment that has been charged, and waits for approval.
async fn charged(database: &TestDatabase) -> JobId {
    let engine = open(database, |job| async move {
        job.step("charge", || async { Ok::<_, JobError>(250) })
            .await?;
        approve(job).await
    });
    let engine = engine.await;
    let id = insert(&engine).await;
    assert_eq!(worked(&engine, id).await, JobState::Scheduled);
    id
}

/// A later build, with a new step before the old ones. It fails if it charges.
async fn rebuilt(job: Job<Flow>) -> Result<(), JobError> {
    let checked = job.step("check", || async { Ok::<_, JobError>(1) }).await?;
    let cents: u64 = job
        .step("charge", || async { Err(JobError::from("charged again")) })
        .await?;
    let approval: Option<u32> = job.wait_for_signal("approval", DAY).await?;
    Ok(job.set_output(&(checked, cents, approval))?)
}

async fn a_rebuild_with_the_same_steps_goes_on_without_charging_again(database: &TestDatabase) {
    let id = charged(database).await;
    let engine = open(database, rebuilt).await;
    // No process serves it, and that shows both before and after it is woken.
    assert_eq!(engine.unserved_jobs().await.unwrap()[0].kind, "flow");
    engine.signal(id, "approval", &7).await.unwrap();
    assert_eq!(engine.unserved_jobs().await.unwrap()[0].kind, "flow");
    assert_eq!(output(&engine, id).await, "[1,250,7]");
}

async fn a_build_whose_steps_have_changed_parks_the_job_until_it_is_put_right(
    database: &TestDatabase,
) {
    let id = charged(database).await;
    let retyped = open(database, |job| async move {
        job.step("charge", || async {
            Ok::<_, JobError>("a receipt".to_owned())
        })
        .await?;
        approve(job).await
    });
    let rekinded = open(
        database,
        |job| async move { job.sleep("approval", DAY).await },
    );
    let (retyped, rekinded) = (retyped.await, rekinded.await);
    retyped.signal(id, "approval", &7).await.unwrap();
    for (engine, step) in [(retyped, "charge"), (rekinded, "approval")] {
        let row = work(&engine, id).await.unwrap();
        assert_eq!((row.state, row.attempt), (JobState::Pending, 0));
        assert!(row.errors.last().unwrap().error.contains(step), "{row:?}");
        engine.retry_job(id).await.unwrap();
    }
    assert_eq!(
        output(&open(database, rebuilt).await, id).await,
        "[1,250,7]"
    );
}

//! Races of signals, signals by key, short and joined waits, and continuing as new.

use std::time::Duration;

use braidway::job::{AnyJob, Unique};
use braidway::replay::Step;
use braidway::testing::{advance, work};
use braidway::{Error, Job, JobError, JobState};
use braidway_testbed::{TestDatabase, on_both_databases};
use futures_util::future::try_join_all;

use crate::effects::gives;
use crate::job_steps::history;
use crate::script::{Diary, HOUR};
use crate::waiting::{Flow, deaf, flow, insert, open, output, worked};

on_both_databases!(
    the_first_signal_wins_a_race_in_every_attempt,
    a_race_times_out_and_parks_if_its_winner_is_gone,
    a_signal_finds_its_job_by_its_unique_key,
    a_short_sleep_stays_in_memory_unless_the_timeout_is_near,
    joined_waits_share_their_transactions,
    a_job_continues_as_new_with_its_signals_and_fresh_keys,
);

async fn review(job: Job<Flow>) -> Result<(), JobError> {
    let race = job
        .race("review")
        .signal("approval", |by: u32| format!("approved by {by}"));
    let verdict = race
        .signal("cancel", |()| "cancelled".to_owned())
        .timeout(HOUR)
        .await?;
    job.sleep("later", HOUR).await?;
    Ok(job.set_output(&verdict)?)
}

async fn the_first_signal_wins_a_race_in_every_attempt(database: &TestDatabase) {
    let engine = open(database, review).await;
    let id = insert(&engine).await;
    assert_eq!(worked(&engine, id).await, JobState::Scheduled);
    assert_eq!(engine.waits(id).await.unwrap().len(), 3);
    engine.signal(id, "cancel", &()).await.unwrap();
    engine.signal(id, "approval", &7).await.unwrap();
    assert_eq!(worked(&engine, id).await, JobState::Scheduled);
    assert_eq!(
        database.sql("SELECT step FROM braidway_wait").await,
        ["later"]
    );
    advance(&engine, HOUR).await.unwrap();
    assert_eq!(output(&engine, id).await, "\"cancelled\"");
    assert_eq!(
        database.sql("SELECT name FROM braidway_signal").await,
        ["approval"]
    );
}

async fn a_race_times_out_and_parks_if_its_winner_is_gone(database: &TestDatabase) {
    let engine = open(database, review).await;
    let (late, won) = (insert(&engine).await, insert(&engine).await);
    worked(&engine, late).await;
    advance(&engine, HOUR).await.unwrap();
    worked(&engine, late).await;
    for id in [late, won] {
        engine.signal(id, "approval", &7).await.unwrap();
    }
    worked(&engine, won).await;
    advance(&engine, HOUR).await.unwrap();
    assert_eq!(output(&engine, late).await, "null");

    let changed = open(database, |job| async move {
        job.race("review")
            .signal("cancel", |()| ())
            .timeout(HOUR)
            .await
            .map(drop)
    });
    assert_eq!(worked(&changed.await, won).await, JobState::Pending);
    engine.retry_job(won).await.unwrap();
    assert_eq!(output(&engine, won).await, "\"approved by 7\"");
}

async fn a_signal_finds_its_job_by_its_unique_key(database: &TestDatabase) {
    let engine = open(database, review).await;
    let order = |n: u32| AnyJob::new(flow(n)).unique(Unique::new().by_args());
    let ids = engine.insert_many([order(1), order(2)]).await.unwrap();
    let id = ids[1].id;
    worked(&engine, id).await;
    assert_eq!(
        engine
            .signal_unique(order(2), "approval", &7)
            .await
            .unwrap(),
        id
    );
    worked(&engine, id).await;
    assert_eq!(history(&engine, id).await, [r#"review=[["approval",7]]"#]);

    engine.cancel_job(id).await.unwrap();
    let missing = engine.signal_unique(order(2), "approval", &7).await;
    assert!(matches!(missing, Err(Error::NoKeyHolder { .. })));
    let keyless = engine.signal_unique(flow(1), "approval", &7).await;
    assert!(keyless.unwrap_err().to_string().contains("is not unique"));
}

async fn a_short_sleep_stays_in_memory_unless_the_timeout_is_near(database: &TestDatabase) {
    let nap = async |job: Job<Flow>| job.sleep("nap", Duration::from_millis(100)).await;
    let patient = deaf().worker(nap).open(database.url()).await.unwrap();
    let id = insert(&patient).await;
    assert_eq!(worked(&patient, id).await, JobState::Completed);
    assert_eq!(history(&patient, id).await, ["nap=null"]);

    // More of them than one timeout has room for.
    let naps = async |job: Job<Flow>| {
        for round in 0..1000 {
            job.sleep(&format!("nap {round}"), Duration::from_millis(50))
                .await?;
        }
        Ok(())
    };
    let hasty = deaf()
        .job_timeout(Some(Duration::from_secs(10)))
        .worker(naps);
    let hasty = hasty.open(database.url()).await.unwrap();
    let row = work(&hasty, insert(&hasty).await).await.unwrap();
    assert_eq!(
        (row.attempt, row.errors.len(), row.finalized_at),
        (0, 0, None)
    );
}

async fn joined_waits_share_their_transactions(database: &TestDatabase) {
    let engine = open(database, |job| async move {
        let names = Vec::from_iter((0..2000).map(|n| format!("nap {n}")));
        let naps = Vec::from_iter(names.iter().map(|name| job.sleep(name, HOUR)));
        try_join_all(naps).await.map(drop)
    });
    let engine = engine.await;
    let id = insert(&engine).await;
    assert_eq!(worked(&engine, id).await, JobState::Scheduled);
    assert_eq!(engine.waits(id).await.unwrap().len(), 2000);
    // Those that one statement began have one deadline.
    let statements = "SELECT count(DISTINCT deadline) FROM braidway_wait";
    let statements: u32 = database.sql(statements).await[0].parse().unwrap();
    assert!(statements <= 100, "{statements}");
    advance(&engine, HOUR).await.unwrap();
    assert_eq!(worked(&engine, id).await, JobState::Completed);
    assert_eq!(engine.steps(id).await.unwrap().len(), 2000);
}

async fn a_job_continues_as_new_with_its_signals_and_fresh_keys(database: &TestDatabase) {
    let diary = Diary::default();
    let notes = diary.clone();
    let sum = move |job: Job<Flow>| {
        let diary = notes.clone();
        async move {
            let charge = job.step_with("charge", async |effect| {
                diary.note(effect.idempotency_key());
                Ok::<_, JobError>(())
            });
            charge.await?;
            job.step(Step::new("hold").compensate(flow(0)), gives(()))
                .await?;
            let total = job.args.n.unwrap_or(0);
            match job.wait_for_signal::<u32>("add", Duration::ZERO).await? {
                // Even if the error is ignored, the job goes on as new.
                Some(more) => drop(job.continue_as_new(flow(total + more)).await),
                None => job.set_output(&total)?,
            }
            Ok(())
        }
    };
    let engine = deaf().worker(sum).open(database.url()).await.unwrap();
    let id = engine.insert(flow(None)).max_attempts(1).await.unwrap().id;
    for more in [3, 4] {
        engine.signal(id, "add", &more).await.unwrap();
    }
    for _ in 0..2 {
        assert_eq!(worked(&engine, id).await, JobState::Available);
        assert_eq!(history(&engine, id).await, [""; 0]);
        let left = "SELECT step FROM braidway_compensation";
        assert_eq!(database.sql(left).await, [""; 0]);
    }
    assert_eq!(output(&engine, id).await, "7");
    let keys = std::collections::BTreeSet::from_iter(diary.take());
    assert_eq!(keys.len(), 3);
    assert_eq!(database.sql("SELECT count(*) FROM river_job").await, ["1"]);
}

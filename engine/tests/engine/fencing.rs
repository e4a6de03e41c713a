//! Only the current attempt writes, and only if its transaction commits.

use braidway::{Engine, Error, EventKind, Job, JobState, testing};
use braidway_testbed::{TestDatabase, on_both_databases};
use serde_json::json;

use crate::script::*;

on_both_databases!(
    a_completion_stands_exactly_if_its_transaction_commits,
    a_superseded_attempt_changes_nothing,
);

async fn a_completion_stands_exactly_if_its_transaction_commits(database: &TestDatabase) {
    let work = async |job: Job<Script>| {
        job.set_output("before")?;
        let mut tx = job.engine().begin().await?;
        tx.query("INSERT INTO effects VALUES ($1)")
            .bind(&*job.args.part)
            .execute()
            .await?;
        let row = job.complete().tx(&mut tx).await?;
        assert_eq!(metadata(&row), json!({"output": "before"}));
        if job.args.part == "commits" {
            tx.commit().await?;
        }
        job.set_metadata("after", &true)?;
        Err("late".into())
    };
    let diary = Diary::default();
    let policy = diary.clone();
    let builder = Engine::builder().retry_policy(move |job, _| {
        policy.note(job.id);
        Some(HOUR)
    });
    let engine = open(database, builder, work).await;
    engine
        .define("CREATE TABLE effects (part text)")
        .await
        .unwrap();
    let mut events = engine.subscribe();
    let running = engine.start().await.unwrap();

    insert(&engine, "commits").await;
    let event = events.recv().await.unwrap();
    assert_eq!(
        (event.kind, event.job.errors.len()),
        (EventKind::Completed, 0)
    );
    assert_eq!(
        metadata(&event.job),
        json!({"output": "before", "after": true})
    );

    let id = insert(&engine, "rolls back").await;
    let event = events.recv().await.unwrap();
    assert_eq!(
        (event.job.state, errors(&event.job)),
        (JobState::Retryable, vec!["late"])
    );
    assert_eq!(database.sql("SELECT part FROM effects").await, ["commits"]);
    assert_eq!(diary.take(), [id.to_string()]);
    running.stop().await.unwrap();
}

async fn a_superseded_attempt_changes_nothing(database: &TestDatabase) {
    // The first attempt is rescued, and a second one made, while it is under way.
    let work = async |job: Job<Script>| {
        let (engine, id) = (job.engine(), job.row().id);
        if job.row().attempt == 2 {
            return Ok(job.set_output("current")?);
        }
        let mut tx = engine.begin().await?;
        let rescue = "UPDATE river_job SET state = 'available' WHERE id = $1";
        tx.query(rescue).bind(id.0).execute().await?;
        tx.commit().await?;
        match &*job.args.part {
            "finished" => drop(testing::work(engine, id).await?),
            _ => {
                let mut tx = engine.begin().await?;
                let claim = "UPDATE river_job SET state = 'running', attempt = 2 WHERE id = $1";
                tx.query(claim).bind(id.0).execute().await?;
                tx.commit().await?;
            }
        }
        job.set_output("stale")?;
        job.resumable_step("step", async || {
            let mut tx = engine.begin().await?;
            let checkpoint = job.checkpoint().tx(&mut tx).await;
            let completion = job.complete().tx(&mut tx).await;
            tx.query("INSERT INTO refusals VALUES (0)")
                .execute()
                .await?;
            let commit = tx.commit().await;
            if let (Err(Error::Superseded(_)), Err(Error::Superseded(_)), Err(_)) =
                (checkpoint, completion, commit)
            {
                engine.define("INSERT INTO refusals VALUES (1)").await?;
            }
            Ok(())
        })
        .await?;
        Err("stale".into())
    };
    let engine = open(database, Engine::builder(), work).await;
    engine
        .define("CREATE TABLE refusals (n bigint)")
        .await
        .unwrap();

    for (part, state, stored) in [
        (
            "finished",
            JobState::Completed,
            json!({"output": "current"}),
        ),
        ("running", JobState::Running, json!({})),
    ] {
        let id = insert(&engine, part).await;
        assert!(matches!(
            testing::work(&engine, id).await,
            Err(Error::Superseded(_))
        ));
        let job = engine.job(id).await.unwrap().unwrap();
        assert_eq!(
            (job.state, job.errors.len(), metadata(&job)),
            (state, 0, stored)
        );
    }
    assert_eq!(database.sql("SELECT n FROM refusals").await, ["1", "1"]);
}

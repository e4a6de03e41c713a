//! Resumable steps, their cursors and their checkpoints.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use braidway::job::StepCursor;
use braidway::{Engine, Job, JobError, JobState, testing};
use braidway_testbed::{Fault, Moment, Proxy, TestDatabase, on_both_databases, on_postgres};
use serde_json::json;
use tokio::sync::Notify;

use crate::script::*;

on_both_databases!(
    a_later_attempt_resumes_at_its_step_and_cursor,
    a_checkpoint_holds_exactly_if_its_transaction_commits,
    a_finished_step_outlives_an_attempt_that_never_ends,
    steps_do_not_wait_for_a_transaction_that_the_worker_has_open,
    a_superseded_attempt_begins_no_further_step,
    a_job_that_continues_as_new_runs_its_steps_again,
    misused_steps_fail_the_attempt,
);

on_postgres!(a_job_that_continues_as_new_runs_its_steps_again_though_the_commit_went_unheard);

const STEP: &str = "river:resumable_step";
const CURSORS: &str = "river:resumable_cursor";

async fn a_later_attempt_resumes_at_its_step_and_cursor(database: &TestDatabase) {
    let diary = Diary::default();
    let notes = diary.clone();
    let work = move |job: Job<Script>| {
        let diary = notes.clone();
        async move {
            let note = async |entry: &str| {
                diary.note(entry);
                Ok(())
            };
            job.resumable_step("first", || note("first")).await?;
            job.resumable_step_with_cursor("pages", async |page: u32, cursor| {
                diary.note(page);
                cursor.set(&(page + 1))?;
                match page {
                    0 => Err(JobError::snooze(Duration::ZERO)),
                    1 => panic!("a bug"),
                    _ => Ok(()),
                }
            })
            .await?;
            if job.row().attempt == 2 {
                return Err("between steps".into());
            }
            job.resumable_step("last", || note("last")).await
        }
    };
    let engine = open(database, Engine::builder(), work).await;
    let id = insert(&engine, "").await;

    for (ran, step, cursors) in [
        (&["first", "0"][..], Some("first"), json!({"pages": 1})),
        (&["1"], Some("first"), json!({"pages": 2})),
        (&["2"], Some("pages"), json!(null)),
        // A success clears it.
        (&["last"], None, json!(null)),
    ] {
        let stored = metadata(&replay(&engine, id).await);
        assert_eq!(diary.take(), ran);
        assert_eq!(stored, json!({STEP: step, CURSORS: cursors, "snoozes": 1}));
    }
    assert_eq!(
        engine.job(id).await.unwrap().unwrap().state,
        JobState::Completed
    );
}

async fn a_checkpoint_holds_exactly_if_its_transaction_commits(database: &TestDatabase) {
    // Each attempt fails after one transaction. Those with even numbers commit it.
    let work = async |job: Job<Script>| {
        let attempt = job.row().attempt;
        let write = async |effect: String| {
            let mut tx = job.engine().begin().await?;
            tx.query("INSERT INTO effects VALUES ($1)")
                .bind(effect)
                .execute()
                .await?;
            Ok::<_, JobError>(tx)
        };
        let end = async |tx: braidway::Transaction| {
            if attempt.is_multiple_of(2) {
                tx.commit().await?;
            }
            Err("after the checkpoint".into())
        };
        job.resumable_step("plain", async || Ok(())).await?;
        job.resumable_step("once", async || {
            let mut tx = write("once".into()).await?;
            job.checkpoint().tx(&mut tx).await?;
            end(tx).await
        })
        .await?;
        job.resumable_step_with_cursor("pages", async |page: u32, cursor| {
            if page == 2 {
                return Ok(());
            }
            let mut tx = write(format!("page {page}")).await?;
            cursor.checkpoint(&(page + 1)).tx(&mut tx).await?;
            end(tx).await
        })
        .await
    };
    let engine = open(database, Engine::builder(), work).await;
    engine
        .define("CREATE TABLE effects (effect text)")
        .await
        .unwrap();
    let id = insert(&engine, "").await;

    for (step, page) in [
        ("plain", None),
        ("once", None),
        ("once", None),
        ("pages", Some(1)),
        ("pages", Some(1)),
        ("pages", Some(2)),
    ] {
        let stored = metadata(&replay(&engine, id).await);
        assert_eq!(
            (&stored[STEP], &stored[CURSORS]["pages"]),
            (&json!(step), &json!(page))
        );
    }
    assert_eq!(replay(&engine, id).await.state, JobState::Completed);
    let effects = database.sql("SELECT effect FROM effects ORDER BY 1").await;
    assert_eq!(effects, ["once", "page 0", "page 1"]);
}

async fn a_finished_step_outlives_an_attempt_that_never_ends(database: &TestDatabase) {
    let (diary, stuck) = (Diary::default(), Arc::new(Notify::new()));
    let shared = (diary.clone(), stuck.clone());
    let work = move |job: Job<Script>| {
        let (diary, stuck) = shared.clone();
        async move {
            job.resumable_step_with_cursor("first", async |_: u32, cursor| {
                diary.note("first");
                Ok(cursor.checkpoint(&1).await?)
            })
            .await?;
            job.resumable_step("second", async || {
                diary.note("second");
                Ok(job.engine().begin().await?.commit().await?)
            })
            .await?;
            if job.row().attempt == 1 {
                stuck.notify_one();
                pending::<()>().await;
            }
            Ok(())
        }
    };
    let engine = open(database, Engine::builder(), work).await;
    let id = insert(&engine, "").await;
    tokio::select! {
        row = testing::work(&engine, id) => panic!("{row:?}"),
        () = stuck.notified() => {}
    }
    database
        .sql("UPDATE river_job SET state = 'available'")
        .await;

    assert_eq!(replay(&engine, id).await.state, JobState::Completed);
    assert_eq!(diary.take(), ["first", "second"]);

    engine.retry_job(id).await.unwrap();
    assert_eq!(replay(&engine, id).await.state, JobState::Completed);
    assert_eq!(diary.take(), ["first", "second"]);
}

async fn steps_do_not_wait_for_a_transaction_that_the_worker_has_open(database: &TestDatabase) {
    let work = async |job: Job<Script>| {
        let tx = job.engine().begin().await?;
        job.resumable_step("a", async || Ok(())).await?;
        let row = job.engine().job(job.row().id).await?.unwrap();
        assert_eq!(metadata(&row), json!({}));
        tx.commit().await?;
        job.resumable_step("b", async || Ok(job.complete().await.map(drop)?))
            .await?;
        Ok(job.set_output("went on")?)
    };
    let engine = open(database, Engine::builder(), work).await;
    let row = play(&engine, "").await;
    assert_eq!(metadata(&row)["output"], "went on", "{row:?}");
}

async fn a_superseded_attempt_begins_no_further_step(database: &TestDatabase) {
    let diary = Diary::default();
    let notes = diary.clone();
    let work = move |job: Job<Script>| {
        let diary = notes.clone();
        async move {
            let claim = "UPDATE river_job SET attempt = 2";
            let _ = job
                .resumable_step("a", async || Ok(job.engine().define(claim).await?))
                .await;
            job.resumable_step("b", async || {
                diary.note("b");
                Ok(())
            })
            .await
        }
    };
    let engine = open(database, Engine::builder(), work).await;
    let stale = testing::work(&engine, insert(&engine, "").await).await;
    assert!(matches!(stale, Err(braidway::Error::Superseded(_))));
    assert_eq!(diary.take(), [""; 0]);
}

async fn a_job_that_continues_as_new_runs_its_steps_again(database: &TestDatabase) {
    let work = async |job: Job<Script>| {
        job.resumable_step("a", async || Ok(job.set_output(&job.args.part)?))
            .await?;
        match &*job.args.part {
            "first" => Err(job.continue_as_new(script("second")).await),
            _ => Ok(()),
        }
    };
    let engine = open(database, Engine::builder(), work).await;
    let row = replay(&engine, play(&engine, "first").await.id).await;
    assert_eq!(metadata(&row)["output"], "second");
}

async fn a_job_that_continues_as_new_runs_its_steps_again_though_the_commit_went_unheard(
    database: &TestDatabase,
) {
    let proxy = Arc::new(Proxy::start(database.url()));
    let (url, diary) = (proxy.url().to_owned(), Diary::default());
    let notes = diary.clone();
    let work = move |job: Job<Script>| {
        let (proxy, diary) = (proxy.clone(), notes.clone());
        async move {
            job.resumable_step("a", async || {
                diary.note(&job.args.part);
                Ok(())
            })
            .await?;
            if job.args.part == "second" {
                return Ok(());
            }
            let cut = proxy.trap(Moment::AFTER_COMMIT, Fault::Cut);
            let error = job.continue_as_new(script("second")).await;
            cut.await?;
            Err(error)
        }
    };
    let engine = Engine::builder().worker(work).open(&*url).await.unwrap();

    let row = replay(&engine, play(&engine, "first").await.id).await;

    assert_eq!(row.state, JobState::Completed);
    assert_eq!(diary.take(), ["first", "second"]);
}

async fn misused_steps_fail_the_attempt(database: &TestDatabase) {
    let work = async |job: Job<Script>| {
        let step = |name| job.resumable_step(name, async || Ok(()));
        let _ = match &*job.args.part {
            "unnamed" => step("").await,
            "twice" => step("a").await.and(step("a").await),
            "nested" => job.resumable_step("a", || step("b")).await,
            "swallowed" => {
                let _ = job
                    .resumable_step("a", async || Err("it failed".into()))
                    .await;
                job.resumable_step("b", async || Ok(job.set_output("ran")?))
                    .await
            }
            "outside" => return Ok(job.checkpoint().await?),
            "retyped" => {
                let step = async |_: u32, _: StepCursor<u32>| Ok(());
                job.resumable_step_with_cursor("a", step).await
            }
            _ => Ok(()),
        };
        Ok(())
    };
    let engine = open(database, Engine::builder(), work).await;

    for (part, stored, expected) in [
        ("unnamed", json!({}), "needs a name"),
        ("twice", json!({}), "occurs twice"),
        ("nested", json!({}), "one after another"),
        ("swallowed", json!({}), "it failed"),
        ("outside", json!({}), "belongs inside"),
        (
            "retyped",
            json!({CURSORS: {"a": "text"}}),
            "does not fit its type",
        ),
        ("", json!({STEP: "gone"}), "without finishing step \"gone\""),
        (
            "",
            json!({CURSORS: {"gone": 1}}),
            "without finishing step \"gone\"",
        ),
    ] {
        let id = insert(&engine, part).await;
        set_json(database, "metadata", &stored).await;
        let job = replay(&engine, id).await;
        assert!(errors(&job)[0].contains(expected), "{part}: {job:?}");
        assert!(metadata(&job).get("output").is_none());
    }
}

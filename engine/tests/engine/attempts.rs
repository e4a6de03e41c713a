//! What a worker can do, and what is stored for it.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use braidway::job::{Timeout, Work};
use braidway::{Engine, Error, EventKind, Job, JobError, JobRow, JobState, Worker, testing};
use braidway_testbed::{TestDatabase, on_both_databases};
use futures_util::FutureExt;
use serde_json::{Value, json};
use tokio::sync::{Semaphore, mpsc};

use crate::script::*;

on_both_databases!(
    a_worker_can_cancel_discard_and_snooze,
    staged_keys_are_replaced_whole_and_keep_nulls,
    a_panic_leaves_its_trace,
    a_trait_object_chooses_its_timeout_and_retry_time,
    a_remote_cancel_turns_anything_but_success_into_a_cancel,
    a_timeout_fires_during_a_graceful_stop,
    a_finished_worker_is_not_cancelled_while_its_result_waits,
    a_worker_that_ignores_its_timeout_is_dropped,
    a_completion_stands_exactly_if_its_transaction_commits,
    a_superseded_attempt_changes_nothing,
    text_that_cannot_be_stored_holds_up_no_other_job,
    a_huge_value_fails_only_its_own_attempt,
    the_kit_asserts_inserts,
    the_kit_makes_jobs_due_for_a_started_engine,
);

async fn a_worker_can_cancel_discard_and_snooze(database: &TestDatabase) {
    let work = async |job: Job<Script>| {
        Err(match &*job.args.part {
            "cancel" => JobError::cancel("no longer wanted"),
            "discard" => JobError::discard("hopeless"),
            "nap" => JobError::snooze(Duration::ZERO),
            "sleep" => JobError::snooze(HOUR),
            _ => JobError::snooze(Duration::MAX),
        })
    };
    let engine = open(database, Engine::builder(), work).await;

    let job = play(&engine, "cancel").await;
    assert!(job.state == JobState::Cancelled && job.finalized_at.is_some());
    assert_eq!(errors(&job), ["JobCancelError: no longer wanted"]);
    assert_eq!(play(&engine, "discard").await.state, JobState::Discarded);
    let job = play(&engine, "nap").await;
    assert_eq!((job.state, job.attempt), (JobState::Available, 0));

    let job = play(&engine, "sleep").await;
    assert!(job.state == JobState::Scheduled && wait(&job) >= HOUR);
    let early = testing::work(&engine, job.id).await;
    assert!(matches!(early, Err(Error::Invalid { .. })));
    let job = replay(&engine, job.id).await;
    assert_eq!((job.attempt, job.errors.len()), (0, 0));
    assert_eq!(metadata(&job), json!({"snoozes": 2}));

    let job = play(&engine, "for ever").await;
    assert!(job.attempt == 1 && errors(&job)[0].starts_with("cannot snooze"));
    assert_eq!(metadata(&job), json!({}));
}

async fn staged_keys_are_replaced_whole_and_keep_nulls(database: &TestDatabase) {
    let work = async |job: Job<Script>| {
        job.set_metadata("nested", &json!({"new": null}))?;
        job.set_metadata("nulled", &())?;
        job.set_metadata("a.\"b\"", "é")?;
        job.set_output("first")?;
        job.set_output(&[u64::MAX])?;
        Err("stored with a failure too".into())
    };
    let engine = open(database, Engine::builder(), work).await;
    let kept = json!({"null": null, "big": u64::MAX, "text": "{}", "yes": true});
    let before = json!({"nested": {"old": 1}, "nulled": 1, "a.\"b\"": 1, "kept": kept, "no": null});
    let id = insert(&engine, "").await;
    let mut after = json!({
        "nested": {"new": null}, "nulled": null, "a.\"b\"": "é", "output": [u64::MAX],
    });

    set_json(database, "metadata", &json!({})).await;
    assert_eq!(metadata(&replay(&engine, id).await), after);

    set_json(database, "metadata", &before).await;
    (after["kept"], after["no"]) = (kept, Value::Null);
    assert_eq!(metadata(&replay(&engine, id).await), after);
    let keys = if database.is_postgres() {
        "jsonb_each"
    } else {
        "json_each"
    };
    let count = format!("SELECT count(*) FROM river_job, {keys}(metadata)");
    assert_eq!(database.sql(&count).await, ["6"]);
}

async fn a_panic_leaves_its_trace(database: &TestDatabase) {
    #[inline(never)]
    fn the_culprit() -> Result<(), JobError> {
        panic!("a bug")
    }
    let work = async |job: Job<Script>| match job.row().attempt {
        1 => the_culprit(),
        _ => Err("no panic".into()),
    };
    let engine = open(database, Engine::builder(), work).await;

    let job = replay(&engine, play(&engine, "").await.id).await;

    assert_eq!(errors(&job), ["panicked: a bug", "no panic"]);
    let trace = &job.errors[0].trace;
    assert!(
        trace.contains(file!()) && trace.contains("the_culprit"),
        "{trace}"
    );
    assert_eq!(job.errors[1].trace, "");
}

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

async fn a_remote_cancel_turns_anything_but_success_into_a_cancel(database: &TestDatabase) {
    let work = async |job: Job<Script>| {
        job.check_cancelled()?;
        job.engine().cancel_job(job.row().id).await?;
        let error = job.cancelled().await;
        assert!(job.check_cancelled().is_err());
        match &*job.args.part {
            "obeys" => Err(error),
            "fails" => Err("unrelated".into()),
            "snoozes" => Err(JobError::snooze(HOUR)),
            _ => Ok(()),
        }
    };
    let diary = Diary::default();
    let policy = diary.clone();
    let builder = Engine::builder().retry_policy(move |_, error| {
        policy.note(error);
        None
    });
    let engine = open(database, builder, work).await;
    let mut events = engine.subscribe();
    let running = engine.start().await.unwrap();

    for part in ["obeys", "fails", "snoozes"] {
        insert(&engine, part).await;
        let event = events.recv().await.unwrap();
        assert_eq!(
            (event.kind, event.job.state),
            (EventKind::Cancelled, JobState::Cancelled)
        );
        assert_eq!(
            errors(&event.job),
            ["JobCancelError: job cancelled remotely"]
        );
    }
    insert(&engine, "succeeds").await;
    assert_eq!(events.recv().await.unwrap().kind, EventKind::Completed);
    assert_eq!(diary.take(), [""; 0]);
    running.stop().await.unwrap();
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

async fn a_worker_that_ignores_its_timeout_is_dropped(database: &TestDatabase) {
    let work = async |job: Job<Script>| {
        job.set_output("so far")?;
        pending().await
    };
    let engine = open(
        database,
        Engine::builder().job_timeout(Duration::from_millis(1)),
        work,
    )
    .await;

    let job = play(&engine, "").await;

    assert_eq!(
        errors(&job),
        ["timed out after 1ms, and was dropped 10s later"]
    );
    assert_eq!(metadata(&job), json!({"output": "so far"}));
}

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

/// Works `parts` among enough others to make a hundred, and returns the first error of each.
async fn among_a_hundred(engine: &Engine, parts: &[&str]) -> Vec<String> {
    let jobs = parts.iter().copied().chain(std::iter::repeat("")).take(100);
    let once = braidway::InsertOptions::new().max_attempts(1);
    engine
        .insert_many(jobs.map(script))
        .options(once)
        .await
        .unwrap();
    let mut events = engine.subscribe();
    let running = engine.start().await.unwrap();
    let mut jobs = Vec::new();
    while jobs.len() < 100 {
        jobs.push(events.recv().await.unwrap().job);
    }
    running.stop().await.unwrap();

    jobs.sort_by_key(|job| job.id);
    let (bad, good) = jobs.split_at(parts.len());
    assert!(good.iter().all(|job| job.state == JobState::Completed));
    assert!(bad.iter().all(|job| metadata(job) == json!({})));
    bad.iter().map(|job| job.errors[0].error.clone()).collect()
}

async fn text_that_cannot_be_stored_holds_up_no_other_job(database: &TestDatabase) {
    let work = async |job: Job<Script>| {
        match &*job.args.part {
            "error" => return Err("a\0b".into()),
            "panic" => panic!("a\0b"),
            "long" => return Err("é".repeat(5_000_000).into()),
            "output" => job.set_output("a\0b")?,
            "member" => job.set_metadata("key", &json!([{"a\0b": 1}]))?,
            "key" => job.set_metadata("a\0b", &1)?,
            "nan" => job.set_output(&f64::NAN)?,
            "deep" => job.set_output(&(0..127).fold(json!(1), |inner, _| json!([inner])))?,
            _ => job.set_output("\\u0000")?,
        }
        Ok(())
    };
    let engine = open(database, Engine::builder(), work).await;
    let cases = [
        ("error", "a\\0b"),
        ("panic", "panicked: a\\0b"),
        ("long", "é [9983616 more bytes]"),
        ("output", "\"output\" contains a NUL"),
        ("member", "\"key\" contains a NUL"),
        ("key", "contains a NUL"),
        ("nan", "cannot be written as JSON"),
        ("deep", "is nested over 100 levels"),
    ];

    let errors = among_a_hundred(&engine, &cases.map(|case| case.0)).await;

    for (error, (part, expected)) in errors.iter().zip(cases) {
        assert!(error.contains(expected), "{part}: {error}");
    }
}

async fn a_huge_value_fails_only_its_own_attempt(database: &TestDatabase) {
    let work = async |job: Job<Script>| {
        let text = |bytes| "x".repeat(bytes);
        match &*job.args.part {
            "output" => Ok(job.set_output(&text(2000))?),
            "cursor" => {
                let step = async |_: String, cursor: braidway::job::StepCursor<_>| {
                    Ok(cursor.checkpoint(&text(2000)).await?)
                };
                job.resumable_step_with_cursor("step", step).await
            }
            _ => {
                // A key counts once, however often it is set; two keys count together.
                job.set_metadata("a", &text(600))?;
                job.set_metadata("a", &text(600))?;
                assert!(job.set_metadata("b", &text(600)).is_err());
                Ok(())
            }
        }
    };
    let refused = Engine::builder()
        .max_staged_bytes(usize::MAX)
        .open(database.url())
        .await;
    assert!(matches!(refused, Err(Error::Invalid { .. })));
    let engine = open(database, Engine::builder().max_staged_bytes(1000), work).await;

    let errors = among_a_hundred(&engine, &["output", "cursor"]).await;

    assert!(
        errors[0].contains("2008 staged bytes, over the limit of 1000"),
        "{errors:?}"
    );
    assert!(
        errors[1].contains("2006 staged bytes, over the limit of 1000"),
        "{errors:?}"
    );
}

#[test]
fn a_hundred_megabytes_are_over_the_default_limit() {
    braidway_testbed::run(async {
        let work = async |job: Job<Script>| Ok(job.set_output(&"x".repeat(100_000_000))?);
        let database = TestDatabase::sqlite().await;
        let job = play(&open(&database, Engine::builder(), work).await, "").await;
        assert!(errors(&job)[0].contains("100000008 staged bytes, over the limit of 33554432"));
    });
}

async fn the_kit_asserts_inserts(database: &TestDatabase) {
    async fn panics<T>(operation: braidway::Operation<'_, T>) -> String {
        let ended = std::panic::AssertUnwindSafe(operation.into_future())
            .catch_unwind()
            .await;
        *ended.err().unwrap().downcast().unwrap()
    }
    let engine = Engine::open(database.url()).await.unwrap();
    let mut tx = engine.begin().await.unwrap();
    let id = engine.insert(script("a")).tx(&mut tx).await.unwrap().id;
    engine.insert(script("b")).tx(&mut tx).await.unwrap();

    testing::assert_not_inserted::<Script>(&engine)
        .await
        .unwrap();
    let found = testing::assert_inserted(&engine, &script("a")).tx(&mut tx);
    assert_eq!(found.await.unwrap().id, id);
    tx.commit().await.unwrap();

    let missing = panics(testing::assert_inserted(&engine, &script("c"))).await;
    assert!(
        missing.starts_with(file!()) && missing.contains("found 2"),
        "{missing}"
    );
    assert!(
        panics(testing::assert_not_inserted::<Script>(&engine))
            .await
            .contains("found 2")
    );
    let unserved = testing::work(&engine, id).await.unwrap_err();
    assert!(unserved.to_string().contains("has no worker"));
}

async fn the_kit_makes_jobs_due_for_a_started_engine(database: &TestDatabase) {
    let work = async |job: Job<Script>| match (&metadata(job.row())["snoozes"], job.row().attempt) {
        (Value::Null, _) => Err(JobError::snooze(HOUR)),
        (_, 1) => Err(JobError::retry_after(HOUR, "again")),
        _ => Ok(()),
    };
    let engine = open(database, Engine::builder().poll_interval(HOUR), work).await;
    let later = braidway::InsertOptions::new().scheduled_at(jiff::Timestamp::now() + HOUR);
    let id = engine.insert(script("")).options(later).await.unwrap().id;
    let mut events = engine.subscribe();
    let running = engine.start().await.unwrap();

    testing::advance(&engine, HOUR / 2).await.unwrap();
    assert_eq!(
        engine.job(id).await.unwrap().unwrap().state,
        JobState::Scheduled
    );
    for kind in [EventKind::Snoozed, EventKind::Failed, EventKind::Completed] {
        testing::advance(&engine, HOUR).await.unwrap();
        assert_eq!(events.recv().await.unwrap().kind, kind);
    }
    running.stop().await.unwrap();
}

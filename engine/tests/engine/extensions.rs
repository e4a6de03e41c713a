//! Hooks, middleware, plugins, the error handler and retry policies.

use std::future::ready;
use std::time::Duration;

use braidway::extension::{
    Extension, JobLog, insert_begin, insert_middleware, work_begin, work_end, work_middleware,
};
use braidway::job::{JobErrorKind, Verdict};
use braidway::{Engine, Error, InsertOptions, Job, JobError, JobState, testing};
use braidway_testbed::{TestDatabase, on_both_databases};
use serde_json::json;
use tracing_subscriber::prelude::*;

use crate::attempts::record_panics;
use crate::script::*;

on_both_databases!(
    plugins_come_first_and_hooks_run_inside_middleware,
    an_insert_extension_changes_or_aborts_the_insert,
    a_failing_extension_costs_no_worker_and_loses_no_result,
    the_error_handler_sees_failures_and_may_cancel,
    a_policy_runs_only_before_a_retry_and_falls_back,
    what_an_attempt_logs_is_stored_with_its_job,
);

/// One of each hook and middleware, which note that they ran.
fn noting(diary: &Diary, name: &'static str) -> [Extension; 5] {
    let diary = diary.clone();
    let note = move |what: &str| diary.note(format!("{name} {what}"));
    let [a, b, c, d, e] = std::array::from_fn(|_| note.clone());
    [
        insert_begin(move |job| {
            a("insert-begin");
            ready(Ok(job))
        }),
        work_begin(move |_| {
            b("begin");
            ready(Ok(()))
        }),
        work_end(move |_, result| {
            c("end");
            ready(result)
        }),
        insert_middleware(move |jobs, next| {
            let note = d.clone();
            async move {
                note("[");
                let inserted = next.run(jobs).await?;
                note("]");
                Ok(inserted)
            }
        }),
        work_middleware(move |_, next| {
            let note = e.clone();
            async move {
                note("(");
                let result = next.run().await;
                note(")");
                result
            }
        }),
    ]
}

async fn plugins_come_first_and_hooks_run_inside_middleware(database: &TestDatabase) {
    let diary = Diary::default();
    let (worker, handler, policy) = (diary.clone(), diary.clone(), diary.clone());
    let builder = (noting(&diary, "single").into_iter())
        .fold(Engine::builder(), |builder, one| builder.extension(one))
        .plugin(noting(&diary, "plugin"))
        .error_handler(move |_, _| {
            handler.note("handler");
            ready(Verdict::Keep)
        })
        .retry_policy(move |_, _| {
            policy.note("policy");
            None
        });
    let work = move |_: Job<Script>| {
        worker.note("work");
        ready(Err("failed".into()))
    };
    let engine = open(database, builder, work).await;

    let id = engine.insert_many(["a", "b"].map(script)).await.unwrap()[0].id;
    let hooks = "plugin insert-begin, single insert-begin";
    let expected = format!("plugin [, single [, {hooks}, {hooks}, single ], plugin ]");
    assert_eq!(diary.take().join(", "), expected);

    testing::work(&engine, id).await.unwrap();
    let before = "plugin (, single (, plugin begin, single begin";
    let after = "single ), plugin ), handler, policy";
    let expected = format!("{before}, work, plugin end, single end, {after}");
    assert_eq!(diary.take().join(", "), expected);

    set_json(database, "args", &json!({"part": 1})).await;
    replay(&engine, id).await;
    assert_eq!(diary.take().join(", "), format!("{before}, {after}"));
}

async fn an_insert_extension_changes_or_aborts_the_insert(database: &TestDatabase) {
    let builder = Engine::builder()
        .extension(insert_middleware(async |jobs, next| {
            let args = jobs[0].args.clone();
            let inserted = next.run(jobs).await?;
            match &*args {
                r#"{"part":"undone"}"# => Err("second thoughts".into()),
                r#"{"part":"lost"}"# => Ok(Vec::new()),
                _ => Ok(inserted),
            }
        }))
        .extension(insert_begin(async |mut job| {
            if job.args.contains("refused") {
                return Err(std::io::Error::other("over quota").into());
            }
            job.priority = 3;
            Ok(job)
        }));
    let engine = builder.open(database.url()).await.unwrap();

    let refused = engine.insert_many(["fine", "refused"].map(script)).await;
    assert!(matches!(refused, Err(Error::Extension(cause)) if cause.is::<std::io::Error>()));
    let mut tx = engine.begin().await.unwrap();
    for part in ["undone", "lost"] {
        let failed = engine.insert(script(part)).tx(&mut tx).await;
        assert!(matches!(failed, Err(Error::Extension(_))));
    }
    engine.insert(script("kept")).tx(&mut tx).await.unwrap();
    tx.commit().await.unwrap();
    assert!(engine.insert(script("undone")).await.is_err());

    let stored = database
        .sql("SELECT args ->> 'part', priority FROM river_job")
        .await;
    assert_eq!(stored, ["kept|3"]);
}

async fn a_failing_extension_costs_no_worker_and_loses_no_result(database: &TestDatabase) {
    fn is(attempt: &braidway::job::Attempt, part: &str) -> bool {
        attempt.row().args.contains(part)
    }
    let builder = Engine::builder()
        .queue("default", 1)
        .extension(work_middleware(async |attempt, next| {
            assert!(!is(&attempt, "middleware"), "middleware");
            next.run().await
        }))
        .extension(work_begin(async |attempt| {
            assert!(!is(&attempt, "begin panics"), "begin");
            if is(&attempt, "begin fails") {
                Err("not now".into())
            } else {
                Ok(())
            }
        }))
        .extension(work_end(async |attempt, result| match () {
            () if is(&attempt, "end panics") => panic!("end"),
            () if is(&attempt, "cleared") => Ok(()),
            () if is(&attempt, "replaced") => Err("another".into()),
            () => result,
        }))
        .error_handler(async |_, _| panic!("handler"))
        .retry_policy(|_, _| panic!("policy"));
    let work = async |job: Job<Script>| match job.args.part.ends_with('!') {
        true => Err(JobError::discard("own")),
        false => Ok(()),
    };
    let engine = open(database, builder, work).await;
    let mut events = engine.subscribe();
    let running = engine.start().await.unwrap();

    for (part, expected) in [
        ("middleware", &["panicked: middleware"][..]),
        ("begin panics", &["panicked: begin"]),
        ("begin fails", &["not now"]),
        ("end panics", &[]),
        ("end panics!", &["own"]),
        ("cleared!", &[]),
        ("replaced!", &["another"]),
    ] {
        let id = insert(&engine, part).await;
        let job = loop {
            let job = events.recv().await.unwrap().job;
            if job.id == id {
                break job;
            }
        };
        assert_eq!(errors(&job), expected, "{part}");
        assert_eq!(job.state == JobState::Completed, expected.is_empty());
    }
    running.stop().await.unwrap();
}

async fn the_error_handler_sees_failures_and_may_cancel(database: &TestDatabase) {
    record_panics();
    let diary = Diary::default();
    let seen = diary.clone();
    let builder = Engine::builder().error_handler(move |_, error| {
        seen.note(&error);
        let panicked = error.kind() == JobErrorKind::Panic && error.trace().is_some();
        let fatal = panicked || error.cause().is::<std::io::Error>();
        ready(if fatal {
            Verdict::Cancel
        } else {
            Verdict::Keep
        })
    });
    let work = async |job: Job<Script>| match &*job.args.part {
        "io" => Err(std::io::Error::other("disk").into()),
        "panic" => panic!("a bug"),
        "snooze" => Err(JobError::snooze(HOUR)),
        "cancel" => Err(JobError::cancel("unwanted")),
        _ => Err("plain".into()),
    };
    let engine = open(database, builder, work).await;

    for (part, state, stored) in [
        ("io", JobState::Cancelled, 1),
        ("panic", JobState::Cancelled, 1),
        ("snooze", JobState::Scheduled, 0),
        ("cancel", JobState::Cancelled, 1),
        ("plain", JobState::Available, 1),
    ] {
        let job = play(&engine, part).await;
        assert_eq!((job.state, job.errors.len()), (state, stored), "{part}");
    }
    assert_eq!(diary.take(), ["disk", "panicked: a bug", "plain"]);
}

async fn a_policy_runs_only_before_a_retry_and_falls_back(database: &TestDatabase) {
    let diary = Diary::default();
    let asked = diary.clone();
    let builder = Engine::builder().retry_policy(move |job, error| {
        asked.note(error);
        match &*error.to_string() {
            "panic" => panic!("policy"),
            "too long" => Some(Duration::MAX),
            _ => Some(HOUR * u32::from(job.max_attempts)),
        }
    });
    let work = async |job: Job<Script>| match &*job.args.part {
        "own" => Err(JobError::retry_after(HOUR, "own")),
        "own, too long" => Err(JobError::retry_after(Duration::MAX, "own")),
        "discard" => Err(JobError::discard("discard")),
        part => Err(part.into()),
    };
    let engine = open(database, builder, work).await;

    for (part, hours) in [
        ("chosen", 25),
        ("own", 1),
        ("panic", 0),
        ("too long", 0),
        ("own, too long", 0),
    ] {
        let wait = wait(&play(&engine, part).await);
        assert!(
            wait.as_secs() / 3600 == hours && wait.as_millis() >= 899,
            "{part}: {wait:?}"
        );
    }
    play(&engine, "discard").await;
    let last = engine
        .insert(script("last"))
        .options(InsertOptions::new().max_attempts(1));
    let job = testing::work(&engine, last.await.unwrap().id)
        .await
        .unwrap();
    assert_eq!(job.state, JobState::Discarded);
    assert_eq!(diary.take(), ["chosen", "panic", "too long"]);
}

async fn what_an_attempt_logs_is_stored_with_its_job(database: &TestDatabase) {
    let work = async |job: Job<Script>| {
        match job.row().attempt {
            1 => tracing::info!(page = 1, "first"),
            2 => {}
            3 => {
                tracing::info!("third");
                panic!("a bug");
            }
            _ => tracing::info!("\0{}", "é".repeat(1_500_000)),
        }
        Err("again".into())
    };
    let engine = open(
        database,
        Engine::builder().plugin(JobLog::new().max_bytes(1000)),
        work,
    )
    .await;
    let id = insert(&engine, "").await;
    let plain = tracing_subscriber::fmt::layer()
        .without_time()
        .with_level(false)
        .with_target(false);
    let layer = plain.with_ansi(false).with_writer(JobLog::writer);
    let ours = tracing_subscriber::filter::Targets::new()
        .with_target(module_path!(), tracing::Level::INFO);
    // The test's future stays on this thread, and so does the attempt.
    let _logging = tracing_subscriber::registry()
        .with(layer)
        .with(ours)
        .set_default();

    tracing::info!("outside any attempt");
    replay(&engine, id).await;
    replay(&engine, id).await;
    assert_eq!(
        metadata(&replay(&engine, id).await)["river:log"],
        json!([{"attempt": 1, "log": "first page=1\n"}, {"attempt": 3, "log": "third\n"}])
    );

    let log = &metadata(&replay(&engine, id).await)["river:log"];
    assert_eq!((&log[0]["attempt"], log.get(1)), (&json!(4), None));
    assert_eq!(log[0]["log"].as_str().unwrap().len(), 2 * 1024 * 1024);
}

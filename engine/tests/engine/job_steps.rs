//! Steps and gates in a job.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use braidway::replay::{self, Failures, Recorded, Step};
use braidway::{Engine, Error, Job, JobError, JobId, JobState, testing};
use braidway_testbed::{TestDatabase, on_both_databases};

use crate::effects::{fails, gives, never};
use crate::script::*;

on_both_databases!(
    a_retry_repeats_only_the_step_that_failed,
    an_error_in_a_step_keeps_its_meaning,
    a_step_cut_short_by_a_timeout_or_a_stop_runs_again,
    a_transactional_step_writes_exactly_once,
    steps_of_every_sort_run_side_by_side,
    an_attempt_reads_its_records_once_and_only_if_it_has_steps,
    a_record_that_no_longer_fits_parks_the_job_whatever_the_worker_returns,
    a_version_that_is_too_old_parks_the_job_and_one_too_new_is_retried,
    a_step_and_a_wait_of_one_name_never_share_an_outcome,
    callers_in_line_for_a_step_that_waits_are_suspended_with_it,
    a_history_is_deleted_with_its_job,
);

pub(crate) async fn history(engine: &Engine, id: JobId) -> Vec<String> {
    let entries = engine.steps(id).await.unwrap().into_iter();
    let lines = entries.map(|entry| match entry.recorded {
        Recorded::Value(json) => format!("{}={json}", entry.id),
        Recorded::Failure(error) => format!("{}!{}", entry.id, error.message()),
        other => format!("{} {other:?}", entry.id),
    });
    lines.collect()
}

/// A step that adds a row to `ledger`, and then gives `result`.
pub(crate) async fn book(
    job: &Job<Script>,
    step: &str,
    result: Result<i32, JobError>,
) -> Result<i32, JobError> {
    let (attempt, name) = (i32::from(job.row().attempt), step.to_owned());
    job.transactional_step(step, async move |mut tx| {
        let insert = tx.query("INSERT INTO ledger VALUES ($1, $2)");
        insert.bind(name).bind(attempt).execute().await?;
        result
    })
    .await
}

pub(crate) const LEDGER: &str = "CREATE TABLE ledger (step text, attempt integer)";

async fn a_retry_repeats_only_the_step_that_failed(database: &TestDatabase) {
    let diary = Diary::default();
    let notes = diary.clone();
    let work = move |job: Job<Script>| {
        let diary = notes.clone();
        async move {
            let attempt = job.row().attempt;
            job.step("first", gives(attempt)).await?;
            job.step_with("second", async |effect| {
                diary.note(effect.idempotency_key());
                (attempt > 1)
                    .then_some(())
                    .ok_or(std::io::Error::other("timed out"))
            })
            .await
        }
    };
    let engine = open(database, Engine::builder(), work).await;
    let failed = play(&engine, "").await;
    assert_eq!(errors(&failed), ["step `second`: timed out"]);
    assert_eq!(replay(&engine, failed.id).await.state, JobState::Completed);
    assert_eq!(
        history(&engine, failed.id).await,
        ["first=1", "second=null"]
    );

    assert_eq!(errors(&play(&engine, "another job").await).len(), 1);
    let keys = diary.take();
    assert!(keys[0] == keys[1] && keys[1] != keys[2], "{keys:?}");
}

async fn an_error_in_a_step_keeps_its_meaning(database: &TestDatabase) {
    let work = async |job: Job<Script>| {
        let error = match &*job.args.part {
            _ if job.row().attempt > 1 => "ran again".into(),
            "discard" => JobError::discard("no"),
            "permanent" => replay::Error::new("card.declined", "no").permanent().into(),
            "cancel" => JobError::cancel("no"),
            "snooze" => JobError::snooze(HOUR),
            _ => JobError::retry_after(HOUR, "no"),
        };
        let gate = job.gate("tax", 1, 1);
        gate.run(async |branch| Ok(branch.step("a", fails(error)).await?))
            .await?;
        Ok(())
    };
    let engine = open(database, Engine::builder(), work).await;
    for (part, state, records) in [
        ("discard", JobState::Discarded, 3),
        ("permanent", JobState::Discarded, 3),
        ("cancel", JobState::Cancelled, 1),
        ("snooze", JobState::Scheduled, 1),
        ("later", JobState::Retryable, 1),
    ] {
        let job = play(&engine, part).await;
        assert_eq!(
            (job.state, history(&engine, job.id).await.len()),
            (state, records),
            "{part}"
        );
        if let JobState::Scheduled | JobState::Retryable = state {
            assert!(wait(&job) > HOUR / 2);
        } else if state == JobState::Discarded {
            engine.retry_job(job.id).await.unwrap();
            let job = testing::work(&engine, job.id).await.unwrap();
            assert_eq!(
                (job.state, errors(&job)),
                (state, vec!["step `tax::v1::a`: no"; 2])
            );
        }
    }
}

async fn a_step_cut_short_by_a_timeout_or_a_stop_runs_again(database: &TestDatabase) {
    let work = async |job: Job<Script>| {
        let step = Step::new("a").failures(Failures::All);
        let cancelled = job.cancelled();
        job.step(step, async || Err::<(), _>(cancelled.await)).await
    };
    let hasty = Engine::builder().job_timeout(Some(Duration::from_millis(50)));
    let id = play(&open(database, hasty, work).await, "").await.id;

    let engine = open(database, Engine::builder(), work).await;
    testing::advance(&engine, HOUR).await.unwrap();
    let running = engine.start().await.unwrap();
    database
        .until("SELECT state FROM river_job", &["running"])
        .await;
    running.stop_and_cancel().await.unwrap();

    assert_eq!(
        database.sql("SELECT state, attempt FROM river_job").await,
        ["available|1"]
    );
    assert_eq!(history(&engine, id).await, [""; 0]);
}

async fn a_transactional_step_writes_exactly_once(database: &TestDatabase) {
    let work = async |job: Job<Script>| {
        let attempt = job.row().attempt;
        book(&job, "a", Ok(1)).await?;
        book(&job, "refused", Err(JobError::discard("no")))
            .await
            .unwrap_err();
        let inner = job.clone();
        let nested =
            job.transactional_step("outer", async move |_| inner.step("inner", never).await);
        assert!(
            nested
                .await
                .unwrap_err()
                .to_string()
                .contains("cannot contain steps")
        );
        book(&job, "b", (attempt > 1).then_some(2).ok_or("busy".into())).await?;
        (attempt > 2).then_some(()).ok_or("after both".into())
    };
    let engine = open(database, Engine::builder(), work).await;
    database.sql(LEDGER).await;
    let id = play(&engine, "").await.id;
    replay(&engine, id).await;

    assert_eq!(replay(&engine, id).await.state, JobState::Completed);
    assert_eq!(
        database.sql("SELECT * FROM ledger ORDER BY 1").await,
        ["a|1", "b|2"]
    );
    assert_eq!(history(&engine, id).await, ["a=1", "refused!no", "b=2"]);
}

async fn steps_of_every_sort_run_side_by_side(database: &TestDatabase) {
    let work = async |job: Job<Script>| {
        let (entered, inside) = tokio::sync::oneshot::channel();
        let slow = job.transactional_step("slow", async move |_| {
            entered.send(()).unwrap();
            // Longer than a task may wait for SQLite's writer behind its own transaction.
            tokio::time::sleep(Duration::from_millis(1200)).await;
            Ok(())
        });
        let names = Vec::from_iter((0..40).map(|n| format!("n{}", n / 2)));
        let many = names
            .iter()
            .map(|name| book(&job, name, Ok(1)))
            .collect::<Vec<_>>();
        let many = futures_util::future::try_join_all(many);
        tokio::try_join!(slow, job.step("plain", || inside), many).map(drop)
    };
    let engine = open(database, Engine::builder(), work).await;
    database.sql(LEDGER).await;
    let job = play(&engine, "").await;
    assert_eq!((job.state, errors(&job)), (JobState::Completed, vec![]));
    assert_eq!(database.sql("SELECT count(*) FROM ledger").await, ["20"]);
}

async fn an_attempt_reads_its_records_once_and_only_if_it_has_steps(database: &TestDatabase) {
    let work = async |job: Job<Script>| {
        let first = job.row().attempt == 1;
        for n in 0..job.args.part.parse()? {
            assert!(job.step(format!("s{n}"), gives(first)).await?);
            if n == 0 && !first {
                // From here on, any read of an outcome would fail.
                job.engine()
                    .define("ALTER TABLE braidway_record RENAME payload TO away")
                    .await?;
            }
        }
        if first && job.args.part != "0" {
            Err("again".into())
        } else {
            Ok(())
        }
    };
    let engine = open(database, Engine::builder(), work).await;
    let id = play(&engine, "30").await.id;
    assert_eq!(replay(&engine, id).await.state, JobState::Completed);
    assert_eq!(play(&engine, "0").await.state, JobState::Completed);
    assert!(errors(&play(&engine, "1").await)[0].contains("the store failed"));
}

async fn a_record_that_no_longer_fits_parks_the_job_whatever_the_worker_returns(
    database: &TestDatabase,
) {
    let changed = Arc::new(AtomicBool::new(false));
    let flag = changed.clone();
    let work = move |job: Job<Script>| {
        let changed = flag.load(SeqCst);
        async move {
            if !changed {
                job.step("price", gives("ten".to_owned())).await?;
                return (job.row().attempt > 1).then_some(()).ok_or("again".into());
            }
            let misfit = || job.step("price", never);
            match &*job.args.part {
                "passed on" => misfit().await.map(drop),
                "wrapped" => Err(JobError::discard(misfit().await.unwrap_err().to_string())),
                "completed" => {
                    misfit().await.unwrap_err();
                    Ok(job.complete().await.map(drop)?)
                }
                "replaced" => job
                    .step("outer", || async { misfit().await.or(Ok::<_, Error>(0)) })
                    .await
                    .map(drop),
                _ => {
                    misfit().await.unwrap_err();
                    job.step("next", gives(1)).await.unwrap_err();
                    Ok(())
                }
            }
        }
    };
    let engine = open(database, Engine::builder(), work).await;
    for part in ["passed on", "wrapped", "completed", "replaced", "swallowed"] {
        let id = play(&engine, part).await.id;
        changed.store(true, SeqCst);
        let parked = replay(&engine, id).await;
        assert_eq!(
            (parked.state, parked.attempt),
            (JobState::Pending, 1),
            "{part}"
        );
        assert!(errors(&parked)[1].contains("step `price`: its record does not fit `i32`"));
        assert_eq!(history(&engine, id).await, ["price=\"ten\""]);

        changed.store(false, SeqCst);
        engine.retry_job(id).await.unwrap();
        assert_eq!(
            testing::work(&engine, id).await.unwrap().state,
            JobState::Completed
        );
    }
}

async fn a_version_that_is_too_old_parks_the_job_and_one_too_new_is_retried(
    database: &TestDatabase,
) {
    let release = |min, max| {
        open(
            database,
            Engine::builder(),
            move |job: Job<Script>| async move {
                let branches = job.gate("tax", min, max).branches::<()>();
                Ok(branches
                    .fallback(async |_| Err("busy".into()))
                    .run()
                    .await?)
            },
        )
    };
    let engine = release(1, 2).await;
    let id = play(&engine, "").await.id;
    let expected = [
        "tax::version Version(2)",
        "tax::branch Branch(\"fallback\")",
    ];
    assert_eq!(history(&engine, id).await, expected);
    for (version, state) in [(1, JobState::Retryable), (3, JobState::Pending)] {
        let job = replay(&release(version, version).await, id).await;
        assert_eq!(job.state, state);
        assert!(
            errors(&job)
                .pop()
                .unwrap()
                .contains("gate `tax`: version 2 is recorded")
        );
    }
}

async fn a_step_and_a_wait_of_one_name_never_share_an_outcome(database: &TestDatabase) {
    let work = async |job: Job<Script>| {
        for kind in job.args.part.split(' ') {
            match kind {
                "effect" => job.step("remind", gives(())).await?,
                "sleep" => job.sleep("remind", Duration::ZERO).await?,
                _ => _ = job.wait_for_signal::<()>("remind", Duration::ZERO).await?,
            }
        }
        Ok(())
    };
    let engine = open(database, Engine::builder(), work).await;
    for (first, second) in [
        ("effect", "sleep"),
        ("sleep", "effect"),
        ("signal", "sleep"),
    ] {
        let job = play(&engine, &format!("{first} {second}")).await;
        assert_eq!(job.state, JobState::Pending, "{first} {second}");
        let problem = format!(
            "step `remind`: it is recorded as kind `{first}`, and the code asks for kind `{second}`"
        );
        assert!(errors(&job)[0].contains(&problem), "{:?}", errors(&job));
    }
}

async fn callers_in_line_for_a_step_that_waits_are_suspended_with_it(database: &TestDatabase) {
    let work = async |job: Job<Script>| {
        let shared = || job.step("shared", || job.sleep("nap", HOUR));
        let outer = || job.step("outer", shared);
        tokio::try_join!(shared(), outer(), outer()).map(drop)
    };
    let engine = open(database, Engine::builder().job_timeout(None), work).await;
    let job = tokio::time::timeout(Duration::from_secs(30), play(&engine, "")).await;
    let job = job.expect("the attempt ends");
    assert_eq!((job.state, errors(&job)), (JobState::Scheduled, vec![]));

    testing::advance(&engine, 2 * HOUR).await.unwrap();
    let job = testing::work(&engine, job.id).await.unwrap();
    assert_eq!(job.state, JobState::Completed);
    assert_eq!(
        history(&engine, job.id).await,
        ["nap=null", "shared=null", "outer=null"]
    );
}

async fn a_history_is_deleted_with_its_job(database: &TestDatabase) {
    let work = async |job: Job<Script>| job.step("a", gives(())).await;
    let engine = open(database, Engine::builder(), work).await;
    for _ in 0..4 {
        play(&engine, "").await;
    }
    let free = replay::Replay::new(replay::DatabaseStore::new(&engine));
    free.scope("1").unwrap().step("a", gives(())).await.unwrap();
    let owners = "SELECT job_id FROM braidway_record ORDER BY id";

    engine.delete_job(JobId(1)).await.unwrap();
    database
        .sql("DELETE FROM river_job WHERE id IN (2, 4)")
        .await;
    assert_eq!(database.sql(owners).await, ["3", "NULL"]);
    assert!(matches!(
        engine.steps(JobId(2)).await,
        Err(Error::JobNotFound(_))
    ));

    let all = if database.is_postgres() {
        "TRUNCATE"
    } else {
        "DELETE FROM"
    };
    database.sql(&format!("{all} river_job")).await;
    assert_eq!(database.sql(owners).await, ["NULL"]);
}

//! How an attempt can end, and what is stored for it.

use std::panic;
use std::sync::Once;
use std::time::Duration;

use braidway::{Engine, Error, EventKind, Job, JobError, JobState, testing};
use braidway_testbed::{TestDatabase, on_both_databases};
use serde_json::json;

use crate::script::*;

on_both_databases!(
    a_worker_can_cancel_discard_and_snooze,
    a_panic_leaves_its_message_and_the_trace_that_a_hook_recorded,
    a_remote_cancel_turns_anything_but_success_into_a_cancel,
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

/// Installs the panic hook of an application that wants traces.
pub(crate) fn record_panics() {
    static INSTALLED: Once = Once::new();
    INSTALLED.call_once(|| {
        let print = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            braidway::record_panic(panic);
            print(panic);
        }));
    });
}

async fn a_panic_leaves_its_message_and_the_trace_that_a_hook_recorded(database: &TestDatabase) {
    record_panics();
    #[inline(never)]
    fn the_culprit() -> Result<(), JobError> {
        panic!("a bug")
    }
    let work = async |job: Job<Script>| match job.row().attempt {
        1 => the_culprit(),
        // The hook is the whole process's, and this is the one way past it.
        3 => panic::resume_unwind(Box::new("unrecorded")),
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

    let job = replay(&engine, job.id).await;
    assert_eq!(errors(&job)[2], "panicked: unrecorded");
    assert_eq!(job.errors[2].trace, "");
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

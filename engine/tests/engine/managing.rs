//! Changing jobs from outside, alone and in the caller's transaction.

use braidway::job::{Filter, Update};
use braidway::sqlx::{self, Connection as _};
use braidway::{Connection, Engine, Error, JobArgs, JobId, JobRow, JobState};
use braidway_testbed::{TestDatabase, on_both_databases};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

on_both_databases!(
    a_typed_read_refuses_another_kind,
    cancelling_depends_on_the_state,
    retrying_depends_on_the_state,
    only_a_running_job_can_be_completed_and_only_it_cannot_be_deleted,
    an_update_replaces_members_whole,
    concurrent_updates_lose_nothing,
    a_failure_leaves_the_callers_transaction_usable,
    a_closure_takes_effect_whole_or_not_at_all,
);

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Task {
    n: u8,
}

impl JobArgs for Task {
    const KIND: &'static str = "task";
}

#[derive(Debug, Serialize, Deserialize)]
struct Other {}

impl JobArgs for Other {
    const KIND: &'static str = "other";
}

pub(crate) const LONG_AGO: &str = "'2020-01-01 00:00:00.000'";
const MISSING: JobId = JobId(999);

pub(crate) async fn open(database: &TestDatabase) -> Engine {
    Engine::open(database.url()).await.unwrap()
}

/// A task in `state` that was due long ago, and has had its one attempt.
pub(crate) async fn task_in(state: &str, engine: &Engine, database: &TestDatabase) -> JobRow {
    let is_final = ["cancelled", "completed", "discarded"].contains(&state);
    let finalized_at = if is_final { LONG_AGO } else { "NULL" };
    let sql = format!(
        "INSERT INTO river_job (kind, args, state, attempt, max_attempts, scheduled_at, finalized_at)
         VALUES ('task', '{{\"n\": 7}}', '{state}', 1, 1, {LONG_AGO}, {finalized_at}) RETURNING id"
    );
    let id = JobId(database.sql(&sql).await[0].parse().unwrap());
    engine.job(id).await.unwrap().unwrap()
}

pub(crate) fn parsed(json: &str) -> Value {
    serde_json::from_str(json).unwrap()
}

async fn a_typed_read_refuses_another_kind(database: &TestDatabase) {
    let engine = open(database).await;
    let job = task_in("available", &engine, database).await;

    let typed = engine.job_as::<Task>(job.id).await.unwrap().unwrap();
    assert_eq!((typed.args, &typed.row), (Task { n: 7 }, &job));
    let error = engine.job_as::<Other>(job.id).await.unwrap_err();
    assert_eq!(error.to_string(), r#"job 1 is of kind "task", not "other""#);
    assert!(engine.job_as::<Task>(MISSING).await.unwrap().is_none());

    database
        .sql(r#"UPDATE river_job SET args = '{"n": "x"}'"#)
        .await;
    let error = engine.job_as::<Task>(job.id).await.unwrap_err();
    assert!(
        error.to_string().contains("arguments of job 1 do not fit"),
        "{error}"
    );
}

async fn cancelling_depends_on_the_state(database: &TestDatabase) {
    let engine = open(database).await;
    for state in ["available", "pending", "retryable", "scheduled", "running"] {
        let before = task_in(state, &engine, database).await;
        let after = engine.cancel_job(before.id).await.unwrap();

        let ends = state != "running";
        assert_eq!(after.state.as_str(), if ends { "cancelled" } else { state });
        assert_eq!(
            (after.finalized_at.is_some(), after.errors.len()),
            (ends, 0)
        );
        let mark = parsed(&after.metadata)["cancel_attempted_at"].clone();
        serde_json::from_value::<jiff::Timestamp>(mark).unwrap();
    }
    for state in ["cancelled", "completed", "discarded"] {
        let before = task_in(state, &engine, database).await;
        assert_eq!(engine.cancel_job(before.id).await.unwrap(), before);
    }
    assert!(matches!(
        engine.cancel_job(MISSING).await,
        Err(Error::JobNotFound(MISSING))
    ));
}

async fn retrying_depends_on_the_state(database: &TestDatabase) {
    let engine = open(database).await;
    for state in [
        "cancelled",
        "completed",
        "discarded",
        "pending",
        "retryable",
        "scheduled",
    ] {
        let before = task_in(state, &engine, database).await;
        let after = engine.retry_job(before.id).await.unwrap();

        assert_eq!(
            (after.state, after.finalized_at),
            (JobState::Available, None)
        );
        assert_eq!((after.attempt, after.max_attempts), (1, 2));
        assert!(after.scheduled_at > before.scheduled_at);
    }
    for state in ["available", "running"] {
        let before = task_in(state, &engine, database).await;
        assert_eq!(engine.retry_job(before.id).await.unwrap(), before);
    }

    let id = task_in("available", &engine, database).await.id;
    let later = "scheduled_at = '2999-01-01 00:00:00.000', max_attempts = 5";
    database
        .sql(&format!("UPDATE river_job SET {later} WHERE id = {id}"))
        .await;
    let early = engine.retry_job(id).await.unwrap();
    assert!(early.scheduled_at < "2998-01-01T00:00Z".parse().unwrap());
    assert_eq!(early.max_attempts, 5);

    engine.cancel_job(id).await.unwrap();
    assert_eq!(engine.retry_job(id).await.unwrap().metadata, "{}");
    assert!(matches!(
        engine.retry_job(MISSING).await,
        Err(Error::JobNotFound(MISSING))
    ));
}

async fn only_a_running_job_can_be_completed_and_only_it_cannot_be_deleted(
    database: &TestDatabase,
) {
    let engine = open(database).await;
    let id = task_in("running", &engine, database).await.id;
    assert!(matches!(
        engine.delete_job(id).await,
        Err(Error::JobRunning(_))
    ));
    assert!(matches!(
        engine.complete_job::<Other>(id).await,
        Err(Error::WrongKind { .. })
    ));

    let done = engine.complete_job::<Task>(id).await.unwrap();
    assert_eq!((done.args.n, done.row.state), (7, JobState::Completed));
    let again = engine.complete_job::<Task>(id).await.unwrap_err();
    assert!(matches!(
        again,
        Error::JobNotRunning {
            state: JobState::Completed,
            ..
        }
    ));

    assert_eq!(engine.delete_job(id).await.unwrap(), done.row);
    assert!(matches!(
        engine.delete_job(id).await,
        Err(Error::JobNotFound(_))
    ));
    assert!(matches!(
        engine.complete_job::<Task>(id).await,
        Err(Error::JobNotFound(_))
    ));
}

async fn an_update_replaces_members_whole(database: &TestDatabase) {
    let engine = open(database).await;
    let id = task_in("completed", &engine, database).await.id;
    let digits = "123456789012345678901234567890.5";
    let stored = format!(r#"{{"kept": {digits}, "nested": {{"a": 1}}, "cleared": 1}}"#);
    database
        .sql(&format!("UPDATE river_job SET metadata = '{stored}'"))
        .await;

    let members = json!({ "nested": { "b": null }, "cleared": null, "a.\"b": 2 });
    let update = Update::new().metadata(members.clone()).output([1, 2]);
    let job = engine.update_job(id, update).await.unwrap();
    let mut expected = members;
    (expected["kept"], expected["output"]) = (parsed(digits), json!([1, 2]));
    assert_eq!(parsed(&job.metadata), expected);
    assert!(job.metadata.contains(digits));

    for (update, problem) in [
        (Update::new().metadata(3), "JSON object"),
        (Update::new().output("a\0b"), "NUL"),
        (
            Update::new().output("x".repeat(32 << 20)),
            "over the limit of 33554432",
        ),
    ] {
        let error = engine.update_job(id, update).await.unwrap_err();
        assert!(error.to_string().contains(problem), "{error}");
    }
    assert_eq!(engine.job(id).await.unwrap(), Some(job));
    assert!(matches!(
        engine.update_job(MISSING, Update::new()).await,
        Err(Error::JobNotFound(_))
    ));
}

async fn concurrent_updates_lose_nothing(database: &TestDatabase) {
    let engine = open(database).await;
    let id = task_in("running", &engine, database).await.id;
    let update = |n: u8| engine.update_job(id, Update::new().metadata(json!({ n.to_string(): n })));
    let updates = (0..20).map(|n| update(n).into_future());
    futures_util::future::try_join_all(updates).await.unwrap();

    let job = engine.job(id).await.unwrap().unwrap();
    assert_eq!(parsed(&job.metadata).as_object().unwrap().len(), 20);
}

async fn a_failure_leaves_the_callers_transaction_usable(database: &TestDatabase) {
    let engine = open(database).await;
    let loser = task_in("discarded", &engine, database).await.id;
    let holder = task_in("available", &engine, database).await.id;
    let unique = match database.is_postgres() {
        true => "UPDATE river_job SET unique_key = 'k', unique_states = B'11110101'",
        false => "UPDATE river_job SET unique_key = x'6b', unique_states = 245",
    };
    database.sql(unique).await;

    let work = async |mut tx: Connection<'_>| {
        engine
            .update_job(holder, Update::new().output(1))
            .tx(&mut tx)
            .await
            .unwrap();
        let error = engine.retry_job(loser).tx(&mut tx).await.unwrap_err();
        assert!(error.is_unique_violation(), "{error}");
        assert!(
            error
                .database_cause()
                .unwrap()
                .as_database_error()
                .is_some()
        );

        let deleted = engine.delete_job(holder).tx(&mut tx).await.unwrap();
        assert_eq!(parsed(&deleted.metadata), json!({ "output": 1 }));
        engine.retry_job(loser).tx(&mut tx).await.unwrap();
        let seen = engine.jobs(Filter::new()).tx(&mut tx).await.unwrap().jobs;
        assert_eq!(Vec::from_iter(seen.iter().map(|job| job.id)), [loser]);
    };
    let states = async || {
        database
            .sql("SELECT state FROM river_job ORDER BY id")
            .await
    };
    macro_rules! in_sqlx_transactions {
        ($connection:ty) => {{
            let mut connection = <$connection>::connect(database.url()).await.unwrap();
            let error = engine
                .cancel_job(holder)
                .tx(&mut connection)
                .await
                .unwrap_err();
            assert!(
                error.to_string().contains("no transaction to join"),
                "{error}"
            );

            let mut tx = connection.begin().await.unwrap();
            work((&mut tx).into()).await;
            tx.rollback().await.unwrap();
            assert_eq!(states().await, ["discarded", "available"]);

            let mut tx = connection.begin().await.unwrap();
            work((&mut tx).into()).await;
            tx.commit().await.unwrap();
        }};
    }
    match database.is_postgres() {
        true => in_sqlx_transactions!(sqlx::PgConnection),
        false => in_sqlx_transactions!(sqlx::SqliteConnection),
    }
    assert_eq!(states().await, ["available"]);
}

async fn a_closure_takes_effect_whole_or_not_at_all(database: &TestDatabase) {
    let engine = open(database).await;
    let first = task_in("available", &engine, database).await.id;
    let second = task_in("available", &engine, database).await.id;

    // In a task of its own, as in a worker or a web handler, the futures must be `Send`.
    let task = tokio::spawn(async move {
        let failed = engine.transaction(async |mut tx| {
            engine.delete_job(first).tx(&mut tx).await?;
            engine.delete_job(MISSING).tx(&mut tx).await
        });
        assert!(matches!(failed.await, Err(Error::JobNotFound(MISSING))));

        let partly = engine.transaction(async |mut tx| {
            let undone = engine.savepoint(&mut tx, async |mut tx| {
                engine.delete_job(second).tx(&mut tx).await?;
                Ok::<_, Error>(tx.query("SELECT * FROM no_such_table").execute().await?)
            });
            assert!(undone.await.unwrap_err().database_cause().is_some());
            engine
                .savepoint(&mut tx, async |tx| engine.cancel_job(first).tx(tx).await)
                .await
        });
        partly.await.unwrap();
    });
    task.await.unwrap();
    let states = database
        .sql("SELECT state FROM river_job ORDER BY id")
        .await;
    assert_eq!(states, ["cancelled", "available"]);
}

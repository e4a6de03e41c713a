//! A stop waits for real work, and says what it is waiting for.

use std::time::Duration;

use braidway::{DatabaseError, Engine, Error, Job, JobError};
use braidway_testbed::{TestDatabase, on_both_databases};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::script::{Script, insert, open};

on_both_databases!(
    a_stop_waits_for_a_transaction_that_outlives_its_handler,
    a_stop_names_the_attempts_that_miss_its_deadline,
    a_stop_does_not_hang_on_its_callers_own_transaction,
);

const BRIEFLY: Duration = Duration::from_millis(50);

async fn a_stop_waits_for_a_transaction_that_outlives_its_handler(database: &TestDatabase) {
    let (pass, mut passed) = mpsc::unbounded_channel();
    let worker = move |job: Job<Script>| {
        let pass = pass.clone();
        async move {
            pass.send(job.engine().snapshot().await?).unwrap();
            Ok::<_, JobError>(())
        }
    };
    let engine = open(database, Engine::builder(), worker).await;
    insert(&engine, "leak").await;
    let running = engine.start().await.unwrap();
    let transaction = passed.recv().await.unwrap();

    // Until nothing else is left.
    let outstanding = loop {
        match running.stop_within(BRIEFLY).await {
            Err(Error::StillStopping(left)) if left.work().len() == 1 => break left,
            Err(Error::StillStopping(_)) => {}
            other => panic!("the stop gave {other:?}"),
        }
    };
    database
        .until("SELECT count(*) FROM braidway_process", &["0"])
        .await;
    let work = &outstanding.work()[0];
    assert_eq!((&*work.label, work.count), ("snapshot", 1));
    assert!(work.oldest >= BRIEFLY);
    assert!(
        tokio::time::timeout(4 * BRIEFLY, running.stop())
            .await
            .is_err()
    );

    transaction.commit().await.unwrap();
    running.stop().await.unwrap();
    assert_eq!(running.outstanding().to_string(), "nothing");
}

async fn a_stop_names_the_attempts_that_miss_its_deadline(database: &TestDatabase) {
    let (begin, mut begun) = mpsc::unbounded_channel();
    let finish = CancellationToken::new();
    let finished = finish.clone();
    let worker = move |_: Job<Script>| {
        begin.send(()).unwrap();
        let finished = finished.clone();
        async move {
            finished.cancelled().await;
            Ok::<_, JobError>(())
        }
    };
    let engine = open(database, Engine::builder(), worker).await;
    let running = engine.start().await.unwrap();
    for part in ["one", "two"] {
        insert(&engine, part).await;
        begun.recv().await;
    }

    let error = running.stop_within(BRIEFLY).await.unwrap_err().to_string();
    assert!(
        error.contains("attempt at script (2, for up to "),
        "{error}"
    );

    finish.cancel();
    running.stop().await.unwrap();
    assert_eq!(
        database.sql("SELECT state FROM river_job").await,
        ["completed"; 2]
    );
}

async fn a_stop_does_not_hang_on_its_callers_own_transaction(database: &TestDatabase) {
    let worker = async |_: Job<Script>| Ok::<_, JobError>(());
    let engine = open(database, Engine::builder(), worker).await;
    let running = engine.start().await.unwrap();
    let transaction = engine.begin().await.unwrap();

    let stopped = running.stop().await;

    if database.is_postgres() {
        stopped.unwrap();
    } else {
        assert!(matches!(
            stopped,
            Err(Error::Database(DatabaseError::OwnTransaction))
        ));
    }
    assert!(
        running
            .outstanding()
            .to_string()
            .contains("transaction (1, ")
    );
    transaction.commit().await.unwrap();
    running.stop().await.unwrap();
}

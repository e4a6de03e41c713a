//! Migrators that race, are dropped or are killed.

use std::future::poll_fn;
use std::io::{BufRead, BufReader, Read};
use std::pin::pin;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::task::Poll;
use std::{env, io};

use braidway_testbed::{TestDatabase, on_both_databases, run};
use tokio::sync::Barrier;
use tokio::task::JoinSet;

use crate::session::{Session, another, files};

on_both_databases!(
    racing_migrators_apply_each_migration_once,
    a_dropped_migrator_is_completed_on_the_same_connection,
    a_killed_migrator_is_completed_by_the_next,
);

/// Awaits `future`, unless it has to wait more than `waits` times.
async fn within_waits<T>(mut waits: usize, future: impl Future<Output = T>) -> Option<T> {
    let mut future = pin!(future);
    poll_fn(|context| match future.as_mut().poll(context) {
        Poll::Ready(output) => Poll::Ready(Some(output)),
        Poll::Pending if waits == 0 => Poll::Ready(None),
        Poll::Pending => {
            waits -= 1;
            Poll::Pending
        }
    })
    .await
}

/// Close together at first and then wider, since a migrator's waits vary in number with the load.
fn interruptions() -> impl Iterator<Item = usize> {
    (0..).map(|step| step * step + step)
}

async fn racing_migrators_apply_each_migration_once(database: &TestDatabase) {
    const MIGRATORS: usize = 4;
    let start = Arc::new(Barrier::new(MIGRATORS));
    let mut migrators = JoinSet::new();
    for _ in 0..MIGRATORS {
        let (mut session, start) = (Session::open(database.url()).await, start.clone());
        if database.is_postgres() {
            session
                .run("SET default_transaction_isolation = 'repeatable read'")
                .await;
        }
        migrators.spawn(async move {
            start.wait().await;
            let applied = session.up().await.unwrap();
            session.validate().await.unwrap();
            applied.len()
        });
    }
    let applied: usize = migrators.join_all().await.into_iter().sum();
    assert_eq!(
        applied,
        files(database, "river").len() + files(database, "braidway").len()
    );
}

async fn a_dropped_migrator_is_completed_on_the_same_connection(database: &TestDatabase) {
    let expected = Session::migrated(database).await.catalogue().await;
    for waits in interruptions() {
        let database = another(database).await;
        let mut session = Session::open(database.url()).await;
        let finished = within_waits(waits, session.up()).await.transpose().unwrap();
        session.up().await.unwrap();
        let committed = Session::open(database.url()).await.catalogue().await;
        assert_eq!(committed, expected, "after {waits} waits");
        if finished.is_some() {
            break;
        }
    }
}

async fn a_killed_migrator_is_completed_by_the_next(database: &TestDatabase) {
    let expected = Session::migrated(database).await.catalogue().await;
    for waits in interruptions() {
        let database = another(database).await;
        let mut victim = Command::new(env::current_exe().unwrap())
            .args(["--exact", "concurrency::victim", "--ignored", "--nocapture"])
            .env(VICTIM_VARIABLE, format!("{waits} {}", database.url()))
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let report = BufReader::new(victim.stderr.take().unwrap()).lines().next();
        victim.kill().unwrap();
        victim.wait().unwrap();

        let mut session = Session::open(database.url()).await;
        session.up().await.unwrap();
        assert_eq!(session.catalogue().await, expected, "after {waits} waits");
        match report.unwrap().unwrap().as_str() {
            "interrupted" => {}
            "finished" => break,
            other => panic!("the victim said {other:?}"),
        }
    }
}

/// Holds a number of waits and a database's URL.
const VICTIM_VARIABLE: &str = "BRAIDWAY_TEST_VICTIM";

/// Migrates part of the way, says so, and keeps its connection open until it is killed.
#[test]
#[ignore = "the process that another test starts and kills"]
fn victim() {
    let Ok(order) = env::var(VICTIM_VARIABLE) else {
        return;
    };
    let (waits, url) = order.split_once(' ').unwrap();
    run(async {
        let mut session = Session::open(url).await;
        // Borrowed, so that the transaction is not dropped and rolled back.
        let mut up = pin!(session.up());
        let outcome = within_waits(waits.parse().unwrap(), up.as_mut()).await;
        match outcome.transpose().unwrap() {
            Some(_) => eprintln!("finished"),
            None => eprintln!("interrupted"),
        }
        io::stdin().read_to_end(&mut Vec::new()).unwrap();
    });
}

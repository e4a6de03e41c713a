//! What a readiness probe is told, and that the engine recovers by itself.

use std::time::Duration;

use braidway::telemetry::Unready;
use braidway::{Engine, ExecutionError, Running};
use braidway_testbed::{Fault, Proxy, Target, TestDatabase, on_both_databases};

use crate::{Task, node, start, until};

const LEASE: Duration = Duration::from_secs(3);

on_both_databases!(
    a_stop_shows_from_its_beginning,
    polling_by_choice_is_not_degraded,
    a_fresh_start_is_not_degraded
);
braidway_testbed::on_postgres!(
    an_outage_shows_until_it_ends,
    a_lost_listener_only_degrades,
    a_lease_that_cannot_be_renewed_shows_until_it_is,
    a_failure_shows_with_its_cause,
);

async fn well(running: &Running) {
    until(|| running.health().is_listening() && running.health().to_string() == "ready").await;
}

async fn a_fresh_start_is_not_degraded(database: &TestDatabase) {
    let (_, running) = start(node("one"), database.url()).await;
    until(|| {
        let health = running.health();
        assert_eq!(health.to_string(), "ready");
        health.is_listening()
    })
    .await;
    running.stop().await.unwrap();
}

async fn a_stop_shows_from_its_beginning(database: &TestDatabase) {
    let (engine, running) = start(node("one"), database.url()).await;
    well(&running).await;
    engine.insert(Task::AwaitCancel).await.unwrap();
    let attempts = "SELECT count(*) FROM river_job WHERE state = 'running'";
    database.until(attempts, &["1"]).await;

    running.stop_within(Duration::ZERO).await.unwrap_err();
    assert!(matches!(
        running.health().unready(),
        Some(Unready::Stopping)
    ));
    running.stop_and_cancel().await.unwrap();
    assert!(matches!(running.health().unready(), Some(Unready::Stopped)));
}

async fn polling_by_choice_is_not_degraded(database: &TestDatabase) {
    let (_, running) = start(node("one").poll_only(), database.url()).await;
    let health = running.health();
    assert!(health.is_ready() && !health.is_listening() && !health.is_degraded());
    running.stop().await.unwrap();
}

async fn an_outage_shows_until_it_ends(database: &TestDatabase) {
    let proxy = Proxy::start(database.url());
    let (_, running) = start(node("one").lease(LEASE), proxy.url()).await;
    for fault in [Fault::Cut, Fault::Stall] {
        well(&running).await;
        proxy.outage(Target::All, fault);
        until(|| matches!(running.health().unready(), Some(Unready::Unreachable(_)))).await;
        proxy.heal();
    }
    well(&running).await;
}

async fn a_lost_listener_only_degrades(database: &TestDatabase) {
    let proxy = Proxy::start(database.url());
    let (_, running) = start(node("one"), proxy.url()).await;
    well(&running).await;
    proxy.outage(Target::Listeners, Fault::Cut);
    until(|| running.health().is_degraded()).await;
    assert!(running.health().is_ready());
    proxy.heal();
    well(&running).await;
    running.stop().await.unwrap();
}

async fn a_lease_that_cannot_be_renewed_shows_until_it_is(database: &TestDatabase) {
    let (_, running) = start(node("one").lease(LEASE), database.url()).await;
    let other = Engine::open(database.url()).await.unwrap();
    let mut tx = other.begin().await.unwrap();
    let lock = tx.query("SELECT 1 FROM braidway_process FOR UPDATE");
    lock.execute().await.unwrap();
    until(|| matches!(running.health().unready(), Some(Unready::LeaseLost))).await;
    tx.rollback().await.unwrap();
    well(&running).await;
}

async fn a_failure_shows_with_its_cause(database: &TestDatabase) {
    let (_, running) = start(node("one"), database.url()).await;
    (database.sql("UPDATE braidway_process SET token = token + 1")).await;
    running.stopped().await.unwrap_err();
    let health = running.health();
    let cause = health.unready();
    assert!(
        matches!(cause, Some(Unready::Failed(ExecutionError::IdInUse(_)))),
        "{health}"
    );
}

//! How an engine is connected: schemas, TLS, and a listening connection that is lost.

use std::time::Duration;

use braidway::{Database, Engine, EventKind};
use braidway_testbed::{Fault, Moment, Proxy, Target, TestDatabase, on_postgres};
use tokio::time::timeout;

use crate::running::{Task, builder, insert, next, until, until_running};

on_postgres!(
    a_named_schema_works_on_the_applications_pool_which_stays_open,
    a_failed_look_for_a_pooler_is_not_taken_for_a_direct_connection,
    a_listener_that_is_closed_reconnects_and_catches_up,
    a_listener_that_dies_without_a_word_is_made_up_for,
);

on_sqlite!(sqlite_refuses_a_schema);

async fn a_named_schema_works_on_the_applications_pool_which_stays_open(database: &TestDatabase) {
    let pool = sqlx::PgPool::connect(database.url()).await.unwrap();
    let name = format!("Odd \"jobs\".{:08x}", fastrand::u32(..));
    let open = |database: Database| builder().open(database.schema(&name));
    let engine = open(pool.clone().into()).await.unwrap();
    let other = open(database.url().into()).await.unwrap();
    let mut events = engine.subscribe();
    let running = engine.start().await.unwrap();

    for _ in 0..3 {
        let job = insert(&other, Task::Succeed).await;
        assert_eq!(next(&mut events).await, (job, EventKind::Completed));
    }
    running.stop().await.unwrap();
    engine.close().await;

    let here = "SELECT count(*) FROM pg_tables WHERE schemaname = current_schema()";
    let tables: i64 = sqlx::query_scalar(here).fetch_one(&pool).await.unwrap();
    assert_eq!(tables, 0);
}

async fn a_failed_look_for_a_pooler_is_not_taken_for_a_direct_connection(database: &TestDatabase) {
    let proxy = Proxy::start(database.url());
    let pool = sqlx::PgPool::connect(proxy.url()).await.unwrap();
    // Only a new connection names its user, so the pool's own goes on working.
    let sprung = proxy.trap(Moment::Before("user\0"), Fault::Cut);

    let error = Engine::open(pool.clone()).await.unwrap_err().to_string();

    sprung.await.unwrap();
    assert!(error.contains("cannot open"), "{error}");
    Engine::open(pool).await.unwrap();
}

async fn sqlite_refuses_a_schema(database: &TestDatabase) {
    let opened = Engine::open(Database::from(database.url()).schema("jobs")).await;
    let error = opened.unwrap_err().to_string();
    assert!(error.contains("SQLite has no schemas"), "{error}");
}

#[cfg(not(any(feature = "rustls", feature = "native-tls")))]
#[test]
fn demanding_tls_without_the_feature_names_the_feature() {
    braidway_testbed::run(async {
        let server = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = server.local_addr().unwrap();
        let opened = Engine::open(format!("postgres://app@{address}/app?sslmode=require")).await;
        let error = opened.unwrap_err().to_string();
        assert!(error.contains("`rustls` or `native-tls`"), "{error}");
    });
}

async fn a_lost_listener_is_noticed_and_made_up_for(database: &TestDatabase, loss: Fault) {
    let proxy = Proxy::start(database.url());
    let engine = builder().open(proxy.url()).await.unwrap();
    let other = Engine::open(database.url()).await.unwrap();
    let mut events = engine.subscribe();
    let running = engine.start().await.unwrap();
    until(|| running.health().is_listening()).await;
    let cancelled = insert(&other, Task::AwaitCancel).await;
    until_running(database, cancelled).await;

    proxy.outage(Target::Listeners, loss);
    until(|| !running.health().is_listening()).await;
    other.cancel_job(cancelled).await.unwrap();
    assert_eq!(next(&mut events).await, (cancelled, EventKind::Cancelled));
    let missed = insert(&other, Task::Succeed).await;

    proxy.heal();
    assert_eq!(next(&mut events).await, (missed, EventKind::Completed));
    until(|| running.health().is_listening()).await;
    running.stop().await.unwrap();
}

async fn a_listener_that_is_closed_reconnects_and_catches_up(database: &TestDatabase) {
    a_lost_listener_is_noticed_and_made_up_for(database, Fault::Cut).await;
}

/// The two take ten seconds each to notice, so they wait side by side.
async fn a_listener_that_dies_without_a_word_is_made_up_for(database: &TestDatabase) {
    let other = TestDatabase::postgres().await;
    tokio::join!(
        a_lost_listener_is_noticed_and_made_up_for(database, Fault::Stall),
        polling_finds_jobs_and_cancels_while_the_listener_is_silently_dead(&other),
    );
}

async fn polling_finds_jobs_and_cancels_while_the_listener_is_silently_dead(
    database: &TestDatabase,
) {
    let proxy = Proxy::start(database.url());
    let polling = builder().poll_interval(Duration::from_millis(100));
    let engine = polling.open(proxy.url()).await.unwrap();
    let other = Engine::open(database.url()).await.unwrap();
    let mut events = engine.subscribe();
    let running = engine.start().await.unwrap();
    until(|| running.health().is_listening()).await;
    let cancelled = insert(&other, Task::AwaitCancel).await;
    until_running(database, cancelled).await;

    proxy.outage(Target::Listeners, Fault::Stall);
    let job = insert(&other, Task::Succeed).await;
    assert_eq!(next(&mut events).await, (job, EventKind::Completed));
    other.cancel_job(cancelled).await.unwrap();
    // Twice the stated time, for a loaded machine.
    let noticed = timeout(
        Duration::from_secs(20),
        until(|| !running.health().is_listening()),
    );
    noticed.await.expect("the dead listener is noticed");
    assert_eq!(next(&mut events).await, (cancelled, EventKind::Cancelled));

    proxy.heal();
    until(|| running.health().is_listening()).await;
    running.stop().await.unwrap();
}

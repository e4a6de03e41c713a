//! The election, and what the tests of a leader's work share.

use std::time::Duration;

use braidway::maintenance::Maintenance;
use braidway::{Builder, Engine, Job, JobArgs, Running};
use braidway_testbed::{TestDatabase, on_both_databases};
use serde::{Deserialize, Serialize};

use crate::running::until;
use crate::script::HOUR;

on_both_databases!(
    one_engine_leads_and_hands_over_when_it_stops,
    a_leader_resigns_when_another_engine_asks,
    a_leader_that_does_not_listen_resigns_when_it_asks_itself,
    a_live_term_is_respected_and_an_expired_one_replaced,
    a_leader_renews_its_term_and_steps_down_when_it_is_taken,
);

pub(crate) const OFTEN: Duration = Duration::from_millis(50);
pub(crate) const LEADER: &str = "SELECT leader_id FROM river_leader";

#[derive(Serialize, Deserialize)]
pub(crate) struct Tick {
    pub(crate) second: i64,
}

impl JobArgs for Tick {
    const KIND: &'static str = "tick";
}

/// An engine that works [`Tick`]s.
pub(crate) fn candidate(id: &str, maintenance: Maintenance) -> Builder {
    let builder = Engine::builder().id(id).maintenance(maintenance);
    builder.worker(|_: Job<Tick>| async { Ok(()) })
}

pub(crate) fn eager() -> Maintenance {
    Maintenance::new().elect_interval(OFTEN)
}

pub(crate) fn patient() -> Maintenance {
    Maintenance::new().elect_interval(HOUR)
}

pub(crate) async fn start(database: &TestDatabase, builder: Builder) -> Running {
    let engine = builder.open(database.url()).await.unwrap();
    engine.start().await.unwrap()
}

/// SQL for the time some minutes ago.
pub(crate) fn ago(database: &TestDatabase, minutes: i64) -> String {
    if database.is_postgres() {
        format!("now() - interval '{minutes} minutes'")
    } else {
        format!("datetime('now', '{} minutes', 'subsec')", -minutes)
    }
}

async fn one_engine_leads_and_hands_over_when_it_stops(database: &TestDatabase) {
    let aloof = start(database, candidate("aloof", eager().never_lead())).await;
    let first = start(database, candidate("first", patient())).await;
    database.until(LEADER, &["first"]).await;
    let second = start(database, candidate("second", patient())).await;
    until(|| first.is_leader() && second.health().is_listening()).await;
    assert!(!second.is_leader());

    first.stop().await.unwrap();

    // The lease had an hour to run, and the next bid was an hour away.
    database.until(LEADER, &["second"]).await;
    second.stop().await.unwrap();
    aloof.stop().await.unwrap();
    assert!(!first.is_leader() && database.sql(LEADER).await.is_empty());
}

async fn a_leader_resigns_when_another_engine_asks(database: &TestDatabase) {
    let leader = start(database, candidate("leader", patient())).await;
    until(|| leader.is_leader() && leader.health().is_listening()).await;
    let other = start(database, candidate("other", eager().never_lead())).await;

    other.request_resign().await.unwrap();

    database.until(LEADER, &[]).await;
    until(|| !leader.is_leader()).await;
}

async fn a_leader_that_does_not_listen_resigns_when_it_asks_itself(database: &TestDatabase) {
    let leader = start(database, candidate("leader", patient()).poll_only()).await;
    until(|| leader.is_leader()).await;

    leader.request_resign().await.unwrap();

    database.until(LEADER, &[]).await;
}

async fn a_live_term_is_respected_and_an_expired_one_replaced(database: &TestDatabase) {
    let engine = candidate("same", eager())
        .open(database.url())
        .await
        .unwrap();
    let (past, future) = (ago(database, 60), ago(database, -60));
    let insert = "INSERT INTO river_leader (leader_id, elected_at, expires_at)";
    database
        .sql(&format!("{insert} VALUES ('same', {past}, {future})"))
        .await;
    let term = "SELECT elected_at, expires_at FROM river_leader";
    let earlier = database.sql(term).await;

    engine.start().await.unwrap().stop().await.unwrap();
    assert_eq!(database.sql(term).await, earlier);

    let running = engine.start().await.unwrap();
    database
        .sql(&format!("UPDATE river_leader SET expires_at = {past}"))
        .await;
    until(|| running.is_leader()).await;
    assert_ne!(database.sql(term).await, earlier);
}

async fn a_leader_renews_its_term_and_steps_down_when_it_is_taken(database: &TestDatabase) {
    let running = start(database, candidate("first", eager())).await;
    until(|| running.is_leader()).await;
    let [term] = &*database
        .sql("SELECT elected_at, expires_at FROM river_leader")
        .await
    else {
        panic!("there is one leader");
    };
    let (elected, expires) = term.split_once('|').unwrap();
    let renewed = format!("{LEADER} WHERE elected_at = '{elected}' AND expires_at > '{expires}'");
    database.until(&renewed, &["first"]).await;

    let future = ago(database, -60);
    database
        .sql(&format!(
            "UPDATE river_leader SET leader_id = 'other', expires_at = {future}"
        ))
        .await;

    until(|| !running.is_leader()).await;
    running.stop().await.unwrap();
    assert_eq!(database.sql(LEADER).await, ["other"]);
}

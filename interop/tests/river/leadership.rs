//! There is one leader, which serves both sides.

use std::time::Duration;

use braidway::Engine;
use braidway::maintenance::Maintenance;
use braidway_testbed::{TestDatabase, on_both_databases};
use riverqueue::{QueueConfig, Workers};
use serde::{Deserialize, Serialize};

use crate::side::{NEVER, OFTEN, Side, Started, agreed, until_state};
use crate::task::{Action, rivers_worker};

in_both_directions!(
    leadership_passes_when_the_leader_stops,
    leadership_passes_when_the_other_asks,
);
on_both_databases!(we_rescue_a_job_of_rivers_that_we_cannot_work);

const LEADER: &str = "SELECT leader_id FROM river_leader";

async fn leadership_passes_when_the_leader_stops(
    database: &TestDatabase,
    first: Side,
    second: Side,
) {
    // Its term outlasts the test, so the other can follow only a resignation.
    let leader = first.start(NEVER).await;
    database.until(LEADER, &[first.id()]).await;
    let follower = second.start(OFTEN).await;
    let id = first.insert(Action::Succeed, "default").await;
    until_state(database, id, "completed").await;
    assert_eq!(database.sql(LEADER).await, [first.id()]);

    leader.stop().await;
    database.until(LEADER, &[second.id()]).await;
    follower.stop().await;
    assert_eq!(database.sql(LEADER).await, [""; 0]);
}

async fn leadership_passes_when_the_other_asks(database: &TestDatabase, first: Side, second: Side) {
    let leader = first.start(NEVER).await;
    database.until(LEADER, &[first.id()]).await;
    let follower = second.start(OFTEN).await;

    // A request is lost on a leader that does not listen yet, so it is made until it is met.
    let successor = [second.id()];
    while database.sql(LEADER).await != successor {
        match (&second, &follower) {
            (Side::River(client, _), _) => client.request_resign().await.unwrap(),
            (_, Started::Braidway(running)) => running.request_resign().await.unwrap(),
            _ => unreachable!("a side starts as itself"),
        }
        let passed = database.until(LEADER, &successor);
        let _ = tokio::time::timeout(Duration::from_secs(5), passed).await;
    }
    leader.stop().await;
    follower.stop().await;
}

#[derive(Deserialize, Serialize)]
struct Unrelated {}

impl braidway::JobArgs for Unrelated {
    const KIND: &'static str = "unrelated";
}

/// River's leader would discard it.
async fn we_rescue_a_job_of_rivers_that_we_cannot_work(database: &TestDatabase) {
    let (theirs, ours) = Side::migrated_by_river(database).await;
    let Side::River(_, river) = &theirs else {
        unreachable!("River comes first");
    };
    let id = theirs.insert(Action::Succeed, "default").await;
    let abandon = "UPDATE river_job
        SET state = 'running', attempt = 1, attempted_at = '2020-01-01 00:00:00.000'";
    database.sql(abandon).await;

    let mut workers = Workers::new();
    workers.add_fn(rivers_worker).unwrap();
    let client = river.builder().workers(workers).without_leader_election();
    let client = client
        .queue("default", QueueConfig::new(1))
        .build()
        .unwrap();
    let mut worker = client.start().unwrap();
    let engine = Engine::builder()
        .worker(async |_: braidway::Job<Unrelated>| Ok(()))
        .maintenance(
            Maintenance::new()
                .rescue_interval(OFTEN)
                .schedule_interval(OFTEN),
        );
    let leader = engine
        .open(database.url())
        .await
        .unwrap()
        .start()
        .await
        .unwrap();

    until_state(database, id, "completed").await;
    leader.stop().await.unwrap();
    worker.stop().await.unwrap();
    let job = agreed(&ours, &theirs, id).await;
    assert_eq!(job["metadata"]["river:rescue_count"], 1);
    assert_eq!(job["errors"][0][2], "Stuck job rescued by JobRescuer");
}

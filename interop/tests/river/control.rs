//! Cancels and pauses reach the other side.

use braidway_testbed::TestDatabase;

use crate::side::{OFTEN, QUEUES, Side, agreed, until_state};
use crate::task::Action;

in_both_directions!(
    a_cancel_ends_the_others_attempt,
    a_retry_undoes_the_others_cancel,
    a_pause_holds_the_other_until_it_is_resumed,
);

async fn a_cancel_ends_the_others_attempt(database: &TestDatabase, first: Side, second: Side) {
    let running = second.start(OFTEN).await;
    let id = first.insert(Action::Wait, "default").await;
    until_state(database, id, "running").await;

    first.cancel(id).await;
    until_state(database, id, "cancelled").await;
    running.stop().await;

    let job = agreed(&first, &second, id).await;
    assert_eq!(
        job["errors"][0][2],
        "JobCancelError: job cancelled remotely"
    );
    assert!(job["metadata"]["cancel_attempted_at"].is_string());
}

async fn a_retry_undoes_the_others_cancel(database: &TestDatabase, first: Side, second: Side) {
    let id = second.insert(Action::Snooze, "default").await;
    first.cancel(id).await;
    assert_eq!(agreed(&first, &second, id).await["state"], "cancelled");

    // A mark that was left would turn the snooze into a cancel.
    second.retry(id).await;
    let running = first.start(OFTEN).await;
    until_state(database, id, "scheduled").await;
    running.stop().await;
}

async fn a_pause_holds_the_other_until_it_is_resumed(
    database: &TestDatabase,
    first: Side,
    second: Side,
) {
    let running = second.start(OFTEN).await;
    let recorded = "SELECT name FROM river_queue ORDER BY name";
    database.until(recorded, &QUEUES).await;

    first.pause("default").await;
    let held = first.insert(Action::Succeed, "default").await;
    // Notifications come in order, so by then it has heard of the first job too.
    let later = first.insert(Action::Succeed, "other").await;
    until_state(database, later, "completed").await;
    assert_eq!(second.job(held).await["state"], "available");

    first.resume_all().await;
    until_state(database, held, "completed").await;
    running.stop().await;
}

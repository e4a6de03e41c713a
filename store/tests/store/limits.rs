use braidway_store::{Limit, QueueLimits, Settlement, Transition};
use braidway_testbed::on_both_databases;

use crate::*;

on_both_databases!(
    a_queue_starts_no_more_than_its_limit,
    the_backlog_of_one_key_delays_no_other,
    throttled_jobs_come_back_when_their_limit_is_gone,
);

async fn claim_within(
    session: &mut Session<'_>,
    process: &Process,
    limits: &QueueLimits,
) -> Vec<JobRow> {
    let kinds = ["known".to_owned()];
    let claim = session
        .limits()
        .claim_limited(process, "default", &kinds, limits, 10);
    claim.await.unwrap().jobs
}

/// Inserts a job for each of `keys`, and gives limits of one job at a time for each key.
async fn keyed(session: &mut Session<'_>, keys: &[&str]) -> QueueLimits {
    let job = |key| NewJob::new("known", "default", format!(r#"{{"key": "{key}"}}"#));
    let jobs = Vec::from_iter(keys.iter().map(job));
    session.jobs().insert(&jobs).await.unwrap();
    let rate = Limit::new().rate(1_000_000, Duration::from_secs(1));
    QueueLimits {
        whole: rate,
        per_key: Some(("key".to_owned(), rate.concurrency(1))),
    }
}

fn ids(jobs: &[JobRow]) -> Vec<i64> {
    jobs.iter().map(|job| job.id.0).collect()
}

async fn a_queue_starts_no_more_than_its_limit(database: &TestDatabase) {
    let (mut session, process) = registered(database).await;
    session.jobs().insert(&[job(), job(), job()]).await.unwrap();
    let limits = QueueLimits {
        whole: Limit::new().concurrency(2),
        per_key: None,
    };

    let first = claim_within(&mut session, &process, &limits).await;
    assert_eq!(ids(&first), [1, 2]);
    assert_eq!((first[0].attempt, &*first[0].attempted_by[0]), (1, "one"));
    assert_eq!(claim_within(&mut session, &process, &limits).await, []);

    let done = [Settlement::new(&first[0], Transition::Complete)];
    assert_eq!(session.attempts().settle(&done).await.unwrap(), 1);
    assert_eq!(
        ids(&claim_within(&mut session, &process, &limits).await),
        [3]
    );
}

async fn the_backlog_of_one_key_delays_no_other(database: &TestDatabase) {
    let (mut session, process) = registered(database).await;
    let limits = keyed(&mut session, &["a", "a", "a", "b"]).await;

    let first = claim_within(&mut session, &process, &limits).await;
    assert_eq!(ids(&first), [1, 4]);
    assert!(!first[0].metadata.contains("held"));
    let unserved = session.inspection().unserved().await.unwrap();
    assert_eq!(unserved[0].jobs, 2);
    assert_eq!(session.inspection().parked_jobs().await.unwrap(), []);

    let done = [Settlement::new(&first[0], Transition::Complete)];
    session.attempts().settle(&done).await.unwrap();
    assert_eq!(
        ids(&claim_within(&mut session, &process, &limits).await),
        [2]
    );
}

async fn throttled_jobs_come_back_when_their_limit_is_gone(database: &TestDatabase) {
    let (mut session, process) = registered(database).await;
    let limits = keyed(&mut session, &["a", "a"]).await;
    claim_within(&mut session, &process, &limits).await;
    let queues = session.limits().throttling_queues().await.unwrap();
    assert_eq!(queues.unwrap(), ["default"]);

    let kinds = ["known".to_owned()];
    let release = session.limits().release_throttled("default", &kinds);
    assert!(release.await.unwrap());
    assert!(!session.limits().has_throttled("default").await.unwrap());
    assert!(!session.limits().tidy_limits().await.unwrap());
    assert_eq!(ids(&claim(&mut session, &process, 10).await), [2]);
}

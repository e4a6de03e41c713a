use braidway_store::{AttemptError, Cleanable, JobId, JobState, Order, Rescue, Selection};
use braidway_testbed::on_both_databases;
use serde_json::json;

use crate::*;

on_both_databases!(
    a_selection_binds_each_of_its_conditions,
    a_queue_keeps_the_metadata_that_it_is_given,
    a_rescued_job_is_cleaned_once_it_is_old,
);

async fn a_selection_binds_each_of_its_conditions(database: &TestDatabase) {
    let (mut session, _) = registered(database).await;
    let tagged = NewJob {
        tags: vec!["red".to_owned(), "round".to_owned()],
        metadata: r#"{"size": {"is": 7}}"#.to_owned(),
        ..job()
    };
    let jobs = [job(), tagged.clone(), tagged];
    let jobs = session.jobs().insert(&jobs).await.unwrap();
    let mut selection = Selection {
        kinds: Some(vec!["known".to_owned()]),
        priorities: Some(vec![1]),
        any_tag: Some(vec!["red".to_owned(), "blue".to_owned()]),
        all_tags: vec!["round".to_owned()],
        metadata: json!({"size": {"is": 7}}).as_object().unwrap().clone(),
        order: Order::ScheduledAt,
        ..Selection::default()
    };
    let ids = |jobs: Vec<JobRow>| Vec::from_iter(jobs.iter().map(|job| job.id));

    let both = session.jobs().list(&selection, 10).await.unwrap();
    assert_eq!(ids(both), [jobs[1].id, jobs[2].id]);
    selection.after = Some(selection.cursor(&jobs[1]));
    let rest = session.jobs().delete_jobs(&selection, 10).await.unwrap();
    assert_eq!(ids(rest), [jobs[2].id]);
}

async fn a_queue_keeps_the_metadata_that_it_is_given(database: &TestDatabase) {
    let (mut session, _) = registered(database).await;
    session.queues().record_queue("mail").await.unwrap();
    assert_eq!(session.queues().pause_queue("*").await.unwrap(), 1);
    session.queues().keep_pauses().await.unwrap();

    let update = session.queues().update_queue("mail", r#"{"a": 1}"#);
    let updated = update.await.unwrap().unwrap();
    assert_eq!(updated.metadata.replace(' ', ""), r#"{"a":1}"#);
    assert!(updated.paused_at.is_some());
    assert_eq!(session.queues().queue("mail").await.unwrap(), Some(updated));
}

async fn a_rescued_job_is_cleaned_once_it_is_old(database: &TestDatabase) {
    let (mut session, _) = registered(database).await;
    let id = session.jobs().insert(&[job()]).await.unwrap()[0].id;
    let claimed = session.attempts().claim_job("river", id).await.unwrap();
    let (claimed, age, state) = (claimed.unwrap(), Duration::ZERO, JobState::Discarded);
    let upkeep = async |session: &mut Session<'_>| {
        let stuck = session
            .maintenance()
            .stuck(age, JobId(0), 10)
            .await
            .unwrap();
        let rescue = |job: &JobRow| Rescue {
            job: job.id,
            state,
            delay: Duration::ZERO,
            error: AttemptError::new(job, "stuck"),
            metadata: serde_json::Map::new(),
        };
        let rescues = Vec::from_iter(stuck.iter().map(rescue));
        session.maintenance().rescue(age, &rescues).await.unwrap()
    };

    // SQLite's clock counts milliseconds, and a job has to be older than `age`.
    while upkeep(&mut session).await == 0 {}
    assert_eq!(
        reread(&mut session, &claimed).await.errors[0].error,
        "stuck"
    );
    let rows = Cleanable::Jobs { state };
    assert_eq!(
        session.maintenance().clean(rows, LEASE, 10).await.unwrap(),
        0
    );
    while session.maintenance().clean(rows, age, 10).await.unwrap() == 0 {}
    assert_eq!(session.jobs().job(id).await.unwrap(), None);
}

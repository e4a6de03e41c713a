use std::collections::HashSet;

use braidway_store::{AttemptError, Due, Fence, JobState, Settlement, Transition};
use braidway_testbed::on_both_databases;
use jiff::{SignedDuration, Timestamp};

use crate::*;

on_both_databases!(
    a_batch_is_stored_in_order_with_its_values,
    a_claim_takes_due_jobs_of_known_kinds_most_urgent_first,
    a_claim_ahead_ends_before_a_job_on_its_last_attempt,
    a_paused_queue_gives_nothing,
    rival_claims_never_share_a_job,
    each_transition_leaves_its_own_marks,
    a_superseded_attempt_changes_nothing,
    a_job_cancelled_while_running_does_not_run_again,
    an_unstorable_message_fails_no_batch,
    a_batch_too_large_for_one_statement_is_settled_whole,
    only_the_newest_hundred_claimants_are_kept,
    waiting_jobs_become_available_shortly_before_their_time,
);

fn retry(job: &JobRow, seconds: u64) -> Settlement {
    let (delay, error) = (Duration::from_secs(seconds), AttemptError::new(job, "boom"));
    Settlement::new(job, Transition::Retry { delay, error })
}

async fn a_batch_is_stored_in_order_with_its_values(database: &TestDatabase) {
    let (mut session, _) = registered(database).await;
    let time: Timestamp = "2040-01-02T03:04:05.678Z".parse().unwrap();
    let mut jobs = Vec::from_iter((0..300).map(|n| NewJob {
        args: format!("[{n}]"),
        ..job()
    }));
    jobs[7] = NewJob {
        priority: 3,
        max_attempts: 2,
        state: JobState::Scheduled,
        due: Due::At(time),
        args: r#"["it's"]"#.into(),
        ..job()
    };

    let rows = session.jobs().insert(&jobs).await.unwrap();

    assert!(
        rows.iter()
            .map(|row| &row.args)
            .eq(jobs.iter().map(|job| &job.args))
    );
    let (plain, odd) = (&rows[0], &rows[7]);
    assert_eq!(
        (plain.state, plain.attempt, plain.scheduled_at),
        (JobState::Available, 0, plain.created_at)
    );
    assert_eq!(
        (odd.state, odd.priority, odd.max_attempts),
        (JobState::Scheduled, 3, 2)
    );
    assert_eq!(odd.scheduled_at, time);
    assert_eq!(&reread(&mut session, odd).await, &odd.job);
}

async fn a_claim_takes_due_jobs_of_known_kinds_most_urgent_first(database: &TestDatabase) {
    let (mut session, process) = registered(database).await;
    let rows = session
        .jobs()
        .insert(&[
            NewJob {
                priority: 2,
                ..job()
            },
            NewJob {
                kind: "unknown".into(),
                ..job()
            },
            NewJob {
                queue: "other".into(),
                ..job()
            },
            NewJob {
                state: JobState::Scheduled,
                due: Due::At(Timestamp::now() + SignedDuration::from_hours(1)),
                ..job()
            },
            job(),
            job(),
        ])
        .await
        .unwrap();
    database
        .sql("UPDATE river_job SET state = 'available'")
        .await;

    let first = claim(&mut session, &process, 2).await;
    let rest = claim(&mut session, &process, 10).await;

    assert!(first.iter().map(|job| job.id).eq([rows[4].id, rows[5].id]));
    assert!(rest.iter().map(|job| job.id).eq([rows[0].id]));
    assert_eq!((first[0].state, first[0].attempt), (JobState::Running, 1));
    assert_eq!(first[0].attempted_by, ["one"]);
}

async fn a_claim_ahead_ends_before_a_job_on_its_last_attempt(database: &TestDatabase) {
    let (mut session, process) = registered(database).await;
    let jobs = [(2, 25), (1, 2), (1, 25), (1, 3), (1, 25), (1, 1)];
    let jobs = jobs.map(|(priority, max_attempts)| NewJob {
        priority,
        max_attempts,
        ..job()
    });
    session.jobs().insert(&jobs).await.unwrap();
    let spend = "UPDATE river_job SET attempt = 2 WHERE id = 4";
    database.sql(spend).await;
    let (start, kinds) = (Bookmark::default(), ["known".to_owned()]);

    for (ahead, last) in [(&[2, 3][..], 4), (&[5], 6)] {
        for expected in [ahead, &[]] {
            let jobs = session
                .attempts()
                .claim_ahead(&start, &process, "default", &kinds, 10);
            let ids = Vec::from_iter(jobs.await.unwrap().iter().map(|job| job.id.0));
            assert_eq!(ids, expected);
        }
        assert_eq!(claim(&mut session, &process, 1).await[0].id.0, last);
    }
    let rest = session
        .attempts()
        .claim_ahead(&start, &process, "default", &kinds, 10);
    assert_eq!(rest.await.unwrap().len(), 1);
}

async fn a_paused_queue_gives_nothing(database: &TestDatabase) {
    let (mut session, process) = registered(database).await;
    session.jobs().insert(&[job()]).await.unwrap();
    database
        .sql("INSERT INTO river_queue (name, paused_at) VALUES ('default', CURRENT_TIMESTAMP)")
        .await;
    assert_eq!(claim(&mut session, &process, 1).await, []);

    database
        .sql("UPDATE river_queue SET paused_at = NULL")
        .await;
    assert_eq!(claim(&mut session, &process, 1).await.len(), 1);
}

async fn rival_claims_never_share_a_job(database: &TestDatabase) {
    let (mut session, _) = registered(database).await;
    session.jobs().insert(&vec![job(); 400]).await.unwrap();
    let mut rivals = Vec::new();
    for rival in 0..4 {
        let store = open(database).await;
        rivals.push(tokio::spawn(async move {
            let mut session = store.session(Access::Write).await.unwrap();
            let process = Process::new(rival.to_string());
            session.processes().register(&process, LEASE).await.unwrap();
            let mut ids = Vec::new();
            while let jobs @ [_, ..] = &*claim(&mut session, &process, 20).await {
                ids.extend(jobs.iter().map(|job| job.id));
            }
            ids
        }));
    }
    let mut ids = Vec::new();
    for rival in rivals {
        ids.extend(rival.await.unwrap());
    }
    assert_eq!((ids.len(), HashSet::<_>::from_iter(&ids).len()), (400, 400));
}

async fn each_transition_leaves_its_own_marks(database: &TestDatabase) {
    let (mut session, process) = registered(database).await;
    session.jobs().insert(&vec![job(); 5]).await.unwrap();
    let jobs = claim(&mut session, &process, 5).await;
    let error = AttemptError::new(&jobs[3], "boom");

    let mut rows = session
        .attempts()
        .settle_returning(&[
            Settlement::new(&jobs[0], Transition::Complete),
            retry(&jobs[1], 2),
            retry(&jobs[2], 3600),
            Settlement::new(
                &jobs[3],
                Transition::Discard {
                    error: error.clone(),
                },
            ),
            Settlement::new(&jobs[4], Transition::Release),
        ])
        .await
        .unwrap();

    rows.sort_by_key(|row| row.id);
    let marks = |row: &JobRow| {
        (
            row.state,
            row.attempt,
            row.errors.len(),
            row.finalized_at.is_some(),
        )
    };
    assert_eq!(
        Vec::from_iter(rows.iter().map(marks)),
        [
            (JobState::Completed, 1, 0, true),
            (JobState::Available, 1, 1, false),
            (JobState::Retryable, 1, 1, false),
            (JobState::Discarded, 1, 1, true),
            (JobState::Available, 0, 0, false),
        ]
    );
    assert_eq!(rows[3].errors, [error]);
    let now = rows[0].finalized_at.unwrap();
    assert_eq!(
        rows[2].scheduled_at.duration_since(now),
        SignedDuration::from_hours(1)
    );
}

async fn a_superseded_attempt_changes_nothing(database: &TestDatabase) {
    let (mut session, process) = registered(database).await;
    let stale = claim_new(&mut session, &process).await;
    // Released and claimed again by the same engine, it differs from the stale attempt only in time.
    let current = loop {
        let held = reread(&mut session, &stale).await;
        if held.attempted_at != stale.attempted_at {
            break held;
        }
        session
            .attempts()
            .settle(&[Settlement::new(&held, Transition::Release)])
            .await
            .unwrap();
        claim(&mut session, &process, 1).await;
    };
    assert_eq!(current.attempt, stale.attempt);
    let (mut other_owner, mut other_number) = (current.clone(), current.clone());
    other_owner.attempted_by.push("two".into());
    other_number.attempt += 1;

    for attempt in [&stale, &other_owner, &other_number] {
        let mut settlement = Settlement::new(attempt, Transition::Complete);
        settlement.metadata.insert("stale".into(), true.into());
        assert_eq!(session.attempts().settle(&[settlement]).await.unwrap(), 0);
        assert!(
            !session
                .attempts()
                .extend(&Fence::of(attempt), 50)
                .await
                .unwrap()
        );
    }
    assert_eq!(reread(&mut session, &stale).await, current);

    assert!(
        session
            .attempts()
            .extend(&Fence::of(&current), 50)
            .await
            .unwrap()
    );
    let complete = [Settlement::new(&current, Transition::Complete)];
    assert_eq!(session.attempts().settle(&complete).await.unwrap(), 1);
    assert_eq!(session.attempts().settle(&complete).await.unwrap(), 0);
    assert_eq!(reread(&mut session, &stale).await.max_attempts, 51);
}

async fn a_job_cancelled_while_running_does_not_run_again(database: &TestDatabase) {
    let (mut session, process) = registered(database).await;
    let (failed, done) = (
        claim_new(&mut session, &process).await,
        claim_new(&mut session, &process).await,
    );
    database
        .sql(r#"UPDATE river_job SET metadata = '{"cancel_attempted_at": null}'"#)
        .await;

    session
        .attempts()
        .settle(&[
            retry(&failed, 0),
            Settlement::new(&done, Transition::Complete),
        ])
        .await
        .unwrap();

    let failed = reread(&mut session, &failed).await;
    assert_eq!(
        (failed.state, failed.errors.len()),
        (JobState::Cancelled, 1)
    );
    assert_eq!(reread(&mut session, &done).await.state, JobState::Completed);
}

async fn an_unstorable_message_fails_no_batch(database: &TestDatabase) {
    let (mut session, process) = registered(database).await;
    let job = claim_new(&mut session, &process).await;
    let error = AttemptError::new(&job, &format!("a\0b{}", "é".repeat(5_000_000)));

    session
        .attempts()
        .settle(&[Settlement::new(&job, Transition::Discard { error })])
        .await
        .unwrap();

    let stored = &reread(&mut session, &job).await.errors[0].error;
    assert!(
        stored.starts_with("a\\0bé") && stored.ends_with("more bytes]") && stored.len() < 17_000
    );
}

async fn only_the_newest_hundred_claimants_are_kept(database: &TestDatabase) {
    let (mut session, first) = registered(database).await;
    let mut job = claim_new(&mut session, &first).await;
    let later = Process::new("later");
    session.processes().register(&later, LEASE).await.unwrap();
    for claims in 2..=101 {
        session
            .attempts()
            .settle(&[Settlement::new(&job, Transition::Release)])
            .await
            .unwrap();
        job = claim(&mut session, &later, 1).await.pop().unwrap();
        assert_eq!(job.attempted_by.len(), claims.min(100));
    }
    assert_eq!(job.attempted_by, ["later"; 100]);
}

async fn waiting_jobs_become_available_shortly_before_their_time(database: &TestDatabase) {
    let (mut session, _) = registered(database).await;
    let due_in = |queue: &str, seconds| NewJob {
        queue: queue.into(),
        state: JobState::Scheduled,
        due: Due::At(Timestamp::now() + SignedDuration::from_secs(seconds)),
        ..job()
    };
    let rows = session
        .jobs()
        .insert(&[due_in("past", -9), due_in("soon", 3), due_in("far", 3600)])
        .await
        .unwrap();

    let mut queues = session
        .maintenance()
        .schedule(braidway_store::SCHEDULE_AHEAD, 10)
        .await
        .unwrap();

    queues.sort();
    assert_eq!(queues, ["past", "soon"]);
    let soon = reread(&mut session, &rows[1]).await;
    assert_eq!(
        (soon.state, soon.scheduled_at),
        (JobState::Available, rows[1].scheduled_at)
    );
}

async fn a_batch_too_large_for_one_statement_is_settled_whole(database: &TestDatabase) {
    let (mut session, process) = registered(database).await;
    let mut settlements = Vec::new();
    for bytes in [1, 33 << 20, 1] {
        let job = claim_new(&mut session, &process).await;
        let mut settlement = Settlement::new(&job, Transition::Complete);
        settlement
            .metadata
            .insert("output".into(), "x".repeat(bytes).into());
        settlements.push(settlement);
    }

    assert_eq!(session.attempts().settle(&settlements).await.unwrap(), 3);

    let lengths = "SELECT length(metadata ->> 'output') FROM river_job ORDER BY id";
    assert_eq!(database.sql(lengths).await, ["1", "34603008", "1"]);
}

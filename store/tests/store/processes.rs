use braidway_store::{
    Claim, Death, JobState, LockState, Recovery, RunId, Settlement, Transition, WorkerId,
};
use braidway_testbed::on_both_databases;

use crate::*;

on_both_databases!(
    a_process_that_was_taken_for_dead_commits_no_chunk_that_it_had,
    a_shape_that_a_run_has_already_dismisses_no_worker,
    an_id_belongs_to_one_start_at_a_time,
    recovery_takes_the_jobs_of_the_dead_alone,
    a_process_with_a_fresh_lease_is_not_presumed_dead,
    rows_that_no_attempt_has_are_given_back,
    a_released_lock_shows,
    permits_go_with_their_process,
);

fn release(job: &JobRow) -> Settlement {
    Settlement::new(job, Transition::Release)
}

async fn an_id_belongs_to_one_start_at_a_time(database: &TestDatabase) {
    let (mut session, first) = registered(database).await;
    let second = Process::new("one");
    session.jobs().insert(&[job()]).await.unwrap();

    assert!(!session.processes().register(&second, LEASE).await.unwrap());
    assert_eq!(claim(&mut session, &second, 1).await, []);

    session
        .attempts()
        .recover(&first, Death::Certain, release)
        .await
        .unwrap();
    assert!(session.processes().register(&second, LEASE).await.unwrap());
    assert_eq!(claim(&mut session, &first, 1).await, []);
    assert_eq!(claim(&mut session, &second, 1).await.len(), 1);
    let late = session
        .attempts()
        .recover(&first, Death::Certain, release)
        .await
        .unwrap();
    assert_eq!(late, Recovery::default());
}

async fn recovery_takes_the_jobs_of_the_dead_alone(database: &TestDatabase) {
    let (mut session, dead) = registered(database).await;
    let living = Process::new("two");
    session.processes().register(&living, LEASE).await.unwrap();
    let (lost, kept) = (
        claim_new(&mut session, &dead).await,
        claim_new(&mut session, &living).await,
    );

    let recovery = session
        .attempts()
        .recover(&dead, Death::Certain, release)
        .await
        .unwrap();

    assert_eq!(
        recovery,
        Recovery {
            jobs: 1,
            finished: true
        }
    );
    assert_eq!(reread(&mut session, &lost).await.state, JobState::Available);
    assert_eq!(reread(&mut session, &kept).await, kept);
    assert_eq!(
        database.sql("SELECT engine_id FROM braidway_process").await,
        ["two"]
    );
}

async fn a_process_with_a_fresh_lease_is_not_presumed_dead(database: &TestDatabase) {
    let (mut session, process) = registered(database).await;
    claim_new(&mut session, &process).await;
    assert!(!session.processes().list().await.unwrap()[0].lease_expired);
    let recovery = session
        .attempts()
        .recover(&process, Death::Presumed, release)
        .await
        .unwrap();
    assert_eq!(recovery, Recovery::default());
}

async fn rows_that_no_attempt_has_are_given_back(database: &TestDatabase) {
    let (mut session, process) = registered(database).await;
    let (held, stray) = (
        claim_new(&mut session, &process).await,
        claim_new(&mut session, &process).await,
    );

    assert_eq!(
        session
            .attempts()
            .release_strays(&process, &[held.id])
            .await
            .unwrap(),
        1
    );

    assert_eq!(reread(&mut session, &held).await, held);
    let stray = reread(&mut session, &stray).await;
    assert_eq!((stray.state, stray.attempt), (JobState::Available, 0));
}

async fn a_released_lock_shows(database: &TestDatabase) {
    let (store, process) = (open(database).await, Process::new("one"));
    let lock = store.locks().lock(&process).unwrap();
    assert_eq!(store.locks().lock_state(&process), LockState::Locked);
    drop(lock);
    assert_eq!(store.locks().lock_state(&process), LockState::Released);

    // On PostgreSQL, a process without a file here may be alive on another machine.
    store.locks().remove_lock(&process);
    let absent = if database.is_postgres() {
        LockState::Unknown
    } else {
        LockState::Released
    };
    assert_eq!(store.locks().lock_state(&process), absent);
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn recovery_passes_over_a_locked_row_and_comes_back_for_it() {
    let database = TestDatabase::postgres().await;
    let (mut session, frozen) = registered(&database).await;
    let locked = claim_new(&mut session, &frozen).await;
    claim_new(&mut session, &frozen).await;
    let mut tx = open(&database).await.begin(Access::Write).await.unwrap();
    let lock = tx.query("SELECT FROM river_job WHERE id = $1 FOR UPDATE");
    lock.bind(locked.id.0).execute().await.unwrap();

    let recovery = session
        .attempts()
        .recover(&frozen, Death::Certain, release)
        .await
        .unwrap();
    assert_eq!(
        recovery,
        Recovery {
            jobs: 1,
            finished: false
        }
    );

    tx.commit().await.unwrap();
    let recovery = session
        .attempts()
        .recover(&frozen, Death::Certain, release)
        .await
        .unwrap();
    assert_eq!(
        recovery,
        Recovery {
            jobs: 1,
            finished: true
        }
    );
}

async fn permits_go_with_their_process(database: &TestDatabase) {
    let (mut session, dead) = registered(database).await;
    let living = Process::new("two");
    session.processes().register(&living, LEASE).await.unwrap();
    for Process { token, .. } in [&dead, &living] {
        let permit = format!("INSERT INTO braidway_permit VALUES ('calls:bank', {token}, 1, 1, 0)");
        database.sql(&permit).await;
    }

    let recovery = session.attempts().recover(&dead, Death::Certain, release);
    assert!(recovery.await.unwrap().finished);

    let left = database.sql("SELECT token FROM braidway_permit").await;
    assert_eq!(left, [living.token.to_string()]);
}

/// A new run, and a worker of `process` that has joined it.
async fn joined(
    database: &TestDatabase,
    session: &mut Session<'_>,
    process: &Process,
) -> (RunId, WorkerId) {
    let run = "INSERT INTO braidway_run (pipeline, key, input_name, edges, shape, reject_limit)
               VALUES ('load', 'input:file', 'file', '[]', '[]', 1)";
    database.sql(run).await;
    let (run, worker) = (RunId(1), WorkerId::random());
    session
        .runs()
        .join_run(run, worker, process, true)
        .await
        .unwrap();
    (run, worker)
}

async fn a_shape_that_a_run_has_already_dismisses_no_worker(database: &TestDatabase) {
    let (mut session, process) = registered(database).await;
    let (run, _) = joined(database, &mut session, &process).await;

    for (edges, workers) in [(Vec::new(), "1"), (vec!["edge".to_owned()], "0")] {
        session.runs().reshape(run, &edges, &[]).await.unwrap();
        assert_eq!(
            database.sql("SELECT count(*) FROM braidway_worker").await,
            [workers]
        );
    }
}

async fn a_process_that_was_taken_for_dead_commits_no_chunk_that_it_had(database: &TestDatabase) {
    let (mut session, process) = registered(database).await;
    let (run, worker) = joined(database, &mut session, &process).await;
    for _ in 0..2 {
        session.chunks().enqueue(run, 1, 1, b"items").await.unwrap();
    }
    let claim = Claim {
        run,
        worker,
        claimed: None,
        limit: 2,
    };
    let chunks = session.chunks().claim_chunks(claim, 1).await.unwrap();
    assert!(
        session
            .chunks()
            .consume(worker, &[chunks[0].id])
            .await
            .unwrap()
    );

    session
        .attempts()
        .recover(&process, Death::Certain, release)
        .await
        .unwrap();
    assert!(session.processes().register(&process, LEASE).await.unwrap());

    assert!(
        !session
            .chunks()
            .consume(worker, &[chunks[1].id])
            .await
            .unwrap()
    );
}

#[test]
#[ignore = "needs PostgreSQL; run scripts/test"]
fn recovery_dismisses_workers_without_waiting_for_a_locked_one() {
    braidway_testbed::run(async {
        let database = TestDatabase::postgres().await;
        let (mut session, frozen) = registered(&database).await;
        let (run, _) = joined(&database, &mut session, &frozen).await;
        let other = session
            .runs()
            .join_run(run, WorkerId::random(), &frozen, false);
        other.await.unwrap();
        let mut tx = open(&database).await.begin(Access::Write).await.unwrap();
        let lock = tx.query("SELECT FROM braidway_worker WHERE reads FOR UPDATE");
        lock.execute().await.unwrap();

        let recovery = session.attempts().recover(&frozen, Death::Certain, release);

        assert!(recovery.await.unwrap().finished);
        // This fails if the server has ended the transaction, and so let a waiting recovery through.
        tx.commit().await.unwrap();
        let left = "SELECT count(*), count(*) FILTER (WHERE reads) FROM braidway_worker";
        assert_eq!(database.sql(left).await, ["1|1"]);
    });
}

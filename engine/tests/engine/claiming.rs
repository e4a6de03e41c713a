//! Claiming ahead of the workers, and deleting on completion.

use std::sync::Arc;
use std::time::Duration;

use braidway::job::AnyJob;
use braidway::queue::QueueOptions;
use braidway::{
    Builder, DEFAULT_QUEUE, Engine, EventKind, Job, JobArgs, JobError, JobId, JobState, Running,
};
use braidway_testbed::{Fault, Proxy, Target, TestDatabase, on_both_databases, on_postgres};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot, watch};

use crate::running::until;

on_both_databases!(
    jobs_claimed_ahead_of_a_slow_one_go_back_to_their_places,
    a_stop_gives_back_what_was_claimed_ahead,
    a_job_on_its_last_attempt_waits_unclaimed_where_a_crash_costs_it_nothing,
    a_job_that_commits_behind_the_claims_is_still_worked,
    a_job_inserted_into_an_idle_queue_waits_for_a_pause_and_for_earlier_jobs,
    a_job_whose_row_was_written_during_its_attempt_is_still_completed,
    a_queue_can_delete_its_completed_jobs_and_keeps_the_others,
    a_kind_can_be_deleted_on_completion_and_its_parent_gets_its_output,
);

on_postgres!(a_process_that_lost_its_lease_starts_no_job_that_it_had_claimed);

const JOBS: u32 = 3000;

#[derive(Serialize, Deserialize)]
struct Numbered(u32);

impl JobArgs for Numbered {
    const KIND: &'static str = "numbered";
}

/// With one worker, that means that the next job was claimed ahead.
async fn next_is_claimed(job: &Job<Numbered>) -> Result<bool, JobError> {
    let next = job.engine().job(JobId(job.row().id.0 + 1)).await?;
    Ok(next.is_some_and(|next| next.state == JobState::Running))
}

/// One worker, whose job has seen others claimed ahead of it, and waits for `release`.
struct Stalled {
    engine: Engine,
    running: Running,
    /// The number of that job.
    slow: u32,
    worked: Arc<Mutex<Vec<u32>>>,
    release: watch::Sender<bool>,
}

async fn stalled(database: &TestDatabase) -> Stalled {
    let (worked, release) = (Arc::<Mutex<Vec<u32>>>::default(), watch::Sender::new(false));
    let (reached, mut has_reached) = watch::channel(0);
    let (record, released) = (worked.clone(), release.subscribe());
    let work = move |job: Job<Numbered>| {
        let (reached, mut released, number) = (reached.clone(), released.clone(), job.args.0);
        record.lock().push(number);
        async move {
            let is_sought = *reached.borrow() == 0;
            if is_sought && (number == JOBS || next_is_claimed(&job).await?) {
                reached.send_replace(number);
                released.wait_for(|&go| go).await?;
            }
            Ok(())
        }
    };
    let builder = Engine::builder().worker(work).queue(DEFAULT_QUEUE, 1);
    let engine = builder.open(database.url()).await.unwrap();
    engine.insert_many((1..=JOBS).map(Numbered)).await.unwrap();
    let running = engine.start().await.unwrap();
    let slow = *has_reached.wait_for(|&slow| slow > 0).await.unwrap();
    assert!(slow < JOBS, "nothing was claimed ahead");
    Stalled {
        engine,
        running,
        slow,
        worked,
        release,
    }
}

const UNFINISHED: &str = "SELECT count(*) FROM river_job WHERE state <> 'completed'";
const ATTEMPTS: &str = "SELECT sum(attempt) FROM river_job";

async fn jobs_claimed_ahead_of_a_slow_one_go_back_to_their_places(database: &TestDatabase) {
    let stalled = stalled(database).await;
    let running = "SELECT count(*) FROM river_job WHERE state = 'running'";
    database.until(running, &["1"]).await;
    // For a while nothing is claimed ahead, so the jobs far behind would only take time.
    let last = JOBS.min(stalled.slow + 500);
    let shorten = format!("DELETE FROM river_job WHERE id > {last}");
    database.sql(&shorten).await;
    stalled.engine.insert(Numbered(0)).await.unwrap();

    stalled.release.send_replace(true);

    database.until(UNFINISHED, &["0"]).await;
    assert_eq!(
        *stalled.worked.lock(),
        Vec::from_iter((1..=last).chain([0]))
    );
    assert_eq!(database.sql(ATTEMPTS).await, [(last + 1).to_string()]);
}

async fn a_stop_gives_back_what_was_claimed_ahead(database: &TestDatabase) {
    let stalled = stalled(database).await;
    let release = async {
        let waiting = "SELECT count(*) FROM river_job WHERE state = 'available'";
        database
            .until(waiting, &[&(JOBS - stalled.slow).to_string()])
            .await;
        stalled.release.send_replace(true);
    };

    let (stopped, ()) = tokio::join!(stalled.running.stop(), release);

    stopped.unwrap();
    assert_eq!(*stalled.worked.lock(), Vec::from_iter(1..=stalled.slow));
    assert_eq!(database.sql(ATTEMPTS).await, [stalled.slow.to_string()]);
}

async fn a_job_on_its_last_attempt_waits_unclaimed_where_a_crash_costs_it_nothing(
    database: &TestDatabase,
) {
    const LAST: u32 = 500;
    let (record, mut seen) = mpsc::unbounded_channel();
    let work = move |job: Job<Numbered>| {
        let record = record.clone();
        async move {
            let claims = job.row().attempted_by.len();
            Ok(record.send((job.args.0, claims, next_is_claimed(&job).await?))?)
        }
    };
    let builder = Engine::builder().worker(work).queue(DEFAULT_QUEUE, 1);
    let engine = builder.open(database.url()).await.unwrap();
    let job = |number| AnyJob::new(Numbered(number)).max_attempts(1 + u16::from(number < LAST));

    // Until a claim ahead has come right up to the first such job, as the one before it shows.
    let mut reached = false;
    while !reached {
        engine.insert_many((1..=LAST + 20).map(job)).await.unwrap();
        let running = engine.start().await.unwrap();
        database.until(UNFINISHED, &["0"]).await;
        running.stop().await.unwrap();

        let seen = Vec::from_iter(std::iter::from_fn(|| seen.try_recv().ok()));
        let numbers = Vec::from_iter(seen.iter().map(|seen| seen.0));
        assert_eq!(numbers, Vec::from_iter(1..=LAST + 20));
        for (number, claims, next_is_claimed) in seen {
            assert!(number < LAST || claims == 1, "{number} was given back");
            assert!(number + 1 < LAST || !next_is_claimed, "after {number}");
            reached |= number + 2 == LAST && next_is_claimed;
        }
    }
}

/// A worker that blocks its runtime stands for a frozen process, and the cut lets its lease run out.
async fn a_process_that_lost_its_lease_starts_no_job_that_it_had_claimed(database: &TestDatabase) {
    const LEASE: Duration = Duration::from_secs(3);
    let proxy = Proxy::start(database.url());
    let builder = Engine::builder().worker(|_: Job<Numbered>| async { Ok(()) });
    let other = builder.lease(LEASE).open(database.url()).await.unwrap();
    other.insert_many((1..=JOBS).map(Numbered)).await.unwrap();

    let (record, mut started) = mpsc::unbounded_channel();
    let ((freeze, frozen), (thaw, thawed)) = (oneshot::channel(), std::sync::mpsc::channel());
    let once = Arc::new(Mutex::new(Some((freeze, thawed))));
    let work = move |job: Job<Numbered>| {
        let (record, once) = (record.clone(), once.clone());
        async move {
            record.send(job.args.0)?;
            if next_is_claimed(&job).await? {
                let first = once.lock().take();
                if let Some((freeze, thawed)) = first {
                    freeze.send(job.args.0).unwrap();
                    thawed.recv()?;
                }
            }
            Ok(())
        }
    };
    let builder = Engine::builder().worker(work).queue(DEFAULT_QUEUE, 1);
    let (url, (share, shared)) = (proxy.url().to_owned(), oneshot::channel());
    let (_end, ended) = oneshot::channel::<()>();
    std::thread::spawn(move || {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        runtime.enable_all().build().unwrap().block_on(async {
            let engine = builder.lease(LEASE).open(url).await.unwrap();
            share.send(engine.start().await.unwrap()).unwrap();
            let _ = ended.await;
        });
    });
    let (thawing, last) = (shared.await.unwrap(), frozen.await.unwrap());
    proxy.outage(Target::All, Fault::Cut);
    let running = other.start().await.unwrap();
    database.until(UNFINISHED, &["0"]).await;
    // With a new lease, it must still know that those jobs were claimed under the old one.
    proxy.heal();
    until(|| thawing.health().is_ready()).await;
    running.stop().await.unwrap();

    thaw.send(()).unwrap();

    other.insert(Numbered(0)).await.unwrap();
    database.until(UNFINISHED, &["0"]).await;
    thawing.stop().await.unwrap();
    let started = Vec::from_iter(std::iter::from_fn(|| started.try_recv().ok()));
    assert_eq!(started, Vec::from_iter((1..=last).chain([0])));
}

async fn a_job_that_commits_behind_the_claims_is_still_worked(database: &TestDatabase) {
    let stalled = stalled(database).await;
    let behind = "UPDATE river_job SET state = 'available', finalized_at = NULL WHERE id = 1";
    database
        .until(
            "SELECT CAST(state AS text) FROM river_job WHERE id = 1",
            &["completed"],
        )
        .await;
    database.sql(behind).await;

    stalled.release.send_replace(true);

    database.until(UNFINISHED, &["0"]).await;
    assert_eq!(stalled.worked.lock().len(), JOBS as usize + 1);
}

async fn succeed_if_even(job: Job<Numbered>) -> Result<(), JobError> {
    match job.args.0 {
        4 => Ok(job.set_output("four")?),
        6 => Ok(job.complete().await.map(drop)?),
        number if number % 2 == 0 => Ok(()),
        _ => Err(JobError::discard("odd")),
    }
}

async fn start(database: &TestDatabase, builder: Builder) -> (Engine, Running) {
    let engine = builder.open(database.url()).await.unwrap();
    let running = engine.start().await.unwrap();
    (engine, running)
}

async fn a_queue_can_delete_its_completed_jobs_and_keeps_the_others(database: &TestDatabase) {
    let queue = QueueOptions::new(4).delete_completed();
    let builder = Engine::builder().worker(succeed_if_even);
    let (engine, _running) = start(database, builder.queue(DEFAULT_QUEUE, queue)).await;
    let states = "SELECT CAST(state AS text) FROM river_job";

    engine.insert_many((1..=6).map(Numbered)).await.unwrap();
    database.until(states, &["discarded"; 3]).await;

    let mut events = engine.subscribe().only([EventKind::Completed]);
    let id = engine.insert(Numbered(8)).await.unwrap().id;
    assert_eq!(events.recv().await.unwrap().job.id, id);
    assert_eq!(database.sql(states).await, ["discarded"; 3]);
}

#[derive(Serialize, Deserialize)]
struct Fleeting(Option<u32>);

impl JobArgs for Fleeting {
    const KIND: &'static str = "fleeting";
    const DELETE_COMPLETED: bool = true;
}

async fn a_kind_can_be_deleted_on_completion_and_its_parent_gets_its_output(
    database: &TestDatabase,
) {
    let child = async |job: Job<Fleeting>| match job.args.0 {
        Some(output) => Ok(job.set_output(&output)?),
        None => Ok(()),
    };
    let parent = async |job: Job<Numbered>| {
        let children = [Fleeting(Some(7)), Fleeting(None)];
        let outputs = job.children::<Option<u32>>("fan out", children).await?;
        Ok(job.set_output(&outputs.into_iter().collect::<Result<Vec<_>, _>>()?)?)
    };
    let (engine, _running) = start(database, Engine::builder().worker(child).worker(parent)).await;

    let id = engine.insert(Numbered(1)).await.unwrap().id;
    engine.insert(Fleeting(None)).await.unwrap();

    database
        .until("SELECT CAST(state AS text) FROM river_job", &["completed"])
        .await;
    let parent = engine.job(id).await.unwrap().unwrap();
    assert_eq!(
        crate::script::metadata(&parent)["output"],
        serde_json::json!([7, null])
    );
}

async fn a_job_inserted_into_an_idle_queue_waits_for_a_pause_and_for_earlier_jobs(
    database: &TestDatabase,
) {
    let (record, mut worked) = mpsc::unbounded_channel();
    let work = move |job: Job<Numbered>| {
        std::future::ready(record.send(job.args.0).map_err(JobError::from))
    };
    // It hears nothing, so it takes its queue for idle.
    let builder = Engine::builder()
        .worker(work)
        .queue(DEFAULT_QUEUE, 1)
        .poll_only();
    let (engine, _running) = start(database, builder.poll_interval(crate::script::HOUR)).await;
    let other = Engine::open(database.url()).await.unwrap();
    let first = engine.insert(Numbered(1)).await.unwrap();
    assert_eq!((first.state, first.attempt), (JobState::Available, 0));
    database.until(UNFINISHED, &["0"]).await;

    other.insert(Numbered(2)).await.unwrap();
    engine.insert(Numbered(3)).await.unwrap();
    database.until(UNFINISHED, &["0"]).await;
    other.pause_queue(DEFAULT_QUEUE).await.unwrap();
    let paused = engine.insert(Numbered(4)).await.unwrap();

    assert_eq!(engine.job(paused.id).await.unwrap().unwrap().attempt, 0);
    assert_eq!(
        Vec::from_iter(std::iter::from_fn(|| worked.try_recv().ok())),
        [1, 2, 3]
    );
}

async fn a_job_whose_row_was_written_during_its_attempt_is_still_completed(
    database: &TestDatabase,
) {
    let work = async |job: Job<Numbered>| {
        let mut tx = job.engine().begin().await?;
        tx.query("UPDATE river_job SET priority = 2 WHERE id = 2")
            .execute()
            .await?;
        Ok(tx.commit().await?)
    };
    let (engine, _running) = start(database, Engine::builder().worker(work)).await;

    engine.insert_many((1..=3).map(Numbered)).await.unwrap();

    database.until(UNFINISHED, &["0"]).await;
    assert_eq!(database.sql(ATTEMPTS).await, ["3"]);
}

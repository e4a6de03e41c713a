//! Transactional workers, whose jobs are taken, worked and completed in one transaction.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use braidway::batch::{Item, TransactionalOptions};
use braidway::job::Unique;
use braidway::queue::QueueOptions;
use braidway::{Builder, Engine, EventKind, InsertOptions, Job, JobArgs, JobError, Transaction};
use braidway_testbed::{TestDatabase, on_both_databases};
use serde::{Deserialize, Serialize};
use tokio::sync::{Semaphore, mpsc};

use crate::peer;

on_both_databases!(
    engines_share_the_jobs_and_each_effect_happens_once,
    only_the_job_at_fault_fails_however_it_does,
    priority_time_and_pause_are_honoured,
    a_lost_connection_costs_no_attempt,
    a_stop_waits_for_the_batch_and_a_cancel_undoes_it,
    deleted_children_complete_for_their_parent,
    a_deleted_job_still_has_its_event,
    a_job_that_kills_its_process_is_discarded_alone,
);

on_sqlite!(a_kind_cannot_have_a_worker_of_each_sort);

#[derive(Serialize, Deserialize)]
struct Entry(i64);

impl JobArgs for Entry {
    const KIND: &'static str = "entry";

    fn insert_options(&self) -> InsertOptions {
        InsertOptions::new().max_attempts(2)
    }
}

const STATES: &str = "SELECT CAST(state AS text), attempt, count(*) FROM river_job
                      GROUP BY 1, 2 ORDER BY 1, 2";
const LEDGER: &str = "SELECT count(*), count(DISTINCT n) FROM ledger";

/// An engine that does not poll, so that a lost wake is a hang.
fn builder() -> Builder {
    Engine::builder()
        .poll_interval(Duration::from_secs(3600))
        .retry_policy(|_, _| Some(Duration::ZERO))
}

async fn open(builder: Builder, url: &str) -> Engine {
    let engine = builder.open(url).await.unwrap();
    let tables = "CREATE TABLE IF NOT EXISTS owners (id bigint PRIMARY KEY);
        CREATE TABLE IF NOT EXISTS ledger (
            n bigint, owner bigint REFERENCES owners DEFERRABLE INITIALLY DEFERRED)";
    engine.define(tables).await.unwrap();
    engine
}

async fn post(entries: Vec<Item<Entry>>, tx: &mut Transaction) -> Result<(), JobError> {
    for entry in entries {
        let insert = tx.query("INSERT INTO ledger (n) VALUES ($1)");
        insert.bind(entry.args.0).execute().await?;
    }
    Ok(())
}

async fn engines_share_the_jobs_and_each_effect_happens_once(database: &TestDatabase) {
    let mut started = Vec::new();
    for _ in 0..2 {
        let engine = open(builder().transactional_worker(64, post), database.url()).await;
        started.push((engine.start().await.unwrap(), engine));
    }
    started[0]
        .1
        .insert_many((0..1000).map(Entry))
        .await
        .unwrap();
    database.until(STATES, &["completed|1|1000"]).await;
    for (running, _) in started {
        running.stop().await.unwrap();
    }
    assert_eq!(database.sql(LEDGER).await, ["1000|1000"]);
}

async fn only_the_job_at_fault_fails_however_it_does(database: &TestDatabase) {
    let hang_in_sql = database.is_postgres();
    let work = async move |entries: Vec<Item<Entry>>, tx: &mut Transaction| {
        let numbers = Vec::from_iter(entries.iter().map(|entry| entry.args.0));
        post(entries, tx).await?;
        for n in numbers {
            match n {
                -1 => return Err("refused".into()),
                -2 => std::panic::resume_unwind(Box::new("broken")),
                -3 => drop(tx.query("INSERT INTO ledger VALUES (0, 7)").execute().await),
                -4 if hang_in_sql => drop(tx.query("SELECT pg_sleep(600)").execute().await?),
                -4 => std::future::pending().await,
                _ => {}
            }
        }
        Ok(())
    };
    let options = TransactionalOptions::new(8).timeout(Duration::from_secs(2));
    let engine = builder().transactional_worker(options, work);
    let engine = open(engine, database.url()).await;
    let numbers = (1..10).chain([-1, 10, -2, 11, -3, -5]).chain(12..=20);
    let jobs = engine.insert_many(numbers.map(Entry)).await.unwrap();
    let spoil = format!(
        "UPDATE river_job SET args = '{{}}' WHERE id = {}",
        jobs[14].id
    );
    database.sql(&spoil).await;
    let hanging = engine.insert(Entry(-4));
    let hanging = hanging.options(InsertOptions::new().max_attempts(1));
    let hanging = hanging.await.unwrap().id;
    let running = engine.start().await.unwrap();
    let states = ["completed|1|20", "discarded|1|1", "discarded|2|4"];
    database.until(STATES, &states).await;
    running.stop().await.unwrap();
    assert_eq!(database.sql(LEDGER).await, ["20|20"]);
    for (id, error) in [
        (jobs[9].id, "refused"),
        (jobs[11].id, "panicked: broken"),
        (jobs[13].id, "foreign key"),
        (jobs[14].id, "do not fit"),
        (hanging, "timed out after 2s"),
    ] {
        let row = engine.job(id).await.unwrap().unwrap();
        assert_eq!(row.errors.len(), usize::from(row.attempt));
        assert!(
            row.errors[0].error.to_lowercase().contains(error),
            "{row:?}"
        );
    }
}

async fn priority_time_and_pause_are_honoured(database: &TestDatabase) {
    let (seen, mut order) = mpsc::unbounded_channel();
    let work = async move |entries: Vec<Item<Entry>>, _: &mut Transaction| {
        Ok(seen.send(Vec::from_iter(entries.iter().map(|entry| entry.args.0)))?)
    };
    let options = TransactionalOptions::new(2).concurrency(1);
    let engine = builder().queue("default", 1).queue("open", 1);
    let engine = open(engine.transactional_worker(options, work), database.url()).await;
    let running = engine.start().await.unwrap();
    engine.pause_queue("default").await.unwrap();
    for priority in [4, 2, 3, 1] {
        let options = InsertOptions::new().priority(priority);
        let insert = engine.insert(Entry(priority.into())).options(options);
        insert.await.unwrap();
    }
    let soon = InsertOptions::new().queue("open");
    let soon = soon.delay(Duration::from_millis(300));
    let soon = engine.insert(Entry(9)).options(soon).await.unwrap().id;
    assert_eq!(order.recv().await.unwrap(), [9]);
    engine.resume_queue("default").await.unwrap();
    assert_eq!(order.recv().await.unwrap(), [1, 2]);
    assert_eq!(order.recv().await.unwrap(), [3, 4]);
    running.stop().await.unwrap();
    let soon = engine.job(soon).await.unwrap().unwrap();
    assert!(soon.attempted_at.unwrap() >= soon.scheduled_at);
}

async fn a_lost_connection_costs_no_attempt(database: &TestDatabase) {
    let (tries, postgres) = (Arc::new(AtomicUsize::new(0)), database.is_postgres());
    let work = async move |entries: Vec<Item<Entry>>, tx: &mut Transaction| {
        post(entries, tx).await?;
        match tries.fetch_add(1, SeqCst) {
            2.. => {}
            _ if postgres => {
                let hang_up = tx.query("SELECT pg_terminate_backend(pg_backend_pid())");
                hang_up.execute().await?;
            }
            _ => return Err(braidway::sqlx::Error::PoolTimedOut.into()),
        }
        Ok(())
    };
    let engine = open(builder().transactional_worker(9, work), database.url()).await;
    engine.insert(Entry(1)).await.unwrap();
    let running = engine.start().await.unwrap();
    database.until(STATES, &["completed|1|1"]).await;
    running.stop().await.unwrap();
    assert_eq!(database.sql(LEDGER).await, ["1|1"]);
}

async fn a_stop_waits_for_the_batch_and_a_cancel_undoes_it(database: &TestDatabase) {
    let ((began, mut beginnings), gate) = (mpsc::unbounded_channel(), Arc::new(Semaphore::new(0)));
    let permits = gate.clone();
    let work = async move |entries: Vec<Item<Entry>>, tx: &mut Transaction| {
        post(entries, tx).await?;
        began.send(())?;
        permits.acquire().await?.forget();
        Ok(())
    };
    let engine = open(builder().transactional_worker(9, work), database.url()).await;
    engine.insert_many((0..3).map(Entry)).await.unwrap();
    let running = engine.start().await.unwrap();
    beginnings.recv().await.unwrap();
    assert_eq!(database.sql(STATES).await, ["available|0|3"]);
    running.stop_and_cancel().await.unwrap();
    assert_eq!(database.sql(STATES).await, ["available|0|3"]);
    assert_eq!(database.sql(LEDGER).await, ["0|0"]);

    let running = engine.start().await.unwrap();
    beginnings.recv().await.unwrap();
    assert!(
        running
            .stop_within(Duration::from_millis(50))
            .await
            .is_err()
    );
    gate.add_permits(3);
    running.stop().await.unwrap();
    assert_eq!(database.sql(STATES).await, ["completed|1|3"]);
}

#[derive(Serialize, Deserialize)]
struct Parent;

impl JobArgs for Parent {
    const KIND: &'static str = "parent";
}

async fn deleted_children_complete_for_their_parent(database: &TestDatabase) {
    let (told, mut endings) = mpsc::unbounded_channel();
    let parent = move |job: Job<Parent>| {
        let told = told.clone();
        async move {
            let unique = InsertOptions::new().unique(Unique::new().by_queue());
            let unique = braidway::job::AnyJob::from(Entry(2)).options(unique);
            let children = job
                .children::<()>("post", [Entry(1).into(), unique])
                .await?;
            Ok(told.send(Vec::from_iter(children.iter().map(Result::is_ok)))?)
        }
    };
    let engine = builder()
        .queue("default", QueueOptions::new(5).delete_completed())
        .worker(parent)
        .transactional_worker(9, post);
    let engine = open(engine, database.url()).await;
    let running = engine.start().await.unwrap();
    engine.insert(Parent).await.unwrap();
    assert_eq!(endings.recv().await.unwrap(), [true, true]);
    running.stop().await.unwrap();
    assert!(database.sql(STATES).await.is_empty());
    assert_eq!(database.sql(LEDGER).await, ["2|2"]);
}

async fn a_deleted_job_still_has_its_event(database: &TestDatabase) {
    let engine = builder().queue("default", QueueOptions::new(5).delete_completed());
    let engine = open(engine.transactional_worker(9, post), database.url()).await;
    let mut events = engine.subscribe();
    let running = engine.start().await.unwrap();
    let id = engine.insert(Entry(1)).await.unwrap().id;
    let event = events.recv().await.unwrap();
    assert_eq!((event.kind, event.job.id), (EventKind::Completed, id));
    running.stop().await.unwrap();
    assert!(database.sql(STATES).await.is_empty());
}

/// The process of the next test. Run by itself, it has a database of its own and no deadly job.
#[test]
fn a_process_works_until_no_job_waits() {
    braidway_testbed::run(async {
        let own = TestDatabase::sqlite().await;
        let given = peer::settings::<String>();
        if given.is_some() {
            // A process that dies cleans nothing up.
            std::fs::remove_dir(own.folder()).unwrap();
        }
        let url = given.unwrap_or_else(|| own.url().to_owned());
        let work = async |entries: Vec<Item<Entry>>, tx: &mut Transaction| {
            let deadly = entries.iter().any(|entry| entry.args.0 == 13);
            post(entries, tx).await?;
            if deadly {
                std::process::exit(9);
            }
            Ok(())
        };
        let engine = open(Engine::builder().transactional_worker(8, work), &url).await;
        let job = engine.insert(Entry(0)).await.unwrap().id;
        let running = engine.start().await.unwrap();
        loop {
            let waiting = "SELECT 1 FROM river_job WHERE finalized_at IS NULL";
            let mut snapshot = engine.snapshot().await.unwrap();
            if snapshot
                .query(waiting)
                .fetch::<(i32,)>()
                .await
                .unwrap()
                .is_empty()
            {
                break;
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        running.stop().await.unwrap();
        assert_eq!(engine.job(job).await.unwrap().unwrap().attempt, 1);
    });
}

async fn a_job_that_kills_its_process_is_discarded_alone(database: &TestDatabase) {
    let engine = open(builder(), database.url()).await;
    let jobs = engine.insert_many((1..=20).map(Entry)).await.unwrap();
    loop {
        let test = "transacting::a_process_works_until_no_job_waits";
        let status = peer::command(test, database.url()).status();
        match status.await.unwrap().code() {
            Some(0) => break,
            code => assert_eq!(code, Some(9)),
        }
    }
    let deadly = engine.job(jobs[12].id).await.unwrap().unwrap();
    assert_eq!((deadly.state.as_str(), deadly.attempt), ("discarded", 2));
    let others = "SELECT count(*) FROM river_job WHERE state <> 'completed'";
    assert_eq!(database.sql(others).await, ["1"]);
    let ledger = format!("{LEDGER} WHERE n > 0");
    assert_eq!(database.sql(&ledger).await, ["19|19"]);
}

async fn a_kind_cannot_have_a_worker_of_each_sort(database: &TestDatabase) {
    let engine = builder().transactional_worker(9, post);
    let engine = engine.worker(async |_: Job<Entry>| Ok(()));
    let error = engine.open(database.url()).await.unwrap_err().to_string();
    assert!(error.contains("two workers"), "{error}");
}

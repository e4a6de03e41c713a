//! Through PgBouncer in transaction mode.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use braidway::queue::QueueOptions;
use braidway::{Csv, Engine, Job, Limit, Pipeline, Table};
use braidway_store::{Access, Store};
use braidway_testbed::{Pooler, TestDatabase};
use serde::{Deserialize, Serialize};
use sqlx::postgres::PgConnectOptions;
use sqlx::{Connection, PgConnection, Row};
use tokio::sync::Semaphore;

use crate::{OFTEN, Task, UNFINISHED, insert, node, start, until};

braidway_testbed::on_postgres!(
    two_workers_insert_work_pause_cancel_and_change_leader,
    a_workflow_sleeps_and_takes_a_signal,
    a_limit_holds_across_workers,
    a_pipeline_inserts_upserts_and_rejects_without_poll_only,
    migrators_take_turns,
    listening_is_refused_at_start,
    a_pooler_without_prepared_statements_is_refused_at_open,
    a_refused_startup_parameter_is_explained,
    a_pooler_in_session_mode_carries_notifications,
);

/// Gives each transaction another server connection than the last.
const ROTATING: &str = "server_round_robin = 1";

/// Takes all the server's connections at once, and checks that nothing was left on any.
async fn assert_no_state(pooler: &Pooler) {
    // The pooler itself sets these.
    let state = "BEGIN;
        SELECT name FROM pg_settings WHERE source = 'session' AND name NOT IN (
            'search_path', 'DateStyle', 'TimeZone', 'client_encoding', 'application_name')
        UNION ALL SELECT pg_listening_channels()
        UNION ALL SELECT locktype FROM pg_locks
                  WHERE locktype = 'advisory' AND pid = pg_backend_pid()
        UNION ALL SELECT relname::text FROM pg_class WHERE relnamespace = pg_my_temp_schema()";
    let options: PgConnectOptions = pooler.url().parse().unwrap();
    let (options, mut held) = (options.extra_float_digits(None), Vec::new());
    for _ in 0..Pooler::SERVERS {
        let mut client = PgConnection::connect_with(&options).await.unwrap();
        let rows = sqlx::raw_sql(state).fetch_all(&mut client).await.unwrap();
        let left = Vec::from_iter(rows.iter().map(|row| row.get::<String, _>(0)));
        assert!(left.is_empty(), "{left:?}");
        held.push(client);
    }
}

async fn two_workers_insert_work_pause_cancel_and_change_leader(database: &TestDatabase) {
    let pooler = Pooler::start(database, ROTATING).await;
    let worker = |id| node(id).poll_only().queue("default", 1).queue("other", 1);
    let (one, first) = start(worker("one"), pooler.url()).await;
    until(|| first.is_leader()).await;
    let term = "SELECT elected_at FROM river_leader";
    let elected = database.sql(term).await.remove(0);
    let (two, second) = start(worker("two"), pooler.url()).await;
    // It runs nothing, so the workers learn of its changes only from the database.
    let operator = Engine::open(pooler.url()).await.unwrap();

    let mut stuck = Vec::new();
    for engine in [&one, &two] {
        stuck.push(engine.insert(Task::AwaitCancel).await.unwrap().id);
    }
    let owners = "SELECT attempted_by[1] FROM river_job WHERE state = 'running' ORDER BY 1";
    database.until(owners, &["one", "two"]).await;
    for job in stuck {
        operator.cancel_job(job).await.unwrap();
    }
    let states = "SELECT state, count(*) FROM river_job GROUP BY state ORDER BY state::text";
    database.until(states, &["cancelled|2"]).await;

    let mut changes = [one.subscribe_queues(), two.subscribe_queues()];
    operator.pause_queue("default").await.unwrap();
    for changes in &mut changes {
        changes.recv().await.unwrap();
    }
    insert(&operator, 20).await;
    operator.insert(Task::Succeed).queue("other").await.unwrap();
    let paused = ["available|20", "cancelled|2", "completed|1"];
    database.until(states, &paused).await;
    operator.resume_queue("default").await.unwrap();
    let resumed = ["cancelled|2", "completed|21"];
    database.until(states, &resumed).await;

    second.request_resign().await.unwrap();
    let successor = format!("SELECT count(*) FROM river_leader WHERE elected_at > '{elected}'");
    database.until(&successor, &["1"]).await;
    first.stop().await.unwrap();
    until(|| second.is_leader()).await;
    second.stop().await.unwrap();
    let attempts = "SELECT DISTINCT attempt FROM river_job";
    assert_eq!(database.sql(attempts).await, ["1"]);
    assert_no_state(&pooler).await;
}

async fn a_workflow_sleeps_and_takes_a_signal(database: &TestDatabase) {
    let pooler = Pooler::start(database, ROTATING).await;
    let (_, running) = start(node("one").poll_only(), pooler.url()).await;
    let operator = Engine::open(pooler.url()).await.unwrap();
    let job = operator.insert(Task::AwaitSignal).await.unwrap().id;
    let waiting = "SELECT count(*) FROM river_job WHERE scheduled_at > now() + interval '30 min'";
    database.until(waiting, &["1"]).await;

    operator.signal(job, "second", &2).await.unwrap();

    let output = "SELECT state, metadata ->> 'output' FROM river_job";
    database.until(output, &["completed|42"]).await;
    running.stop().await.unwrap();
    assert_no_state(&pooler).await;
}

async fn a_limit_holds_across_workers(database: &TestDatabase) {
    let pooler = Pooler::start(database, ROTATING).await;
    let (places, excess) = (Arc::new(Semaphore::new(2)), Arc::new(AtomicUsize::new(0)));
    let worker = || {
        let (places, excess) = (places.clone(), excess.clone());
        let work = move |_: Job<Task>| {
            let place = places.clone().try_acquire_owned();
            excess.fetch_add(place.is_err().into(), SeqCst);
            async move {
                tokio::time::sleep(OFTEN / 2).await;
                drop(place);
                Ok(())
            }
        };
        let queue = QueueOptions::new(10).limit(Limit::new().concurrency(2));
        let builder = Engine::builder().poll_only().poll_interval(OFTEN);
        builder.queue("default", queue).worker(work)
    };
    let (engine, first) = start(worker(), pooler.url()).await;
    let (_, second) = start(worker(), pooler.url()).await;

    insert(&engine, 30).await;

    database.until(UNFINISHED, &["0"]).await;
    assert_eq!(excess.load(SeqCst), 0);
    first.stop().await.unwrap();
    second.stop().await.unwrap();
    assert_no_state(&pooler).await;
}

#[derive(Clone, Serialize, Deserialize)]
struct Number {
    n: i64,
}

/// A file of the numbers from 1 to 5,000, and two tables for them.
async fn numbers(database: &TestDatabase) -> Pipeline<Number> {
    let tables = "CREATE TABLE IF NOT EXISTS copied (n bigint CHECK (n <> 7));
                  CREATE TABLE IF NOT EXISTS merged (n bigint PRIMARY KEY)";
    database.sql(tables).await;
    let file = database.folder().join("numbers.csv");
    let lines = Vec::from_iter((1..=5000).map(|n| n.to_string()));
    std::fs::write(&file, format!("n\n{}\n", lines.join("\n"))).unwrap();
    Pipeline::read("numbers", Csv::open(&file))
}

async fn a_pipeline_inserts_upserts_and_rejects_without_poll_only(database: &TestDatabase) {
    let pooler = Pooler::start(database, ROTATING).await;
    let engine = Engine::open(pooler.url()).await.unwrap();
    let pipeline = numbers(database).await.durable("read");
    let pipeline = pipeline.write("copy", Table::named("copied"));
    let pipeline = pipeline.write("merge", Table::named("merged").upsert(["n"]));

    let report = pipeline.run(&engine).await.unwrap();

    let account = report.account.to_string();
    assert_eq!(account, "5000 read = 4999 written + 1 rejected");
    let rows = "SELECT count(*) FROM copied JOIN merged USING (n)";
    assert_eq!(database.sql(rows).await, ["4999"]);
    assert_no_state(&pooler).await;
}

async fn migrators_take_turns(database: &TestDatabase) {
    let pooler = Pooler::start(database, ROTATING).await;
    let migrate = async || {
        let store = Store::open(pooler.url()).await.unwrap();
        store.migrate().await.unwrap();
        store
    };

    let (store, ..) = tokio::join!(migrate(), migrate(), migrate());

    let mut session = store.session(Access::Read).await.unwrap();
    session.migrator().validate().await.unwrap();
    assert_eq!(database.sql(UNFINISHED).await, ["0"]);
    assert_no_state(&pooler).await;
}

async fn listening_is_refused_at_start(database: &TestDatabase) {
    for settings in ["", ROTATING, "default_pool_size = 1"] {
        let pooler = Pooler::start(database, settings).await;
        let engine = node("one").open(pooler.url()).await.unwrap();

        let jobs = engine.start().await.unwrap_err().to_string();

        assert!(jobs.contains("with `poll_only`"), "{jobs}");
    }
}

async fn a_pooler_without_prepared_statements_is_refused_at_open(database: &TestDatabase) {
    for (settings, query) in [
        ("max_prepared_statements = 0", ""),
        ("max_prepared_statements = 0\nserver_round_robin = 1", ""),
        ("", "?statement-cache-capacity=0"),
    ] {
        let pooler = Pooler::start(database, settings).await;
        // The second meets what the first has left on the server.
        for _ in 0..2 {
            let url = format!("{}{query}", pooler.url());
            let error = Engine::open(url).await.unwrap_err().to_string();
            assert!(error.contains("`max_prepared_statements`"), "{error}");
        }
    }
}

async fn a_refused_startup_parameter_is_explained(database: &TestDatabase) {
    let pooler = Pooler::start(database, "").await;
    let url = format!("{}?options=-csearch_path%3Dother", pooler.url());

    let error = Engine::open(url).await.unwrap_err().to_string();

    assert!(error.contains("search_path"), "{error}");
    assert!(error.contains("name a schema with `schema`"), "{error}");
}

async fn a_pooler_in_session_mode_carries_notifications(database: &TestDatabase) {
    let settings =
        "pool_mode = session\ndefault_pool_size = 40\nserver_reset_query = DEALLOCATE ALL";
    let pooler = Pooler::start(database, settings).await;
    let (_, running) = start(node("one"), pooler.url()).await;
    until(|| running.health().is_listening()).await;
    running.stop().await.unwrap();
}

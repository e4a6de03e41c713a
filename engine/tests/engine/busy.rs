//! An SQLite file whose write lock the application keeps for longer than the busy timeout.

use std::time::Duration;

use braidway::{Engine, Job, JobArgs, JobError};
use braidway_testbed::{TestDatabase, run};
use serde::{Deserialize, Serialize};
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{Connection, SqliteConnection, SqlitePool};
use tokio::sync::watch;
use tokio::time::sleep;

use crate::peer::{self, Peer};

on_sqlite!(a_transaction_has_the_write_lock_from_its_start_and_waits_for_it);

const BUSY_TIMEOUT: Duration = Duration::from_millis(20);
const HOLD: Duration = Duration::from_millis(300);

/// Each way in which an attempt writes.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(tag = "do")]
enum Write {
    Nothing,
    Step,
    TransactionalStep,
    Completion,
    Insert,
}

impl JobArgs for Write {
    const KIND: &'static str = "write";
}

/// A job that has a single attempt writes only once `released` has reached its id.
async fn work(job: Job<Write>, mut released: watch::Receiver<i64>) -> Result<(), JobError> {
    const EFFECT: &str = "INSERT INTO effects VALUES ($1)";
    let id = job.row().id.0;
    if job.row().max_attempts == 1 {
        released.wait_for(|&last| last >= id).await?;
    }
    match job.args {
        Write::Nothing => {}
        Write::Step => job.step("step", || async { Ok::<_, JobError>(()) }).await?,
        Write::TransactionalStep => {
            job.transactional_step("step", async move |mut tx| {
                tx.query(EFFECT).bind(id).execute().await?;
                Ok(())
            })
            .await?;
        }
        Write::Completion => {
            let mut tx = job.engine().begin().await?;
            tx.query(EFFECT).bind(id).execute().await?;
            job.complete().tx(&mut tx).await?;
            tx.commit().await?;
        }
        Write::Insert => drop(job.engine().insert(Write::Nothing).await?),
    }
    Ok(())
}

fn impatient(url: &str) -> SqlitePool {
    let options: SqliteConnectOptions = url.parse().unwrap();
    SqlitePool::connect_lazy_with(options.create_if_missing(true).busy_timeout(BUSY_TIMEOUT))
}

async fn a_transaction_has_the_write_lock_from_its_start_and_waits_for_it(database: &TestDatabase) {
    let application = impatient(database.url());
    let engine = Engine::open(application.clone()).await.unwrap();

    let unused = engine.begin().await.unwrap();
    let refused = application.begin_with("BEGIN IMMEDIATE").await.unwrap_err();
    assert!(refused.to_string().contains("locked"), "{refused}");
    unused.commit().await.unwrap();

    let held = application.begin_with("BEGIN IMMEDIATE").await.unwrap();
    let (inserted, defined, paused, released) = tokio::join!(
        engine.insert(Write::Nothing).into_future(),
        engine.define("CREATE TABLE effects (job bigint)"),
        engine.pause_queue("*").into_future(),
        async {
            sleep(HOLD).await;
            held.commit().await
        }
    );
    released.unwrap();
    inserted.unwrap();
    defined.unwrap();
    paused.unwrap();
}

/// Given settings, this is one of the two processes.
#[test]
fn two_processes_wait_out_a_busy_file_at_no_cost() {
    run(async {
        match peer::settings() {
            Some((url, queue)) => serve(url, queue).await,
            None => crowd(&TestDatabase::sqlite().await).await,
        }
    });
}

/// Starts at its first order. Each later one is the id of the last job that may write.
async fn serve(url: String, queue: String) {
    let (release, released) = watch::channel(0);
    let builder = Engine::builder().worker(move |job: Job<Write>| work(job, released.clone()));
    let builder = builder.queue(queue, 8).queue("default", 8);
    let engine = builder.open(impatient(&url)).await.unwrap();
    peer::reply(());
    peer::next_order::<()>().await;
    let running = engine.start().await.unwrap();
    peer::reply(());
    while let Some(last) = peer::next_order().await {
        release.send_replace(last);
        peer::reply(());
    }
    running.stop().await.unwrap();
}

async fn crowd(database: &TestDatabase) {
    const TEST: &str = "busy::two_processes_wait_out_a_busy_file_at_no_cost";
    let engine = Engine::open(database.url()).await.unwrap();
    database.sql("CREATE TABLE effects (job bigint)").await;
    // Opening waits no longer than the busy timeout, so nothing writes until both are open.
    let mut peers = [
        Peer::start(TEST, (database.url(), "first"), Vec::new()).await,
        Peer::start(TEST, (database.url(), "second"), Vec::new()).await,
    ];
    for peer in &mut peers {
        peer.ask::<()>(()).await;
    }

    let options: SqliteConnectOptions = database.url().parse().unwrap();
    let patient = options.busy_timeout(crate::script::HOUR);
    let mut application = SqliteConnection::connect_with(&patient).await.unwrap();
    for _ in 0..6 {
        let mut tx = application.begin_with("BEGIN IMMEDIATE").await.unwrap();
        let mut last = 0;
        for queue in ["first", "second", "default"] {
            for write in [
                Write::Nothing,
                Write::Step,
                Write::TransactionalStep,
                Write::Completion,
                Write::Insert,
            ] {
                let insert = engine.insert(write).max_attempts(1).queue(queue);
                last = insert.tx(&mut tx).await.unwrap().id.0;
            }
        }
        tx.commit().await.unwrap();
        let running = "SELECT count(*) FROM river_job WHERE state = 'running'";
        database.until(running, &["15"]).await;

        // The lock is taken between each job's claim and its write.
        let held = application.begin_with("BEGIN IMMEDIATE").await.unwrap();
        for peer in &mut peers {
            peer.ask::<()>(last).await;
        }
        sleep(HOLD).await;
        held.commit().await.unwrap();
        let unfinished = "SELECT count(*) FROM river_job WHERE finalized_at IS NULL";
        database.until(unfinished, &["0"]).await;
    }

    let ends = "SELECT state, attempt, json(errors), count(*) FROM river_job GROUP BY 1, 2, 3";
    assert_eq!(database.sql(ends).await, ["completed|1|NULL|108"]);
    let effects = "SELECT count(*), count(DISTINCT job) FROM effects";
    assert_eq!(database.sql(effects).await, ["36|36"]);
    for peer in peers {
        peer.stop().await;
    }
}

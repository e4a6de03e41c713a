//! An SQLite file whose write lock the application keeps for longer than the busy timeout.

use std::time::Duration;

use braidway::{Engine, Job, JobArgs, JobError};
use braidway_testbed::{TestDatabase, run};
use serde::{Deserialize, Serialize};
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{Connection, SqliteConnection, SqlitePool};
use tokio::time::sleep;

use crate::peer::{self, Peer};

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

async fn work(job: Job<Write>) -> Result<(), JobError> {
    const EFFECT: &str = "INSERT INTO effects VALUES ($1)";
    let id = job.row().id.0;
    // Leaves the application time to take the lock between the claim and the write.
    sleep(BUSY_TIMEOUT).await;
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

#[test]
fn a_transaction_has_the_write_lock_from_its_start_and_waits_for_it() {
    run(async {
        let database = TestDatabase::sqlite().await;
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
    });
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

async fn serve(url: String, queue: String) {
    let builder = Engine::builder().worker(work).queue(queue, 8);
    let engine = builder.queue("default", 8).open(impatient(&url));
    let running = engine.await.unwrap().start().await.unwrap();
    peer::reply(());
    peer::next_order::<()>().await;
    running.stop().await.unwrap();
}

async fn crowd(database: &TestDatabase) {
    const TEST: &str = "busy::two_processes_wait_out_a_busy_file_at_no_cost";
    let engine = Engine::open(database.url()).await.unwrap();
    database.sql("CREATE TABLE effects (job bigint)").await;
    let first = Peer::start(TEST, (database.url(), "first"), Vec::new()).await;
    let second = Peer::start(TEST, (database.url(), "second"), Vec::new()).await;

    // The application has the usual busy timeout, and never tries again.
    let mut application = SqliteConnection::connect(database.url()).await.unwrap();
    for round in 0..60 {
        let mut tx = application.begin_with("BEGIN IMMEDIATE").await.unwrap();
        let writes = [
            Write::Nothing,
            Write::Step,
            Write::TransactionalStep,
            Write::Completion,
            Write::Insert,
        ];
        let insert = engine.insert_many(writes).max_attempts(1);
        let queue = ["first", "second", "default"][round % 3];
        insert.queue(queue).tx(&mut tx).await.unwrap();
        if round % 10 == 9 {
            sleep(HOLD).await;
        }
        tx.commit().await.unwrap();
        sleep(BUSY_TIMEOUT).await;
    }

    let unfinished = "SELECT count(*) FROM river_job WHERE finalized_at IS NULL";
    database.until(unfinished, &["0"]).await;
    let ends = "SELECT state, attempt, json(errors), count(*) FROM river_job GROUP BY 1, 2, 3";
    assert_eq!(database.sql(ends).await, ["completed|1|NULL|360"]);
    let effects = "SELECT count(*), count(DISTINCT job) FROM effects";
    assert_eq!(database.sql(effects).await, ["120|120"]);
    first.stop().await;
    second.stop().await;
}

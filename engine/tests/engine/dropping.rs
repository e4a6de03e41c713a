//! Calls that are dropped wherever they wait, and answers that never arrive.

use std::fmt::Debug;
use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use braidway::job::{Filter, Unique, Update};
use braidway::{Database, Engine, Error, EventKind, JobId, Pipeline, Table};
use braidway_testbed::{Fault, Moment, Proxy, TestDatabase, on_both_databases, on_postgres};
use serde_json::json;
use sqlx::postgres::{PgConnectOptions, PgPoolOptions};
use sqlx::sqlite::{SqliteConnectOptions, SqliteSynchronous};
use sqlx::{PgPool, Row, SqlitePool, raw_sql};

use crate::numbers::Number;
use crate::running::{Task, builder, insert, next};

on_both_databases!(
    a_dropped_insert_or_transaction_leaves_nothing_open,
    a_dropped_call_on_jobs_or_queues_leaves_nothing_open,
    a_dropped_migration_start_or_load_leaves_nothing_open,
);

on_postgres!(a_job_whose_claim_was_never_answered_runs_at_no_cost);

on_sqlite!(a_job_that_a_failed_claim_left_running_on_sqlite_runs_at_no_cost);

const PROBE: &str = "UPDATE probe SET n = n + 1";
const PROBED: &str = "SELECT n FROM probe";

/// Polls `call` and drops it at a point: an even one is as a wait begins, and the odd one after it
/// is as that wait ends. Gives its output if it does not come that far.
async fn drop_at<T>(point: usize, call: impl Future<Output = T>) -> Option<T> {
    let (mut call, mut polls) = (pin!(call), 0);
    poll_fn(|cx| {
        if polls > point / 2 {
            return Poll::Ready(None);
        }
        polls += 1;
        match call.as_mut().poll(cx) {
            Poll::Pending if point == 2 * (polls - 1) => Poll::Ready(None),
            polled => polled.map(Some),
        }
    })
    .await
}

/// A pool with one connection that writes, and a connection that watches it.
enum Rig {
    Postgres {
        pool: PgPool,
        watcher: PgPool,
    },
    /// The engine takes only the options of the pool, and has one writer of its own.
    Sqlite(SqlitePool),
}

impl Rig {
    async fn new(database: &TestDatabase) -> Self {
        let rig = if database.is_postgres() {
            let options: PgConnectOptions = database.url().parse().unwrap();
            let options = options.options([("synchronous_commit", "off")]);
            let name = format!("dropping_{:016x}", fastrand::u64(..));
            let open = |name: &str| {
                let one = PgPoolOptions::new().max_connections(1);
                one.connect_lazy_with(options.clone().application_name(name))
            };
            let (pool, watcher) = (open(&name), open(&format!("{name}_watcher")));
            Self::Postgres { pool, watcher }
        } else {
            let options: SqliteConnectOptions = database.url().parse().unwrap();
            let options = options.create_if_missing(true);
            let options = options.synchronous(SqliteSynchronous::Off);
            let options = options.busy_timeout(Duration::from_secs(60));
            let pool = SqlitePool::connect_with(options).await.unwrap();
            let wal = raw_sql("PRAGMA journal_mode = WAL").execute(&pool);
            wal.await.unwrap();
            Self::Sqlite(pool)
        };
        let probe = "CREATE TABLE probe (n bigint); INSERT INTO probe VALUES (0)";
        database.sql(probe).await;
        rig
    }

    fn database(&self) -> Database {
        match self {
            Self::Postgres { pool, .. } => pool.clone().into(),
            Self::Sqlite(pool) => pool.clone().into(),
        }
    }

    async fn probed(&self) -> i64 {
        match self {
            Self::Postgres { watcher, .. } => {
                raw_sql(PROBED).fetch_one(watcher).await.unwrap().get(0)
            }
            Self::Sqlite(watcher) => raw_sql(PROBED).fetch_all(watcher).await.unwrap()[0].get(0),
        }
    }

    /// Checks that the locks go by themselves, and then that the next borrower's write is seen.
    async fn check(&self, engine: Option<&Engine>, at: &str) {
        let before = self.probed().await;
        match self {
            Self::Postgres { pool, watcher } => {
                let locks = "
                    SELECT FROM pg_locks JOIN pg_stat_activity USING (pid)
                    WHERE application_name || '_watcher' = current_setting('application_name')";
                let released = async {
                    while !raw_sql(locks).fetch_all(watcher).await.unwrap().is_empty() {
                        tokio::time::sleep(Duration::from_millis(2)).await;
                    }
                };
                // Sooner than the server would end an idle transaction.
                let released = tokio::time::timeout(Duration::from_secs(25), released).await;
                released.unwrap_or_else(|_| panic!("a lock lingers after {at}"));
                let outside = raw_sql("SELECT now() = statement_timestamp()").fetch_one(pool);
                assert!(outside.await.expect(at).get::<bool, _>(0), "{at}");
                raw_sql(PROBE).execute(pool).await.expect(at);
            }
            Self::Sqlite(watcher) => {
                // This waits for the writer and for every reader. A rival checkpoint puts it off.
                let checkpoint = || raw_sql("PRAGMA wal_checkpoint(RESTART)").fetch_all(watcher);
                while checkpoint().await.expect(at)[0].get::<bool, _>(0) {}
                if let Some(engine) = engine {
                    let mut tx = engine.begin().await.expect(at);
                    tx.query(PROBE).execute().await.expect(at);
                    tx.commit().await.expect(at);
                } else {
                    raw_sql(PROBE).execute(watcher).await.expect(at);
                }
            }
        }
        assert_eq!(self.probed().await, before + 1, "{at}");
    }

    /// Drops `call` at each point in turn, until it runs to its end. It gets a new job each time.
    async fn drop_everywhere<T, E: Debug>(
        &self,
        engine: Option<&Engine>,
        name: &str,
        call: impl AsyncFn(JobId) -> Result<T, E>,
    ) {
        // An answer that comes at once saves a wait, so one end proves little.
        let (mut point, mut ends) = (0, 0);
        while ends < 3 {
            let at = format!("{name}, dropped at point {point}");
            let job = match engine {
                Some(engine) => insert(engine, Task::Succeed).await,
                None => JobId(0),
            };
            match drop_at(point, call(job)).await {
                Some(result) => {
                    drop(result.expect(&at));
                    ends += 1;
                }
                None => point += 1,
            }
            self.check(engine, &at).await;
        }
    }
}

macro_rules! drop_everywhere {
    ($rig:ident, $engine:expr, |$job:pat_param| $($call:expr),+ $(,)?) => {$(
        Box::pin($rig.drop_everywhere($engine, stringify!($call), async |$job| $call.await)).await;
    )+};
}

async fn a_dropped_insert_or_transaction_leaves_nothing_open(database: &TestDatabase) {
    let rig = Rig::new(database).await;
    let engine = Engine::open(rig.database()).await.unwrap();
    let hourly = Unique::new().by_period(Duration::from_secs(3600));
    drop_everywhere!(
        rig,
        Some(&engine),
        |_| engine.insert(Task::Succeed),
        engine.insert_many([Task::Succeed, Task::AwaitCancel]),
        engine.insert(Task::Succeed).unique(hourly.clone()),
        engine.define("CREATE TABLE IF NOT EXISTS defined (n bigint)"),
        engine.transaction(async |mut tx| engine.insert(Task::Succeed).tx(&mut tx).await),
        async {
            let mut snapshot = engine.snapshot().await?;
            snapshot.query(PROBED).execute().await?;
            Ok::<_, Error>(snapshot.commit().await?)
        },
    );
}

async fn a_dropped_call_on_jobs_or_queues_leaves_nothing_open(database: &TestDatabase) {
    let rig = Rig::new(database).await;
    let engine = Engine::open(rig.database()).await.unwrap();
    let queue = "INSERT INTO river_queue (name, updated_at) VALUES ('default', CURRENT_TIMESTAMP)";
    database.sql(queue).await;
    drop_everywhere!(
        rig,
        Some(&engine),
        |job| engine.job(job),
        engine.jobs(Filter::new().ids([job])),
        engine.count_jobs(Filter::new().ids([job])),
        engine.cancel_job(job),
        engine.retry_job(job),
        engine.update_job(job, Update::new().output(1)),
        engine.delete_job(job),
        engine.delete_jobs(Filter::new().ids([job])),
        engine.signal(job, "go", &1),
        engine.withdraw_signal(job, "go"),
    );
    drop_everywhere!(
        rig,
        Some(&engine),
        |_| engine.unserved_jobs(),
        engine.queue("default"),
        engine.queues(10),
        engine.pause_queue("default"),
        engine.resume_queue("default"),
        engine.update_queue("default", json!({})),
    );
}

async fn a_dropped_migration_start_or_load_leaves_nothing_open(database: &TestDatabase) {
    let rig = Rig::new(database).await;
    drop_everywhere!(rig, None, |_| Engine::open(rig.database()));

    let engine = Engine::open(rig.database()).await.unwrap();
    database.sql("CREATE TABLE numbers (n bigint)").await;
    let file = database.folder().join("numbers.csv");
    std::fs::write(&file, "n\n1\n2\n").unwrap();
    let load = async || {
        let numbers = Pipeline::read("numbers", braidway::Csv::<Number>::open(&file));
        numbers
            .write("store", Table::named("numbers"))
            .run(&engine)
            .await
    };
    drop_everywhere!(rig, Some(&engine), |_| load());
    assert_eq!(
        database.sql("SELECT n FROM numbers ORDER BY n").await,
        ["1", "2"]
    );

    let start = async |_| {
        let engine = builder().open(rig.database()).await?;
        engine.start().await?.stop().await
    };
    rig.drop_everywhere(None, "a start", start).await;
}

async fn a_job_whose_claim_was_never_answered_runs_at_no_cost(database: &TestDatabase) {
    let proxy = Proxy::start(database.url());
    let engine = builder().open(proxy.url()).await.unwrap();
    let other = Engine::open(database.url()).await.unwrap();
    let claims = "
        CREATE TABLE claims (job bigint);
        CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT
            AS 'BEGIN INSERT INTO claims VALUES (new.id); RETURN NULL; END';
        CREATE TRIGGER note AFTER UPDATE OF state ON river_job
            FOR EACH ROW WHEN (new.state = 'running') EXECUTE FUNCTION note()";
    database.sql(claims).await;
    let job = other.insert(Task::Succeed).max_attempts(1).await.unwrap();

    // Only a claim's answer holds the job's arguments.
    let lost = proxy.trap(Moment::Answer("Succeed"), Fault::Cut);
    let mut events = engine.subscribe();
    let running = engine.start().await.unwrap();
    lost.await.unwrap();

    assert_eq!(next(&mut events).await, (job.id, EventKind::Completed));
    let cost = "SELECT attempt, (SELECT count(*) FROM claims) FROM river_job";
    assert_eq!(database.sql(cost).await, ["1|2"]);
    running.stop().await.unwrap();
}

/// No proxy can stand before a file, so this writes what such a claim leaves, and fails a claim.
async fn a_job_that_a_failed_claim_left_running_on_sqlite_runs_at_no_cost(database: &TestDatabase) {
    let engine = builder().id("ours").open(database.url()).await.unwrap();
    let running = engine.start().await.unwrap();
    let lost = "
        INSERT INTO river_job (kind, args, max_attempts, state, attempt, attempted_at, attempted_by)
        VALUES ('task', jsonb('{\"do\":\"Succeed\"}'), 1, 'running', 1,
                datetime('now', 'subsec'), jsonb('[\"ours\"]'));
        CREATE TRIGGER refuse BEFORE UPDATE ON river_job WHEN new.state = 'running'
        BEGIN SELECT RAISE(ABORT, 'no answer'); END";
    database.sql(lost).await;
    insert(&engine, Task::Succeed).await;

    let states = "SELECT DISTINCT state, attempt FROM river_job";
    database.until(states, &["available|0"]).await;
    database.sql("DROP TRIGGER refuse").await;
    database.until(states, &["completed|1"]).await;
    running.stop().await.unwrap();
}

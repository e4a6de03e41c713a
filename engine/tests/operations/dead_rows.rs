//! What finished and dead rows cost on PostgreSQL, in rows and pages read.

use std::sync::Arc;
use std::time::{Duration, Instant};

use braidway_store::{Access, Bookmark, Cleanable, JobState, Process, Store};
use braidway_testbed::TestDatabase;
use metrics::{Counter, Gauge, Histogram, Key, KeyName, Metadata, SharedString, Unit};
use parking_lot::Mutex;
use sqlx::{Connection, PgConnection};

use crate::cost::Cost;
use crate::{HOUR, OFTEN, UNFINISHED, eager, insert, node, start, until};

braidway_testbed::on_postgres!(
    a_claim_reads_no_finished_job,
    a_batch_of_cleaning_reads_only_what_it_deletes,
    the_leader_cleans_a_backlog_in_bounded_batches,
    a_backlog_is_claimed_past_the_rows_that_an_old_snapshot_keeps,
    slow_claims_show_in_metrics_and_do_not_pile_up,
    a_claim_that_is_given_up_ends_on_the_server,
);

const WAITING: &str = "SELECT count(*) FROM pg_stat_activity
    WHERE wait_event_type = 'Lock' AND query LIKE '%' || current_schema() || '%braidway_claim%'";

/// A connection whose reads of `river_job` are counted.
struct Meter {
    store: Store,
    connection: PgConnection,
    process: Process,
}

impl Meter {
    /// The table is empty, the planner knows it, and nothing will tell it otherwise.
    async fn new(database: &TestDatabase) -> Self {
        let store = Store::open(database.url()).await.unwrap();
        store.migrate().await.unwrap();
        let manual = "ALTER TABLE river_job SET (autovacuum_enabled = off)";
        database.sql(manual).await;
        database.sql("VACUUM ANALYZE river_job").await;
        let mut session = store.session(Access::Write).await.unwrap();
        let process = Process::new("one");
        assert!(session.processes().register(&process, HOUR).await.unwrap());
        let connection = PgConnection::connect(database.url()).await.unwrap();
        Self {
            store,
            connection,
            process,
        }
    }

    async fn claim(&mut self, bookmark: &mut Bookmark, limit: usize) -> (usize, Cost) {
        let mut tx = self.connection.begin().await.unwrap();
        let (before, kinds) = (
            Cost::so_far(&mut tx, "river_job").await,
            ["task".to_owned()],
        );
        let mut session = self.store.join(&mut *tx).unwrap();
        let claim = session
            .attempts()
            .claim(bookmark, &self.process, "default", &kinds, limit);
        let jobs = claim.await.unwrap();
        drop(session);
        let cost = Cost::so_far(&mut tx, "river_job").await.since(before);
        tx.commit().await.unwrap();
        jobs.iter().for_each(|job| bookmark.pass(job));
        (jobs.len(), cost)
    }

    async fn clean(&mut self, limit: usize) -> (usize, Cost) {
        let state = JobState::Completed;
        let mut tx = self.connection.begin().await.unwrap();
        let before = Cost::so_far(&mut tx, "river_job").await;
        let mut session = self.store.join(&mut *tx).unwrap();
        let deleted = session
            .maintenance()
            .clean(Cleanable::Jobs { state }, HOUR, limit)
            .await;
        drop(session);
        let cost = Cost::so_far(&mut tx, "river_job").await.since(before);
        tx.commit().await.unwrap();
        (deleted.unwrap(), cost)
    }
}

/// Adds jobs that completed some minutes ago, or else available ones.
async fn add(database: &TestDatabase, count: usize, minutes_ago: Option<u32>) {
    let state = minutes_ago.map_or("'available', NULL".to_owned(), |minutes| {
        format!("'completed', now() - interval '{minutes} minutes'")
    });
    let sql = format!(
        "INSERT INTO river_job (kind, args, max_attempts, state, finalized_at)
         SELECT 'task', '{{}}', 1, {state} FROM generate_series(1, {count})"
    );
    database.sql(&sql).await;
}

/// A connection in a transaction that has run `sql`.
async fn holding(database: &TestDatabase, sql: &'static str) -> PgConnection {
    let mut connection = PgConnection::connect(database.url()).await.unwrap();
    sqlx::raw_sql(sql).execute(&mut connection).await.unwrap();
    connection
}

const SNAPSHOT: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1";
/// Holds up claims, and not inserts.
const LOCK: &str = "BEGIN; SELECT FROM braidway_process FOR UPDATE";

async fn a_claim_reads_no_finished_job(database: &TestDatabase) {
    let mut meter = Meter::new(database).await;
    for _ in 0..10 {
        assert_eq!(meter.claim(&mut Bookmark::default(), 10).await.0, 0);
    }
    add(database, 20_000, Some(1)).await;
    add(database, 20, None).await;

    // With the plan for an empty table, and then with one for this.
    for _ in 0..2 {
        let (claimed, cost) = meter.claim(&mut Bookmark::default(), 10).await;
        assert_eq!(claimed, 10);
        assert!((10..50).contains(&cost.rows), "{cost:?}");
        assert!(cost.pages < 400, "{cost:?}");
        database.sql("ANALYZE river_job").await;
    }
}

async fn a_batch_of_cleaning_reads_only_what_it_deletes(database: &TestDatabase) {
    let mut meter = Meter::new(database).await;
    for _ in 0..10 {
        assert_eq!(meter.clean(500).await.0, 0);
    }
    add(database, 10_000, Some(1)).await;
    add(database, 10_000, Some(120)).await;

    for _ in 0..2 {
        let (deleted, cost) = meter.clean(500).await;
        assert_eq!(deleted, 500);
        assert!((500..2500).contains(&cost.rows), "{cost:?}");
        database.sql("ANALYZE river_job").await;
    }
}

async fn the_leader_cleans_a_backlog_in_bounded_batches(database: &TestDatabase) {
    let maintenance = eager().keep_completed(HOUR).clean_jobs_interval(OFTEN);
    let builder = node("one").maintenance(maintenance);
    let engine = builder.open(database.url()).await.unwrap();
    add(database, 21_000, Some(120)).await;
    add(database, 5, Some(1)).await;
    let audit = "CREATE TABLE batches (size bigint);
        CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS
            'BEGIN INSERT INTO batches SELECT count(*) FROM gone; RETURN NULL; END';
        CREATE TRIGGER note AFTER DELETE ON river_job REFERENCING OLD TABLE AS gone
            EXECUTE FUNCTION note()";
    database.sql(audit).await;

    let running = engine.start().await.unwrap();

    let left = "SELECT count(*) FROM river_job";
    database.until(left, &["5"]).await;
    running.stop().await.unwrap();
    let batches = "SELECT max(size) <= 10000, sum(size) FROM batches";
    assert_eq!(database.sql(batches).await, ["t|21000"]);
}

async fn a_backlog_is_claimed_past_the_rows_that_an_old_snapshot_keeps(database: &TestDatabase) {
    let mut meter = Meter::new(database).await;
    add(database, 4000, None).await;
    let snapshot = holding(database, SNAPSHOT).await;
    let mut bookmark = Bookmark::default();
    assert_eq!(meter.claim(&mut bookmark, 3000).await.0, 3000);

    let (_, from_bookmark) = meter.claim(&mut bookmark, 10).await;
    let (_, from_start) = meter.claim(&mut Bookmark::default(), 10).await;
    assert!(from_bookmark.rows < 50, "{from_bookmark:?}");
    assert!(from_start.rows > 3000, "{from_start:?}");

    // No vacuum is needed: a claim marks the entries that nobody can see any more. The snapshots of
    // other tests put that off.
    snapshot.close().await.unwrap();
    while meter.claim(&mut Bookmark::default(), 1).await.1.rows >= 50 {
        add(database, 1, None).await;
        tokio::time::sleep(OFTEN).await;
    }
}

async fn slow_claims_show_in_metrics_and_do_not_pile_up(database: &TestDatabase) {
    let slowest = Arc::new(Slowest::default());
    metrics::set_global_recorder(Claims(slowest.clone())).unwrap();
    let builder = node("one").poll_interval(Duration::from_millis(1));
    let (engine, running) = start(builder, database.url()).await;
    let snapshot = holding(database, SNAPSHOT).await;
    insert(&engine, 1000).await;
    database.until(UNFINISHED, &["0"]).await;

    // A lock makes a claim as slow as millions of dead rows would, while jobs keep coming.
    let blocker = holding(database, LOCK).await;
    while database.sql(WAITING).await == ["0"] {
        insert(&engine, 2).await;
    }
    let stuck = Instant::now();
    for _ in 0..10 {
        insert(&engine, 2).await;
        tokio::time::sleep(OFTEN).await;
        let waiting: usize = database.sql(WAITING).await[0].parse().unwrap();
        assert!(waiting <= 2, "{waiting} claims are under way");
    }
    let stuck = stuck.elapsed().as_secs_f64();
    blocker.close().await.unwrap();
    until(|| *slowest.0.lock() >= stuck).await;

    snapshot.close().await.unwrap();
    insert(&engine, 1000).await;
    database.until(UNFINISHED, &["0"]).await;
    running.stop().await.unwrap();
}

async fn a_claim_that_is_given_up_ends_on_the_server(database: &TestDatabase) {
    let Meter { store, process, .. } = Meter::new(database).await;
    let mut session = store.dedicated(1).session(Access::Write).await.unwrap();
    let _blocker = holding(database, LOCK).await;
    let (start, kinds) = (Bookmark::default(), ["task".to_owned()]);
    tokio::select! {
        _ = session.attempts().claim(&start, &process, "default", &kinds, 1) => panic!("it is blocked"),
        () = database.until(WAITING, &["1"]) => {}
    }

    session.abandon();

    database.until(WAITING, &["0"]).await;
}

#[derive(Default)]
struct Slowest(Mutex<f64>);

impl metrics::HistogramFn for Slowest {
    fn record(&self, seconds: f64) {
        let mut slowest = self.0.lock();
        *slowest = slowest.max(seconds);
    }
}

/// Records only how long claims take.
struct Claims(Arc<Slowest>);

impl metrics::Recorder for Claims {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn register_counter(&self, _: &Key, _: &Metadata<'_>) -> Counter {
        Counter::noop()
    }
    fn register_gauge(&self, _: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::noop()
    }
    fn register_histogram(&self, key: &Key, _: &Metadata<'_>) -> Histogram {
        let of_claims = key.labels().any(|label| label.value() == "jobs.claim");
        if of_claims && key.name() == "braidway_database_call_seconds" {
            Histogram::from_arc(self.0.clone())
        } else {
            Histogram::noop()
        }
    }
}

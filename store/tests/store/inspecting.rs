//! The reads of operators, among more jobs than they may read.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::Duration;

use braidway_store::{Access, Count, Error, JobId, JobState, Order, Selection, Session, Store};
use braidway_testbed::{TestDatabase, on_both_databases};
use sqlx::{Connection, PgConnection, SqliteConnection};

use crate::open;

on_both_databases!(
    no_read_grows_with_the_number_of_jobs,
    a_search_finds_what_a_plain_statement_does,
    throughput_counts_each_ended_job_in_its_bucket,
    a_read_that_times_out_ends_in_the_database,
);

/// Adds `count` jobs from `seconds` ago, a millisecond apart. `what` gives the state, queue and
/// kind of job `n`.
async fn add(database: &TestDatabase, count: u32, seconds: u32, what: &str) {
    let (moment, state) = match database.is_postgres() {
        true => (
            format!("now() - interval '{seconds} s' + n * interval '1 ms'"),
            "river_job_state",
        ),
        false => (
            format!("datetime('now', (n / 1000.0 - {seconds}) || ' seconds', 'subsec')"),
            "text",
        ),
    };
    let sql = format!(
        "WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {count}),
             job (moment, state, queue, kind) AS (SELECT {moment}, {what} FROM numbers)
         INSERT INTO river_job (state, queue, kind, args, max_attempts, scheduled_at, finalized_at)
         SELECT CAST(state AS {state}), queue, kind, '{{}}', 1, moment,
                CASE WHEN state IN ('completed', 'discarded') THEN moment END
         FROM job"
    );
    database.sql(&sql).await;
}

/// Newest first. An empty word is no condition.
fn newest(state: Option<JobState>, queue: &str, kind: &str) -> Selection {
    let list = |name: &str| (!name.is_empty()).then(|| vec![name.to_owned()]);
    Selection {
        states: state.map(|state| vec![state]),
        queues: list(queue),
        kinds: list(kind),
        descending: true,
        ..Selection::default()
    }
}

/// A connection that tells how much it has done: the rows and index entries that PostgreSQL has
/// read, or the instructions that SQLite has run, in tens.
enum Meter {
    Postgres(PgConnection),
    Sqlite(SqliteConnection, Arc<AtomicI64>),
}

impl Meter {
    async fn new(database: &TestDatabase) -> Self {
        if database.is_postgres() {
            let mut connection = PgConnection::connect(database.url()).await.unwrap();
            let begin = "SET plan_cache_mode = force_generic_plan; SET max_parallel_workers = 0";
            sqlx::raw_sql(begin).execute(&mut connection).await.unwrap();
            return Self::Postgres(connection);
        }
        let mut connection = SqliteConnection::connect(database.url()).await.unwrap();
        let steps = Arc::new(AtomicI64::new(0));
        let counted = steps.clone();
        let count = move || counted.fetch_add(1, Relaxed) >= 0;
        (connection.lock_handle().await.unwrap()).set_progress_handler(10, count);
        Self::Sqlite(connection, steps)
    }

    async fn cost(&mut self, store: &Store, read: impl AsyncFnOnce(&mut Session<'_>)) -> i64 {
        match self {
            Self::Sqlite(connection, steps) => {
                steps.store(0, Relaxed);
                read(&mut store.join(connection).unwrap()).await;
                steps.load(Relaxed)
            }
            Self::Postgres(connection) => {
                let sql = "SELECT sum(pg_stat_get_xact_tuples_returned(oid))::int8 FROM pg_class
                           WHERE relnamespace = current_schema()::regnamespace";
                let so_far = || sqlx::query_scalar::<_, i64>(sql);
                let mut tx = connection.begin().await.unwrap();
                let before = so_far().fetch_one(&mut *tx).await.unwrap();
                read(&mut store.join(&mut *tx).unwrap()).await;
                so_far().fetch_one(&mut *tx).await.unwrap() - before
            }
        }
    }
}

async fn costs(database: &TestDatabase, store: &Store) -> Vec<(String, i64)> {
    use JobState::{Available, Completed, Discarded, Retryable, Running};

    let (mut meter, mut costs) = (Meter::new(database).await, Vec::new());
    macro_rules! measure {
        ($name:expr, $($call:tt)+) => {
            let read = async |session: &mut Session<'_>| drop(session.$($call)+.await.unwrap());
            costs.push(($name.to_string(), meter.cost(store, read).await));
        };
    }
    measure!("queues", inspection().queue_stats());
    measure!("throughput", inspection().throughput(60_000, 60));
    measure!("processes", inspection().process_infos(&store.locks()));
    measure!("unserved", inspection().unserved());
    measure!("running", inspection().running_jobs(Duration::ZERO));
    measure!("parked", inspection().parked_jobs());

    let mut selections = Vec::new();
    for state in [
        None,
        Some(Available),
        Some(Completed),
        Some(Retryable),
        Some(Running),
    ] {
        for (queue, kind) in [("", ""), ("big", "common"), ("small", ""), ("", "rare")] {
            selections.push(newest(state, queue, kind));
        }
    }
    for (state, queue) in [(Completed, ""), (Completed, "small"), (Discarded, "")] {
        let order = Order::FinalizedAt;
        selections.push(Selection {
            order,
            ..newest(Some(state), queue, "")
        });
    }
    selections.push(Selection {
        ids: Some(vec![JobId(7)]),
        ..newest(Some(Available), "big", "common")
    });
    for mut selection in selections {
        let mut session = store.session(Access::Read).await.unwrap();
        let page = session.jobs().list(&selection, 50).await.unwrap();
        let name = format!("{selection:?}");
        measure!(name, jobs().list(&selection, 50));
        selection.after = page.last().map(|job| selection.cursor(job));
        measure!(
            format!("the second page of {name}"),
            jobs().list(&selection, 50)
        );
    }
    costs
}

async fn no_read_grows_with_the_number_of_jobs(database: &TestDatabase) {
    /// Enough for both states to pass every cap.
    const JOBS: u32 = 202_000;
    const MORE: u32 = 40_000;
    let bulk = "CASE n % 2 WHEN 0 THEN 'available' ELSE 'completed' END, 'big', 'common'";
    let store = open(database).await;
    if database.is_postgres() {
        // They slow the filling. Vacuum would change the statistics between the measurements.
        let sql = "DROP INDEX river_job_args_index, river_job_metadata_index;
                   ALTER TABLE river_job SET (autovacuum_enabled = off)";
        database.sql(sql).await;
    }
    for state in ["available", "completed", "discarded", "retryable"] {
        add(database, 3, 9000, &format!("'{state}', 'small', 'common'")).await;
        add(database, 3, 9000, &format!("'{state}', 'big', 'rare'")).await;
    }
    add(database, JOBS, 3000, bulk).await;
    let before = costs(database, &store).await;
    add(database, MORE, 2500, bulk).await;

    for statistics in ["SELECT 1", "ANALYZE river_job"] {
        database.sql(statistics).await;
        for ((name, before), (_, after)) in before.iter().zip(costs(database, &store).await) {
            // A read of every job in one state would cost at least twice this much more.
            let slack = i64::from(MORE) / 10;
            assert!(
                after < before + slack,
                "{name}: {before}, then {after} after {statistics}"
            );
        }
    }
    assert!(before[0].1 > 50_000, "the meter saw little: {before:?}");

    let mut session = store.session(Access::Read).await.unwrap();
    let queues = session.inspection().queue_stats().await.unwrap();
    let count = |jobs, capped| Count { jobs, capped };
    let available = queues.iter().map(|queue| queue.count(JobState::Available));
    assert_eq!(
        Vec::from_iter(available),
        [count(100_000, true), count(3, false)]
    );
    assert!(queues[1].oldest_due.unwrap() > Duration::from_secs(8990));
    let chart = session.inspection().throughput(60_000, 60).await.unwrap();
    assert_eq!(chart.bucket, Duration::from_secs(30));

    add(database, 2, 1, "'available', 'big', 'last'").await;
    let unserved = session.inspection().unserved().await.unwrap();
    let last = unserved.iter().find(|waiting| waiting.kind == "last");
    assert_eq!(last.map(|last| (last.jobs, last.capped)), Some((2, true)));
}

async fn a_search_finds_what_a_plain_statement_does(database: &TestDatabase) {
    let mut session = open(database).await.session(Access::Read).await.unwrap();
    let mixed = "CASE WHEN n <= 10000 THEN 'completed' ELSE 'available' END,
                 CASE n % 700 WHEN 0 THEN 'small' ELSE 'big' END,
                 CASE WHEN n % 2 = 0 AND n < 19000 THEN 'even' ELSE 'other' END";
    add(database, 20_000, 100, mixed).await;

    let (completed, available) = (Some(JobState::Completed), Some(JobState::Available));
    for (selection, condition) in [
        (newest(completed, "", ""), "state = 'completed'"),
        (newest(None, "small", ""), "queue = 'small'"),
        (
            newest(None, "small", "other"),
            "queue = 'small' AND kind = 'other'",
        ),
        (
            newest(available, "", "even"),
            "state = 'available' AND kind = 'even'",
        ),
        (newest(completed, "none", ""), "FALSE"),
    ] {
        for (descending, way) in [(true, "DESC"), (false, "ASC")] {
            let mut selection = Selection {
                descending,
                ..selection.clone()
            };
            let mut found = Vec::new();
            for _ in 0..3 {
                let page = session.jobs().list(&selection, 12).await.unwrap();
                found.extend(page.iter().map(|job| job.id.to_string()));
                let Some(last) = page.last() else { break };
                selection.after = Some(selection.cursor(last));
            }
            let sql =
                format!("SELECT id FROM river_job WHERE {condition} ORDER BY id {way} LIMIT 36");
            assert_eq!(found, database.sql(&sql).await, "{sql}");
        }
    }
}

async fn throughput_counts_each_ended_job_in_its_bucket(database: &TestDatabase) {
    let mut session = open(database).await.session(Access::Read).await.unwrap();
    add(database, 1, 7200, "'completed', 'old', 'task'").await;
    add(database, 1, 1800, "'discarded', 'mail', 'task'").await;
    add(database, 3, 600, "'completed', 'mail', 'task'").await;
    add(database, 2, 600, "'available', 'mail', 'task'").await;

    let chart = session.inspection().throughput(60_000, 60).await.unwrap();
    assert_eq!(Vec::from_iter(chart.queues.keys()), ["mail"]);
    let mut expected = vec![(0, 0); 60];
    for job in session
        .jobs()
        .list(&newest(None, "mail", ""), 10)
        .await
        .unwrap()
    {
        let Some(end) = job.finalized_at else {
            continue;
        };
        let bucket = &mut expected[end.duration_since(chart.start).as_mins() as usize];
        match job.state {
            JobState::Completed => bucket.0 += 1,
            _ => bucket.1 += 1,
        }
    }
    let counted = chart.queues["mail"]
        .iter()
        .map(|b| (b.completed, b.discarded));
    assert_eq!(Vec::from_iter(counted), expected);
}

async fn a_read_that_times_out_ends_in_the_database(database: &TestDatabase) {
    let store = open(database).await;
    // Reading a queue now never ends.
    let endless = "
        ALTER TABLE river_queue RENAME TO kept;
        CREATE VIEW river_queue AS
        WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n % 2 + 1 FROM numbers)
        SELECT kept.* FROM kept WHERE (SELECT count(*) FROM numbers) > 0;
        INSERT INTO kept (name, updated_at) VALUES ('mail', CURRENT_TIMESTAMP)";
    database.sql(endless).await;

    let limit = Duration::from_millis(300);
    let read = store.read_within(limit, |session| Box::pin(session.queues().list(1)));
    assert!(matches!(read.await, Err(Error::TimedOut { .. })));

    // The limit does not stay with a connection.
    let mut session = store.session(Access::Read).await.unwrap();
    add(database, 5000, 1, "'available', 'mail', 'task'").await;
    assert_eq!(
        session
            .jobs()
            .count_jobs(&Selection::default())
            .await
            .unwrap()[0]
            .jobs,
        5000
    );
    drop(session);
    // Each of these waits for the statement to end.
    database.sql("DROP VIEW river_queue").await;
    if !database.is_postgres() {
        database
            .until("PRAGMA wal_checkpoint(TRUNCATE)", &["0|0|0"])
            .await;
    }
}

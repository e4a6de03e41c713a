//! Limits on a queue that hold across engines, and fair shares between its keys.

use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use braidway::batch::Item;
use braidway::queue::QueueOptions;
use braidway::{Builder, Engine, Job, JobArgs, JobError, JobId, Limit, Running, Transaction};
use braidway_testbed::{TestDatabase, on_both_databases, on_postgres};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use crate::running::until;

on_both_databases!(
    one_tenants_backlog_does_not_delay_another,
    engines_keep_to_one_concurrency_and_pass_room_on,
    keys_take_turns_and_priority_holds_within_each,
    no_period_has_more_starts_than_a_rate_allows,
    a_key_that_has_spent_its_rate_holds_up_no_other,
    odd_keys_are_harmless,
    held_jobs_can_be_managed_and_come_back_without_the_limit,
    held_jobs_come_back_for_a_transactional_worker,
    held_jobs_follow_a_new_path,
    ten_thousand_keys_leave_nothing_behind,
    a_killed_process_gives_back_its_places,
);

on_postgres!(a_locked_job_spends_no_rate_and_holds_up_no_other_key);

#[derive(Serialize, Deserialize)]
struct Task {
    #[serde(default)]
    tenant: Value,
}

impl JobArgs for Task {
    const KIND: &'static str = "task";
}

const SECOND: Duration = Duration::from_secs(1);
const ORDERS: &str = "BRAIDWAY_TEST_LIMITED_WORKER";
const HELD: &str = "SELECT count(*) FROM river_job WHERE state = 'pending'";
const UNFINISHED: &str = "SELECT count(*) FROM river_job WHERE finalized_at IS NULL";

/// Notes the jobs that start, and lets each end when it is given a permit.
struct Site {
    started: Mutex<Vec<(JobId, Value)>>,
    /// How many are running, and the most that ever were.
    running: Mutex<(usize, usize)>,
    ends: Semaphore,
}

impl Site {
    fn new(ends: usize) -> Arc<Self> {
        Arc::new(Self {
            started: Mutex::default(),
            running: Mutex::default(),
            ends: Semaphore::new(ends),
        })
    }

    async fn start(self: &Arc<Self>, url: &str, options: QueueOptions) -> (Engine, Running) {
        let builder = Engine::builder().queue("default", options);
        self.start_with(url, builder).await
    }

    /// Its engine does not poll, so that a lost wake is a hang.
    async fn start_with(self: &Arc<Self>, url: &str, builder: Builder) -> (Engine, Running) {
        let site = self.clone();
        let work = move |job: Job<Task>| site.clone().work(job);
        let builder = builder.worker(work).job_timeout(None);
        let engine = builder
            .poll_interval(3600 * SECOND)
            .open(url)
            .await
            .unwrap();
        let running = engine.start().await.unwrap();
        (engine, running)
    }

    async fn work(self: Arc<Self>, job: Job<Task>) -> Result<(), JobError> {
        {
            let (now, most) = &mut *self.running.lock();
            *now += 1;
            *most = (*most).max(*now);
        }
        let started = (job.row().id, job.args.tenant.clone());
        self.started.lock().push(started);
        tokio::select! {
            end = self.ends.acquire() => end.unwrap().forget(),
            error = job.cancelled() => return Err(error),
        }
        self.running.lock().0 -= 1;
        Ok(())
    }

    async fn until_started(&self, jobs: usize) {
        until(|| self.started.lock().len() >= jobs).await;
    }

    fn ids(&self) -> Vec<i64> {
        self.started.lock().iter().map(|(id, _)| id.0).collect()
    }
}

fn per_tenant(workers: usize, limit: Limit) -> QueueOptions {
    QueueOptions::new(workers).limit_per_key("tenant", limit)
}

/// Inserts by plain SQL. `args` is an expression for JSON text, of `n` from 1.
async fn fill(database: &TestDatabase, jobs: usize, args: &str) {
    Engine::open(database.url()).await.unwrap();
    let args = match database.is_postgres() {
        true => format!("({args})::jsonb"),
        false => format!("jsonb({args})"),
    };
    let sql = format!(
        "WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {jobs})
         INSERT INTO river_job (kind, max_attempts, args) SELECT 'task', 5, {args} FROM numbers"
    );
    database.sql(&sql).await;
}

async fn one_tenants_backlog_does_not_delay_another(database: &TestDatabase) {
    fill(database, 20_000, r#"'{"tenant": "a"}'"#).await;
    let other = Engine::open(database.url()).await.unwrap();
    let tenant = json!("b");
    let b = other.insert(Task { tenant }).await.unwrap().job.id;
    // It notes how much of the backlog had been gone through when that job was claimed.
    let note = "INSERT INTO seen SELECT count(*) FROM braidway_held";
    let trigger = match database.is_postgres() {
        true => "EXECUTE FUNCTION note()".to_owned(),
        false => format!("BEGIN {note}; END"),
    };
    if database.is_postgres() {
        let body = format!("$$ BEGIN {note}; RETURN NULL; END $$");
        let function = format!("CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS {body}");
        database.sql(&function).await;
    }
    let watch = format!(
        "CREATE TABLE seen (jobs bigint);
         CREATE TRIGGER note AFTER UPDATE ON river_job FOR EACH ROW
         WHEN (new.id = {b} AND new.state = 'running') {trigger}"
    );
    database.sql(&watch).await;

    let site = Site::new(0);
    let start = || site.start(database.url(), per_tenant(5, Limit::new().concurrency(2)));
    let engines = tokio::join!(start(), start(), start());
    site.until_started(3).await;
    assert_eq!(database.sql("SELECT jobs FROM seen").await, ["1001"]);

    let sorted = "SELECT count(*) FROM (SELECT 1 FROM braidway_held LIMIT 10000) AS held";
    database.until(sorted, &["10000"]).await;
    let mut ids = site.ids();
    ids.sort_unstable();
    assert_eq!(ids, [1, 2, b.0]);
    let attempts = database.sql("SELECT sum(attempt) FROM river_job").await;
    assert_eq!(attempts, ["3"]);
    site.ends.add_permits(1_000_000);
    for (_, running) in [engines.0, engines.1, engines.2] {
        running.stop().await.unwrap();
    }
}

async fn engines_keep_to_one_concurrency_and_pass_room_on(database: &TestDatabase) {
    fill(database, 200, "'{}'").await;
    let (site, limit) = (Site::new(0), Limit::new().concurrency(3));
    let start = || site.start(database.url(), QueueOptions::new(10).limit(limit));
    let (_, first) = start().await;
    site.until_started(3).await;
    let (second, third) = tokio::join!(start(), start());

    let stopped = tokio::time::timeout(SECOND / 5, first.stop()).await;
    assert!(stopped.is_err(), "it has all three places");
    site.ends.add_permits(200);
    database.until(UNFINISHED, &["0"]).await;
    assert_eq!(site.running.lock().1, 3);
    assert_eq!(site.ids().len(), 200);
    second.1.stop().await.unwrap();
    third.1.stop().await.unwrap();
}

async fn keys_take_turns_and_priority_holds_within_each(database: &TestDatabase) {
    fill(database, 9, r#"'{"tenant": ' || ((n - 1) / 3) || '}'"#).await;
    let defer = "UPDATE river_job SET priority = 2 WHERE id IN (1, 4, 5)";
    database.sql(defer).await;
    let site = Site::new(9);
    let (_, running) = (site.start(database.url(), per_tenant(1, Limit::new()))).await;
    site.until_started(9).await;
    assert_eq!(site.ids(), [2, 6, 7, 3, 4, 8, 1, 5, 9]);
    running.stop().await.unwrap();
}

/// The least time, by the database's clock, from a start to the `count`th after it in its group.
async fn least_span(database: &TestDatabase, queue: &str, group: &str, count: usize) -> f64 {
    let seconds = match database.is_postgres() {
        true => "extract(epoch FROM attempted_at)",
        false => "unixepoch(attempted_at, 'subsec')",
    };
    let sql = format!(
        "SELECT min(span) FROM (
             SELECT {seconds} - lag({seconds}, {count})
                 OVER (PARTITION BY {group} ORDER BY attempted_at) AS span
             FROM river_job WHERE queue = '{queue}') AS spans"
    );
    database.sql(&sql).await[0].parse().unwrap()
}

async fn no_period_has_more_starts_than_a_rate_allows(database: &TestDatabase) {
    fill(database, 120, r#"'{"tenant": ' || (n % 2) || '}'"#).await;
    let divide = "UPDATE river_job SET queue = CASE WHEN id <= 60 THEN 'whole' ELSE 'keyed' END";
    database.sql(divide).await;
    let site = Site::new(120);
    let start = || {
        let builder = Engine::builder()
            .queue(
                "whole",
                QueueOptions::new(10).limit(Limit::new().rate(40, SECOND)),
            )
            .queue("keyed", per_tenant(10, Limit::new().rate(20, SECOND)));
        site.start_with(database.url(), builder)
    };
    let (first, second) = tokio::join!(start(), start());
    database.until(UNFINISHED, &["0"]).await;

    for (queue, group, count) in [("whole", "queue", 40), ("keyed", "args", 20)] {
        // A start is stamped a moment after it is allowed, and that moment varies with the load.
        let span = least_span(database, queue, group, count).await;
        assert!(span > 0.75, "{span} s by {group}");
    }
    first.1.stop().await.unwrap();
    second.1.stop().await.unwrap();
}

async fn a_key_that_has_spent_its_rate_holds_up_no_other(database: &TestDatabase) {
    fill(database, 90, r#"'{"tenant": ' || ((n - 1) / 3) || '}'"#).await;
    let site = Site::new(90);
    let options = per_tenant(2, Limit::new().rate(1, 3600 * SECOND));
    let (_, running) = site.start(database.url(), options).await;
    site.until_started(30).await;
    running.stop().await.unwrap();
    let mut ids = site.ids();
    ids.sort_unstable();
    assert_eq!(ids, Vec::from_iter((1..90).step_by(3)));
    assert_eq!(database.sql(HELD).await, ["60"]);
}

async fn odd_keys_are_harmless(database: &TestDatabase) {
    fill(database, 1, "'{}'").await;
    let engine = Engine::open(database.url()).await.unwrap();
    let long = |end| json!("é".repeat(100_000) + end);
    let tenants = [
        json!(null),
        json!({ "id": 1 }),
        json!([1]),
        json!(true),
        json!(42),
        json!("42"),
        long("a"),
        long("b"),
        json!("'\"$4 {schema}"),
    ];
    for tenant in tenants {
        engine.insert(Task { tenant }).await.unwrap();
    }
    let site = Site::new(0);
    let options = per_tenant(10, Limit::new().concurrency(1));
    let (_, running) = site.start(database.url(), options).await;
    site.until_started(4).await;
    let started = "SELECT id FROM river_job WHERE state = 'running' ORDER BY id";
    assert_eq!(database.sql(started).await, ["1", "6", "8", "10"]);
    site.ends.add_permits(10);
    database.until(UNFINISHED, &["0"]).await;
    running.stop().await.unwrap();
}

async fn held_jobs_can_be_managed_and_come_back_without_the_limit(database: &TestDatabase) {
    fill(database, 3000, r#"'{"tenant": "a"}'"#).await;
    let site = Site::new(0);
    let options = per_tenant(5, Limit::new().concurrency(1));
    let (engine, running) = site.start(database.url(), options).await;
    database.until(HELD, &["2999"]).await;
    let held = engine.job(JobId(2)).await.unwrap().unwrap();
    assert!(held.metadata.contains("braidway:held"));

    engine.cancel_job(JobId(2)).await.unwrap();
    engine.retry_job(JobId(2999)).await.unwrap();
    let meddle = "DELETE FROM river_job WHERE id BETWEEN 4 AND 2990;
                  UPDATE river_job SET scheduled_at = '2020-01-01 00:00:00.000' WHERE id = 3";
    database.sql(meddle).await;
    site.ends.add_permits(1);
    site.until_started(2).await;
    assert_eq!(site.ids(), [1, 2991]);
    assert!(
        tokio::time::timeout(SECOND / 5, running.stop())
            .await
            .is_err()
    );
    site.ends.add_permits(100);
    running.stop().await.unwrap();
    assert_eq!(engine.unserved_jobs().await.unwrap()[0].jobs, 9);

    let (_, running) = site.start(database.url(), QueueOptions::new(5)).await;
    let left = "SELECT id FROM river_job WHERE state <> 'completed' ORDER BY id";
    database.until(left, &["2", "3"]).await;
    running.stop().await.unwrap();
    let marked = "SELECT count(*) FROM river_job
                  WHERE id <> 3 AND metadata -> 'braidway:held' IS NOT NULL";
    assert_eq!(database.sql(marked).await, ["0"]);
}

/// Starts the first of three jobs of one tenant, and leaves the others held.
async fn leave_two_held(database: &TestDatabase, limit: Limit) {
    fill(database, 3, r#"'{"tenant": "a", "user": ' || n || '}'"#).await;
    let (_, running) = Site::new(0)
        .start(database.url(), per_tenant(1, limit))
        .await;
    database.until(HELD, &["2"]).await;
    running.stop_and_cancel().await.unwrap();
}

async fn held_jobs_come_back_for_a_transactional_worker(database: &TestDatabase) {
    async fn work(_: Vec<Item<Task>>, _: &mut Transaction) -> Result<(), JobError> {
        Ok(())
    }
    leave_two_held(database, Limit::new()).await;
    let builder = || Engine::builder().transactional_worker(10, work);
    let limited = builder().queue("default", per_tenant(1, Limit::new()));
    let error = limited.open(database.url()).await.unwrap_err().to_string();
    assert!(error.contains("has limits"), "{error}");

    let builder = builder().poll_interval(3600 * SECOND);
    let engine = builder.open(database.url()).await.unwrap();
    let running = engine.start().await.unwrap();
    database.until(UNFINISHED, &["0"]).await;
    running.stop().await.unwrap();
}

async fn held_jobs_follow_a_new_path(database: &TestDatabase) {
    let (site, limit) = (Site::new(0), Limit::new().concurrency(1));
    leave_two_held(database, limit).await;
    let options = QueueOptions::new(5).limit_per_key("user", limit);
    let (_, running) = site.start(database.url(), options).await;
    site.until_started(3).await;
    site.ends.add_permits(3);
    running.stop().await.unwrap();
}

/// SQLite's lock is on the whole database, so no claim there passes over a job.
async fn a_locked_job_spends_no_rate_and_holds_up_no_other_key(database: &TestDatabase) {
    fill(database, 3, r#"'{"tenant": ' || n || '}'"#).await;
    let site = Site::new(0);
    let options = per_tenant(1, Limit::new().rate(1, 3600 * SECOND));
    let (engine, running) = site.start(database.url(), options).await;
    site.until_started(1).await;
    let mut tx = engine.begin().await.unwrap();
    let lock = tx.query("SELECT id FROM river_job WHERE id = 2 FOR UPDATE");
    lock.execute().await.unwrap();
    site.ends.add_permits(3);
    site.until_started(2).await;
    tx.commit().await.unwrap();
    site.until_started(3).await;
    assert_eq!(site.ids(), [1, 3, 2]);
    running.stop().await.unwrap();
}

async fn ten_thousand_keys_leave_nothing_behind(database: &TestDatabase) {
    fill(database, 20_000, r#"'{"tenant": ' || (n % 10000) || '}'"#).await;
    let site = Site::new(20_000);
    let options = per_tenant(500, Limit::new().concurrency(1).rate(100, SECOND));
    let (_, running) = site.start(database.url(), options.clone()).await;
    site.until_started(20_000).await;
    running.stop().await.unwrap();
    let done = "SELECT count(*) FROM river_job WHERE state = 'completed' AND attempt = 1";
    assert_eq!(database.sql(done).await, ["20000"]);

    // An engine clears up when it starts, and a rate of this size has rested within 100 ms.
    tokio::time::sleep(SECOND / 10).await;
    let (_, running) = site.start(database.url(), options).await;
    let rows = "SELECT (SELECT count(*) FROM braidway_held), (SELECT count(*) FROM braidway_lane),
                       (SELECT count(*) FROM braidway_rate)";
    database.until(rows, &["0|0|0"]).await;
    running.stop().await.unwrap();
}

/// Given orders, this is the process that is killed.
#[test]
fn a_limit_that_is_out_of_range_is_refused() {
    braidway_testbed::run(async {
        if let Ok(url) = std::env::var(ORDERS) {
            let options = per_tenant(2, Limit::new().concurrency(2));
            let _engine = Site::new(0).start(&url, options).await;
            return std::future::pending().await;
        }
        let (database, options) = (TestDatabase::sqlite().await, || QueueOptions::new(1));
        for (options, problem) in [
            (
                options().limit(Limit::new().concurrency(0)),
                "concurrency of 0",
            ),
            (
                per_tenant(1, Limit::new().rate(1, SECOND / 2)),
                "period of 500ms",
            ),
            (
                options().limit_per_key("$.tenant", Limit::new()),
                "joined by dots",
            ),
        ] {
            let builder = Engine::builder().queue("default", options);
            let error = builder.open(database.url()).await.unwrap_err().to_string();
            assert!(error.contains(problem), "{error}");
        }
    });
}

/// Runs one test of this program in a process of its own, with orders in a variable.
pub(crate) fn victim(test: &str, variable: &str, orders: &str) -> tokio::process::Child {
    let mut command = tokio::process::Command::new(std::env::current_exe().unwrap());
    let command = command.arg(test).env(variable, orders);
    let command = command.stdout(Stdio::null()).kill_on_drop(true);
    command.spawn().unwrap()
}

async fn a_killed_process_gives_back_its_places(database: &TestDatabase) {
    fill(database, 6, r#"'{"tenant": "a"}'"#).await;
    let test = "limiting::a_limit_that_is_out_of_range_is_refused";
    let mut victim = victim(test, ORDERS, database.url());
    database.until(HELD, &["4"]).await;

    let site = Site::new(100);
    let options = per_tenant(5, Limit::new().concurrency(2));
    let (engine, running) = site.start(database.url(), options).await;
    let tenant = json!("b");
    let b = engine.insert(Task { tenant }).await.unwrap().job.id;
    site.until_started(1).await;
    assert_eq!(site.ids(), [b.0]);

    victim.kill().await.unwrap();
    database.until(UNFINISHED, &["0"]).await;
    running.stop().await.unwrap();
}

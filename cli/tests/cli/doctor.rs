//! Each finding of `braidway doctor`, caused for real.

use std::future::pending;
use std::time::Duration;

use braidway::sqlx::{self, Connection, PgConnection};
use braidway::{Engine, Job, JobArgs, JobError, Lines, Pipeline, Table};
use braidway_testbed::{TestDatabase, on_both_databases};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::harness::{assert_has, braidway, command, finish, migrated};

on_both_databases!(
    an_idle_or_healthy_database_has_no_problem,
    a_schema_that_is_missing_behind_or_newer_is_a_problem,
    jobs_that_nobody_serves_and_those_of_the_dead_are_problems,
    work_that_is_parked_slow_or_paused_is_named_with_its_command,
    a_run_that_failed_or_has_no_process_is_a_problem,
    an_old_snapshot_is_a_problem_until_it_ends,
    a_role_that_only_reads_can_see_it_all,
);

#[derive(Serialize, Deserialize)]
enum Task {
    Hang,
    Park,
}

#[derive(Serialize, Deserialize)]
struct Args {
    task: Task,
}

impl JobArgs for Args {
    const KIND: &'static str = "task";
}

async fn work(job: Job<Args>) -> Result<(), JobError> {
    match job.args.task {
        Task::Hang => pending().await,
        Task::Park => {
            let number = job.wait_for_signal::<u8>("go", Duration::from_secs(3600));
            number.await.map(drop)
        }
    }
}

/// The findings of `check`, as `severity: seen => remedy`, having checked the exit code.
async fn findings(database: &TestDatabase, check: &str, options: &[&str]) -> String {
    let outcome = braidway(database, &[&["doctor", "--json"], options].concat()).await;
    let report: Value = serde_json::from_str(&outcome.stdout).expect(&outcome.stderr);
    let all = report["findings"].as_array().unwrap();
    let healthy = all.iter().all(|finding| finding["severity"] != "problem");
    assert_eq!(report["healthy"], healthy);
    assert_eq!(outcome.code, Some(i32::from(!healthy)));

    let line = |finding: &Value| {
        assert_eq!(finding["remedy"].is_null(), finding["severity"] == "ok");
        let [severity, seen, remedy] =
            ["severity", "seen", "remedy"].map(|key| finding[key].as_str().unwrap_or_default());
        format!("{severity}: {seen} => {remedy}\n")
    };
    let wanted = all.iter().filter(|finding| finding["check"] == check);
    wanted.map(line).collect()
}

async fn expect(database: &TestDatabase, check: &str, parts: &[&str]) {
    assert_has(&findings(database, check, &[]).await, parts);
}

/// Moves a column of times back, as if that long had passed.
async fn age(database: &TestDatabase, table: &str, column: &str) {
    let sql = format!("UPDATE {table} SET {column} = '2020-01-01 00:00:00'");
    database.sql(&sql).await;
}

async fn worker(database: &TestDatabase) -> Engine {
    let builder = Engine::builder().id("one").worker(work).queue("default", 1);
    builder.open(database.url()).await.unwrap()
}

async fn an_idle_or_healthy_database_has_no_problem(database: &TestDatabase) {
    let engine = worker(database).await;
    let idle = braidway(database, &["doctor"]).await;
    assert_eq!(
        idle.success()
            .lines()
            .filter(|line| line.starts_with("ok"))
            .count(),
        9
    );
    assert_has(
        idle.success(),
        &["schema up to date", "processes none is running"],
    );

    let _running = engine.start().await.unwrap();
    engine.insert(Args { task: Task::Hang }).await.unwrap();
    database
        .until("SELECT state FROM river_job", &["running"])
        .await;
    database
        .until("SELECT leader_id FROM river_leader", &["one"])
        .await;
    let busy = braidway(database, &["doctor"]).await;
    assert!(
        busy.success().lines().all(|line| line.starts_with("ok")),
        "{busy:?}"
    );
    assert_has(busy.success(), &["1 alive, running 1 job", "\"one\" leads"]);
}

async fn a_schema_that_is_missing_behind_or_newer_is_a_problem(database: &TestDatabase) {
    if !database.is_postgres() {
        std::fs::write(database.folder().join("test.db"), "").unwrap();
    }
    expect(
        database,
        "schema",
        &["problem: there are no tables", "`braidway migrate up`"],
    )
    .await;
    migrated(database).await;
    database
        .sql("UPDATE braidway_migration SET version = 99 WHERE version = 7")
        .await;
    expect(
        database,
        "schema",
        &["problem: newer", "Braidway 99", "install"],
    )
    .await;
    database
        .sql("DELETE FROM braidway_migration WHERE version > 6")
        .await;
    expect(
        database,
        "schema",
        &["problem: behind", "Braidway 6 of", "migrate up"],
    )
    .await;
}

async fn jobs_that_nobody_serves_and_those_of_the_dead_are_problems(database: &TestDatabase) {
    let engine = worker(database).await;
    engine.insert(Args { task: Task::Hang }).await.unwrap();
    let unserved = "nobody serves kind \"task\" in queue \"default\", which has 1 job";
    expect(
        database,
        "unserved",
        &["problem:", unserved, "start an engine"],
    )
    .await;

    age(database, "river_job", "scheduled_at").await;
    expect(database, "queues", &["warning:", "nobody serves in it"]).await;

    let river = "INSERT INTO river_leader (leader_id, elected_at, expires_at)
                 VALUES ('go', '2020-01-01 00:00:00', '2999-01-01 00:00:00')";
    database.sql(river).await;
    let leads = "ok: \"go\", a River client or an engine that has just died, leads";
    expect(database, "leader", &[leads]).await;
    expect(database, "unserved", &["warning:", "unless a River client"]).await;

    let claimant = if database.is_postgres() {
        "{gone}"
    } else {
        "[\"gone\"]"
    };
    let claim = format!("UPDATE river_job SET state = 'running', attempted_by = '{claimant}'");
    database.sql(&claim).await;
    age(database, "river_job", "attempted_at").await;
    expect(
        database,
        "attempts",
        &["problem: 1 job of kind \"task\"", "no sign of life"],
    )
    .await;

    // What a killed process leaves: a row, with an expired lease or without its lock.
    let (dead, fate) = match database.is_postgres() {
        true => (
            ", expires_at) VALUES ('gone', 1, '2020-01-01')",
            "has let its lease expire",
        ),
        false => (") VALUES ('gone', 1)", "is dead"),
    };
    database
        .sql(&format!(
            "INSERT INTO braidway_process (engine_id, token{dead}"
        ))
        .await;
    expect(
        database,
        "processes",
        &["problem: \"gone\"", fate, "holds 1 job", "start an"],
    )
    .await;
    database
        .sql("UPDATE river_leader SET leader_id = 'gone'")
        .await;
    expect(
        database,
        "leader",
        &["warning: \"gone\" leads, but is not alive"],
    )
    .await;
}

async fn work_that_is_parked_slow_or_paused_is_named_with_its_command(database: &TestDatabase) {
    let follower = braidway::maintenance::Maintenance::new().never_lead();
    let builder = Engine::builder().worker(work).queue("default", 1);
    let limited =
        braidway::queue::QueueOptions::new(1).limit(braidway::Limit::new().concurrency(1));
    let builder = builder.queue("narrow", limited).maintenance(follower);
    let engine = builder.open(database.url()).await.unwrap();
    let _running = engine.start().await.unwrap();
    age(database, "braidway_process", "started_at").await;
    expect(database, "leader", &["warning: nobody leads", "never_lead"]).await;

    let states = "SELECT state FROM river_job ORDER BY id";
    let job = engine.insert(Args { task: Task::Park }).await.unwrap();
    engine.signal(job.id, "go", "no number").await.unwrap();
    database.until(states, &["pending"]).await;
    expect(
        database,
        "parked",
        &["problem: 1 job", "`braidway jobs retry 1`"],
    )
    .await;

    let narrow = braidway::InsertOptions::new().queue("narrow");
    let hanging = [Task::Hang, Task::Hang].map(|task| Args { task });
    engine.insert_many(hanging).options(narrow).await.unwrap();
    database
        .until(states, &["pending", "running", "available"])
        .await;
    expect(database, "queues", &["ok:"]).await;
    let impatient = findings(database, "attempts", &["--patience", "0s"]).await;
    assert_has(&impatient, &["warning: 1 job", "`braidway jobs cancel 2`"]);
    age(database, "river_job", "scheduled_at").await;
    expect(
        database,
        "queues",
        &["warning: \"narrow\" is behind", "more workers"],
    )
    .await;

    // The queue's one place stays taken by an attempt whose job has gone.
    database.sql("DELETE FROM river_job WHERE id = 2").await;
    expect(
        database,
        "queues",
        &["problem: \"narrow\" stands still", "1 job available"],
    )
    .await;
    engine.pause_queue("narrow").await.unwrap();
    expect(
        database,
        "queues",
        &["warning:", "`braidway queues resume narrow`"],
    )
    .await;

    let odd = "UPDATE river_job SET queue = '-a''; b';
               INSERT INTO river_queue (name, paused_at, updated_at)
               VALUES ('-a''; b', CURRENT_TIMESTAMP, CURRENT_TIMESTAMP)";
    database.sql(odd).await;
    expect(
        database,
        "queues",
        &[r"`braidway queues resume -- '-a'\''; b'`"],
    )
    .await;
}

async fn a_run_that_failed_or_has_no_process_is_a_problem(database: &TestDatabase) {
    let engine = migrated(database).await;
    let file = database.folder().join("lines.txt");
    std::fs::write(&file, "a\nb\n").unwrap();
    let load = || Pipeline::read("load", Lines::open(&file)).map("wrap", |text| Row { text });
    #[derive(Clone, Serialize)]
    struct Row {
        text: String,
    }

    let missing = load().write("store", Table::named("missing"));
    missing.run(&engine).await.unwrap_err();
    let failed = "problem: run 1 of \"load\" has failed";
    expect(
        database,
        "runs",
        &[failed, "missing", "`braidway runs resume 1`"],
    )
    .await;

    engine
        .resume_run(braidway::pipeline::RunId(1))
        .await
        .unwrap();
    age(database, "braidway_run", "opened_at").await;
    age(database, "braidway_run", "resumed_at").await;
    expect(
        database,
        "runs",
        &["problem:", "no process works on it", "runs cancel 1"],
    )
    .await;
    expect(database, "unserved", &["ok:"]).await;

    let waiting = load().map_async("wait", 1, |_| pending::<Row>());
    let waiting = waiting.write("store", Table::named("missing")).run(&engine);
    let worked = async {
        let workers = "SELECT count(*) FROM braidway_worker";
        database.until(workers, &["1"]).await;
        // A process that only runs pipelines is no candidate, however long it has lived.
        age(database, "braidway_process", "started_at").await;
        let report = braidway(database, &["doctor"]).await;
        let mut lines = report.success().lines();
        assert!(lines.all(|line| line.starts_with("ok")), "{report:?}");
        assert_has(report.success(), &["1 alive", "no engine is waiting to"]);
    };
    tokio::select! {
        ended = waiting.into_future() => panic!("{ended:?}"),
        () = worked => {}
    }
}

async fn an_old_snapshot_is_a_problem_until_it_ends(database: &TestDatabase) {
    let engine = migrated(database).await;
    let mut snapshot = engine.snapshot().await.unwrap();
    let count = snapshot.query("SELECT count(*) FROM river_job");
    count.fetch::<(i64,)>().await.unwrap();
    expect(database, "snapshots", &["ok:"]).await;

    if database.is_postgres() {
        drop(snapshot);
        let (holder, pid) = hold_snapshot(database).await;
        let remedy = format!("`SELECT pg_terminate_backend({pid})`");
        let found = async || findings(database, "snapshots", &["--patience", "1s"]).await;
        while !found().await.contains(&remedy) {
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
        holder.close().await.unwrap();
        while found().await.contains(&remedy) {}
    } else {
        database
            .sql("CREATE TABLE big AS SELECT zeroblob(34 << 20)")
            .await;
        expect(
            database,
            "snapshots",
            &["problem: a reader has kept 34 MiB", "lsof"],
        )
        .await;
        snapshot.commit().await.unwrap();
        database.sql("CREATE TABLE small (n)").await;
        expect(database, "snapshots", &["ok:"]).await;
    }
}

async fn hold_snapshot(database: &TestDatabase) -> (PgConnection, i32) {
    let mut holder = PgConnection::connect(database.url()).await.unwrap();
    let begin = sqlx::raw_sql("BEGIN ISOLATION LEVEL REPEATABLE READ");
    begin.execute(&mut holder).await.unwrap();
    let pid = sqlx::query_scalar("SELECT pg_backend_pid()");
    let pid = pid.fetch_one(&mut holder).await.unwrap();
    (holder, pid)
}

async fn a_role_that_only_reads_can_see_it_all(database: &TestDatabase) {
    let engine = worker(database).await;
    engine.insert(Args { task: Task::Hang }).await.unwrap();
    let (mut url, mut _holder) = (format!("{}?mode=ro", database.url()), None);
    let mut expected = vec!["nobody serves kind"];
    if database.is_postgres() {
        let schema = database.sql("SELECT current_schema()").await.remove(0);
        let role = database.role("").await;
        let name = role.name;
        let grant = format!(
            "GRANT USAGE ON SCHEMA {schema} TO {name};
             GRANT SELECT ON ALL TABLES IN SCHEMA {schema} TO {name};
             ALTER ROLE {name} SET default_transaction_read_only = on"
        );
        database.sql(&grant).await;
        url = role.url;
        _holder = Some(hold_snapshot(database).await);
        expected.extend(["has held back vacuum", "`pg_read_all_stats`"]);
    }
    let mut doctor = command(database, &["doctor", "--patience", "0s"]);
    let outcome = finish(doctor.env("DATABASE_URL", url)).await;
    assert_has(outcome.failure(), &["error: found"]);
    assert_has(&outcome.stdout, &expected);
}

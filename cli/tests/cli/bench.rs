//! `braidway bench` measures, and leaves nothing behind.

use std::time::Duration;

use braidway_testbed::{TestDatabase, on_both_databases};
use rustix::process::Signal;
use tokio::process::Child;

use crate::harness::{Outcome, assert_has, braidway, command, migrated, signal};

// One test, since scratch schemas belong to the whole database, which the tests share.
on_both_databases!(scratch_tables_go_however_a_bench_ends_and_nothing_else_is_touched);

async fn scratches(database: &TestDatabase) -> Vec<String> {
    if database.is_postgres() {
        let sql = "SELECT nspname FROM pg_namespace WHERE nspname ~ '^braidway_scratch_'";
        return database.sql(sql).await;
    }
    let entries = std::fs::read_dir(database.folder()).unwrap();
    let names = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap());
    names.filter(|name| name.contains("scratch")).collect()
}

/// A bench that does not end by itself, and the name of its tables, once they hold a job.
async fn endless(database: &TestDatabase) -> (Child, String) {
    let before = scratches(database).await;
    let options = ["bench", "--jobs", "100000000", "--seconds", "600"];
    let child = command(database, &options).spawn().unwrap();
    loop {
        let new = |name: &String| !before.contains(name) && !name.ends_with(".lock");
        if let Some(name) = scratches(database).await.into_iter().find(new) {
            let file = database.folder().join(&name).join("scratch.db");
            let sql = match database.is_postgres() {
                true => format!("SELECT 1 FROM {name}.river_job LIMIT 1"),
                false => format!(
                    "ATTACH '{}' AS s; SELECT 1 FROM s.river_job LIMIT 1",
                    file.display()
                ),
            };
            if database
                .try_sql(&sql)
                .await
                .is_ok_and(|rows| !rows.is_empty())
            {
                return (child, name);
            }
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

async fn scratch_tables_go_however_a_bench_ends_and_nothing_else_is_touched(
    database: &TestDatabase,
) {
    let _engine = migrated(database).await;
    let own = "INSERT INTO river_job (kind, args, max_attempts) VALUES ('bench', '{}', 1)";
    database.sql(own).await;

    let (other, in_use) = endless(database).await;
    let (mut killed, leftover) = endless(database).await;
    killed.kill().await.unwrap();
    assert!(scratches(database).await.contains(&leftover));

    // The server may take a moment to see that the killed one has gone.
    while scratches(database).await.contains(&leftover) {
        let options = ["bench", "--json", "--jobs", "20", "--seconds", "200"];
        let report = braidway(database, &options).await.json()["measurements"].take();
        let jobs = report.as_array().unwrap().iter().map(|line| &line["jobs"]);
        assert_eq!(Vec::from_iter(jobs), [20, 20, 40]);
        assert!(report[2]["jobs_per_second"].as_f64().unwrap() > 0.0);
    }
    assert!(scratches(database).await.contains(&in_use));

    signal(&other, Signal::INT);
    let outcome = Outcome::from(other.wait_with_output().await.unwrap());
    assert_has(outcome.failure(), &["interrupted"]);

    let (failing, name) = endless(database).await;
    let file = database.folder().join(&name).join("scratch.db");
    let sabotage = match database.is_postgres() {
        true => format!("ALTER TABLE {name}.river_job RENAME TO gone"),
        false => format!("ATTACH '{}' AS s; DROP TABLE s.river_job", file.display()),
    };
    // It may have to wait its turn behind the bench's writes.
    while database.try_sql(&sabotage).await.is_err() {}
    let outcome = Outcome::from(failing.wait_with_output().await.unwrap());
    assert_has(outcome.failure(), &["river_job"]);

    assert_eq!(scratches(database).await, [""; 0]);
    let jobs = database.sql("SELECT state, attempt FROM river_job").await;
    assert_eq!(jobs, ["available|0"]);
    let rest = "SELECT name FROM river_queue UNION ALL SELECT engine_id FROM braidway_process";
    assert_eq!(database.sql(rest).await, [""; 0]);
}

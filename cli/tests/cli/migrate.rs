//! `braidway migrate`.

use std::collections::BTreeMap;

use braidway::migrate::{Migration, Migrator, Plan};
use braidway_testbed::{TestDatabase, on_both_databases};

use crate::harness::{assert_has, bare, finish, migrated, run};
use crate::terminal::Terminal;

on_both_databases!(
    up_applies_what_status_calls_missing,
    down_counts_what_it_removes_and_needs_consent,
    every_table_that_a_step_drops_is_among_its_losses,
    sql_without_a_database_migrates_one,
);

async fn up_applies_what_status_calls_missing(database: &TestDatabase) {
    let first = run(database, "migrate up --steps 2").await;
    assert_has(
        first.success(),
        &["Applied River migration 2 (initial_schema)."],
    );
    let status = run(database, "migrate status").await;
    assert_has(
        status.success(),
        &[
            "river:2 initial_schema applied",
            "braidway:1 processes missing",
        ],
    );

    let rest = run(database, "migrate up --json").await.json();
    assert_eq!(
        rest["applied"].as_array().unwrap().len(),
        Migration::all().len() - 2
    );
    assert_eq!(
        run(database, "migrate status --json").await.json()["up_to_date"],
        true
    );
    let again = run(database, "migrate up").await;
    assert_eq!(again.success(), "There is no migration to apply.\n");
}

async fn down_counts_what_it_removes_and_needs_consent(database: &TestDatabase) {
    migrated(database).await.close().await;
    run(database, "jobs insert mail {}").await.success();
    let refused = run(database, "migrate down --to river:0").await;
    assert_has(
        refused.failure(),
        &["river_job 1", "braidway_run 0", "--yes"],
    );

    let everything = ["migrate", "down", "--to", "river:0"];
    let mut terminal = Terminal::start(database, &everything);
    terminal.question().await;
    run(database, "jobs insert mail {}").await.success();
    let (status, screen) = terminal.answer("y\n").await;
    assert!(
        !status.success() && screen.contains("changed while"),
        "{screen}"
    );
    assert_eq!(
        run(database, "migrate status --json").await.json()["up_to_date"],
        true
    );

    let one = run(database, "migrate down --yes --json").await.json();
    assert_eq!(one["reverted"].as_array().unwrap().len(), 1);
    let (status, screen) = Terminal::start(database, &everything).answer("y\n").await;
    assert!(status.success(), "{screen}");
    assert_has(&screen, &["river_job 2", "Reverted River migration 1"]);
    assert!(database.try_sql("SELECT 1 FROM river_job").await.is_err());
}

async fn every_table_that_a_step_drops_is_among_its_losses(database: &TestDatabase) {
    let tables = match database.is_postgres() {
        true => "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()",
        false => "SELECT name FROM sqlite_schema WHERE type = 'table'",
    };
    migrated(database).await.close().await;
    run(database, "jobs insert mail {}").await.success();
    // With rows, a table that is dropped and made again can be told from one that stays.
    let fill = "
        INSERT INTO braidway_run (pipeline, key, input_name, edges, shape, reject_limit)
        VALUES ('load', '', '', '[]', '[]', 1);
        INSERT INTO braidway_chunk (run_id, segment, items, payload) VALUES (1, 1, 1, '');
        INSERT INTO braidway_reject (run_id, stage, line, content, reason, edge, replay)
        VALUES (1, '', 1, '', '', '', '');
        INSERT INTO braidway_file (run_id, sink, path, proof) VALUES (1, '', '', '');
        INSERT INTO braidway_stage (run_id, name, signature) VALUES (1, '', 'an aggregation');
        INSERT INTO braidway_state (stage, key_group, cell, value) VALUES (1, 0, 's0', '')";
    database.sql(fill).await;
    let migrator = Migrator::open(database.url()).await.unwrap();
    let counts = async || {
        let count = |table| format!("SELECT '{table}', count(*) FROM {table};");
        let counts = String::from_iter(database.sql(tables).await.into_iter().map(count));
        let parse = |row: String| {
            let (table, rows) = row.split_once('|').unwrap();
            (table.to_owned(), rows.parse::<u64>().unwrap())
        };
        BTreeMap::from_iter(database.sql(&counts).await.into_iter().map(parse))
    };
    for step in Migration::all().iter().rev() {
        let mut gone = counts().await;
        let losses = migrator.losses(Plan::down()).await.unwrap();
        migrator.run(Plan::down()).await.unwrap();
        let left = counts().await;
        gone.retain(|table, had| left.get(table).is_none_or(|has| has < had));
        let mut gone = Vec::from_iter(gone.into_keys());
        gone.retain(|table| !table.ends_with("_migration") && table != "sqlite_sequence");
        // SQLite's table of leaders is dropped and made again, empty.
        let named = losses.iter().map(|loss| loss.table);
        let named = named.filter(|&table| table != "river_leader" || gone.contains(&table.into()));
        assert_eq!(Vec::from_iter(named), gone, "{step}");
    }
}

async fn sql_without_a_database_migrates_one(database: &TestDatabase) {
    let dialect = match database.is_postgres() {
        true => format!(
            "postgres --schema {}",
            database.sql("SELECT current_schema()").await[0]
        ),
        false => "sqlite".to_owned(),
    };
    let script = async |options: &str| {
        let line = format!("migrate sql --dialect {dialect} {options}");
        let arguments = Vec::from_iter(line.split_whitespace());
        finish(&mut bare(&arguments)).await.success().to_owned()
    };
    run(database, "migrate up --to river:0").await.success();
    database.sql(&script("--to river:8").await).await;
    let rest = script("--from river:8").await;
    assert_eq!(run(database, "migrate sql").await.success(), rest);
    database.sql(&rest).await;
    assert_eq!(
        run(database, "migrate status --json").await.json()["up_to_date"],
        true
    );

    for options in ["--down", "--down --to braidway:2", "--down --steps 3"] {
        let connected = run(database, &format!("migrate sql {options}")).await;
        assert_eq!(connected.success(), script(options).await);
    }
}

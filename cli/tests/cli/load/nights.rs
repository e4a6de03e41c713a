//! The same command again, over an input that has changed.

use braidway_testbed::{TestDatabase, on_both_databases};
use rustix::process::Signal;

use super::{load, rows, tables, write};
use crate::harness::{Outcome, assert_has, command, run, signal};
use crate::terminal::Terminal;

on_both_databases!(
    only_what_is_new_is_added,
    the_last_row_of_a_key_wins,
    a_replacement_leaves_only_its_own_rows,
    an_upsert_takes_a_new_file_with_an_earlier_content,
    versions_never_come_to_be_compared_as_text,
    a_watch_waits_for_its_first_file_and_widens,
    a_stopped_load_fails_and_resumes,
    a_terminal_shows_the_progress,
);

async fn only_what_is_new_is_added(database: &TestDatabase) {
    let line = "load *.csv --into t --create";
    write(database, "1.csv", "id\n1\n2\n");
    run(database, line).await.success();
    write(database, "2.csv", "ID\n3\n");
    assert_has(
        run(database, line).await.success(),
        &["Loaded 1 row into t."],
    );

    write(database, "1.csv", "id\n9\n2\n");
    assert_has(run(database, line).await.failure(), &["1.csv"]);
    assert_eq!(rows(database, "id").await, ["1", "2", "3"]);
}

async fn the_last_row_of_a_key_wins(database: &TestDatabase) {
    let flags = "--create --upsert shop,id";
    load(database, "shop,id,n\na,1,1\nb,1,2\na,1,3\n", flags)
        .await
        .success();
    load(database, "shop,id,n\nb,1,4\nc,1,5\n", flags)
        .await
        .success();
    assert_eq!(rows(database, "shop, n").await, ["a|3", "b|4", "c|5"]);

    let outcome = load(
        database,
        "shop,id,n\na,1,2\nb,1,6\nd,,7\n",
        "--upsert shop,id --if-newer n",
    )
    .await;
    assert_eq!(outcome.code, Some(3), "{outcome:#?}");
    assert_eq!(rows(database, "shop, n").await, ["a|3", "b|6", "c|5"]);
}

async fn a_replacement_leaves_only_its_own_rows(database: &TestDatabase) {
    for (text, ids) in [
        ("id\n1\n2\n", ["1", "2"]),
        ("id\n2\n3\n", ["2", "3"]),
        ("id\n1\n2\n", ["1", "2"]),
    ] {
        load(database, text, "--create --replace").await.success();
        assert_eq!(rows(database, "id").await, ids);
    }
    database.sql("UPDATE t SET id = 7").await;
    run(database, "load in.csv --into t --replace")
        .await
        .success();
    assert_eq!(rows(database, "id").await, ["1", "2"]);
}

async fn an_upsert_takes_a_new_file_with_an_earlier_content(database: &TestDatabase) {
    let line = |name| format!("load {name} --into t --create --upsert id");
    for (name, value) in [("1.csv", "a"), ("2.csv", "b"), ("3.csv", "a")] {
        write(database, name, format!("id,v\n1,{value}\n"));
        run(database, &line(name)).await.success();
        assert_eq!(rows(database, "v").await, [value]);
    }
    database.sql("DROP TABLE t").await;
    run(database, &line("2.csv")).await.success();
    assert_eq!(rows(database, "v").await, ["b"]);
    let outcome = load(database, "id,v\n2,c\n", "--upsert v").await;
    assert_has(outcome.failure(), &["CREATE UNIQUE INDEX"]);
}

async fn versions_never_come_to_be_compared_as_text(database: &TestDatabase) {
    let (flags, later) = ("--create --upsert id --if-newer n", "id,n\n1,10\n2,soon\n");
    load(database, "id,n\n1,9\n", flags).await.success();
    assert_has(load(database, later, flags).await.failure(), &["as text"]);
    run(database, "load in.csv --into t --upsert id --if-newer n").await;
    assert_eq!(rows(database, "n").await, ["10"]);
}

async fn a_watch_waits_for_its_first_file_and_widens(database: &TestDatabase) {
    let arguments = ["load", "*.log", "--into", "t", "--create", "--watch"];
    let child = command(database, &arguments).spawn().unwrap();
    let put = |name: &str, text: &str| {
        write(database, "next", text);
        std::fs::rename(database.folder().join("next"), database.folder().join(name)).unwrap();
    };
    put("1.log", "{\"id\": 1}\n");
    while !tables(database).await.contains(&"t".to_owned()) {
        tokio::time::sleep(std::time::Duration::from_millis(10)).await;
    }
    database.until("SELECT id FROM t", &["1"]).await;
    put("2.log", "{\"id\": \"two\"}\n");
    database
        .until("SELECT CAST(id AS text) FROM t ORDER BY 1", &["1", "two"])
        .await;

    signal(&child, Signal::INT);
    let outcome = Outcome::from(child.wait_with_output().await.unwrap());
    assert_has(outcome.success(), &["2 read = 2 written"]);
}

async fn a_stopped_load_fails_and_resumes(database: &TestDatabase) {
    let arguments = ["load", "*.csv", "--into", "t", "--create"];
    write(database, "1.csv", "id\n1\n");
    let watch = command(database, &[&arguments[..], &["--watch"]].concat())
        .spawn()
        .unwrap();
    while database
        .try_sql("SELECT id FROM t")
        .await
        .unwrap_or_default()
        .is_empty()
    {
        tokio::time::sleep(std::time::Duration::from_millis(10)).await;
    }
    signal(&watch, Signal::TERM);
    watch.wait_with_output().await.unwrap();
    // A paused run keeps the next command waiting, once that has listed its input.
    run(database, "runs pause 1").await.success();
    write(database, "2.csv", "id\n2\n");
    let child = command(database, &arguments).spawn().unwrap();
    let listed = "SELECT count(DISTINCT file) FROM braidway_split WHERE file LIKE '%2.csv'";
    database.until(listed, &["1"]).await;

    signal(&child, Signal::INT);
    let outcome = Outcome::from(child.wait_with_output().await.unwrap());
    assert_has(outcome.failure(), &["run the same command again"]);

    run(database, "runs resume 1").await.success();
    run(database, &arguments.join(" ")).await.success();
    assert_eq!(rows(database, "id").await, ["1", "2"]);
}

async fn a_terminal_shows_the_progress(database: &TestDatabase) {
    let ids = String::from_iter((1..=5000).map(|id| format!("{id}\n")));
    write(database, "in.csv", format!("id\n{ids}"));
    let mut terminal = Terminal::start(
        database,
        &["load", "in.csv", "--into", "t", "--create", "--watch"],
    );
    terminal
        .until(|screen| screen.contains("5,000 written, 0 rejected"))
        .await;
    terminal.interrupt();
    let (_, screen) = terminal.finish().await;
    assert_has(&screen, &["Loaded 5,000 rows"]);
}

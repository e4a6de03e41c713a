//! Counting rejects by cause, and exporting, mending and retrying them with the command.

use braidway::pipeline::{Account, Complete};
use braidway::{Csv, Engine, Pipeline, Table};
use braidway_testbed::{TestDatabase, on_both_databases};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::harness::{UNRULY, assert_has, assert_tame, braidway, command, migrated, run};
use crate::terminal::Terminal;

on_both_databases!(
    rejects_are_counted_by_cause,
    exported_records_are_exact_and_mended_ones_take_their_place,
    files_with_different_headers_are_mended_one_at_a_time,
    a_retry_overwrites_a_row_only_when_told_to,
);

const ROWS: &str = "SELECT id, cents FROM prices ORDER BY id";

#[derive(Serialize, Deserialize)]
struct Price {
    id: i64,
    cents: i64,
}

/// Loads `*.csv`, and rejects the prices below `least`.
fn prices(database: &TestDatabase, least: i64) -> Pipeline<Price, Complete> {
    let files = database.folder().join("*.csv");
    Pipeline::read("prices", Csv::glob(files.to_str().unwrap()))
        .try_map("check", move |price: Price| match price.cents >= least {
            true => Ok(price),
            false => Err(format!("\u{202e} {} is too low", price.cents)),
        })
        .write("store", Table::named("prices").upsert(["id"]))
}

async fn load(database: &TestDatabase, engine: &Engine, least: i64) -> Account {
    let run = prices(database, least).run(engine).reject_limit(1.0);
    run.await.unwrap().account
}

/// Finishes a run over `files`, in which negative prices are rejected.
async fn prepare(database: &TestDatabase, files: &[(&str, &[u8])]) -> Engine {
    let engine = migrated(database).await;
    let table = "CREATE TABLE prices (id bigint PRIMARY KEY, cents bigint)";
    database.sql(table).await;
    for (name, text) in files {
        write(database, name, text);
    }
    load(database, &engine, 0).await;
    engine
}

fn write(database: &TestDatabase, name: &str, text: impl AsRef<[u8]>) {
    std::fs::write(database.folder().join(name), text).unwrap();
}

async fn rejects_are_counted_by_cause(database: &TestDatabase) {
    prepare(database, &[("a.csv", b"id,cents\n1,5\n2,x\n3,-1\n4,-2\n")]).await;

    let table = run(database, "runs rejects 1 --by-cause").await;
    assert_has(
        table.success(),
        &["2 check -", "… is too low 1 ", " cents "],
    );
    assert_tame(&table.stdout);
    let first = run(database, "runs rejects 1 --by-cause --limit 1 --json").await;
    let fault = "\u{202e} … is too low";
    let cause = json!({ "stage": "check", "column": null, "fault": fault, "rejects": 2 });
    assert_eq!(first.json(), json!({ "causes": [cause], "more": true }));
    assert_has(&first.stderr, &["There are more causes."]);
}

async fn exported_records_are_exact_and_mended_ones_take_their_place(database: &TestDatabase) {
    let unruly = format!("4,\"{UNRULY}\n\"\n");
    let bad = [b"2,\xff\n3,\"-1\"\n", unruly.as_bytes()].concat();
    let file = [b"id,cents\n1,5\n", &*bad].concat();
    let engine = prepare(database, &[("a.csv", &file)]).await;

    let export = ["runs", "rejects", "1", "--format", "source"];
    let piped = command(database, &export).output().await.unwrap();
    assert!(piped.status.success(), "{piped:?}");
    assert_eq!(piped.stdout, [b"id,cents\n", &*bad].concat());
    assert_tame(&Terminal::start(database, &export).finish().await.1);

    let before = run(database, "runs rejects 1 --json").await.json();
    write(database, "short", "id,cents\n2,6\n");
    let huge = std::fs::File::create(database.folder().join("huge")).unwrap();
    huge.set_len((64 << 20) + 1).unwrap();
    for (arguments, problem) in [
        ("1 short", "it has 1 records for their 3"),
        ("1 absent", "cannot read absent"),
        ("1 huge", "huge is over 64 MiB"),
        ("9 short", "run 9 does not exist"),
    ] {
        let refused = run(database, &format!("runs mend-rejects {arguments}")).await;
        assert_has(refused.failure(), &[problem]);
    }
    assert_eq!(run(database, "runs rejects 1 --json").await.json(), before);

    write(database, "mended", "id,cents\n2,6\n3,7\n4,8\n");
    let mended = run(database, "runs mend-rejects 1 mended").await;
    assert_has(mended.success(), &["Marked 3 rejects"]);
    let account = load(database, &engine, 0).await;
    assert_eq!(account.to_string(), "4 read = 4 written + 0 rejected");
    assert_eq!(database.sql(ROWS).await, ["1|5", "2|6", "3|7", "4|8"]);
}

async fn files_with_different_headers_are_mended_one_at_a_time(database: &TestDatabase) {
    let (a, b) = (b"id,cents\n1,5\n2,x\n", b"cents,id\n7,3\ny,4\n");
    let engine = prepare(database, &[("a.csv", a), ("b.csv", b)]).await;
    for (options, problem) in [
        ("--format source", "one file at a time"),
        ("--format source --file c.csv", "no rejects from c.csv"),
        ("--format csv --file b.csv", "only with --format source"),
    ] {
        let refused = run(database, &format!("runs rejects 1 {options}")).await;
        assert_has(refused.failure(), &[problem]);
    }

    let listed = run(database, "runs rejects 1 --json").await.json();
    let file = listed["rejects"][1]["file"].as_str().unwrap();
    let export = ["runs", "rejects", "1", "--format", "source", "--file", file];
    let exported = braidway(database, &export).await;
    assert_eq!(exported.success(), "cents,id\ny,4\n");
    write(database, "mended", exported.stdout.replace('y', "8"));
    let mend = [
        "runs",
        "mend-rejects",
        "1",
        "mended",
        "--json",
        "--file",
        file,
    ];
    let mended = braidway(database, &mend).await.json();

    assert_eq!(mended, json!({ "id": 1, "retried": 1 }));
    assert_eq!(load(database, &engine, 0).await.rejected, 1);
    assert_eq!(database.sql(ROWS).await, ["1|5", "3|7", "4|8"]);
}

async fn a_retry_overwrites_a_row_only_when_told_to(database: &TestDatabase) {
    let engine = prepare(database, &[("a.csv", b"id,cents\n1,-1\n1,5\n2,x\n2,6\n")]).await;

    run(database, "runs retry-rejects 1").await.success();
    assert_eq!(load(database, &engine, -9).await.rejected, 2);
    assert_eq!(database.sql(ROWS).await, ["1|5", "2|6"]);
    let listed = run(database, "runs rejects 1 --format jsonl").await;
    assert_has(listed.success(), &["overwrite"]);

    let retry = "runs retry-rejects 1 --overwrite";
    run(database, retry).await.success();
    assert_eq!(load(database, &engine, -9).await.rejected, 1);
    assert_eq!(database.sql(ROWS).await, ["1|-1", "2|6"]);

    write(database, "mended", "id,cents\n2,7\n");
    let mend = "runs mend-rejects 1 mended --overwrite";
    run(database, mend).await.success();
    assert_eq!(load(database, &engine, -9).await.rejected, 0);
    assert_eq!(database.sql(ROWS).await, ["1|-1", "2|7"]);
}
